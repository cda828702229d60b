#include "data/readers/unpacking.hpp"

#include <archive.h>
#include <archive_entry.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <clocale>

#include "core/error.hpp"
#include "data/readers/columnar.hpp"
#include "data/readers/file_formats.hpp"

namespace finetune {
namespace {

using namespace std::string_view_literals;

// libarchive does not compare gzip's checksum, so it would pass damaged text on. zlib does.
class Gunzipped final : public ByteStream {
 public:
  explicit Gunzipped(std::unique_ptr<ByteStream> source)
      : ByteStream(source->name(), *source), source_(std::move(source)) {
    constexpr int kGzipWindowBits = MAX_WBITS + 16;
    if (inflateInit2(&stream_, kGzipWindowBits) != Z_OK) throw std::bad_alloc();
  }
  ~Gunzipped() override { inflateEnd(&stream_); }

 private:
  // Files joined with cat, and those of bgzip, hold several members.
  std::string read_block() override {
    std::string block(kBlockBytes, '\0');
    stream_.next_out = reinterpret_cast<Bytef*>(block.data());
    stream_.avail_out = kBlockBytes;
    while (stream_.avail_out > 0) {
      if (stream_.avail_in == 0) {
        packed_ = source_->next_block();
        stream_.next_in = reinterpret_cast<Bytef*>(packed_.data());
        stream_.avail_in = static_cast<uInt>(packed_.size());
      }
      if (stream_.avail_in == 0 && !inside_member_) break;
      const int status = inflate(&stream_, Z_NO_FLUSH);
      if (status != Z_OK && status != Z_STREAM_END) {
        const char* cause = stream_.msg != nullptr ? stream_.msg : zError(status);
        fail_unpacking(name(), "the gzipped data", status == Z_BUF_ERROR ? "it is cut short" : cause);
      }
      inside_member_ = status != Z_STREAM_END;
      if (status == Z_STREAM_END) inflateReset(&stream_);
    }
    block.resize(kBlockBytes - stream_.avail_out);
    return block;
  }

  std::unique_ptr<ByteStream> source_;
  std::string packed_;
  z_stream stream_{};
  bool inside_member_ = false;
};

// A kind of file that libarchive reads.
struct Packing {
  std::string_view signature;
  size_t offset;
  std::string_view what;
  int (*support)(archive*);
};

constexpr auto kCompressions = std::to_array<Packing>({
    {"\x28\xb5\x2f\xfd", 0, "the zstd data", archive_read_support_filter_zstd},
    {"\x50\x2a\x4d\x18", 0, "the zstd data", archive_read_support_filter_zstd},  // as pzstd starts it
    {"\xfd\x37zXZ", 0, "the xz data", archive_read_support_filter_xz},
    {"1AY&SY", 4, "the bzip2 data", archive_read_support_filter_bzip2},
    {"\x17rE8P\x90", 4, "the bzip2 data", archive_read_support_filter_bzip2},  // of an empty file
    {"\4\x22\x4d\x18", 0, "the lz4 data", archive_read_support_filter_lz4},
});
constexpr auto kArchives = std::to_array<Packing>({
    {"PK\3\4", 0, "the zip archive", archive_read_support_format_zip_seekable},
    {"ustar\0"sv, 257, "the tar archive", archive_read_support_format_tar},
    {"ustar  \0"sv, 257, "the tar archive", archive_read_support_format_tar},
});

template <class Packings>
const Packing* packing_of(std::string_view opening, const Packings& packings) {
  const auto found = std::ranges::find_if(packings, [&](const Packing& packing) {
    return packing.offset < opening.size() && opening.substr(packing.offset).starts_with(packing.signature);
  });
  return found == packings.end() ? nullptr : &*found;
}

bool is_gzip(std::string_view opening) { return opening.starts_with("\x1f\x8b"); }

// libarchive gives names in the thread's locale, and none that the locale cannot spell.
class Utf8Locale {
 public:
  Utf8Locale() {
    static const locale_t kUtf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    previous_ = uselocale(kUtf8);
  }
  Utf8Locale(const Utf8Locale&) = delete;
  ~Utf8Locale() { uselocale(previous_); }

