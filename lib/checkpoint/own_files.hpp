// The only ways in which a run deletes or replaces anything in its output. A file goes if a list of checksums says that
// the run wrote it, or if it is part of a draft. Whatever else is in the way is set aside under a name that is logged.
#pragma once

#include "core/staged_folder.hpp"
#include "formats/checksums.hpp"

namespace finetune {

// True for a broken link too.
bool is_taken(const fs::path& path);
// `path`, or the first of path-2, path-3 and so on that is free.
fs::path free_name(const fs::path& path);
bool same_contents(const fs::path& one, const fs::path& other);

// Renames `path` to end in ".set-aside", or in `suffix`.
void set_aside(const fs::path& path, std::string_view why, std::string_view suffix = ".set-aside");

// Whether a run ever gives a file this name: in a model's folder, or anywhere.
bool is_model_file(const fs::path& name);
bool is_own_name(const fs::path& path);

// Clears what a killed run left of the files and folders that it was writing or deleting in `folder`.
void clear_drafts(const fs::path& folder);
bool has_drafts(const fs::path& folder);

// Deletes the `listed` files that are unchanged and their list, and then the folder unless something else is in it.
void remove_listed(const fs::path& folder, const Checksums& listed);

// Gives `destination` the files of `draft`, with `last` last. Other files there stay.
void install(const fs::path& draft, const fs::path& destination, const fs::path& last);

}  // namespace finetune
