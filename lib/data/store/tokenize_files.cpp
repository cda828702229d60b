#include "data/store/tokenize_files.hpp"

#include <algorithm>

#include "core/host.hpp"
#include "core/log.hpp"
#include "core/wording.hpp"
#include "data/examples/row_maker.hpp"
#include "data/store/ordered_work.hpp"

namespace finetune {
namespace {

constexpr size_t kChunkBytes = 256 * kKiB;
constexpr size_t kRecordOverheadBytes = 64;
// Beyond this, reading the file is what takes the time, and more threads only take memory.
constexpr int kMaxReadingThreads = 16;

// A row's first token is never a target, so a window opens with the control code or else with the last token of the
// window before. That way no token is lost.
class WindowCutter {
 public:
  WindowCutter(int64_t length, std::optional<TokenId> control, RowSink sink)
      : length_(static_cast<size_t>(length)), control_(control), sink_(std::move(sink)) {}

  void add(std::span<const TokenId> ids) {
    while (!ids.empty()) {
      if (window_.empty() && control_) window_.push_back(*control_);
      const size_t count = std::min(ids.size(), length_ - window_.size());
      window_.insert(window_.end(), ids.data(), ids.data() + count);
      ids = ids.subspan(count);
      if (window_.size() == length_) emit();
    }
  }

  // Returns whether the text made any row.
  bool end_text() {
    if (window_.size() > 1) emit();
    window_.clear();
    return std::exchange(emitted_, false);
  }

 private:
  void emit() {
    sink_({window_, window_, /*opens_with_context=*/control_ || emitted_}, RowOrigin::window);
    window_.assign(1, control_.value_or(window_.back()));
    emitted_ = true;
  }

  size_t length_;
  std::optional<TokenId> control_;
  RowSink sink_;
  std::vector<TokenId> window_;
  bool emitted_ = false;
};

class FileTokenizer {
 public:
  FileTokenizer(std::span<const DataSource> sources, const ReadOptions& options, ModelTokens& tokens,
                const RowSink& sink)
      : sources_(sources),
        options_(options),
        tokens_(tokens),
        sink_(sink),
        maker_(options, tokens),
        windows_(options.longest_window(), maker_.control_token(),
                 [this](Row row, RowOrigin origin) { emit(row, origin); }),
        occurs_(static_cast<size_t>(tokens.size())),
        entry_counts_(sources.size()) {}

  OrderedJob next_job() {
    if (!file_) {
      while (!reader_ || !(file_ = reader_->next_file())) {
        if (opened_entries_ == sources_.size()) return nullptr;
        reader_.emplace(sources_[opened_entries_++], options_);
      }
      file_started_ = false;
      any_file_of_rows_ |= file_->records != nullptr;
      if (!file_->records) refuse_plain_text();
      if (!file_->records) text_files_.note(Finding::text_among_rows, file_->text.name());
    }
    return file_->records ? records_job(file_) : text_job(file_);
  }

  RowNotes notes() {
    if (any_file_of_rows_) findings_.append(text_files_);
    RowNotes notes{.warnings = findings_.warnings(options_), .entries = entry_counts_};
    for (TokenId id = 0; maker_.used_tokenizer() && id < std::ssize(occurs_); ++id) {
      if (occurs_[id] == 0 || !tokens_.tokenizer().is_special(id)) continue;
      notes.special_tokens[id] = tokens_.tokenizer().decode({&id, 1}, std::nullopt);
    }
    if (layout_ != nullptr) {
      notes.chat_fingerprint = layout_->fingerprint();
      if (!layout_->chat_template().is_models_own()) notes.new_chat_template = layout_->chat_template().text();
    }
    return notes;
  }

 private:
  void refuse_plain_text() const {
    const bool pairs = options_.form == RowForm::pairs;
    if ((!pairs && options_.form != RowForm::prompts) || file_->text.peek(1).empty()) return;
    throw InputError("{}: is plain text, but the {} section needs rows with {}; give JSON Lines, CSV or Parquet",
                     file_->text.name(), pairs ? "dpo" : "grpo",
                     pairs ? R"("chosen" and "rejected")" : R"(a "prompt")");
  }