 private:
  locale_t previous_;
};

// To libarchive, compressed data is an archive of one member.
class Unarchiver {
 public:
  Unarchiver(std::unique_ptr<ByteStream> source, const Packing& packing, bool is_archive)
      : source_(std::move(source)), what_(packing.what) {
    if (!handle_) throw std::bad_alloc();
    // With a warning it would start another program to do the work.
    if (packing.support(handle_.get()) != ARCHIVE_OK) {
      throw InputError("{}: this system's libarchive cannot read {}; unpack it first", source_->name(), what_);
    }
    if (!is_archive) {
      archive_read_support_format_raw(handle_.get());
      archive_read_support_format_empty(handle_.get());
    }
    if (packing.support == archive_read_support_format_zip_seekable) {
      // Only the list at its end tells that a zip archive is whole.
      zip_.emplace(source_->whole_file());
      ::lseek(zip_->descriptor(), 0, SEEK_SET);
      if (archive_read_open_fd(handle_.get(), zip_->descriptor(), ByteStream::kBlockBytes) != ARCHIVE_OK) {
        fail("it is cut short");
      }
    } else if (archive_read_open(handle_.get(), this, nullptr, supply, nullptr) != ARCHIVE_OK) {
      fail();
    }
    if (!is_archive && archive_filter_count(handle_.get()) < 2) fail("it is cut short");
  }
  Unarchiver(const Unarchiver&) = delete;

  const ByteStream& source() const { return *source_; }
  int64_t position() const { return archive_filter_bytes(handle_.get(), -1); }

  // Null at the end.
  archive_entry* next_member() {
    archive_entry* member = nullptr;
    const int status = archive_read_next_header(handle_.get(), &member);
    if (status == ARCHIVE_OK || status == ARCHIVE_WARN) return member;
    if (status != ARCHIVE_EOF) fail();
    if ((archive_format(handle_.get()) & ARCHIVE_FORMAT_BASE_MASK) == ARCHIVE_FORMAT_TAR) finish_tar();
    return nullptr;
  }

  std::string read_block() {
    std::string block(ByteStream::kBlockBytes, '\0');
    size_t filled = 0;
    while (filled < block.size()) {
      const la_ssize_t count = archive_read_data(handle_.get(), block.data() + filled, block.size() - filled);
      if (count < 0) fail();
      if (count == 0) break;
      filled += static_cast<size_t>(count);
    }
    block.resize(filled);
    return block;
  }

 private:
  static la_ssize_t supply(archive* /*handle*/, void* context, const void** block) {
    auto& self = *static_cast<Unarchiver*>(context);
    try {
      self.packed_ = self.source_->next_block();
      *block = self.packed_.data();
      return std::ssize(self.packed_);
    } catch (...) {
      self.failure_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
  }

  // libarchive lets a tar end between two members, without its blocks of zeros. The checksum of any compression
  // comes after those.
  void finish_tar() {
    if (position() == archive_read_header_position(handle_.get())) fail("it is cut short");
    while (!source_->next_block().empty()) continue;
  }

  [[noreturn]] void fail(const char* cause = nullptr) const {
    if (failure_) std::rethrow_exception(failure_);
    if (cause == nullptr) cause = archive_error_string(handle_.get());
    fail_unpacking(source_->name(), what_, cause != nullptr ? cause : "it is cut short");
  }

  std::unique_ptr<ByteStream> source_;
  std::string_view what_;
  std::optional<File> zip_;
  std::string packed_;
  std::exception_ptr failure_;  // cannot be thrown through libarchive's C frames
  std::unique_ptr<archive, int (*)(archive*)> handle_{archive_read_new(), archive_read_free};
};

// Null `member` stands for data that unpacks to nothing.
class MemberBytes final : public ByteStream {
 public:
  MemberBytes(std::string name, std::shared_ptr<Unarchiver> archive, const archive_entry* member)
      : ByteStream(std::move(name), archive->source()), archive_(std::move(archive)), ended_(member == nullptr) {}

 private:
  std::string read_block() override {
    std::string block = ended_ ? "" : archive_->read_block();
    ended_ = block.size() < kBlockBytes;
    reached(archive_->position());
    return block;
  }

