// A compressed file, an archive, or a Parquet or Arrow file, as far as its text.
#include "data/readers/unpacking.hpp"

#include "core/error.hpp"
#include "harness.hpp"

namespace finetune::fuzz {

std::vector<std::string> seeds() {
  std::vector<std::string> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(fixture("packed"))) {
    files.push_back(read_file(entry.path()));
    // Without the Arrow module every table would be refused, and the run would look clean.
    read(files.back());
  }
  return files;
}

void read(std::string_view input) {
  const NextText next = open_texts(put("rows", input));
  while (const std::unique_ptr<ByteStream> text = next()) {
    for (std::string block; !(block = text->next_block()).empty();) {
      expect(!text->is_converted() || block.ends_with("}\n"), "a table gives whole rows");
    }
  }
}

}  // namespace finetune::fuzz
