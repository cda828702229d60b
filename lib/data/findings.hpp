// Counts whatever the user should hear of about their data, and remembers the first few places of each.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "data/read_options.hpp"

namespace finetune {

enum class Finding {
  overruled_utf8,
  dialog_by_content,
  table_by_content,
  text_among_rows,
  title_line,
  repeated_header,
  overlong,
  answer_cut_off,
  no_target,
  rejected,
  unused_pair,
  same_answers,
  no_room_to_answer,
  empty_answer,
  spelled_special_token,
  unknown_token
};

enum class FieldOf { row, message };

class Findings {
 public:
  void note(Finding finding, const std::string& place, int64_t count = 1);
  void note_unused_field(std::string_view name, FieldOf owner, const std::string& place);
  // Adds what was found further on in the data.
  void append(const Findings& later);
  std::vector<std::string> warnings(const ReadOptions& options) const;

 private:
  struct Tally {
    int64_t count = 0;
    std::vector<std::string> places;

    void add_place(const std::string& place);
  };

  struct UnusedField {
    std::string name;
    FieldOf owner;
    std::string first_place;
  };

  std::map<Finding, Tally> tallies_;
  std::vector<UnusedField> unused_fields_;  // in the order met
};

}  // namespace finetune
