// Streams the record batches of a Parquet or Arrow file, holding one batch and a page of each column at a time.
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <fcntl.h>
#include <parquet/arrow/reader.h>
#include <parquet/metadata.h>

#include <algorithm>
#include <functional>

#include "data/readers/arrow/json_writer.hpp"
#include "data/readers/arrow_module.hpp"

namespace finetune {
namespace {

using Batch = std::shared_ptr<arrow::RecordBatch>;

constexpr int64_t kReadBufferBytes = int64_t{256} << 10;
constexpr int64_t kBatchBytes = int64_t{2} << 20;
// Sizes in the footer are of encoded pages, which a dictionary can make far smaller than the rows.
constexpr int64_t kMaxBatchRows = 256;

void check(const arrow::Status& status) {
  if (status.IsOutOfMemory()) throw ColumnarLimitPassed("a page or a record batch");
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <class T>
T checked(arrow::Result<T> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

// Arrow allocates all that it means to read, and a damaged file can claim any length.
class BoundedFile final : public arrow::io::RandomAccessFile {
 public:
  // Arrow's own threads may free what they read after the reader is gone, so it does not come from the reader's pool.
  explicit BoundedFile(int descriptor)
      : file_(checked(
            arrow::io::ReadableFile::Open(::fcntl(descriptor, F_DUPFD_CLOEXEC, 0), arrow::system_memory_pool()))),
        size_(checked(file_->GetSize())) {}

  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(int64_t bytes) override {
    return file_->Read(std::min(bytes, size_));
  }
  arrow::Result<int64_t> Read(int64_t bytes, void* out) override { return file_->Read(bytes, out); }
  arrow::Result<int64_t> GetSize() override { return size_; }
  arrow::Result<int64_t> Tell() const override { return file_->Tell(); }
  arrow::Status Seek(int64_t position) override { return file_->Seek(position); }
  arrow::Status Close() override { return file_->Close(); }
  bool closed() const override { return file_->closed(); }

 private:
  std::shared_ptr<arrow::io::ReadableFile> file_;
  int64_t size_;
};

class BatchedRows final : public ColumnarRows {
 public:
  BatchedRows(int descriptor, ColumnarFormat format, const ColumnarLimits& limits)
      : row_bytes_(limits.row_bytes),
        pool_(arrow::system_memory_pool(), limits.memory_bytes),
        file_(std::make_shared<BoundedFile>(descriptor)) {
    arrow::ipc::IpcReadOptions options;
    options.memory_pool = &pool_;
    options.use_threads = false;
    options.ensure_alignment = arrow::ipc::Alignment::kDataTypeSpecificAlignment;
    if (format == ColumnarFormat::parquet) open_parquet();
    if (format == ColumnarFormat::arrow_file) open_arrow_file(options);
    if (format == ColumnarFormat::arrow_stream) open_arrow_stream(options);
  }

  bool append_row(std::string& lines) override {
    while (!batch_ || row_ == batch_->num_rows()) {
      batch_.reset();
      batch_ = next_batch_();
      row_ = 0;
      if (!batch_) return false;
      // Parquet's decoders compute their offsets, but an Arrow file's offsets are used as they come.
      check(parquet_ ? batch_->Validate() : batch_->ValidateFull());
    }
    append_json_row(*batch_, row_++, row_bytes_, lines);
    return true;
  }

 private:
  void open_parquet() {
    parquet::ReaderProperties pages(&pool_);
    pages.enable_buffered_stream();
    pages.set_buffer_size(kReadBufferBytes);
    pages.set_page_checksum_verification(true);
    parquet::arrow::FileReaderBuilder builder;
    check(builder.Open(file_, pages));
    const auto footer = builder.raw_reader()->metadata();
    int64_t row_bytes = 1;
    for (int index = 0; index < footer->num_row_groups(); ++index) {
      const auto group = footer->RowGroup(index);
      row_bytes = std::max(row_bytes, group->total_byte_size() / std::max<int64_t>(group->num_rows(), 1));
    }
    parquet::ArrowReaderProperties columns(/*use_threads=*/false);
    columns.set_pre_buffer(false);
    columns.set_arrow_extensions_enabled(true);
    columns.set_batch_size(std::clamp<int64_t>(kBatchBytes / row_bytes, 1, kMaxBatchRows));
    parquet_ = checked(builder.memory_pool(&pool_)->properties(columns)->Build());
    // A row group at a time, since a batch of nested columns cannot span the dictionaries of two.
    next_batch_ = [this, footer, group = 0, rows = int64_t{0}]() mutable {
      while (true) {
        if (Batch batch = batches_ ? checked(batches_->Next()) : nullptr) {
          rows += batch->num_rows();
          return batch;
        }
        batches_.reset();
        if (group == footer->num_row_groups()) break;
        batches_ = checked(parquet_->GetRecordBatchReader({group++}));
      }
      if (rows != footer->num_rows()) throw std::runtime_error("its footer counts other rows than it holds");
      return Batch();
    };
  }

  void open_arrow_file(const arrow::ipc::IpcReadOptions& options) {
    next_batch_ = [reader = checked(arrow::ipc::RecordBatchFileReader::Open(file_, options)), index = 0]() mutable {
      return index < reader->num_record_batches() ? checked(reader->ReadRecordBatch(index++)) : nullptr;
    };
  }

  // Arrow takes the end of the file for the end of the stream, and stops at a mark wherever it lies.
  void open_arrow_stream(const arrow::ipc::IpcReadOptions& options) {
    constexpr std::string_view kEndMark("\xff\xff\xff\xff\0\0\0\0", 8);
    const int64_t size = checked(file_->GetSize());
    if (size < 8 || checked(file_->ReadAt(size - 8, 8))->ToString() != kEndMark) {
      throw std::runtime_error("it is cut short");
    }
    check(file_->Seek(0));
    batches_ = checked(arrow::ipc::RecordBatchStreamReader::Open(file_, options));
    next_batch_ = [this, size] {
      const int64_t start = checked(file_->Tell());
      Batch batch = checked(batches_->Next());
      if (!batch && start == size) throw std::runtime_error("it is cut short");
      if (!batch && checked(file_->Tell()) != size) throw std::runtime_error("more follows the end of its stream");
      return batch;
    };
  }

  int64_t row_bytes_;
  arrow::CappedMemoryPool pool_;
  std::shared_ptr<BoundedFile> file_;
  std::unique_ptr<parquet::arrow::FileReader> parquet_;
  std::shared_ptr<arrow::RecordBatchReader> batches_;
  std::function<Batch()> next_batch_;  // null at the end
  Batch batch_;
  int64_t row_ = 0;
};

std::unique_ptr<ColumnarRows> open_rows(int descriptor, ColumnarFormat format, const ColumnarLimits& limits) {
  return std::make_unique<BatchedRows>(descriptor, format, limits);
}

}  // namespace
}  // namespace finetune

extern "C" void* finetune_arrow_module() {
  static finetune::ArrowModule module{finetune::open_rows};
  return &module;
}
