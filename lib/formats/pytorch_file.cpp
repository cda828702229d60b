#include "formats/pytorch_file.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/error.hpp"
#include "core/wording.hpp"
#include "formats/model_file.hpp"
#include "formats/pickle.hpp"
#include "formats/state_dict.hpp"
#include "formats/zip_archive.hpp"

namespace finetune {
namespace {

// A tensor takes about 150 bytes of it.
constexpr int64_t kMaxPickleBytes = 8 * kMiB;
constexpr std::string_view kOldFormMagic = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

struct StoragePlace {
  std::shared_ptr<ByteSource> source;
  int64_t offset = 0;
};

std::string read_start(ByteSource& source, int64_t bytes) {
  std::string start(static_cast<size_t>(bytes), '\0');
  source.read_at(0, start.data(), bytes);
  return start;
}

[[noreturn]] void fail_big_endian(const std::string& where) {
  throw InputError("{}: was saved on a big-endian machine; load it in PyTorch and save it again", where);
}

TensorIndex place_tensors(StateDict state, const std::map<std::string, StoragePlace>& places,
                          const std::string& where) {
  for (auto& [name, tensor] : state.tensors) {
    const auto place = places.find(state.storage_of.at(name));
    if (place == places.end()) fail_damaged(where, fmt::format("lacks the storage of the tensor {}", printable(name)));
    tensor.source = place->second.source;
    tensor.offset += place->second.offset;
  }
  return std::move(state.tensors);
}

TensorIndex index_zip_form(const std::string& where) {
  const ZipArchive archive(where);
  // Everything lies in one folder, named after the file as it was called when saved.
  const std::string first = archive.first_name();
  const std::string folder = first.substr(0, first.find('/') + 1);
  const auto read_member = [&](const std::string& name) -> std::optional<std::string> {
    const std::optional<ZipMember> member = archive.find(folder + name);
    if (!member) return std::nullopt;
    if (member->size > kMaxPickleBytes) {
      fail_damaged(where, fmt::format("{} in it is larger than {}", name, format_bytes(kMaxPickleBytes)));
    }
    return read_start(*member->source, member->size);
  };
  if (read_member("byteorder") == "big") fail_big_endian(where);
  const std::optional<std::string> pickle = read_member("data.pkl");
  if (!pickle) throw InputError("{}: is a zip archive, but not one that torch.save wrote; unpack it first", where);

  std::string_view rest = *pickle;
  StateDict state = read_state_dict(rest, where);
  std::map<std::string, StoragePlace> places;
  for (const auto& [key, size] : state.storages) {
    const std::optional<ZipMember> member = archive.find(fmt::format("{}data/{}", folder, key));
    if (member && member->size >= size.bytes()) places[key] = {member->source, 0};
  }
  return place_tensors(std::move(state), places, where);
}

void check_byte_order(const PickleValue& system, const std::string& where) {
  for (size_t at = 0; at + 1 < system.items.size(); at += 2) {
    if (system.items[at]->text == "little_endian" && system.items[at + 1]->integer == 0) fail_big_endian(where);
  }
}

TensorIndex index_old_form(const std::shared_ptr<FileBytes>& source, const std::string& where) {
  const int64_t file_size = source->file().size();
  const std::string start = read_start(*source, std::min(file_size, kMaxPickleBytes));
  std::string_view rest = start;
  const auto read_plain = [&] {
    return read_pickle(
        rest, [](std::string_view) { return false; }, where);
  };
  read_plain();  // the magic number
  read_plain();  // the format's version, which never changed
  check_byte_order(*read_plain().root, where);
  StateDict state = read_state_dict(rest, where);
  const Pickle keys = read_plain();

  // Each storage is its number of elements in 8 bytes, then the elements.
  std::map<std::string, StoragePlace> places;
  int64_t offset = std::ssize(start) - std::ssize(rest);
  for (const PickleValue* key : keys.root->items) {
    const auto size = state.storages.find(key->text);
    if (size == state.storages.end()) {
      throw InputError("{}: holds tensors beside the model's own; save the model's state_dict() by itself", where);
    }
    if (size->second.bytes() + 8 > file_size - offset) fail_damaged(where, "is truncated among its tensors");
    int64_t elements = 0;
    source->read_at(offset, &elements, sizeof elements);
    if (elements != size->second.elements) {
      fail_damaged(where, fmt::format("the storage at byte {} has another length than its tensors say", offset));
    }
    places[key->text] = {source, offset + 8};
    offset += 8 + size->second.bytes();
  }
  return place_tensors(std::move(state), places, where);
}

}  // namespace

TensorIndex index_pytorch_file(const fs::path& path) {
  const auto source = std::make_shared<FileBytes>(File(path, File::Mode::read));
  refuse_placeholder(source->file());
  const std::string start = read_start(*source, std::min<int64_t>(source->file().size(), 32));
  if (start.starts_with("PK\3\4")) return index_zip_form(path);
  if (start.find(kOldFormMagic) != std::string::npos) return index_old_form(source, path);
  fail_damaged(path.string(), "is not a file that torch.save wrote, since it starts like neither of its two forms");
}

}  // namespace finetune
