// Where a model's files come from: a Hugging Face folder, or a hub name whose files are fetched as they are needed.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/file.hpp"

namespace finetune {

class ModelSource {
 public:
  // `name` is a folder if one exists at that path, which starts at `base` when relative. Otherwise it must have the
  // form of a hub name, which may end in @REVISION. Touches no network.
  explicit ModelSource(const std::string& name, const fs::path& base = {});
  // A view of files that lie in other sources, which acts as a folder. `name` is for messages.
  using Finder = std::function<std::optional<fs::path>(const std::string& file)>;
  ModelSource(const std::string& name, Finder finder);
  ModelSource(ModelSource&&) noexcept;
  ~ModelSource();

  // The absolute folder, or the hub name as it was given.
  const std::string& name() const;
  // The same without a revision.
  const std::string& repository() const;
  // The hub commit that every file comes from; empty for a folder. The first call may ask the hub, unless the name
  // ends in a whole commit id.
  std::string commit() const;
  bool is_folder() const;

  // A local path for the model's `file`, or nothing if the model has none. When that cannot be known, because the
  // hub does not answer, it is an InputError.
  std::optional<fs::path> find(const std::string& file);
  // The first of `files` that the model has. They are forms of one thing, so without the hub any that is cached will
  // do.
  std::optional<fs::path> find_first(const std::vector<std::string>& files);
  // The same for one file, whose absence is an InputError.
  fs::path require(const std::string& file);
  // Reports that `find` gave nothing for `what`.
  [[noreturn]] void fail_missing(const std::string& what) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace finetune
