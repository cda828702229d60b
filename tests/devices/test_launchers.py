"""Tasks that a launcher started train together or not at all. Slurm and the others are only their variables here."""

import dataclasses
import shutil
import sys

import pytest

from harness import virtual_gpu

ONE_STEP = {"training": {"steps": 1}, "data": {"eval": None, "eval_fraction": 0}}
ALLOCATION = {"SLURM_JOB_ID": 7, "SLURM_NTASKS": 4, "SLURM_NPROCS": 4, "SLURM_PROCID": 0}
# With no launcher to serve it, Open MPI then makes a world of one without starting a helper.
SINGLETON = {"OMPI_MCA_ess_singleton_isolated": 1, "OMPI_MCA_btl": "self", "OMPI_MCA_pml": "ob1"}


def refusal(train, program):
    run = train(program, status=2)
    assert not run.output.exists()
    return run.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    "env, words",
    [
        (ALLOCATION | {"SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 4}, ["srun started 4", "--mpi=pmix"]),
        (ALLOCATION | {"SLURM_STEP_NUM_TASKS": 4, "SLURM_PTY_PORT": 1}, ["srun started 4", "--mpi=pmix"]),
        ({"WORLD_SIZE": 2, "RANK": 0}, ["torchrun", "started 2"]),
        ({"SLURM_STEP_NUM_TASKS": 1, "WORLD_SIZE": 2, "RANK": 1}, ["torchrun", "started 2"]),
    ],
    ids=["srun", "srun from a Slurm shell", "torchrun", "torchrun under srun"],
)
def test_tasks_with_no_way_to_meet_are_refused(finetune, train, env, words):
    message = refusal(train, finetune.with_env(**env))
    assert [word for word in words if word not in message] == [], message


@pytest.mark.usefixtures("mpirun")
@pytest.mark.parametrize(
    "env",
    [
        {"PMI_SIZE": 3},
        {"MV2_COMM_WORLD_SIZE": 3},
        {"FLUX_JOB_SIZE": 3, "FLUX_TASK_RANK": 0},
        {"SLURM_STEP_NUM_TASKS": 3, "PMI_RANK": 0},
    ],
    ids=lambda env: next(iter(env)),
)
def test_a_world_smaller_than_the_launchers_is_refused(finetune, train, env):
    assert "started 3 tasks, but MPI joined only 1" in refusal(train, finetune.with_env(**env, **SINGLETON))


def test_a_build_without_mpi_refuses_several_tasks(finetune, train, tmp_path):
    (tmp_path / "alone").mkdir()
    shutil.copy(finetune.build / "finetune", tmp_path / "alone")
    program = dataclasses.replace(finetune, build=tmp_path / "alone").with_env(OMPI_COMM_WORLD_SIZE=2)
    assert "mpirun started 2 tasks, but this build has no MPI" in refusal(train, program)


@pytest.mark.parametrize(
    "env",
    [
        {},
        {"WORLD_SIZE": 4},
        {"SLURM_STEP_ID": 0xFFFFFFFA, "SLURM_STEP_NUM_TASKS": 4},
        {"SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 1},
        {"SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 4, "OMPI_COMM_WORLD_SIZE": 1},
    ],
    ids=["sbatch", "an exported WORLD_SIZE", "salloc", "srun -n 1", "mpirun -n 1"],
)
def test_one_task_in_a_larger_allocation_trains(finetune, train, env):
    assert train(finetune.with_env(**ALLOCATION, **env), **ONE_STEP).summary["world_size"] == 1


def test_a_command_typed_into_the_shell_of_srun_trains(finetune, train):
    in_terminal = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"
    shell = dataclasses.replace(finetune, launcher=(sys.executable, "-c", in_terminal))
    step = {"SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 4, "SLURM_PTY_PORT": 1, "SLURM_TASK_PID": 1}
    assert train(shell.with_env(**ALLOCATION, **step), **ONE_STEP).summary["world_size"] == 1


def test_mpirun_counts_and_not_the_slurm_step_around_it(mpirun, train):
    assert train(mpirun(2).with_env(SLURM_STEP_NUM_TASKS=4), **ONE_STEP).summary["world_size"] == 2


@pytest.fixture
def two_tasks(finetune, mpirun):
    """Gives two ranks of a Slurm step, each of which sees the cards named."""

    def tasks(gpus, *faults):
        program = finetune.on_cards(gpus).with_env(SLURM_STEP_GPUS="0,1")
        return dataclasses.replace(program, launcher=(*mpirun(2).launcher, *virtual_gpu(gpus, *faults)))

    return tasks


@pytest.mark.parametrize("gpus, bound", [("1xT4", True), ("2xT4", False)])
def test_a_failure_of_nccl_names_slurms_binding_where_that_hides_the_cards(two_tasks, train, gpus, bound):
    run = train(two_tasks(gpus, "--hang-p2p"), distributed={"startup_seconds": 1}, status=1)
    assert ("--gpu-bind=none" in run.stderr, "NCCL_P2P_DISABLE" in run.stderr) == (bound, not bound), run.stderr


def test_tasks_that_see_every_card_do_not_share_the_one_in_the_config(two_tasks, train):
    assert "one rank for each GPU" in train(two_tasks("2xT4"), gpus=1, status=2).stderr
