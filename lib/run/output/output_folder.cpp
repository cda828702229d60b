#include "run/output/output_folder.hpp"

#include <sys/file.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "checkpoint/checkpoint_folder.hpp"
#include "checkpoint/own_files.hpp"
#include "checkpoint/reference_scores.hpp"
#include "core/log.hpp"
#include "run/output/model_card.hpp"

namespace finetune {
namespace {

void refuse_overwriting_inputs(const RunConfig& config, const fs::path& result) {
  std::vector<std::string> inputs;
  for (const auto* entries : {&config.data.train, &config.data.eval}) {
    for (const DataEntry& entry : *entries) {
      if (!entry.is_on_hub()) inputs.push_back(entry.path);
    }
  }
  for (const std::string& name : {config.model, config.lora ? config.lora->init : ""}) {
    if (name.starts_with('/')) inputs.push_back(name);
  }
  for (const std::string& input : inputs) {
    for (const fs::path& written : {result, CheckpointFolder(config.output).path(), config.output / kMetricsFile}) {
      if (!lies_inside(input, written)) continue;
      throw InputError("{}: the run would overwrite {}, which it reads; choose another output", config.output.string(),
                       input);
    }
  }
}

File claim(const fs::path& output) {
  std::error_code failure;
  fs::create_directories(output, failure);
  if (failure) {
    throw InputError("{}: cannot create the output folder: {}; choose another output", output.string(),
                     failure.message());
  }
  File lock(output / kLockFile, File::Mode::update);
  // Some network file systems have no locks; only a lock that is held stops us.
  if (flock(lock.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw InputError("{}: another run is writing here; wait for it or choose another output", output.string());
  }
  return lock;
}

// The files of `result` that `run` wrote. The first release listed none, so their names have to tell.
std::vector<fs::path> files_of_result(const FinishedRun& run, const fs::path& result) {
  std::vector<fs::path> names;
  if (!fs::is_directory(fs::symlink_status(result))) return names;
  for (auto entry = fs::recursive_directory_iterator(result); entry != fs::end(entry); ++entry) {
    const fs::path name = entry->path().lexically_relative(result);
    if (entry.depth() > 0) entry.disable_recursion_pending();
    if (entry->is_regular_file() && (run.files.empty() ? is_model_file(name) : run.files.contains(name)))
      names.push_back(name);
  }
  return names;
}

void link_or_copy(const fs::path& from, const fs::path& to) {
  fs::create_directories(to.parent_path());
  std::error_code no_links;
  fs::create_hard_link(fs::canonical(from), to, no_links);
  if (!no_links) return;
  fs::copy_file(from, to);
  File(to, File::Mode::read).sync();
}

bool holds_model(const fs::path& folder) {
  if (!fs::is_directory(folder)) return is_taken(folder);
  return std::any_of(fs::directory_iterator(folder), fs::directory_iterator(),
                     [](const fs::directory_entry& entry) { return is_model_file(entry.path().filename()); });
}

}  // namespace

void check_output(const RunConfig& config) {
  const std::string folder = config.output.string();
  if (fs::exists(config.output) && !fs::is_directory(config.output)) {
    throw InputError("{}: output is a file; give it a folder", folder);
  }
  refuse_overwriting_inputs(config, config.result_folder());
  const CheckpointFolder checkpoints(config.output);
  if (is_taken(checkpoints.path()) && !fs::is_directory(checkpoints.path())) {
    throw InputError("{}: is not a folder, or links to a disk that is not mounted; mount it, or move it away",
                     checkpoints.path().string());
  }
  // A copy may have lost the hidden file.
  if (is_taken(config.output / kLockFile) || is_taken(config.output / kSummaryFile) || !checkpoints.steps().empty())
    return;
  for (const fs::path& path : {config.result_folder(), config.output / kMetricsFile, config.output / kReportFile}) {
    if (path == config.result_folder() ? !holds_model(path) : !is_taken(path)) continue;
    throw InputError("{}: already has a {} that this program did not write; move it or choose another output", folder,
                     path.filename().string());
  }
}

void check_can_clear(const RunConfig& config) {
  check_output(config);
  for (const char* result : {kModelFolder, kAdapterFolder}) refuse_overwriting_inputs(config, config.output / result);
}

bool has_whole_result(const RunConfig& config, const FinishedRun& run) {
  const fs::path result = config.result_folder();
  if (run.files.empty()) {
    const std::string prefix = config.lora ? "adapter_" : "";
    return fs::exists(result / (prefix + "model.safetensors")) && fs::exists(result / (prefix + "config.json"));
  }
  // People do edit the small files, and that is their right.
  return std::all_of(run.files.begin(), run.files.end(), [&](const auto& entry) {
    const fs::path path = result / entry.first;
    if (!fs::is_regular_file(path)) return false;
    if (path.extension() == ".safetensors") return checksum_of_file(path) == entry.second;
    if (path.extension() == ".json") return Json::accept(read_file(path)) || checksum_of_file(path) == entry.second;
    return !fs::is_empty(path) || entry.second.bytes == 0;
  });
}

bool has_leftovers(const fs::path& output) {
  return has_drafts(output) || has_drafts(output / kCheckpointsFolder) || has_drafts(output / kEarlierFolder);
}

OutputFolder::OutputFolder(const RunConfig& config)
    : path_(config.output), result_(config.result_folder()), lock_(claim(path_)) {}

void OutputFolder::clear_leftovers() const {
  for (const fs::path& folder : {path_, path_ / kCheckpointsFolder, path_ / kEarlierFolder}) clear_drafts(folder);
}

void OutputFolder::clear_run() const {
  clear_leftovers();
  CheckpointFolder(path_).clear();
  if (const std::optional<FinishedRun> finished = read_summary(path_)) {
    const bool had_lora = parse_json(finished->identity.config, "config").contains("lora");
    const fs::path result = path_ / (had_lora ? kAdapterFolder : kModelFolder);
    std::error_code not_empty;
    for (const fs::path& name : files_of_result(*finished, result)) {
      fs::remove(result / name);
      fs::remove((result / name).parent_path(), not_empty);
    }
    if (is_unedited_card(result / kCardFile)) fs::remove(result / kCardFile);
    fs::remove(result, not_empty);
  }
  remove_reference_scores(path_ / kReferenceFile);
  for (const char* name : {kMetricsFile, kSummaryFile}) fs::remove(path_ / name);
}

void OutputFolder::reopen(int64_t total_steps) const {
  const std::optional<FinishedRun> finished = read_summary(path_);
  if (!finished) return;
  if (total_steps > finished->steps) keep_result(*finished);
  fs::remove(path_ / kSummaryFile);
}

// Links take no room, and leave the result where it is for whatever uses it meanwhile.
void OutputFolder::keep_result(const FinishedRun& run) const {
  const fs::path earlier = path_ / kEarlierFolder;
  if (is_taken(earlier) && !fs::is_directory(earlier)) set_aside(earlier, "is not a folder");
  fs::path kept = earlier / step_name(run.steps);
  if (!same_contents(kept / kSummaryFile, path_ / kSummaryFile)) {
    kept = free_name(kept);
    StagedFolder staged(kept);
    for (const fs::path& name : files_of_result(run, result_)) {
      link_or_copy(result_ / name, staged.draft() / result_.filename() / name);
    }
    // A copy, since an edit to a link would change both.
    if (const fs::path folder = staged.draft() / result_.filename();
        fs::exists(folder) && is_unedited_card(result_ / kCardFile)) {
      write_file_atomically(folder / kCardFile, read_file(result_ / kCardFile));
    }
    for (const char* name : {kSummaryFile, kMetricsFile, kReportFile}) {
      if (fs::is_regular_file(path_ / name)) write_file_atomically(staged.draft() / name, read_file(path_ / name));
    }
    staged.publish();
  }
  log::info("The result after step {} is kept in {}", run.steps, (kept / result_.filename()).string());
}

void OutputFolder::remove_kept_result() const {
  if (!fs::is_directory(path_ / kEarlierFolder)) return;
  for (const fs::directory_entry& kept : fs::directory_iterator(path_ / kEarlierFolder)) {
    std::optional<FinishedRun> run;
    try {
      if (kept.is_directory()) run = read_summary(kept);
    } catch (const InputError&) {
      continue;
    }
    const std::vector<fs::path> names = run ? files_of_result(*run, result_) : std::vector<fs::path>();
    const auto is_kept = [&](const fs::path& name) {
      return same_contents(result_ / name, kept / result_.filename() / name);
    };
    if (!std::all_of(names.begin(), names.end(), is_kept)) continue;
    for (const fs::path& name : names) {
      fs::remove(result_ / name);
      if (name.has_parent_path() && fs::is_empty(result_ / name.parent_path()))
        fs::remove(result_ / name.parent_path());
    }
  }
}

void OutputFolder::install_result(const fs::path& draft, const fs::path& weights_file) const {
  remove_kept_result();
  install(draft, result_, weights_file);
}

void OutputFolder::write_summary(const Json& summary) const {
  if (is_taken(path_ / kSummaryFile)) set_aside(path_ / kSummaryFile, "appeared while the run went on");
  write_file_atomically(path_ / kSummaryFile, dump_json(summary, 2) + "\n");
}

}  // namespace finetune
