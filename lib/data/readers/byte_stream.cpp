#include "data/readers/byte_stream.hpp"

#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "core/arithmetic.hpp"
#include "core/error.hpp"

namespace finetune {
namespace {

constexpr size_t kBlockBytes = 65536;
constexpr int kGzipWindowBits = MAX_WBITS + 16;
// Prose shrinks to a third, and padded rows of ids to a fiftieth. A small file does no harm however well it shrinks.
constexpr int64_t kMaxGrowth = 200;
constexpr int64_t kAlwaysUnpackedBytes = 32 * kMiB;

}  // namespace

struct ByteStream::Inflater {
  Inflater() {
    if (inflateInit2(&stream, kGzipWindowBits) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream); }

  z_stream stream{};
  bool inside_member = false;
  int64_t packed_bytes = 0;
  int64_t unpacked_bytes = 0;
};

ByteStream::ByteStream(const fs::path& path) : file_(path, File::Mode::read), unused_(read_block()) {
  if (is_gzip(unused_)) inflater_ = std::make_unique<Inflater>();
}

ByteStream::~ByteStream() = default;

std::string ByteStream::next_block() {
  if (inflater_) return inflate_block();
  return unused_.empty() ? read_block() : std::exchange(unused_, {});
}

std::string ByteStream::read_block() {
  std::string block(kBlockBytes, '\0');
  size_t filled = 0;
  while (filled < block.size()) {
    const ssize_t count = ::read(file_.descriptor(), block.data() + filled, block.size() - filled);
    if (count == 0) break;
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw RunError("{}: cannot read: {}", file_.path().string(), std::strerror(errno));
    filled += static_cast<size_t>(count);
  }
  block.resize(filled);
  return block;
}

// Files joined with cat, and those of bgzip, hold several members.
std::string ByteStream::inflate_block() {
  const auto damaged = [&](std::string_view cause) {
    return InputError("{}: the gzipped data is damaged ({}); copy or download it again", file_.path().string(), cause);
  };
  z_stream& stream = inflater_->stream;
  std::string block(kBlockBytes, '\0');
  stream.next_out = reinterpret_cast<Bytef*>(block.data());
  stream.avail_out = kBlockBytes;
  while (stream.avail_out > 0) {
    if (unused_.empty()) unused_ = read_block();
    if (unused_.empty() && !inflater_->inside_member) break;
    stream.next_in = reinterpret_cast<Bytef*>(unused_.data());
    stream.avail_in = static_cast<uInt>(unused_.size());
    const int status = inflate(&stream, Z_NO_FLUSH);
    if (status == Z_BUF_ERROR) throw damaged("it is cut short");
    if (status != Z_OK && status != Z_STREAM_END) throw damaged(stream.msg != nullptr ? stream.msg : zError(status));
    inflater_->packed_bytes += std::ssize(unused_) - stream.avail_in;
    unused_.erase(0, unused_.size() - stream.avail_in);
    inflater_->inside_member = status != Z_STREAM_END;
    if (status == Z_STREAM_END) inflateReset(&stream);
  }
  block.resize(kBlockBytes - stream.avail_out);
  inflater_->unpacked_bytes += std::ssize(block);
  if (inflater_->unpacked_bytes > std::max(kAlwaysUnpackedBytes, kMaxGrowth * inflater_->packed_bytes)) {
    throw InputError("{}: unpacks to more than {} times its size; if that is as it should be, gunzip it first",
                     file_.path().string(), kMaxGrowth);
  }
  return block;
}

}  // namespace finetune
