// JSON as a template's values.
#pragma once

#include "chat/jinja/value.hpp"
#include "core/json.hpp"

namespace finetune::jinja {

// The result points into `json`.
Value view_of_json(Heap& heap, const Json& json);
Value copy_of_json(Heap& heap, const Json& json);

}  // namespace finetune::jinja
