// JSON as a template's values.
#pragma once

#include "core/json.hpp"
#include "chat/jinja/value.hpp"

namespace finetune::jinja {

// The result points into `json`.
Value view_of_json(Heap& heap, const Json& json);
Value copy_of_json(Heap& heap, const Json& json);

}  // namespace finetune::jinja
