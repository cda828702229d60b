"""GRPO's rewards, its failures, its splits, resuming and what it reports."""

import json
import os
import re
import signal
import sys

import numpy as np
import pytest

from data_reading import DataReader, chat, json_lines
from harness import case, finish, wait_until
from objectives import (
    GENERATIONS,
    NEW_TOKENS,
    PROMPTS_IN_STEP,
    STEPS,
    answer_ids,
    draw_prompts,
    grpo_settings,
    judged_answers,
)
from resuming import FOR_DAYS, assert_same_ending, checkpoints_of, reopen, rewind, running, unstarted
from runs import assert_same_course, merged, only
from tiny_models import write_rows

IN_STEP = PROMPTS_IN_STEP * GENERATIONS


def by_step(values):
    return np.reshape(values, (-1, IN_STEP))


def with_held_out(folder, **changes):
    settings = grpo_settings(folder, **changes)
    settings["data"] |= {"eval": write_rows(folder / "new.jsonl", draw_prompts(3, 9)), "eval_fraction": None}
    settings["training"].setdefault("eval_every", 2)
    return settings


def test_the_command_gets_each_rows_own_fields_and_the_metrics_follow_from_the_answers(finetune, train, tmp_path):
    run = train(finetune, **grpo_settings(tmp_path))
    answers = judged_answers(run)
    asked = [row for row in draw_prompts(STEPS * PROMPTS_IN_STEP, 1) for _ in range(GENERATIONS)]
    assert [merged(row, {"completion": None, "reward": None}) for row in answers] == asked
    lengths = by_step([len(answer_ids(row["completion"])) for row in answers])
    assert run.column("tokens") == lengths.sum(1).tolist()
    assert run.column("length") == pytest.approx(lengths.mean(1))
    assert run.column("reward") == pytest.approx(by_step([row["reward"] for row in answers]).mean(1))
    cut_off = by_step([len(row["completion"]) == NEW_TOKENS for row in answers]).sum(1)
    assert run.column("cut_off") == cut_off.tolist() and 0 < cut_off.sum() < len(answers)


def test_rewards_are_summed_by_their_weights(finetune, train, tmp_path):
    settings = grpo_settings(tmp_path, grpo={"max_new_tokens": 1, "generations": 40})
    write_rows(tmp_path / "prompts.jsonl", [row | {"answer": f" {row['letter']}\n"} for row in draw_prompts(12, 1)])
    command = settings["grpo"]["reward"] | {"weight": -3}
    settings["grpo"]["reward"] = ["exact", {"exact": True, "weight": 0.5}, {"regex": "^[a-c]?$", "weight": 10}, command]
    run = train(finetune, **settings)
    expected = [
        1.5 * (row["completion"] == row["letter"]) + 10 * (row["completion"] in "abc") - 3 * row["reward"]
        for row in judged_answers(run)
    ]
    assert run.column("reward") == pytest.approx(np.reshape(expected, (STEPS, -1)).mean(1))


@pytest.mark.parametrize("lora", [None, {}, {"base": "nf4"}])
def test_the_held_out_reward_rises_and_chooses_the_result(finetune, train, tmp_path, lora):
    changes = {"grpo": {"reward": {"regex": "^a"}, "generations": 16, "max_new_tokens": 2}, "lora": lora}
    training = {"steps": 20, "eval_every": 5, "result": "best"}
    run = train(finetune, **with_held_out(tmp_path, training=training, optimizer={"learning_rate": 1e-2}, **changes))
    rewards = [line["eval_reward"] for line in run.metrics if "eval_reward" in line]
    assert run.summary["initial_eval_reward"] < 0.4 and max(rewards) > 0.8
    assert run.summary["best_eval_reward"] == max(rewards) and run.summary["best_step"] == 5 + 5 * np.argmax(rewards)


@pytest.mark.parametrize(
    "ranks, changes",
    [
        (1, {"training": {"micro_batch_size": 1}, "data": {"packing": True}, "memory": {"offload": ["optimizer"]}}),
        (3, {"memory": {"shard": "gradients"}}),
        (2, {"memory": {"shard": "weights"}}),
    ],
)
@pytest.mark.parametrize("beta", [0, 0.4])
def test_the_split_changes_neither_the_answers_nor_the_gradient(
    finetune, mpirun, train, tmp_path, ranks, changes, beta
):
    settings = with_held_out(tmp_path, grpo={"beta": beta}, training={"dropout": 0.1})
    whole = train(finetune, **settings)
    split = train(finetune if ranks == 1 else mpirun(ranks), **merged(settings, changes))
    assert judged_answers(split) == judged_answers(whole)
    np.testing.assert_allclose(split.column("grad_norm"), whole.column("grad_norm"), rtol=1e-4)
    np.testing.assert_allclose(split.column("loss"), whole.column("loss"), atol=1e-5)


