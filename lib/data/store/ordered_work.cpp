#include "data/store/ordered_work.hpp"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

namespace finetune {
namespace {

class OrderedWork {
 public:
  explicit OrderedWork(const std::function<OrderedJob()>& next_job) : next_job_(next_job) {}

  // False when there are no more.
  bool do_one() {
    std::unique_lock taking(taking_);
    if (stopped_) return false;
    const int64_t turn = taken_++;
    std::function<void()> conclude;
    try {
      const OrderedJob job = next_job_();
      if (!job) stopped_ = true;
      taking.unlock();
      if (job) conclude = job();
    } catch (...) {
      stopped_ = true;
      if (taking.owns_lock()) taking.unlock();
      conclude = [failure = std::current_exception()] { std::rethrow_exception(failure); };
    }
    conclude_in_turn(turn, conclude);
    return !stopped_;
  }

  void rethrow_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  void conclude_in_turn(int64_t turn, const std::function<void()>& conclude) {
    std::unique_lock concluding(concluding_);
    next_turn_.wait(concluding, [&] { return concluded_ == turn; });
    try {
      if (conclude && !failure_) conclude();
    } catch (...) {
      failure_ = std::current_exception();
      stopped_ = true;
    }
    ++concluded_;
    next_turn_.notify_all();
  }

  const std::function<OrderedJob()>& next_job_;
  std::mutex taking_;
  std::mutex concluding_;
  std::condition_variable next_turn_;
  int64_t taken_ = 0;
  int64_t concluded_ = 0;
  std::atomic<bool> stopped_ = false;
  std::exception_ptr failure_;
};

}  // namespace

void work_in_order(int threads, const std::function<OrderedJob()>& next_job) {
  OrderedWork work(next_job);
  const auto work_to_the_end = [&] {
    while (work.do_one()) continue;
  };
  {
    std::vector<std::jthread> others;
    for (int count = 1; count < threads; ++count) others.emplace_back(work_to_the_end);
    work_to_the_end();
  }
  work.rethrow_failure();
}

}  // namespace finetune
