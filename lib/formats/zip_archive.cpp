#include "formats/zip_archive.hpp"

#include <zip.h>

#include <cstdio>

#include "core/error.hpp"
#include "formats/model_file.hpp"

namespace finetune {

class ZipArchive::Handle {
 public:
  explicit Handle(const fs::path& path) : path_(path) {
    int code = ZIP_ER_OK;
    archive_.reset(zip_open(path.c_str(), ZIP_RDONLY, &code));
    if (!archive_)
      fail("the directory at the end of its zip archive is missing or broken, so it is truncated or damaged");
    file_size_ = fs::file_size(path);
  }

  zip_t* get() const { return archive_.get(); }
  zip_uint64_t file_size() const { return file_size_; }
  [[noreturn]] void fail(std::string_view problem) const { fail_damaged(path_.string(), problem); }

  void read(zip_uint64_t index, int64_t offset, void* out, int64_t bytes) const {
    // libzip 1.7 crashes on a seek in an empty member.
    if (bytes == 0) return;
    // Asking for the raw bytes leaves out libzip's checksum, which PyTorch does not always write.
    const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> member(zip_fopen_index(get(), index, ZIP_FL_COMPRESSED),
                                                                    zip_fclose);
    if (!member || zip_fseek(member.get(), offset, SEEK_SET) != 0 ||
        zip_fread(member.get(), out, static_cast<zip_uint64_t>(bytes)) != bytes) {
      fail(fmt::format("cannot read member {} of its zip archive: {}", index,
                       member ? zip_file_strerror(member.get()) : zip_strerror(get())));
    }
  }

 private:
  fs::path path_;
  std::unique_ptr<zip_t, decltype(&zip_discard)> archive_{nullptr, zip_discard};
  zip_uint64_t file_size_ = 0;
};

class ZipArchive::MemberBytes : public ByteSource {
 public:
  MemberBytes(std::shared_ptr<Handle> archive, zip_uint64_t index) : archive_(std::move(archive)), index_(index) {}
  void read_at(int64_t offset, void* out, int64_t bytes) override { archive_->read(index_, offset, out, bytes); }

 private:
  std::shared_ptr<Handle> archive_;
  zip_uint64_t index_;
};

ZipArchive::ZipArchive(const fs::path& path) : handle_(std::make_shared<Handle>(path)) {}

std::string ZipArchive::first_name() const {
  const char* name = zip_get_name(handle_->get(), 0, 0);
  return name == nullptr ? "" : name;
}

std::optional<ZipMember> ZipArchive::find(const std::string& name) const {
  zip_stat_t status;
  if (zip_stat(handle_->get(), name.c_str(), 0, &status) != 0) return std::nullopt;
  if (status.comp_method != ZIP_CM_STORE) {
    handle_->fail(fmt::format("{} in it is compressed, so the archive was repacked after torch.save", printable(name)));
  }
  if (status.size != status.comp_size || status.size > handle_->file_size()) {
    handle_->fail(fmt::format("{} in it has an impossible size", printable(name)));
  }
  return ZipMember{std::make_shared<MemberBytes>(handle_, status.index), static_cast<int64_t>(status.size)};
}

}  // namespace finetune
