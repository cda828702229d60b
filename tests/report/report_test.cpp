// The report's page and TensorBoard's files, for runs that would be slow or hard to bring about.
#include <algorithm>
#include <cmath>
#include <random>
#include <sstream>

#include "report/escape.hpp"
#include "report/html_report.hpp"
#include "report/tensorboard.hpp"
#include "support/catch.hpp"
#include "support/scratch_folder.hpp"

namespace finetune {
namespace {

RunRecord falling_run(int64_t steps) {
  RunRecord record{.model = "tiny", .state = RunState::finished, .total_steps = steps};
  record.steps.reserve(static_cast<size_t>(steps));
  for (int64_t step = 1; step <= steps; ++step) {
    const double loss = 4 - 2 * static_cast<double>(step) / static_cast<double>(steps);
    record.steps.push_back(
        {.step = step, .tokens = 10, .loss = loss, .gradient_norm = 1, .learning_rate = 1e-4, .seconds = 0.5});
  }
  return record;
}

// In percent of the chart, from its top left corner.
struct Point {
  double x = 0;
  double y = 0;
};

// The lines come in the page's order, so the first is the training loss.
std::vector<std::vector<Point>> lines_of(const std::string& page) {
  const std::string opening = "<polyline points=\"";
  std::vector<std::vector<Point>> lines;
  for (size_t start = page.find(opening); start != std::string::npos; start = page.find(opening, start)) {
    start += opening.size();
    const std::string text = page.substr(start, page.find('"', start) - start);
    std::istringstream numbers(text);
    std::vector<Point>& line = lines.emplace_back();
    Point point;
    for (char comma = 0; numbers >> point.x >> comma >> point.y;) line.push_back(point);
    REQUIRE(std::ssize(line) == std::count(text.begin(), text.end(), ','));
  }
  return lines;
}

std::vector<fs::path> files_in(const fs::path& folder) { return {fs::directory_iterator(folder), {}}; }

TEST_CASE("markup, broken UTF-8 and control characters become visible text") {
  CHECK(escape_html("<a b=\"c\">&'") == "&#60;a b=&#34;c&#34;&#62;&#38;&#39;");
  CHECK(escape_html("é 日本 🙂\ta\r\nb\n") == "é 日本 🙂\ta\r\nb\n");
  CHECK(escape_html("caf\xe9<") == "caf&#65533;&#60;");
  CHECK(escape_html("\xed\xa0\x80 \xf0\x9f") == "&#65533;&#65533;&#65533; &#65533;&#65533;");
  CHECK(escape_html(std::string("\0\x1b\r", 3)) == "&#9216;&#9243;&#9229;");
}

TEST_CASE("every text in a record stays text") {
  const std::string text = "<b>{}\xff";
  const std::string page = render_report({.model = text + "model",
                                          .state = RunState::failed,
                                          .failure = text + "failure",
                                          .facts = {{text + "label", text + "fact"}},
                                          .memory = {{text + "use", 1}},
                                          .samples = {{text + "prompt", text + "before", text + "after"}},
                                          .config = text + "config"});
  CHECK_THAT(page, !mentions("<b>") && !mentions("\xff"));
  for (const char* field : {"model", "failure", "label", "fact", "use", "prompt", "before", "after", "config"}) {
    CHECK_THAT(page, mentions(std::string("&#60;b&#62;{}&#65533;") + field));
  }
}

TEST_CASE("a sample that ends in many line breaks gives their number") {
  const std::string page = render_report({.samples = {{"a", std::string(64, '\n'), "b\n\n\nc\n\n\n"}}});
  CHECK_THAT(page, mentions("\"><small>(64 line breaks)") && mentions(">b\n\n\nc\n<small>(3 line breaks)"));
}

TEST_CASE("only the page of a running run refreshes itself") {
  const auto state = GENERATE(RunState::running, RunState::stopped, RunState::failed, RunState::finished);
  const bool refreshes = render_report({.state = state}).find("http-equiv=\"refresh\"") != std::string::npos;
  CHECK(refreshes == (state == RunState::running));
}

TEST_CASE("the losses are drawn where their steps and values put them") {
  RunRecord record = falling_run(4);
  record.initial.loss = 4;
  record.steps[3].eval_loss = 3;
  record.steps[1] = {.step = 2};
  const auto lines = lines_of(render_report(record));
  const auto pairs = [](const std::vector<Point>& line) {
    std::vector<double> numbers;
    for (const Point& point : line) numbers.insert(numbers.end(), {point.x, point.y});
    return numbers;
  };
  REQUIRE(lines.size() == 4);
  // The axis runs from 2 to 4, and step 2 has no targets.
  CHECK(pairs(lines[0]) == std::vector<double>{25, 25, 75, 75, 100, 100});
  CHECK(pairs(lines[1]) == std::vector<double>{0, 0, 100, 50});
}

TEST_CASE("a run of no steps has no chart, and one step is a dot") {
  CHECK_THAT(render_report({.total_steps = 1200}), mentions("step 0 of 1,200") && !mentions("<svg"));
  CHECK_THAT(render_report(falling_run(1)), mentions("<title>step 1: 2</title></circle>"));
}

TEST_CASE("a million steps make a small page, on which a spike shows without flattening the rest") {
  RunRecord record = falling_run(1'000'000);
  record.steps[654'320].loss = 1e30;
  record.steps[9].gradient_norm = NAN;
  const std::string page = render_report(record);
  CHECK(page.size() < 100'000);
  CHECK_THAT(page, mentions("up to 1e+30 at step 654,321"));
  CHECK_THAT(page, mentions("Gradient norm is not finite at 1 step, first at step 10"));
  const std::vector<Point> loss = lines_of(page).at(0);
  CHECK(loss.back().y - loss.front().y > 90);
}

TEST_CASE("losses that span a wide range get a log axis") {
  RunRecord record = falling_run(3);
  for (StepMetrics& step : record.steps) step = {step.step, 1, std::pow(0.1, step.step), 1, 1, 0.5};
  const std::string page = render_report(record);
  CHECK_THAT(page, mentions("logarithmic"));
  const std::vector<Point> loss = lines_of(page).at(0);
  CHECK(std::abs(loss[1].y - (loss[0].y + loss[2].y) / 2) < 1);
}

TEST_CASE("whatever the values, every point lies inside its chart") {
  const std::vector<double> values{0, 1, 1 + 1e-15, -3, 5e-324, 1e-20, 1.7e308, -1.7e308, HUGE_VAL, NAN};
  std::mt19937 random(1);
  const auto any = [&] { return values[random() % values.size()]; };
  for (int trial = 0; trial < 300; ++trial) {
    RunRecord record = falling_run(trial % 50 == 0 ? 600 : 1 + trial % 4);
    for (StepMetrics& step : record.steps) {
      step = {step.step, static_cast<int64_t>(random() % 4), any(), any(), any(), 0.5, {}, 0, any()};
    }
    const std::string page = render_report(record);
    CHECK_THAT(page, !mentions("nan") && !mentions(">inf"));
    for (const std::vector<Point>& line : lines_of(page)) {
      CHECK(std::all_of(line.begin(), line.end(),
                        [](Point point) { return point.x >= 0 && point.x <= 100 && point.y >= 0 && point.y <= 100; }));
    }
  }
}

TEST_CASE("a resumed run replaces its own event file and no other") {
  const test::ScratchFolder scratch;
  const fs::path folder = scratch.path() / "tensorboard";
  const RunRecord record = falling_run(3);
  TensorBoardLog first(folder, {});
  const fs::path first_file = files_in(folder).at(0);
  for (const StepMetrics& step : record.steps) first.append(step);
  const auto unbroken_size = fs::file_size(first_file);
  first.append({.step = 4});
  CHECK(fs::file_size(first_file) > unbroken_size);

  const std::vector<fs::path> others{scratch.write("tensorboard/events.out.tfevents.1700000000.finetune", "theirs"),
                                     scratch.write("tensorboard/events.out.tfevents.17.host.finetune-run", "theirs")};
  const TensorBoardLog resumed(folder, record);
  for (const fs::path& other : others) CHECK(fs::remove(other));
  REQUIRE(files_in(folder).size() == 1);
  CHECK(files_in(folder)[0] > first_file);
  CHECK(fs::file_size(files_in(folder)[0]) == unbroken_size);
}

TEST_CASE("a file in the way of TensorBoard's folder is named and kept") {
  const test::ScratchFolder scratch;
  const fs::path file = scratch.write("tensorboard", "notes");
  CHECK_THROWS_WITH(TensorBoardLog(file, {}), mentions(file.string() + ": cannot keep"));
  CHECK(read_file(file) == "notes");
}

}  // namespace
}  // namespace finetune
