"""How many workers a sweep gets, and which job each is handed."""

from pathlib import Path

import pytest

from runner import machine
from runner.sweep import local
from runner.sweep.agenda import Agenda
from runner.sweep.jobs import Job
from support import request, write

GB = 2**30


@pytest.mark.parametrize(
    ("cores", "memory", "gpus", "overrides", "workers"),
    [
        (4, 64 * GB, "", [], 4),
        (64, 512 * GB, "", [], 8),
        (64, 512 * GB, "", ["threads=2"], 32),
        (16, 3 * GB, "", [], 2),
        (1, GB // 2, "", ["threads=4"], 1),
        (16, 64 * GB, "2,5,7", [], 3),
        (16, 64 * GB, "2,-1,7", [], 1),
        (4, 64 * GB, "2,5", ["device=cpu"], 4),
        (16, 64 * GB, "2,5", ["device=gpu:1"], 1),
        (16, 64 * GB, "2,5", ["strategy=mirrored"], 1),
    ],
)
def test_workers_fit_the_cores_memory_and_gpus(
    monkeypatch, cores, memory, gpus, overrides, workers
):
    monkeypatch.setattr(machine, "cores", lambda: cores)
    monkeypatch.setattr(machine, "memory", lambda: memory)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpus)
    assert local.engine([request(*overrides).config], "auto", Path(), {}).workers == workers


def test_each_worker_sees_one_of_the_allowed_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5")
    monkeypatch.setattr(local, "Process", lambda hear, project, environment: environment)
    engine = local.engine([request().config], 3, Path(), {})
    assert [engine.start(slot, print)["CUDA_VISIBLE_DEVICES"] for slot in range(3)] == [*"252"]


def test_the_limits_of_a_control_group_above_ours_count(monkeypatch):
    write("membership", "0::/slurm/job/step\n")
    write("groups/slurm/job/step/memory.max", "max\n")
    write("groups/slurm/job/memory.max", "1000000\n")
    write("groups/slurm/cpu.max", "50000 100000\n")
    monkeypatch.setattr(machine, "_MEMBERSHIP", Path("membership"))
    monkeypatch.setattr(machine, "_GROUPS", Path("groups"))
    assert (machine.cores(), machine.memory()) == (1, 1_000_000)


@pytest.mark.slow
def test_two_workers_compile_each_program_once_whatever_the_order_of_the_jobs():
    configs = [
        request(f"seed={seed}", f"optimizer.learning_rate={seed + 1}", f"model.hidden=[{width}]")
        for seed in range(3)
        for width in range(1, 7)
    ]
    agenda = Agenda(Job.numbered(number, each) for number, each in enumerate(configs))
    current, compiled, handed = [None, None], 0, set()
    while job := agenda.take(current[worker := len(handed) % 2], current):
        compiled += job.program != current[worker]
        current[worker] = job.program
        handed.add(job.name)
    assert (len(handed), compiled) == (18, 6)
