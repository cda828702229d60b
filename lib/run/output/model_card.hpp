// The README.md of a run's result, in the form that the Hugging Face hub reads. People edit it before they publish, so
// it is not among the result's listed files, and only a card that is as it was written is ever replaced.
#pragma once

#include "run/output/run_summary.hpp"

namespace finetune {

constexpr const char* kCardFile = "README.md";

bool is_unedited_card(const fs::path& path);

// Into the result's folder. It names no path of this machine.
void write_model_card(const RunFacts& facts, const RunRecord& record);

}  // namespace finetune
