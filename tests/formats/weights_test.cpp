#include <cmath>
#include <numeric>

#include "core/arithmetic.hpp"
#include "formats/model_file.hpp"
#include "formats/safetensors_writer.hpp"
#include "formats/strided_copy.hpp"
#include "model/weights/weight_reader.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/scratch_folder.hpp"

namespace finetune::test {
namespace {

using namespace std::string_literals;
using Floats = std::vector<float>;

// Open files stay readable after their folder has gone.
std::unique_ptr<WeightReader> open_files(const std::map<std::string, std::string>& files) {
  const ScratchFolder folder;
  for (const auto& [name, contents] : files) folder.write(name, contents);
  ModelSource source(folder.path());
  return open_weights(source);
}

std::unique_ptr<WeightReader> open_file(const std::string& name, const std::string& contents) {
  return open_files({{name, contents}});
}

std::string refusal_of_file(const std::string& name, const std::string& contents) {
  return refusal_of([&] { open_file(name, contents); });
}

Floats read_all(WeightReader& weights, const std::string& name, int64_t piece = kGiB) {
  const int64_t elements = count_elements(weights.describe(name).shape).value();
  Floats values(elements);
  for (int64_t first = 0; first < elements; first += piece) {
    weights.read(name, first, std::min(piece, elements - first), values.data() + first, DType::f32);
  }
  return values;
}

template <class Number>
std::string bytes_of(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string safetensors(const std::string& header, size_t data_bytes) {
  return bytes_of(std::ssize(header)) + header + std::string(data_bytes, '\0');
}

std::string entry(const std::string& name, const std::string& shape, const std::string& offsets) {
  return fmt::format(R"("{}":{{"dtype":"F32","shape":[{}],"data_offsets":[{}]}})", name, shape, offsets);
}

// The older form around `pickle`, with one storage "s" that holds 0, 1, ... 5.
std::string old_form(const std::string& pickle) {
  std::string file = fixture("views-old.bin");
  file = file.substr(0, file.find("\x80\x02"s + "ccollections")) + pickle + "]U\1sa." + bytes_of(int64_t{6});
  for (int value = 0; value < 6; ++value) file += bytes_of(static_cast<float>(value));
  return file;
}

// A 2 x 2 tensor as Python 2 and PyTorch 0.3 pickled it: short strings, a list of pairs, and a part of a storage.
std::string python2_pickle(char offset, char row_stride) {
  return "\x80\2ccollections\nOrderedDict\n]](U\1wctorch._utils\n_rebuild_tensor\n("
         "(U\7storagectorch\nFloatStorage\nU\1sU\3cpu\x8a\1\6(U\1vK\1K\5ttQK"s +
         offset + "K\2K\2\x86K" + row_stride + "K\2\x86tRea\x85R.";
}

TEST_CASE("safetensors files give their tensors in any floating dtype") {
  const auto weights = open_file("model.safetensors", fixture("views.safetensors"));
  CHECK(weights->names().size() == 14);
  CHECK(weights->describe("half").dtype == DType::f16);
  CHECK(weights->describe("brain").dtype == DType::bf16);
  CHECK(weights->describe("permuted").shape == std::vector<int64_t>{5, 3, 4});
  CHECK(read_all(*weights, "parameter") == Floats{-15, -13, -11, -9, -7, -5});
  CHECK(read_all(*weights, "half")[1] == 4.5F);
  CHECK(read_all(*weights, "brain").back() == 51.5F);
  uint16_t narrowed = 0;
  weights->read("plain", 59, 1, &narrowed, DType::f16);
  CHECK(f16_to_float(narrowed) == 51.5F);

  CHECK(weights->contains("positions"));
  CHECK_THAT(refusal_of([&] { weights->describe("positions"); }), mentions("positions is stored as I64"));
  CHECK_THAT(refusal_of([&] { weights->describe("absent"); }), mentions("has no tensor absent"));
  CHECK_THROWS_AS(weights->read("plain", 59, 2, &narrowed, DType::f16), std::logic_error);
}

TEST_CASE("a broken safetensors file is refused with its cause") {
  const std::string good = fixture("views.safetensors");
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "is empty"},
      {"abc", "truncated"},
      {good.substr(0, 100), "truncated inside its header"},
      {good.substr(0, good.size() - 1), "is truncated"},
      {good + "x", "after its last tensor"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "git lfs pull"},
      {"<!DOCTYPE html><html></html>", "is a web page"},
      {fixture("views-zip.bin"), "is not a safetensors file"},
      {safetensors("{]", 0), "not valid JSON"},
      {safetensors(R"({"a":{"dtype":"F32"}})", 0), R"(a has no "shape")"},
      {safetensors("{" + entry("a", "-1", "0,4") + "}", 4), "a.shape[0] is not a whole number"},
      {safetensors("{" + entry("a", "4294967296,4294967296", "0,0") + "}", 0), "impossibly large"},
      {safetensors("{" + entry("a", "2", "0,4") + "}", 4), "span 4 bytes, but its shape and dtype need 8"},
      {safetensors("{" + entry("a", "1", "4,0") + "}", 4), "not a range"},
      {safetensors("{" + entry("a", "1", "4,8") + "}", 8), "leave a gap"},
      {safetensors("{" + entry("a", "2", "0,8") + "," + entry("b", "1", "4,8") + "}", 8), "of b overlap"},
      {safetensors("{\"a\":" + std::string(100000, '[') + std::string(100000, ']') + "}", 0), "is not an object"}};
  for (const auto& [contents, cause] : cases) {
    CHECK_THAT(refusal_of_file("model.safetensors", contents), mentions(cause) && mentions("model.safetensors"));
  }
}

TEST_CASE("shards are read through their index, which cannot lead outside the folder") {
  const auto open_shards = [](const std::string& second) {
    return open_files({{"model.safetensors.index.json", R"({"weight_map":{"a":"1.st","scalar":")" + second + "\"}}"},
                       {"1.st", safetensors("{" + entry("a", "2", "0,8") + "}", 8)},
                       {"2.st", fixture("views.safetensors")}});
  };
  const auto weights = open_shards("2.st");
  // As in transformers, what a shard holds counts even if the index does not list it.
  for (const char* name : {"a", "scalar", "plain"}) CHECK(weights->contains(name));
  CHECK(read_all(*weights, "scalar") == Floats{3.5F});
  CHECK_THAT(refusal_of([&] { open_shards("3.st"); }), mentions("has no 3.st"));
  CHECK_THAT(refusal_of([&] { open_shards("1.st"); }), mentions("puts scalar in 1.st, which does not hold it"));
  for (const char* name : {"../2.st", "/2.st", "a/../../2.st", "..\\\\2.st", "2.st\\u0000", ""}) {
    CHECK_THAT(refusal_of([&] { open_shards(name); }), mentions("outside the model's folder"));
  }
}

