// Keeps token stores between runs, each under a hash of everything that went into it.
#pragma once

#include "data/store/token_store.hpp"

namespace finetune {

// Whether reading with `wanted` would cut nothing in another place than `used` did, which gave `counts`.
bool gives_same_rows(const RowCounts& counts, const ReadOptions& used, const ReadOptions& wanted);

// tokens/ in $FINETUNE_CACHE, or else in the user's cache folder. Empty if there is no home folder either.
fs::path token_cache_folder();

// The store of these regular files, which is built unless it is there, whole and current. Processes that ask at the
// same time build it once. A cache that cannot be written is a RunError.
Rows cached_rows(const std::vector<DataSource>& sources, const ReadOptions& options, ModelTokens& tokens);

}  // namespace finetune
