// A pipe can be read only once, but an input is read several times, and by each GPU's process. So a pipe is copied to a
// temporary file, which `File` then opens under the pipe's name.
#pragma once

#include <map>

#include "core/file.hpp"

namespace finetune {

// $TMPDIR, or else /tmp.
fs::path temporary_folder();
// An empty file in `folder` that vanishes when it is closed, however the program ends.
File nameless_file(const fs::path& folder);

// Reads a pipe, or an inherited descriptor such as /dev/stdin, to its end. Leaves any other path alone.
void keep_if_pipe(const fs::path& path);

// Where the contents of `path` are.
fs::path readable_path(const fs::path& path);

// The descriptor of each pipe's copy. Child processes inherit these, and are told of them.
using KeptPipes = std::map<std::string, int>;
KeptPipes kept_pipes();
void adopt_kept_pipes(const KeptPipes& pipes);

}  // namespace finetune
