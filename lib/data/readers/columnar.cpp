#include "data/readers/columnar.hpp"

#include <algorithm>

#include "backend/module.hpp"
#include "core/error.hpp"
#include "core/wording.hpp"
#include "data/readers/arrow_module.hpp"
#include "data/readers/text_stream.hpp"

namespace finetune {
namespace {

using namespace std::string_view_literals;

// A dictionary stores a long system prompt once, however many rows have it.
constexpr int64_t kMaxColumnarGrowth = 1000;
// The writer chooses how large a page or a record batch is, and each is unpacked whole.
constexpr int64_t kAlwaysHeldBytes = 256 * kMiB;
constexpr int64_t kMaxHeldPerFileByte = 20;

std::optional<ColumnarFormat> columnar_format(std::string_view opening) {
  if (opening.starts_with("PAR1\x15")) return ColumnarFormat::parquet;
  if (opening.starts_with("ARROW1\0"sv)) return ColumnarFormat::arrow_file;
  if (opening.starts_with("\xff\xff\xff\xff")) return ColumnarFormat::arrow_stream;
  return std::nullopt;
}

const ArrowModule& arrow_module(const std::string& file, std::string_view format) {
  constexpr Module kModule{.file = "libfinetune-arrow.so",
                           .entry = "finetune_arrow_module",
                           .title = "Apache Arrow module",
                           .how_to_build = "run scripts/build.sh, which installs Arrow and builds it",
                           .how_to_load = "run scripts/build.sh again, which installs Arrow"};
  try {
    return *static_cast<const ArrowModule*>(load_module(kModule));
  } catch (const InputError& error) {
    throw InputError("{}: is in {}'s format, but {}, or save the rows as JSON Lines", file, format, error.what());
  }
}

class ColumnarLines final : public ByteStream {
 public:
  ColumnarLines(ByteStream& source, ColumnarFormat format)
      : ByteStream(source.name(), source), format_(format == ColumnarFormat::parquet ? "Parquet" : "Arrow") {
    const ArrowModule& module = arrow_module(name(), format_);
    const File file = source.whole_file();
    reached(file.size());
    limits_ = {kMaxRowBytes, std::max(kAlwaysHeldBytes, kMaxHeldPerFileByte * file.size())};
    explaining([&] { rows_ = module.open(file.descriptor(), format, limits_); });
  }

  bool is_converted() const override { return true; }

 private:
  int64_t max_growth() const override { return kMaxColumnarGrowth; }

  std::string read_block() override {
    std::string lines;
    explaining([&] {
      for (; rows_ && lines.size() < kBlockBytes; ++row_) {
        if (!rows_->append_row(lines)) rows_.reset();
      }
    });
    return lines;
  }

  template <class Work>
  void explaining(const Work& work) const {
    try {
      work();
    } catch (const ColumnarLimitPassed& passed) {
      const bool is_row = passed.what() == "a row"sv;
      throw InputError("{}:{}: {} unpacks to more than {}; if that is as it should be, {}", name(), row_, passed.what(),
                       format_bytes(is_row ? limits_.row_bytes : limits_.memory_bytes),
                       is_row ? "split the row" : "write the file in smaller batches");
    } catch (const std::exception& error) {
      fail_unpacking(name(), fmt::format("the {} file", format_), without_blanks(error.what()));
    }
  }

  std::string_view format_;
  ColumnarLimits limits_{};
  std::unique_ptr<ColumnarRows> rows_;  // null once they have ended
  int64_t row_ = 1;
};

}  // namespace

bool is_columnar(std::string_view opening) { return columnar_format(opening).has_value(); }

std::unique_ptr<ByteStream> columnar_as_json_lines(std::unique_ptr<ByteStream> source) {
  return std::make_unique<ColumnarLines>(*source, columnar_format(source->opening()).value());
}

}  // namespace finetune