TEST_CASE("written safetensors read back, whatever the order and dtype of the pieces") {
  const ScratchFolder folder;
  Floats values(300'001);  // more than one chunk
  for (size_t index = 0; index < values.size(); ++index) values[index] = static_cast<float>(index % 251);
  const int64_t count = std::ssize(values);
  SafetensorsWriter writer(folder.path() / "model.safetensors",
                           {{"a", {DType::f16, {count}}}, {"b", {DType::f32, {count}}}, {"c", {DType::bf16, {count}}}});
  for (const char* name : {"c", "a", "b"}) {
    CHECK_THROWS_AS(writer.finish(), std::logic_error);
    writer.write(name, 7, count - 7, values.data() + 7, DType::f32);
    writer.write(name, 0, 7, values.data(), DType::f32);
  }
  writer.finish();
  ModelSource source(folder.path());
  const auto weights = open_weights(source);
  for (const char* name : {"a", "b", "c"}) CHECK((read_all(*weights, name) == values));
  CHECK_THAT(read_file(source.require("model.safetensors")).substr(8, 300),
             mentions(R"("__metadata__":{"format":"pt"})") && mentions(R"("b":{"data_offsets":[0,)"));
}

TEST_CASE("a value too large for the stored dtype is an error, not an infinity") {
  const ScratchFolder folder;
  SafetensorsWriter writer(folder.path() / "model.safetensors", {{"w", {DType::f16, {3}}}});
  const Floats values = {65504, -INFINITY, -70000};
  CHECK_NOTHROW(writer.write("w", 0, 2, values.data(), DType::f32));
  CHECK_THROWS_WITH(writer.write("w", 0, 3, values.data(), DType::f32), mentions("w holds -70000, which fp16"));
}

TEST_CASE("offsets past 2^32 elements are right") {
  const ScratchFolder folder;
  const int64_t last = (int64_t{1} << 32) + 5;
  const float written = 2.5F;
  // Only the end is written, so the file is a hole that takes no disk.
  SafetensorsWriter(folder.path() / "model.safetensors", {{"w", {DType::f16, {2, last / 2 + 1}}}})
      .write("w", last, 1, &written, DType::f32);
  ModelSource source(folder.path());
  Floats read(2, -1);
  open_weights(source)->read("w", last - 1, 2, read.data(), DType::f32);
  CHECK(read == Floats{0, written});
}

TEST_CASE("PyTorch files give the values of their views") {
  const auto expected = open_file("model.safetensors", fixture("views.safetensors"));
  const char* file = GENERATE("views-zip.bin", "views-protocol4.bin", "views-old.bin");
  const auto weights = open_file("pytorch_model.bin", fixture(file));
  REQUIRE(weights->names() == expected->names());
  for (const std::string& name : weights->names()) {
    CAPTURE(file, name);
    if (name == "positions" || name == "mask") {
      CHECK_THAT(refusal_of([&] { weights->describe(name); }), mentions("is stored as torch."));
      continue;
    }
    CHECK(weights->describe(name).shape == expected->describe(name).shape);
    CHECK(weights->describe(name).dtype == expected->describe(name).dtype);
    CHECK(read_all(*weights, name) == read_all(*expected, name));
    CHECK(read_all(*weights, name, 5) == read_all(*expected, name));
  }
}

TEST_CASE("a strided tensor is gathered in small reads that pass over the file once") {
  // Each element's value is its position.
  struct Positions : ByteSource {
    void read_at(int64_t offset, void* out, int64_t bytes) override {
      std::iota(static_cast<int32_t*>(out), static_cast<int32_t*>(out) + bytes / 4, static_cast<int32_t>(offset / 4));
      total += bytes;
      largest = std::max(largest, bytes);
    }
    int64_t total = 0;
    int64_t largest = 0;
  };
  const auto source = std::make_shared<Positions>();
  const std::vector<std::byte> bytes = read_strided({source, 40, DType::f32, "", {700, 900}, {1, 700}});
  std::vector<int32_t> expected(bytes.size() / 4);
  for (int32_t index = 0; index < 700 * 900; ++index) expected.at(index) = 10 + index / 900 + index % 900 * 700;
  CHECK(std::equal(expected.begin(), expected.end(), reinterpret_cast<const int32_t*>(bytes.data())));
  CHECK(source->total == std::ssize(bytes));
  CHECK(source->largest <= kMiB);
}

TEST_CASE("PyTorch files from Python 2, and with newer dtypes, are read") {
  CHECK(read_all(*open_file("pytorch_model.bin", old_form(python2_pickle(1, 1))), "w") == Floats{2, 4, 3, 5});
  const auto weights = open_file("pytorch_model.bin", fixture("float8.bin"));
  CHECK(read_all(*weights, "scale") == Floats{-7.5F, -6.5F});
  CHECK_THAT(refusal_of([&] { weights->describe("quantised"); }), mentions("torch.float8_e4m3fn"));
}

TEST_CASE("a broken PyTorch file is refused with its cause") {
  const std::string zip = fixture("views-zip.bin");
  const std::string old = fixture("views-old.bin");
  const std::vector<std::pair<std::string, std::string>> cases = {
      {zip.substr(0, zip.size() - 30), "truncated"},
      {old.substr(0, old.size() - 1), "truncated"},
      {old.substr(0, 300), "truncated"},
      {fixture("views.safetensors"), "not a file that torch.save wrote"},
      {fixture("checkpoint.bin"), "no named tensors at its top level"},
      {replaced(old, "little_endianq\2\x88", "little_endianq\2\x89"), "big-endian"},
      {old_form(python2_pickle(2, 1)), "w has an offset or strides that reach outside"},
      {old_form(python2_pickle(0, 3)), "w has an offset or strides that reach outside"},
      {old_form(replaced(python2_pickle(0, 1), "\x8a\1\6", "\x8a\1\xfa")), "not described the way"},
      {old_form(replaced(python2_pickle(0, 1), "\x8a\1\6", "\x8a\1\5")), "has another length"},
      {old_form("cshutil\ncopy\n)R."), "load shutil.copy"},
      {old_form("U\5torchU\4load\x93)R."), "load torch.load"},
      {old_form("(ishutil\ncopy\n."), "the opcode 0x69"},
      {old_form("h\5."), "never stored"},
      {old_form("N)R."), "calls a plain value"},
      {old_form("a."), "lacks its operands"},
      {old_form(std::string(4'000'001, '(')), "more than 4000000 values"}};
  for (const auto& [contents, cause] : cases) {
    CHECK_THAT(refusal_of_file("pytorch_model.bin", contents), mentions(cause) && mentions("pytorch_model.bin"));
  }
}

TEST_CASE("a weight file with a changed byte is read or refused, and nothing worse") {
  const std::string file = GENERATE("views.safetensors"s, "views-zip.bin"s, "views-old.bin"s);
  const ScratchFolder folder;
  const std::string good = fixture(file);
  File copy(folder.write(file.ends_with(".bin") ? "pytorch_model.bin" : "model.safetensors", good), File::Mode::update);
  ModelSource source(folder.path());
  int refused = 0;
  for (int64_t offset = 0; offset < std::ssize(good); ++offset) {
    const auto changed = static_cast<char>(good[offset] ^ (1 << offset % 8));
    copy.write_at(offset, &changed, 1);
    const std::string outcome = refusal_of([&] {
      const auto weights = open_weights(source);
      for (const char* name : {"permuted", "columns", "half", "brain"}) read_all(*weights, name);
    });
    refused += outcome == "(accepted)" ? 0 : 1;
    copy.write_at(offset, &good[offset], 1);
  }
  CHECK(refused > 500);
}

TEST_CASE("a model's name is a folder if there is one, and a mistyped path says so") {
  const ScratchFolder folder;
  folder.write("run/model/config.json", "{}");
  const auto refusal = [&](const std::string& name) {
    return refusal_of([&] { ModelSource(name, folder.path()).require("config.json"); });
  };
  const ModelSource source("run/./model/", folder.path());
  CHECK(source.is_folder());
  CHECK(source.name() == fs::canonical(folder.path()) / "run/model");
  CHECK_FALSE(ModelSource("owner/name", folder.path()).is_folder());
  CHECK_THAT(refusal("./run/modle"), mentions("there is no folder") && mentions("did you mean " + source.name()));
  CHECK_THAT(refusal("run"), mentions("has no config.json") && mentions("did you mean " + source.name()));
  CHECK_THAT(refusal("run/model/config.json"), mentions("is a file"));
  CHECK_THAT(refusal(""), mentions("is empty"));
  fs::create_symlink("../blobs/gone", folder.path() / "config.json");
  CHECK_THAT(refusal("."), mentions("a link that leads to no file"));
}

TEST_CASE("text from a file cannot flood or steer the terminal") {
  CHECK(printable("a\x1b[2J\né") == "a\\x1b[2J\\x0aé");
  CHECK(printable(std::string(1000, 'a')).size() < 130);
}

}  // namespace
}  // namespace finetune::test
