// Checks the machine a thing at a time, and gives each problem's remedy. Having no GPU is not a problem.
#include "backend/cuda_module.hpp"
#include "commands.hpp"
#include "core/error.hpp"
#include "core/host.hpp"
#include "core/wording.hpp"
#include "devices/workers.hpp"

namespace finetune {
namespace {

class Diagnosis {
 public:
  void fine(std::string_view subject, std::string_view finding) { say("ok", subject, finding); }
  void note(std::string_view subject, std::string_view finding) { say("note", subject, finding); }
  void problem(std::string_view subject, std::string_view finding) {
    say("PROBLEM", subject, finding);
    ++problems_;
  }

  // Too little of something is only a note: whether it matters depends on the run.
  void amount(std::string_view subject, int64_t free, int64_t advised, std::string_view remedy) {
    if (free >= advised) return fine(subject, format_bytes(free) + " free");
    note(subject, fmt::format("only {} free; {}", format_bytes(free), remedy));
  }

  int problems() const { return problems_; }

 private:
  static void say(std::string_view verdict, std::string_view subject, std::string_view finding) {
    print(fmt::format("{:<9}{:<12}{}\n", verdict, subject, finding));
  }

  int problems_ = 0;
};

std::string cuda_version(int number) { return fmt::format("CUDA {}.{}", number / 1000, number % 1000 / 10); }

// Returns the cards that can be used.
std::vector<ChosenDevice> check_cards(Diagnosis& diagnosis) {
  CudaVersions versions;
  std::vector<DeviceInfo> cards;
  try {
    versions = cuda_module().versions();
    diagnosis.fine("toolkit", fmt::format("built with {} for architectures {}", cuda_version(versions.toolkit),
                                          versions.architectures));
    cards = cuda_module().devices();
    diagnosis.fine("driver", "serves up to " + cuda_version(versions.driver));
  } catch (const InputError& error) {
    if (versions.driver > 0) diagnosis.problem("driver", error.what());
    if (versions.driver == 0) diagnosis.note("GPU", fmt::format("runs will use the CPU, because {}", error.what()));
  }
  std::vector<ChosenDevice> usable;
  for (int index = 0; index < std::ssize(cards); ++index) {
    const DeviceInfo& card = cards[index];
    const std::string subject = fmt::format("GPU {}", index);
    try {
      cuda_module().check_supported(card);
      const std::unique_ptr<Backend> device = cuda_module().open(index);
      diagnosis.fine(subject, fmt::format("{}, compute capability {}.{}, {} of {} usable{}", card.name,
                                          card.compute_capability / 10, card.compute_capability % 10,
                                          format_bytes(capacity_of(*device)), format_bytes(card.total_bytes),
                                          is_integrated(*device) ? ", which is the host's RAM" : ""));
      usable.push_back({card, index});
    } catch (const Error& error) {
      diagnosis.problem(subject, error.what());
    }
  }
  return usable;
}

void check_all_reduce(Diagnosis& diagnosis, const std::vector<ChosenDevice>& cards) {
  try {
    if (run_workers(cards, "") == Transport::as_configured) {
      diagnosis.fine("all-reduce", "right on " + format_count(std::ssize(cards), "GPU"));
    } else {
      diagnosis.note("all-reduce", "works only without peer-to-peer transfers; set NCCL_P2P_DISABLE=1");
    }
  } catch (const Error& error) {
    if (cards.size() > 1) return diagnosis.problem("all-reduce", error.what());
    diagnosis.note("all-reduce", fmt::format("{} (one GPU trains without it)", error.what()));
  }
}

}  // namespace

int doctor_command() {
  Diagnosis diagnosis;
  diagnosis.fine("CPU", format_count(usable_cores(), "thread"));
  const std::vector<ChosenDevice> cards = check_cards(diagnosis);
  if (!cards.empty()) check_all_reduce(diagnosis, cards);
  diagnosis.amount("RAM", host_memory().available_bytes, 4 * kGiB,
                   "close other programs; finetune plan says what a run needs");
  diagnosis.amount("disk", free_disk_bytes(fs::current_path()), 16 * kGiB,
                   "a model with 1.6B parameters takes 6 GiB to download and 6 GiB to export");
  diagnosis.amount("/dev/shm", fs::exists("/dev/shm") ? free_disk_bytes("/dev/shm") : 0, 256 * kMiB,
                   "NCCL needs more for several GPUs; start Docker with --shm-size=1g");
  return diagnosis.problems() == 0 ? 0 : 1;
}

}  // namespace finetune
