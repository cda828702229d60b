// An event file is a sequence of TFRecords, each holding an Event in the wire format of Protocol Buffers.
#include "report/tensorboard.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <chrono>

#include "core/error.hpp"

namespace finetune {
namespace {

// TensorBoard reads the files whose names hold "tfevents", in the order of their names.
constexpr std::string_view kNamePrefix = "events.out.tfevents.";
constexpr std::string_view kNameSuffix = ".finetune-run";
constexpr size_t kWriteBytes = 1 << 20;

// Field numbers in TensorBoard's event.proto and summary.proto.
constexpr int kEventWallTime = 1;
constexpr int kEventStep = 2;
constexpr int kEventFileVersion = 3;
constexpr int kEventSummary = 5;
constexpr int kEventSessionLog = 7;
constexpr int kSessionLogStatus = 1;
constexpr int kSummaryValue = 1;
constexpr int kValueTag = 1;
constexpr int kValueSimpleValue = 2;
constexpr int kStatusStart = 1;

template <class T>
std::string little_endian(T value) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

class Message {
 public:
  Message& integer(int field, uint64_t value) { return key(field, 0).varint(value); }
  Message& real(int field, double value) { return key(field, 1).raw(little_endian(value)); }
  Message& text(int field, std::string_view value) { return key(field, 2).varint(value.size()).raw(value); }
  Message& message(int field, const Message& value) { return text(field, value.bytes()); }
  Message& real(int field, float value) { return key(field, 5).raw(little_endian(value)); }
  const std::string& bytes() const { return bytes_; }

 private:
  Message& key(int field, int wire_type) { return varint(static_cast<uint64_t>(field << 3 | wire_type)); }

  Message& varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) bytes_ += static_cast<char>(value | 0x80);
    bytes_ += static_cast<char>(value);
    return *this;
  }

  Message& raw(std::string_view bytes) {
    bytes_ += bytes;
    return *this;
  }

  std::string bytes_;
};

// CRC-32C, which is not zlib's polynomial, rotated and offset as TFRecord asks.
uint32_t masked_checksum(std::string_view bytes) {
  static constexpr auto kTable = [] {
    std::array<uint32_t, 256> table{};
    for (uint32_t byte = 0; byte < table.size(); ++byte) {
      uint32_t remainder = byte;
      for (int bit = 0; bit < 8; ++bit) remainder = remainder >> 1 ^ (remainder % 2 == 1 ? 0x82f63b78 : 0);
      table[byte] = remainder;
    }
    return table;
  }();
  uint32_t sum = UINT32_MAX;
  for (const unsigned char byte : bytes) sum = sum >> 8 ^ kTable[(sum ^ byte) & 0xff];
  return std::rotr(~sum, 15) + 0xa282ead8;
}

std::string record_of(const Message& event) {
  const std::string length = little_endian(uint64_t{event.bytes().size()});
  return length + little_endian(masked_checksum(length)) + event.bytes() +
         little_endian(masked_checksum(event.bytes()));
}

Message event_at(double time, int64_t step) {
  return Message().real(kEventWallTime, time).integer(kEventStep, static_cast<uint64_t>(step));
}

std::string step_record(double time, const StepMetrics& metrics) {
  Message summary;
  const auto add = [&](std::string_view tag, double value) {
    summary.message(kSummaryValue, Message().text(kValueTag, tag).real(kValueSimpleValue, static_cast<float>(value)));
  };
  if (metrics.step > 0) add("train/learning_rate", metrics.learning_rate);
  if (metrics.tokens > 0) {
    add("train/loss", metrics.loss);
    add("train/grad_norm", metrics.gradient_norm);
    if (metrics.seconds > 0) add("train/tokens_per_second", static_cast<double>(metrics.tokens) / metrics.seconds);
  }
  if (metrics.loss_scale) add("train/loss_scale", *metrics.loss_scale);
  if (metrics.eval_loss) add("eval/loss", *metrics.eval_loss);
  for (const auto& [name, value] : metrics.measures)
    add(name.starts_with(kHeldOutPrefix) ? "eval/" + name.substr(name.find('_') + 1) : "train/" + name, value);
  return record_of(event_at(time, metrics.step).message(kEventSummary, summary));
}

double now() { return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count(); }

bool is_ours(std::string_view name) {
  return name.starts_with(kNamePrefix) && name.ends_with(kNameSuffix) &&
         name.find_first_not_of("0123456789.", kNamePrefix.size()) == name.size() - kNameSuffix.size() + 1;
}

// The name is new each time, because a TensorBoard that is running never rereads a file.
File replace_event_files(const fs::path& folder) {
  try {
    fs::create_directories(folder);
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      if (is_ours(entry.path().filename().string())) fs::remove(entry.path());
    }
  } catch (const fs::filesystem_error& error) {
    throw RunError("{}: cannot keep TensorBoard's files there: {}; make it a folder that you may write to",
                   folder.string(), error.code().message());
  }
  return {folder / fmt::format("{}{:.6f}{}", kNamePrefix, now(), kNameSuffix), File::Mode::truncate};
}

}  // namespace

TensorBoardLog::TensorBoardLog(const fs::path& folder, const RunRecord& so_far) : file_(replace_event_files(folder)) {
  // Earlier steps are dated as if they had just run without a pause.
  double time = now();
  for (const StepMetrics& metrics : so_far.steps) time -= metrics.seconds;
  std::string records = record_of(event_at(time, 0).text(kEventFileVersion, "brain.Event:2"));
  // Tells a TensorBoard that is running to forget what it read from the earlier file.
  records += record_of(event_at(time, 0).message(kEventSessionLog, Message().integer(kSessionLogStatus, kStatusStart)));
  StepMetrics start;
  start.add(so_far.initial);
  if (start.is_evaluated()) records += step_record(time, start);
  for (const StepMetrics& metrics : so_far.steps) {
    time += metrics.seconds;
    records += step_record(time, metrics);
    if (records.size() >= kWriteBytes) file_.append(std::exchange(records, {}));
  }
  file_.append(records);
}

void TensorBoardLog::append(const StepMetrics& metrics) { file_.append(step_record(now(), metrics)); }

}  // namespace finetune