@pytest.mark.parametrize(
    "program, memory",
    [
        case("2xT4", {"shard": "weights", "offload": ["optimizer", "weights"]}, full=True),
        case("1xP100", {"offload": ["optimizer"]}),
    ],
    indirect=["program"],
)
def test_cards_that_stream_the_model_and_its_frozen_copy_match_the_cpu(finetune, program, train, tmp_path, memory):
    settings = grpo_settings(tmp_path, precision="fp32", grpo={"beta": 0.4}, training={"steps": 2})
    on_cpu, on_cards = train(finetune, **settings), train(program, memory=memory, **settings)
    assert judged_answers(on_cards) == judged_answers(on_cpu)
    np.testing.assert_allclose(on_cards.column("grad_norm"), on_cpu.column("grad_norm"), rtol=1e-4)


def test_fewer_answers_at_once_are_the_same_answers(finetune, train, tmp_path):
    settings = grpo_settings(tmp_path, grpo={"generations": 40}, training={"micro_batch_size": 1, "steps": 2})
    roomy = train(finetune, **settings)
    limit = (roomy.summary["planned_bytes"] - 2**19) / 2**30
    tight = train(finetune, **merged(settings, {"memory": {"limit_gib": limit}}))
    assert tight.summary["memory"]["answers_at_once"] < roomy.summary["memory"]["answers_at_once"] == 80
    assert judged_answers(tight) == judged_answers(roomy)
    assert_same_course(tight, roomy, 1e-4)


@pytest.mark.parametrize(
    "program, lora",
    [case("cpu", None), case("cpu", {}), case("cpu", {"base": "nf4"}), case("2xT4", {}, full=True)],
    indirect=["program"],
)
def test_a_run_resumes_bit_for_bit(program, train, tmp_path, lora):
    training = {"save_every": 3, "dropout": 0.1, "eval_every": 3}
    settings = with_held_out(tmp_path, grpo={"beta": 0.2}, lora=lora, training=training, data={"shuffle": True})
    whole = train(program, **settings)
    resumed = reopen(program, rewind(whole, 3))
    assert_same_ending(resumed, whole)
    assert resumed.summary["initial_eval_reward"] == whole.summary["initial_eval_reward"]
    assert "Best in step 2" in (resumed.output / "report.html").read_text()


def failing_after(answers, fault):
    """A shell script that rewards long answers until it has seen so many."""
    return f"""n=0; while IFS= read -r line; do
      n=$((n + 1)); if [ $n -gt {answers} ]; then {fault}; fi; echo ${{#line}}
    done"""


@pytest.mark.parametrize(
    "fault, words",
    [
        ("exit 3", "exited with status 3"),
        ("exit 0", "must go on reading"),
        ("kill -9 $$", "killed by signal 9"),
        ("sleep 600", "gave no answer in 2 s"),
        ("echo good; continue", 'printed "good", which is not a number'),
        ("echo nan; continue", "not a number"),
        ("echo 0,5; continue", "not a number"),
        ("echo; continue", "not a number"),
        ("printf '1\\n2\\n'; continue", "more than one line"),
        ("yes 1 | tr -d '\\n'", "not a number"),
    ],
)
def test_a_command_that_fails_stops_the_run_with_a_checkpoint_and_names_the_row(
    finetune, train, tmp_path, fault, words
):
    reward = {
        "command": failing_after(2 * IN_STEP + GENERATIONS, fault),
        "timeout_seconds": 2 if "sleep" in fault else 600,
    }
    run = train(finetune, status=1, **grpo_settings(tmp_path, grpo={"reward": reward}))
    assert "prompts.jsonl:6: " in run.stderr and words in run.stderr
    assert [path.name for path in checkpoints_of(run)] == ["step-00000002"] and "step-00000002" in run.stderr


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("answers", [3 * GENERATIONS + 2 * IN_STEP + 1, 6 * GENERATIONS + 2 * IN_STEP + 1])
def test_a_mended_command_ends_the_run_as_if_nothing_had_happened(finetune, mpirun, train, tmp_path, ranks, answers):
    program = finetune if ranks == 1 else mpirun(ranks)
    sound = {"command": failing_after(10**6, ":")}
    whole = train(program, **with_held_out(tmp_path, grpo={"reward": sound}))
    failed = train(
        program, status=1, **with_held_out(tmp_path, grpo={"reward": {"command": failing_after(answers, "exit 1")}})
    )
    assert [path.name for path in checkpoints_of(failed)] == ["step-00000002"]
    assert_same_ending(reopen(program, failed, f"grpo.reward={json.dumps(sound)}"), whole)
    assert "grpo.reward was" in reopen(finetune, failed, status=2).stderr


