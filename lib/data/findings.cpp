#include "data/findings.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/wording.hpp"

namespace finetune {
namespace {

constexpr size_t kPlacesShown = 10;
constexpr size_t kFieldsShown = 100;

std::string describe(Finding finding, int64_t count, const ReadOptions& options) {
  const auto counted = [&](std::string_view noun, std::string_view what) {
    return fmt::format("{} {}", format_count(count, noun), what);
  };
  switch (finding) {
    case Finding::overruled_utf8:
      return counted("file",
                     fmt::format("read as {}, as data.encoding says, despite looking like UTF-8", options.encoding));
    case Finding::dialog_by_content:
      return counted("file", "read as dialogs, because lines of === part it into conversations");
    case Finding::table_by_content:
      return counted("file", "read as a table, because the first line names columns");
    case Finding::text_among_rows:
      return counted("file", "read as plain text, beside files of rows");
    case Finding::title_line:
      return counted("line", "skipped above the names of the columns");
    case Finding::repeated_header:
      return counted("line", "skipped for repeating the names of the columns");
    case Finding::overlong:
      return counted(
          "row", fmt::format("{} for being longer than {} tokens",
                             options.overlong == Overlong::drop ? "dropped" : "truncated", options.sequence_length));
    case Finding::answer_cut_off:
      return counted("row", "left with no token to learn from by truncation; raise data.sequence_length");
    case Finding::no_target:
      return counted("row", "with no token to learn from");
    case Finding::rejected:
      return counted("row", "skipped for a label or a weight that says not to learn from it");
    case Finding::unused_pair:
      return counted("row", R"(whose "chosen" and "rejected" are not used; a "dpo" section would train on those)");
    case Finding::same_answers:
      return counted("pair", "with two answers that are the same within the sequence length, and so teach nothing");
    case Finding::no_room_to_answer:
      return counted("row", fmt::format("dropped for a prompt that leaves no room for an answer in {} tokens; raise "
                                        "data.sequence_length",
                                        options.sequence_length));
    case Finding::empty_answer:
      return counted("empty answer", "that will teach the model to say nothing");
    case Finding::spelled_special_token:
      return counted("special token", "spelled out inside a message, which the model will not see as text");
    case Finding::unknown_token:
      break;
  }
  return counted("unknown token", "where the vocabulary cannot spell the text");
}

}  // namespace

// One more than are shown, to know that there are more.
void Findings::Tally::add_place(const std::string& place) {
  if (places.size() <= kPlacesShown && (places.empty() || places.back() != place)) places.push_back(place);
}

void Findings::note(Finding finding, const std::string& place, int64_t count) {
  if (count == 0) return;
  Tally& tally = tallies_[finding];
  tally.count += count;
  tally.add_place(place);
}

void Findings::note_unused_field(std::string_view name, FieldOf owner, const std::string& place) {
  const auto same = [&](const UnusedField& field) { return field.owner == owner && field.name == name; };
  if (unused_fields_.size() > kFieldsShown || std::any_of(unused_fields_.begin(), unused_fields_.end(), same)) return;
  unused_fields_.push_back({std::string(name), owner, place});
}

void Findings::append(const Findings& later) {
  for (const auto& [name, owner, place] : later.unused_fields_) note_unused_field(name, owner, place);
  for (const auto& [finding, added] : later.tallies_) {
    Tally& tally = tallies_[finding];
    tally.count += added.count;
    for (const std::string& place : added.places) tally.add_place(place);
  }
}

std::vector<std::string> Findings::warnings(const ReadOptions& options) const {
  std::vector<std::string> lines;
  for (const auto& [finding, tally] : tallies_) {
    std::vector<std::string> places = tally.places;
    if (places.size() > kPlacesShown) places.back() = "...";
    lines.push_back(fmt::format("{} ({})", describe(finding, tally.count, options), fmt::join(places, ", ")));
  }
  // Fields that first turn up in one row share its place.
  std::string fields;
  for (size_t index = 0; index < std::min(unused_fields_.size(), kFieldsShown); ++index) {
    const auto& [name, owner, place] = unused_fields_[index];
    const size_t next = index + 1;
    const bool shared =
        next < std::min(unused_fields_.size(), kFieldsShown) && unused_fields_[next].first_place == place;
    fields += fmt::format("{}{:.60}{}{}", index > 0 ? ", " : "", fmt::format("{:?}", name),
                          owner == FieldOf::message ? " in a message" : "", shared ? "" : " (" + place + ")");
  }
  if (!fields.empty()) {
    lines.push_back(
        fmt::format("fields that are not used: {}{}", fields, unused_fields_.size() > kFieldsShown ? ", ..." : ""));
  }
  return lines;
}

}  // namespace finetune
