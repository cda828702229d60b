// How the ranks agree to save or to stop.
#pragma once

#include <algorithm>
#include <utility>

#include "devices/team.hpp"

namespace finetune {

// What is to happen after the present step. The ranks follow whichever of their requests comes last here.
enum class StopRequest { none, save, save_and_stop, stop };

class StopAgreement {
 public:
  StopAgreement(Team& team, std::function<StopRequest()> own_request)
      : team_(team), own_request_(std::move(own_request)) {}

  // A collective, for whenever the ranks are waiting for each other anyway. Returns `is_stopping`.
  bool confer() {
    request_ = std::max(request_, static_cast<StopRequest>(team_.all_max(static_cast<int64_t>(own_request_()))));
    return is_stopping();
  }
  bool is_stopping() const { return request_ >= StopRequest::save_and_stop; }
  // What has been agreed since the last call.
  StopRequest take_request() { return std::exchange(request_, StopRequest::none); }

 private:
  Team& team_;
  std::function<StopRequest()> own_request_;
  StopRequest request_ = StopRequest::none;
};

}  // namespace finetune