  OrderedJob records_job(std::shared_ptr<OpenFile> file) {
    std::vector<Record> records;
    for (size_t bytes = 0; bytes < kChunkBytes && file_;) {
      std::optional<Record> record = reader_->next_record(*file);
      if (!record) {
        file_.reset();
        break;
      }
      for (const std::string& part : record->parts) bytes += part.size() + kRecordOverheadBytes;
      records.push_back(std::move(*record));
    }
    Findings findings = std::exchange(file->findings, {});
    return [this, entry = opened_entries_ - 1, file = std::move(file), records = std::move(records),
            findings = std::move(findings)]() mutable {
      std::vector<MadeRows> made;
      made.reserve(records.size());
      for (const Record& record : records) {
        made.push_back(maker_.make(*file->records, record, file->text.place(record.line), findings));
      }
      return [this, entry, made = std::move(made), findings = std::move(findings)] {
        concluding_entry_ = entry;
        for (const MadeRows& rows : made) emit_record(rows);
        conclude(findings);
      };
    };
  }

  OrderedJob text_job(std::shared_ptr<OpenFile> file) {
    const bool first = !std::exchange(file_started_, true);
    std::string piece(reader_->allowed_part(take_piece(file->text)));
    const bool last = reader_->at_limit() || file->text.peek(1).empty();
    if (last) file_.reset();
    return [this, entry = opened_entries_ - 1, file = std::move(file), piece = std::move(piece), first, last] {
      Findings findings = first ? file->findings : Findings();
      std::vector<TokenId> ids = maker_.encode_piece(piece, first, last, file->text.name(), findings);
      return [this, entry, file, ids = std::move(ids), findings = std::move(findings), last] {
        concluding_entry_ = entry;
        windows_.add(ids);
        conclude(findings);
        if (last && !windows_.end_text()) findings_.note(Finding::no_target, file->text.name());
      };
    };
  }

  // The search doubles its reach, so a long stretch with no place to cut still takes time in proportion.
  std::string_view take_piece(TextStream& text) {
    for (size_t wanted = kChunkBytes;; wanted *= 2) {
      const std::string_view ahead = text.peek(wanted);
      if (ahead.size() < wanted) return text.take(ahead.size());
      if (const auto cut = tokens_.tokenizer().last_safe_cut(ahead)) return text.take(*cut);
      text.check_row_size(ahead.size() + 1, text.line());
    }
  }

  void emit_record(const MadeRows& made) {
    if (layout_ == nullptr) layout_ = made.layout;
    if (made.layout != nullptr && made.layout != layout_) throw MixedChatTemplates();
    for (const OwnedRow& row : made.rows) {
      if (made.shape == RowShape::long_document) {
        windows_.add(row.ids);
        windows_.end_text();
      } else {
        emit(row.view(), made.shape == RowShape::document ? RowOrigin::document : RowOrigin::example);
      }
    }
  }

  void emit(Row row, RowOrigin origin) {
    for (const TokenId id : row.ids) occurs_[id] = 1;
    token_count_ += row.size();
    entry_counts_[concluding_entry_].rows += 1;
    entry_counts_[concluding_entry_].tokens += row.size();
    sink_(row, origin);
  }

  void conclude(const Findings& findings) {
    findings_.append(findings);
    if (token_count_ > kMiB) log::progress(fmt::format("tokenizing: {}", format_count(token_count_, "token")));
  }

  std::span<const DataSource> sources_;
  size_t opened_entries_ = 0;
  std::optional<EntryReader> reader_;
  std::shared_ptr<OpenFile> file_;  // its jobs keep it alive
  bool file_started_ = false;
  bool any_file_of_rows_ = false;
  Findings text_files_;
  const ReadOptions& options_;
  ModelTokens& tokens_;
  const RowSink& sink_;
  RowMaker maker_;
  // The rest belongs to whichever job is concluding.
  WindowCutter windows_;
  const ChatLayout* layout_ = nullptr;
  std::vector<char> occurs_;
  std::vector<EntryCounts> entry_counts_;
  size_t concluding_entry_ = 0;
  Findings findings_;
  int64_t token_count_ = 0;
};

}  // namespace

RowNotes tokenize_files(const std::vector<DataSource>& sources, const ReadOptions& options, ModelTokens& tokens,
                        const RowSink& sink) {
  FileTokenizer tokenizer(sources, options, tokens, sink);
  const int threads = std::min(options.threads > 0 ? options.threads : usable_cores(), kMaxReadingThreads);
  work_in_order(threads, [&] { return tokenizer.next_job(); });
  return tokenizer.notes();
}

bool chat_template_unchanged(const RowNotes& notes, const ReadOptions& options, ModelTokens& tokens) {
  const auto came_from = [&](std::string_view custom) {
    return notes.chat_fingerprint == ChatLayout(tokens, std::string(custom)).fingerprint();
  };
  return notes.chat_fingerprint.empty() || (lacks_chat_template(options, tokens) && came_from(kAlpacaTemplate)) ||
         came_from(options.chat_template);
}

}  // namespace finetune
