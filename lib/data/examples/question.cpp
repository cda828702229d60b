#include "data/examples/question.hpp"

#include <algorithm>

#include "chat/chat_fitting.hpp"
#include "data/readers/text_stream.hpp"

namespace finetune {

std::string take_last_answer(Chat& chat, std::string& answer, const ChatLayout& layout, const std::string& place) {
  if (!chat.messages.empty() && chat.messages.back()["role"] == "assistant") {
    answer = content_of(chat.messages.back());
    chat.messages.erase(chat.messages.size() - 1);
  }
  chat.answers = {chat.messages.size()};
  chat.muted.clear();
  chat.messages.push_back({{"role", "assistant"}, {"content", "Yes"}});
  const ChatText last = layout.lay_out(chat, place).back();
  return last.text.substr(0, last.answers.back().begin);
}

std::string take_answer_field(Json& row) {
  std::string answer;
  for (const std::string_view name : {"answer", "solution", "ground_truth", "target"}) {
    for (auto& [key, value] : row.get_ref<Json::object_t&>()) {
      if (lower_case(key) != name) continue;
      if (answer.empty() && value.is_primitive() && !value.is_null())
        answer = value.is_string() ? value.get<std::string>() : dump_json(value);
      value = nullptr;
    }
  }
  return answer;
}

int64_t start_of_last_answer(const Row& row) {
  int64_t start = row.size();
  while (start > 0 && row.labels[start - 1] == kIgnoredLabel) --start;
  while (start > 0 && row.labels[start - 1] != kIgnoredLabel) --start;
  return start > 0 ? start : row.size();
}

OwnedRow question_of_ids(std::vector<OwnedRow> rows) {
  if (rows.empty()) return {};
  OwnedRow row = std::move(rows.back());
  const int64_t start = start_of_last_answer(row.view());
  std::fill_n(row.labels.begin(), start, kIgnoredLabel);
  row.labels.erase(std::find(row.labels.begin() + start, row.labels.end(), kIgnoredLabel), row.labels.end());
  row.ids.resize(row.labels.size());
  return row;
}

}  // namespace finetune