  std::shared_ptr<Unarchiver> archive_;
  bool ended_;
};

std::unique_ptr<ByteStream> unpacked(std::unique_ptr<ByteStream> bytes) {
  const std::string name = bytes->name();
  if (is_gzip(bytes->opening())) return unpacked(std::make_unique<Gunzipped>(std::move(bytes)));
  if (const Packing* packing = packing_of(bytes->opening(), kCompressions)) {
    const auto data = std::make_shared<Unarchiver>(std::move(bytes), *packing, /*is_archive=*/false);
    return unpacked(std::make_unique<MemberBytes>(name, data, data->next_member()));
  }
  return is_columnar(bytes->opening()) ? columnar_as_json_lines(std::move(bytes)) : std::move(bytes);
}

// Office files are zip archives, and most of what is in them would pass for text.
void refuse_document(const std::string& archive_name, std::string_view member) {
  constexpr std::array kParts{"[Content_Types].xml", "_rels/", "docProps/", "xl/workbook", "xl/worksheets/"};
  if (member == "mimetype" || std::ranges::any_of(kParts, [&](const char* part) { return member.starts_with(part); })) {
    throw InputError("{}: is a spreadsheet or a document; save it as CSV or plain text", archive_name);
  }
}

bool is_data_member(const fs::path& member) {
  const auto is_hidden = [](const fs::path& part) {
    return (part.native().starts_with('.') && part != "." && part != "..") || part == "__MACOSX";
  };
  return std::none_of(member.begin(), member.end(), is_hidden) && !describes_data(member, /*is_folder=*/false);
}

std::unique_ptr<ByteStream> next_data_member(const std::shared_ptr<Unarchiver>& archive) {
  const Utf8Locale locale;
  const std::string& archive_name = archive->source().name();
  while (archive_entry* member = archive->next_member()) {
    const char* given = archive_entry_pathname(member);
    const std::string path = given != nullptr ? given : "?";
    refuse_document(archive_name, path);
    if (archive_entry_filetype(member) == AE_IFDIR || !is_data_member(path)) continue;
    std::string name = fmt::format("{}/{}", archive_name, path.substr(path.starts_with("./") ? 2 : 0));
    if (archive_entry_is_encrypted(member) != 0) throw InputError("{}: is encrypted; unpack the archive first", name);
    if (archive_entry_filetype(member) != AE_IFREG || archive_entry_hardlink(member) != nullptr) {
      throw InputError("{}: is a link or a device, not a file; unpack the archive, and name the folder", name);
    }
    return unpacked(std::make_unique<MemberBytes>(std::move(name), archive, member));
  }
  return nullptr;
}

}  // namespace

bool is_packed(std::string_view opening) {
  return is_gzip(opening) || packing_of(opening, kCompressions) != nullptr || opening.starts_with("PK\3\4") ||
         opening.starts_with("PAR1\x15");
}

std::unique_ptr<ByteStream> open_unpacked(const fs::path& path) {
  std::unique_ptr<ByteStream> bytes = open_file_bytes(path);
  // What a failed download leaves of such a file would otherwise pass for a little text.
  constexpr size_t kLongestSignature = 10;
  constexpr std::array kExtensions{".parquet", ".arrow", ".feather", ".zip", ".tar", ".zst", ".xz", ".bz2"};
  if (bytes->opening().size() < kLongestSignature && !is_packed(bytes->opening()) &&
      std::ranges::count(kExtensions, path.extension().native()) > 0) {
    fail_unpacking(bytes->name(), "the file", "it is cut short");
  }
  return unpacked(std::move(bytes));
}

NextText open_texts(const fs::path& path) {
  std::unique_ptr<ByteStream> bytes = open_unpacked(path);
  const Packing* packing = packing_of(bytes->opening(), kArchives);
  if (packing == nullptr) {
    return [only = std::make_shared<std::unique_ptr<ByteStream>>(std::move(bytes))] { return std::move(*only); };
  }
  const auto archive = std::make_shared<Unarchiver>(std::move(bytes), *packing, /*is_archive=*/true);
  return [archive, first = true]() mutable {
    std::unique_ptr<ByteStream> member = next_data_member(archive);
    if (std::exchange(first, false) && !member) {
      throw InputError("{}: holds no files that could be this data; check the path", archive->source().name());
    }
    return member;
  };
}

}  // namespace finetune
