// How fast a device works at one precision, as the dry run charges for it. All are rates that it can sustain.
#pragma once

namespace finetune {

struct Rates {
  double gemm_flops = 1;
  double attention_flops = 1;  // counting the GEMMs of its definition, and only the pairs that are seen
  double delta_rule_flops = 1;
  double memory_bytes = 1;
  double host_link_bytes = 1;  // in each direction
  double peer_link_bytes = 1;  // what each rank can send during a collective
  double seconds_per_call = 0;
  double idle_outputs = 0;  // a GEMM's last wave of tiles is part empty, which costs what this many more outputs would
};

}  // namespace finetune
