// One repository's part of huggingface_hub's cache, which Python programs read and write too:
//
//   models--OWNER--NAME/refs/REVISION          the latest commit seen for a branch or a tag
//                      /blobs/ETAG             a file's contents
//                      /snapshots/COMMIT/FILE  a link to its blob
//                      /.no_exist/COMMIT/FILE  an empty file, saying that the commit has no such file
//                      /trees/COMMIT.json      a list of the commit's files, which `hf download` leaves
//                      /.finetune/COMMIT/FILE  this program's own notes, for which the layout has no place
//                      /.finetune/COMMIT.json  its own list of a data set's files, in the form of those in trees/
//   .locks/models--OWNER--NAME/ETAG.lock       held while a blob is downloaded
//
// A data set's folders start with datasets--.
// Callers check revisions, commits, ETags and file names before they become paths here.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/file.hpp"
#include "hub/hub_name.hpp"

namespace finetune {

bool is_hexadecimal(std::string_view text, size_t digits);
inline bool is_commit_id(std::string_view text) { return is_hexadecimal(text, 40); }

class HubCache {
 public:
  // What is known of a file that is not in the snapshot.
  enum class Record {
    none,
    absent,      // the hub said that the commit has no such file
    not_served,  // a mirror did not have it
    expected     // it exists, or the hub was to be asked and did not answer
  };

  HubCache(const fs::path& root, const std::string& repository, RepositoryKind kind = RepositoryKind::model);

  std::optional<std::string> commit_of(const std::string& revision) const;
  void set_commit_of(const std::string& revision, const std::string& commit) const;

  bool has_snapshot(const std::string& commit) const;
  std::optional<fs::path> find(const std::string& commit, const std::string& file) const;
  Record record_of(const std::string& commit, const std::string& file) const;
  void note(const std::string& commit, const std::string& file, Record record) const;

  // All of the commit's files, if they have been listed.
  std::optional<std::vector<std::string>> listing(const std::string& commit) const;
  void set_listing(const std::string& commit, const std::vector<std::string>& files) const;

  // Waits until no other process is fetching the blob, and keeps others waiting while the result lives.
  File lock_blob(const std::string& etag, const std::string& file) const;
  fs::path blob(const std::string& etag) const { return folder_ / "blobs" / etag; }
  // Makes the blob appear in the snapshot, and returns its path there.
  fs::path publish(const std::string& commit, const std::string& file, const std::string& etag) const;

 private:
  fs::path folder_;
  fs::path locks_;
};

}  // namespace finetune
