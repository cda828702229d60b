#include "data/readers/entry_reader.hpp"

namespace finetune {

OpenFile::OpenFile(std::unique_ptr<ByteStream> bytes, const ReadOptions& options)
    : text(std::move(bytes), options.encoding), records(open_records(text, options, findings)) {
  if (text.overruled_utf8()) findings.note(Finding::overruled_utf8, text.name());
}

EntryReader::EntryReader(const DataSource& source, ReadOptions options)
    : source_(source),
      options_(std::move(options)),
      rows_left_(source.entry.limit > 0 ? source.entry.limit : INT64_MAX) {
  if (source.entry.columns) options_.columns = *source.entry.columns;
}

std::shared_ptr<OpenFile> EntryReader::next_file() {
  while (!at_limit()) {
    if (auto bytes = next_text_ ? next_text_() : nullptr) return std::make_shared<OpenFile>(std::move(bytes), options_);
    next_text_ = nullptr;
    if (opened_paths_ == source_.paths.size()) break;
    next_text_ = open_texts(source_.paths[opened_paths_++]);
  }
  return nullptr;
}

std::optional<Record> EntryReader::next_record(OpenFile& file) {
  std::optional<Record> record = at_limit() ? std::nullopt : file.records->next();
  if (record) --rows_left_;
  return record;
}

std::string_view EntryReader::allowed_part(std::string_view piece) {
  if (source_.entry.limit == 0) return piece;
  size_t end = 0;
  for (; !at_limit(); --rows_left_, ++end) {
    end = piece.find('\n', end);
    if (end == piece.npos) return piece;
  }
  return piece.substr(0, end);
}

}  // namespace finetune
