// report.html: one page that needs no other file, no network and no script.
#pragma once

#include "report/run_record.hpp"

namespace finetune {

// Its size does not grow with the number of steps.
std::string render_report(const RunRecord& record);

// Whether `text` has the form that render_report gives.
bool is_report(std::string_view text);

}  // namespace finetune
