#include "hub/dataset_card.hpp"

#include <yaml.h>

#include <algorithm>
#include <memory>

#include "core/error.hpp"

namespace finetune {
namespace {

// Aliases could repeat one list without bound.
constexpr int64_t kMaxCardItems = 1'000'000;

// From the line of --- that opens the card up to the next.
std::string_view front_matter(std::string_view card) {
  card.remove_prefix(std::min(card.find_first_not_of(" \t\r\n"), card.size()));
  return card.starts_with("---") ? card.substr(0, card.find("\n---")) : "";
}

class CardReader {
 public:
  CardReader(std::string_view yaml, const std::string& source) : source_(source) {
    yaml_parser_t parser;
    if (yaml_parser_initialize(&parser) == 0) throw std::bad_alloc();
    const std::unique_ptr<yaml_parser_t, void (*)(yaml_parser_t*)> owner(&parser, yaml_parser_delete);
    yaml_parser_set_input_string(&parser, reinterpret_cast<const unsigned char*>(yaml.data()), yaml.size());
    if (yaml_parser_load(&parser, &document_) == 0) {
      fail(parser.problem_mark, parser.problem != nullptr ? parser.problem : "it is not YAML");
    }
  }
  CardReader(const CardReader&) = delete;
  ~CardReader() { yaml_document_delete(&document_); }

  std::vector<CardConfig> configs() {
    std::vector<CardConfig> found;
    for (const Node node : items(member(yaml_document_get_root_node(&document_), "configs"))) {
      // Old cards list bare names here, which mean nothing now.
      if (node->type != YAML_MAPPING_NODE) continue;
      const std::string flag = text(member(node, "default"));
      CardConfig config{.name = text(member(node, "config_name")),
                        .is_default = flag == "true" || flag == "True" || flag == "yes",
                        .folder = text(member(node, "data_dir"))};
      if (config.name.empty()) fail(node->start_mark, "a config has no config_name");
      for (const Node files : items(member(node, "data_files"))) add_files(files, config.splits);
      found.push_back(std::move(config));
    }
    return found;
  }

 private:
  using Node = const yaml_node_t*;

  // A bare pattern is of the training split.
  void add_files(Node files, std::vector<CardSplit>& splits) {
    const bool bare = files->type != YAML_MAPPING_NODE;
    const std::string name = bare ? "train" : text(member(files, "split"));
    const std::vector<Node> patterns = items(bare ? files : member(files, "path"));
    if (name.empty() || patterns.empty()) fail(files->start_mark, "data_files lacks a split or a path");
    if (splits.empty() || splits.back().name != name) splits.push_back({name, {}});
    for (const Node pattern : patterns) splits.back().patterns.push_back(text(pattern));
  }

  Node member(Node map, std::string_view key) {
    if (map == nullptr || map->type != YAML_MAPPING_NODE) return nullptr;
    for (const auto* pair = map->data.mapping.pairs.start; pair != map->data.mapping.pairs.top; ++pair) {
      const Node name = node_at(pair->key);
      if (name->type != YAML_SCALAR_NODE || text(name) != key) continue;
      const Node value = node_at(pair->value);
      const bool is_null = value->type == YAML_SCALAR_NODE && (text(value).empty() || text(value) == "null");
      return is_null ? nullptr : value;
    }
    return nullptr;
  }

  // Anything but a list stands for a list of itself.
  std::vector<Node> items(Node list) {
    if (list == nullptr) return {};
    if (list->type != YAML_SEQUENCE_NODE) return {list};
    std::vector<Node> nodes;
    for (const auto* item = list->data.sequence.items.start; item != list->data.sequence.items.top; ++item) {
      nodes.push_back(node_at(*item));
    }
    return nodes;
  }

  Node node_at(int index) {
    const Node node = yaml_document_get_node(&document_, index);
    if (++visited_ > kMaxCardItems) fail(node->start_mark, "it has too many items");
    return node;
  }

  std::string text(Node node) const {
    constexpr size_t kMaxBytes = 1024;
    if (node == nullptr) return "";
    if (node->type != YAML_SCALAR_NODE || node->data.scalar.length > kMaxBytes) {
      fail(node->start_mark, "a name or a path is expected");
    }
    return {reinterpret_cast<const char*>(node->data.scalar.value), node->data.scalar.length};
  }

  [[noreturn]] void fail(const yaml_mark_t& mark, std::string_view cause) const {
    throw InputError("{}:{}: the front matter cannot be read ({}); name the data's files by their path instead",
                     source_, mark.line + 1, cause);
  }

  const std::string& source_;
  yaml_document_t document_{};
  int64_t visited_ = 0;
};

}  // namespace

std::vector<CardConfig> parse_card_configs(std::string_view card, const std::string& source) {
  const std::string_view yaml = front_matter(card);
  if (yaml.find("configs") == yaml.npos) return {};
  return CardReader(yaml, source).configs();
}

}  // namespace finetune
