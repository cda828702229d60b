#include "data/examples/id_rows.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "data/readers/text_stream.hpp"

namespace finetune {
namespace {

// In each of these, 1 marks a token to learn.
constexpr std::array kTargetMasks = {"completion_mask", "assistant_masks", "assistant_mask", "assistant_tokens_mask",
                                     "loss_mask",       "loss_masks",      "loss_weight",    "loss_weights",
                                     "loss_scale",      "weights",         "response_mask",  "label_mask",
                                     "labels_mask",     "target_mask",     "train_mask",     "action_mask"};

class IdRowReader {
 public:
  IdRowReader(Fields& row, int64_t vocabulary_size)
      : row_(row), vocabulary_size_(vocabulary_size), ids_(take_numbers("input_ids")) {}

  std::vector<OwnedRow> read() {
    const std::string_view label_field =
        row_.peek("label").is_array() ? row_.spelling({"labels", "label"}) : row_.spelling({"labels", "label_ids"});
    Numbers labels = take_for_each_id(label_field);
    if (labels.empty()) labels = ids_;
    for (const char* name : kTargetMasks) apply_mask(name, labels);
    const Numbers attention = take_for_each_id("attention_mask");
    const std::vector<bool> starts = take_starts();
    refuse_other_masks();

    std::vector<OwnedRow> rows(1);
    double sequence = 0;
    for (size_t at = 0; at < ids_.size(); ++at) {
      // Some trainers number the packed rows in this mask: 1, 1, 2, 2, 0.
      const double number = attention.empty() ? 1 : attention[at];
      if (number == 0) continue;
      if (number < 0) throw InputError("{}: \"attention_mask\" holds {}; write 1 or 0", row_.where(), number);
      const bool starts_row = std::exchange(sequence, number) != number || starts[at];
      if (starts_row && !rows.back().ids.empty()) rows.emplace_back();
      rows.back().ids.push_back(as_id(ids_[at], "input_ids"));
      rows.back().labels.push_back(labels[at] == kIgnoredLabel ? kIgnoredLabel : as_id(labels[at], label_field));
    }
    return rows;
  }

 private:
  using Numbers = std::vector<double>;  // pandas writes 1.0 for 1

  Numbers take_numbers(std::string_view field) {
    const Json list = row_.take_structure(field);
    if (!list.is_null() && !list.is_array()) {
      throw InputError("{}: \"{}\" is not a list of numbers; fix or remove the row", row_.where(), field);
    }
    const bool holds_ids = field == "input_ids" || field == "labels";
    Numbers numbers;
    for (const Json& item : list) {
      const bool flag = item.is_boolean() && !holds_ids;
      const double value = flag ? double(item.get<bool>()) : item.is_number() ? item.get<double>() : NAN;
      if (value != std::floor(value)) {
        throw InputError("{}: \"{}\" holds {:.40}, which is not a whole number; fix or remove the row", row_.where(),
                         field, dump_json(item));
      }
      numbers.push_back(value);
    }
    return numbers;
  }

  // Empty if the row lacks the field.
  Numbers take_for_each_id(std::string_view field) {
    Numbers numbers = take_numbers(field);
    const Json& given = row_.peek(field);
    if (numbers.size() == ids_.size() || given.is_null() || given == Json("")) return numbers;
    throw InputError("{}: has {} input_ids but {} {}; give one for each id{}", row_.where(), ids_.size(),
                     numbers.size(), field, field == "labels" ? ", and -100 to skip one" : "");
  }

  void apply_mask(std::string_view field, Numbers& labels) {
    const Numbers mask = take_for_each_id(field);
    for (size_t at = 0; at < mask.size(); ++at) {
      if (mask[at] == 0) labels[at] = kIgnoredLabel;
      if (mask[at] == 0 || mask[at] == 1) continue;
      throw InputError("{}: \"{}\" holds {}, but a token is learned in full or not at all; write 1 or 0", row_.where(),
                       field, mask[at]);
    }
  }

  // Where the rows that were packed into this one start.
  std::vector<bool> take_starts() {
    std::vector<bool> starts(ids_.size());
    const Numbers positions = take_for_each_id("position_ids");
    for (size_t at = 0; at < positions.size(); ++at) starts[at] = positions[at] == 0;
    const Numbers lengths = take_numbers("seq_lengths");
    double total = 0;
    for (const double length : lengths) {
      if (total < static_cast<double>(starts.size())) starts[static_cast<size_t>(total)] = true;
      total += std::abs(length);
    }
    if (lengths.empty() || total == static_cast<double>(ids_.size())) return starts;
    throw InputError("{}: has {} input_ids, but \"seq_lengths\" add up to {}; fix or remove the row", row_.where(),
                     ids_.size(), total);
  }

  // Whether 1 means "learn" or "skip" differs from one trainer to the next.
  void refuse_other_masks() const {
    for (const auto& [name, value] : row_.rest()) {
      const std::string key = lower_case(name);
      if (is_vacant(value) || key == "special_tokens_mask" || !(key.ends_with("mask") || key.ends_with("masks"))) {
        continue;
      }
      throw InputError(
          "{}: has {:.40}, whose meaning is not known; call it \"loss_mask\" if 1 marks the tokens to learn, or "
          "remove it",
          row_.where(), dump_json(name));
    }
  }

  TokenId as_id(double value, std::string_view field) const {
    if (value >= 0 && value < static_cast<double>(vocabulary_size_)) return static_cast<TokenId>(value);
    throw InputError(
        "{}: \"{}\" holds {}, but the model's vocabulary has ids from 0 to {}; tokenize the data with this model's "
        "tokenizer",
        row_.where(), field, value, vocabulary_size_ - 1);
  }

  Fields& row_;
  int64_t vocabulary_size_;
  Numbers ids_;
};

}  // namespace

std::vector<OwnedRow> read_id_rows(Fields& row, int64_t vocabulary_size) {
  return IdRowReader(row, vocabulary_size).read();
}

}  // namespace finetune
