#include "hub/model_source.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "core/wording.hpp"
#include "formats/model_file.hpp"
#include "hub/hub_model.hpp"

namespace finetune {
namespace {

bool holds_model(const fs::path& folder) {
  std::error_code unknown;
  return fs::exists(folder / "config.json", unknown);
}

// The folders directly inside `parent` that hold a model.
std::vector<std::string> models_in(const fs::path& parent) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(parent, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (holds_model(entry->path())) names.push_back(entry->path().filename());
  }
  std::sort(names.begin(), names.end());
  return names;
}

std::string suggestion(const fs::path& parent, const std::string& wanted) {
  const std::vector<std::string> names = models_in(parent);
  return names.empty() ? "" : fmt::format(" (did you mean {}?)", (parent / nearest_word(wanted, names)).string());
}

void check_stays_inside(const std::string& model, const std::string& file) {
  if (stays_inside(file)) return;
  throw InputError("{}: refers to \"{}\", which is outside the model's folder; use a copy of the model that you trust",
                   model, printable(file));
}

}  // namespace

struct ModelSource::State {
  std::string name;
  std::string repository;
  std::optional<HubModel> hub;
  Finder finder;
};

ModelSource::ModelSource(const std::string& name, const fs::path& base) : state_(std::make_unique<State>()) {
  if (name.empty()) throw InputError("the model's name is empty; give a folder, or a hub name like distilgpt2");
  fs::path path = fs::absolute(base / expand_home(name));
  std::error_code unknown;
  if (const fs::path resolved = fs::weakly_canonical(path, unknown); !unknown) path = resolved;
  if (!path.has_filename()) path = path.parent_path();
  if (fs::is_directory(path, unknown)) {
    state_->name = state_->repository = path;
    return;
  }
  // An address is not shown, since it may hold a password or a signature.
  if (name.find("://") != std::string::npos) {
    throw InputError(
        "the model is given as a web address; give a folder or OWNER/NAME, with any mirror in HF_ENDPOINT");
  }
  const std::optional<HubName> hub_name = HubName::parse(name);
  const bool is_file = fs::exists(path, unknown);
  if (is_file && (path.has_extension() || !hub_name)) {
    throw InputError("{}: is a file; give the folder that holds the model's config.json", path.string());
  }
  const std::string no_folder =
      fmt::format("there is no folder {}{}", path.string(), suggestion(path.parent_path(), path.filename()));
  if (!hub_name) {
    throw InputError("{}: {}; check the path, or give a hub name in the form OWNER/NAME or OWNER/NAME@REVISION", name,
                     no_folder);
  }
  state_->name = name;
  state_->repository = hub_name->repository;
  state_->hub.emplace(*hub_name, name, no_folder, HubSettings::from_environment());
}

ModelSource::ModelSource(const std::string& name, Finder finder) : state_(std::make_unique<State>()) {
  state_->name = state_->repository = name;
  state_->finder = std::move(finder);
}

ModelSource::ModelSource(ModelSource&&) noexcept = default;
ModelSource::~ModelSource() = default;

const std::string& ModelSource::name() const { return state_->name; }

const std::string& ModelSource::repository() const { return state_->repository; }

std::string ModelSource::commit() const { return state_->hub ? state_->hub->commit() : ""; }

bool ModelSource::is_folder() const { return !state_->hub; }

std::optional<fs::path> ModelSource::find(const std::string& file) {
  check_stays_inside(name(), file);
  if (state_->hub) return state_->hub->find(file);
  if (state_->finder) return state_->finder(file);
  fs::path path = fs::path(name()) / file;
  std::error_code error;
  if (fs::is_regular_file(path, error)) return path;
  if (fs::is_symlink(path, error)) {
    throw InputError("{}: is a link that leads to no file; copy the model again with `cp -rL`", path.string());
  }
  if (error == std::errc::permission_denied) {
    throw InputError("{}: cannot read: {}; check the folder's permissions", path.string(), error.message());
  }
  return std::nullopt;
}

std::optional<fs::path> ModelSource::find_first(const std::vector<std::string>& files) {
  for (const std::string& file : files) check_stays_inside(name(), file);
  if (state_->hub) return state_->hub->find_first(files);
  for (const std::string& file : files) {
    if (auto path = find(file)) return path;
  }
  return std::nullopt;
}

fs::path ModelSource::require(const std::string& file) {
  const std::optional<fs::path> path = find_first({file});
  if (!path) fail_missing(printable(file));
  return *path;
}

void ModelSource::fail_missing(const std::string& what) const {
  if (state_->hub) state_->hub->fail_missing(what);
  // A run's output folder is easily given in place of the model inside it.
  throw InputError("{}: has no {}{}; give the folder of a whole Hugging Face model", name(), what,
                   holds_model(name()) ? "" : suggestion(name(), "model"));
}

}  // namespace finetune
