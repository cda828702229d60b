#include "hub/etag.hpp"

#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <memory>
#include <vector>

#include "core/arithmetic.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "hub/hub_cache.hpp"

namespace finetune {
namespace {

std::string digest(const EVP_MD* algorithm, const std::string& prefix, const File& file, const std::string& name) {
  const auto check = [&](bool succeeded) {
    if (!succeeded) throw RunError("{}: OpenSSL cannot compute its checksum; give the model as a folder", name);
  };
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  check(context && EVP_DigestInit_ex(context.get(), algorithm, nullptr) == 1);
  check(EVP_DigestUpdate(context.get(), prefix.data(), prefix.size()) == 1);
  const std::int64_t size = file.size();
  std::vector<char> chunk(static_cast<size_t>(std::min(size, kMiB)));
  for (std::int64_t done = 0; done < size; done += kMiB) {
    const std::int64_t bytes = std::min(kMiB, size - done);
    file.read_at(done, chunk.data(), bytes);
    check(EVP_DigestUpdate(context.get(), chunk.data(), static_cast<size_t>(bytes)) == 1);
    if (size > kGiB) log::progress(fmt::format("checking {}: {}%", name, 100 * done / size));
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> sum{};
  unsigned length = 0;
  check(EVP_DigestFinal_ex(context.get(), sum.data(), &length) == 1);
  std::string hexadecimal;
  for (unsigned index = 0; index < length; ++index) hexadecimal += fmt::format("{:02x}", sum[index]);
  return hexadecimal;
}

}  // namespace

std::string parse_etag(std::string header) {
  if (header.starts_with("W/")) header.erase(0, 2);
  std::erase(header, '"');
  const bool plain = std::all_of(header.begin(), header.end(), [](unsigned char character) {
    return std::isalnum(character) != 0 || character == '-' || character == '_';
  });
  return plain && header.size() <= 128 ? header : "";
}

bool matches_etag(const File& file, const std::string& etag, const std::string& shown_name) {
  if (is_hexadecimal(etag, 64)) return digest(EVP_sha256(), "", file, shown_name) == etag;
  if (!is_hexadecimal(etag, 40)) return true;
  return digest(EVP_sha1(), fmt::format("blob {}", file.size()) + '\0', file, shown_name) == etag;
}

}  // namespace finetune