@pytest.mark.full
def test_a_slow_command_is_no_stalled_rank(mpirun, train, tmp_path):
    reward = {"command": failing_after(IN_STEP - 1, "sleep 12")}
    settings = grpo_settings(tmp_path, grpo={"reward": reward}, training={"steps": 1})
    assert len(train(mpirun(2), distributed={"timeout_seconds": 10}, **settings).metrics) == 1


@pytest.mark.parametrize(
    "program, shard", [case("2xT4", "none"), case("2xT4", "weights", full=True)], indirect=["program"]
)
def test_several_cards_stop_together_and_go_on(program, train, tmp_path, shard):
    settings = grpo_settings(tmp_path, memory={"shard": shard}, training=FOR_DAYS | {"grace_seconds": 600})
    run = unstarted(train, program, settings)
    with running(program, run, 1) as process:
        process.terminate()
        assert "Nothing is lost" in finish(process, 143).stderr
    steps = len(run.metrics) + 1
    assert len(reopen(program, run, f"training.steps={steps}").metrics) == steps


def test_the_rows_of_a_run_can_be_answered_afterwards(finetune, models, tmp_path):
    rows = write_rows(
        tmp_path / "rows.jsonl", [chat("A", answer="42"), {"prompt": chat("A")["messages"], "answer": 42}]
    )
    flags = ["--input", rows, "--temperature", 0, "--max-new-tokens", 3]
    lines = finetune.run("generate", "--model", models / "llama", *flags).stdout.rstrip().split("\n")
    assert len(lines) == 2 and json.loads(lines[0])["text"] == json.loads(lines[1])["text"]


def test_a_command_is_never_taken_from_the_output_folder(finetune, train, tmp_path):
    run = rewind(train(finetune, **grpo_settings(tmp_path, training={"save_every": 3})), 3)
    (run.config.parent / "answers.jsonl").unlink()
    assert "grpo.reward was" in reopen(finetune, run, "grpo.reward=null", status=2).stderr
    assert not (run.config.parent / "answers.jsonl").exists()


def test_a_script_is_found_beside_the_config_and_one_that_cannot_start_is_explained(finetune, train, tmp_path):
    config = train.configure(**grpo_settings(tmp_path, grpo={"reward": {"command": "my judge.sh"}}))
    assert "a program was not found" in finetune.run("--config", config, status=1).stderr
    script = config.parent / "my judge.sh"
    script.write_text("#!/bin/sh\nwhile read -r _; do printf ' +1e0\\r\\n'; done\n")
    assert "chmod +x" in finetune.run("--config", config, status=1).stderr
    script.chmod(0o755)
    assert "nothing was learned" in finetune.run("--config", config).stderr


def test_ctrl_c_while_the_command_thinks_saves_and_ends_it(finetune, train, tmp_path):
    reward = {"command": failing_after(IN_STEP, "echo $$ > waiting.new; mv waiting.new waiting; sleep 600")}
    run = unstarted(train, finetune, grpo_settings(tmp_path, grpo={"reward": reward}))
    process = finetune.start("--config", run.config)
    wait_until(lambda: (run.config.parent / "waiting").exists() or process.poll() is not None)
    os.killpg(process.pid, signal.SIGINT)
    assert "Nothing is lost" in finish(process, 130).stderr
    assert len(checkpoints_of(run)) == 1
    assert not os.path.exists(f"/proc/{int((run.config.parent / 'waiting').read_text())}")


