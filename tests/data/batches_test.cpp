#include "data/batches.hpp"

#include <algorithm>
#include <numeric>

#include "data/store/token_store.hpp"
#include "support/catch.hpp"

namespace finetune {
namespace {

// Row n holds the id n, from one to four times.
Rows numbered_rows(TokenId count) {
  return write_store(nameless_file(fs::temp_directory_path()), [&](const RowSink& sink) {
    for (TokenId number = 0; number < count; ++number) {
      const std::vector<TokenId> ids(static_cast<size_t>(1 + number * 7 % 11 % 4), number);
      sink({ids, ids}, RowOrigin::example);
    }
    return RowNotes();
  });
}

}  // namespace

TEST_CASE("a shuffled order holds each number once, and follows its key") {
  for (const int64_t count : {1, 2, 63, 64, 65, 1000}) {
    const auto shuffled = [&](uint64_t key) {
      std::vector<int64_t> numbers(static_cast<size_t>(count));
      for (int64_t place = 0; place < count; ++place) numbers[place] = order_of(count, key)[place];
      return numbers;
    };
    std::vector<int64_t> all(static_cast<size_t>(count));
    std::iota(all.begin(), all.end(), 0);
    CHECK(std::is_permutation(all.begin(), all.end(), shuffled(1).begin()));
    CHECK((count < 63 || (shuffled(1) != all && shuffled(1) != shuffled(2))));
  }
}

TEST_CASE("packing takes each row once and in order, even with more sequences than it keeps starts for") {
  constexpr TokenId kRows = 120'000;
  constexpr int64_t kLength = 4;
  const Rows rows = numbered_rows(kRows);
  const Order order = order_of(kRows, 5);
  const Sequences sequences(rows, order, kLength);
  REQUIRE(sequences.size() > 65'536);
  CHECK(sequences.targets() == rows.targets());

  int64_t place = 0;
  int64_t faults = 0;
  int64_t room_before = 0;
  for (int64_t index = 0; index < sequences.size(); ++index) {
    const Sequence sequence = sequences[index];
    faults += sequence.front().size() <= room_before;
    room_before = kLength;
    for (const Row& row : sequence) {
      faults += row.ids.front() != order[place++];
      room_before -= row.size();
    }
    faults += room_before < 0;
  }
  CHECK(faults == 0);
  CHECK(place == kRows);
}

}  // namespace finetune