def test_rows_stay_data_for_the_command_and_text_in_the_report(finetune, train, models, tmp_path):
    nasty = "<script>$(touch x)`\"'\n"
    row = {"prompt": nasty, "completion": "own", "big": "é" * 200_000, "nested": {"a": [1, None]}}
    settings = grpo_settings(tmp_path, model=models / "llama", training={"steps": 1})
    write_rows(tmp_path / "prompts.jsonl", [row | {"letter": "a"}])
    run = train(finetune, **settings)
    answer = judged_answers(run)[0]
    assert answer["row_completion"] == "own" and all(answer[key] == row[key] for key in ("prompt", "big", "nested"))
    assert not (run.config.parent / "x").exists()
    report = (run.output / "report.html").read_text()
    assert "<script>" not in report and "&#60;script&#62;" in report
    assert all(words in report for words in ("Reward", "Length in tokens", "Best in step 1", "Worst in step 1"))
    assert sys.executable not in (run.model / "README.md").read_text()


@pytest.fixture
def show(finetune, train, tmp_path):
    reader = DataReader(finetune, train, tmp_path)

    def run(*rows, status=0, **data):
        source = only(reader.write("rows.jsonl", json_lines(*rows)), **data)
        config = train.configure(model=reader.model, data=source, grpo={"max_new_tokens": 5})
        return reader.program.run("data", "--config", config, "--json", status=status)

    return run


ASKED = [301, *b"user\nA", 302, 10, 301, *b"assistant\n"]


@pytest.mark.parametrize(
    "row, ids, data",
    [
        ({"prompt": "A", "answer": 42}, [65], {}),
        ({"prompt": "A", "completion": "42"}, [65], {}),
        ({"prompt": "A", "final": "42", "answer": "long"}, [65], {"columns": {"completion": "final"}}),
        ({"input_ids": [65, 52, 50, 300], "labels": [-100, 52, 50, 300]}, [65], {}),
        ({"prompt": chat("A")["messages"], "solution": "42"}, ASKED, {}),
        ({"question": "A", "answer": "42"}, ASKED, {}),
        ({"problem": "A", "solution": "long", "answer": "42"}, ASKED, {}),
        (chat("A", "42"), ASKED, {}),
        (chat("A", ground_truth="42"), ASKED, {}),
        (chat("A", answer="42"), ASKED, {}),
    ],
)
def test_every_form_gives_its_prompt_and_its_answer(show, row, ids, data):
    assert json.loads(show(row, **data).stdout) == {"input_ids": ids, "answer": "42"}


def test_exact_needs_an_answer_and_a_prompt_needs_room(show):
    rows = {"prompt": "abc", "answer": "1"}, {"prompt": "abcdef"}
    assert re.search(r"rows.jsonl:2: has no answer", show(*rows, status=2).stderr)
    result = show(*rows, sequence_length=6)
    assert "leaves no room for an answer" in result.stderr and "an answer of 3 tokens" in result.stderr
    assert "rows.jsonl:2" in show(*rows, sequence_length=6, overlong="error", status=2).stderr


def test_a_row_with_no_prompt_is_refused_by_its_own_fields(show):
    assert 'has ["ask", "answer"], but the grpo section needs' in show({"ask": "A", "answer": "1"}, status=2).stderr


def test_an_answer_ends_with_the_sequence(finetune, train, tmp_path):
    run = train(finetune, **grpo_settings(tmp_path, data={"sequence_length": 15}))
    assert max(len(row["prompt"] + row["completion"]) for row in judged_answers(run)) == 15


@pytest.mark.parametrize(
    "grpo, words",
    [
        ({"reward": "near"}, 'grpo.reward must be "exact"'),
        ({"reward": []}, 'grpo.reward must be "exact"'),
        ({"reward": {"regex": "a", "command": "b"}}, 'grpo.reward must be "exact"'),
        ({"reward": {"regex": "(a"}}, "not valid at offset 2"),
        ({"reward": {"regex": "\ba"}}, "backspaces"),
        ({"reward": {"command": []}}, "a line for the shell"),
        ({"reward": [{"regex": "a", "weight": "1"}]}, '"weight" must be a number'),
        ({"reward": {"regex": "a", "wieght": 1}}, "unknown key wieght"),
        ({"generations": 1}, "at least 2"),
        ({"temperature": 0}, "grpo.temperature must be"),
        ({"num_generations": 4}, "use grpo.generations"),
    ],
)
def test_bad_settings_are_refused(finetune, train, tmp_path, grpo, words):
    assert words in train(finetune, status=2, **grpo_settings(tmp_path, grpo=grpo)).stderr
