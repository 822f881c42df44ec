"""How many workers a sweep gets, and which job each is handed."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import runner
from runner import machine
from runner.experiment import runtime
from runner.sweep.executors import local, ray
from runner.sweep.job_queue import JobQueue
from runner.sweep.jobs import Job
from support import cli, request, write

GB = 2**30


@pytest.fixture
def workers_on(monkeypatch):
    """The environment of each worker that a made-up machine gets for a hundred jobs."""

    def start(*overrides, cores=16, memory=64 * GB, gpus="", usable=8, workers="auto"):
        started = []
        monkeypatch.setattr(machine, "cores", lambda: cores)
        monkeypatch.setattr(machine, "memory", lambda: memory)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpus)
        if usable is not None:
            monkeypatch.setattr(runtime, "count_gpus", lambda: usable)
        monkeypatch.setattr(local, "WorkerProcess", lambda *given: started.append(given[-1]))
        executor = local.LocalExecutor({"sweep": {"workers": workers}}, Path(), {})
        executor.start([request(*overrides).config], 100)
        return started

    return start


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
def test_workers_fit_the_cores_memory_and_gpus(workers_on, cores, memory, gpus, overrides, workers):
    assert len(workers_on(*overrides, cores=cores, memory=memory, gpus=gpus)) == workers


def test_each_worker_sees_one_of_the_allowed_gpus(workers_on):
    assert [w["CUDA_VISIBLE_DEVICES"] for w in workers_on(gpus="2,5", workers=3)] == [*"252"]


def test_no_worker_is_given_a_gpu_that_tensorflow_did_not_find(workers_on):
    assert [w["CUDA_VISIBLE_DEVICES"] for w in workers_on(gpus="0,1,9", usable=2)] == [*"01"]


@pytest.mark.slow
def test_a_gpu_that_tensorflow_cannot_use_is_reported_and_leaves_the_cpus_their_workers(
    workers_on, caplog
):
    assert len(workers_on(cores=4, gpus="GPU-no-such-card", usable=None)) == 4
    assert caplog.text.count("tape-runner[gpu]") == 1


@pytest.mark.parametrize(("device", "warnings"), [("auto", 1), ("cpu", 0)])
def test_a_run_that_falls_back_to_the_cpu_says_once_what_to_install(
    monkeypatch, caplog, device, warnings
):
    monkeypatch.setattr(machine, "gpus", lambda: ["0"])
    runtime._warn_once.cache_clear()
    for _ in range(2):
        assert runtime.start(request(f"device={device}").config).device == "/device:CPU:0"
    assert caplog.text.count("tape-runner[gpu]") == warnings


@pytest.mark.parametrize(
    ("nodes", "overrides", "cpus", "gpus", "workers"),
    [
        ([(64, 512, 0), (64, 512, 0)], [], 8, 0, 16),
        ([(64, 512, 0)], ["threads=2"], 2, 0, 32),
        ([(16, 3, 0), (4, 64, 0)], [], 1, 0, 2 + 4),
        ([(3, 64, 0), (3, 64, 0)], ["threads=2"], 2, 0, 2),
        ([(16, 64, 2), (16, 64, 0)], [], 2, 1, 2),
        ([(16, 64, 3), (16, 64, 3)], ["strategy=mirrored", "strategy.replicas=2"], 2, 2, 2),
    ],
)
def test_a_ray_node_gets_the_workers_that_it_would_get_alone(nodes, overrides, cpus, gpus, workers):
    nodes = [{"CPU": cores, "memory": gb * GB, "GPU": cards} for cores, gb, cards in nodes]
    needs = {"num_cpus": cpus, "num_gpus": gpus, "memory": 1.5 * GB}
    assert ray.resources([request(*overrides).config], nodes) == (needs, workers)


def test_a_ray_worker_asks_for_no_more_memory_than_a_node_has():
    assert ray.resources([request().config], [{"CPU": 2, "memory": GB}])[0]["memory"] == GB


def test_a_ray_too_old_to_ask_for_a_token_is_refused(monkeypatch):
    monkeypatch.setattr("os.environ", {})
    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(__version__="2.50.1"))
    result = cli("train", "-m", "seed=0,1", "sweep.engine=ray")
    assert (result.code, "Ray 2.59 or later" in result.err) == (2, True)


def test_windows_gets_one_line_that_names_wsl(monkeypatch):
    monkeypatch.setattr(machine, "sys", SimpleNamespace(platform="win32"))
    for words in (["train", "-m", "seed=0,1"], ["ui"], ["resume", "last"]):
        result = cli(*words)
        assert (result.code, result.err.count("\n"), "WSL" in result.err) == (2, 1, True)
    with pytest.raises(runner.ConfigError, match="WSL"):
        runner.train()
    assert not list(Path().iterdir())


def test_the_limits_of_a_control_group_above_ours_count(monkeypatch):
    write("membership", "0::/slurm/job/step\n")
    write("groups/slurm/job/step/memory.max", "max\n")
    write("groups/slurm/job/memory.max", "1000000\n")
    write("groups/slurm/cpu.max", "50000 100000\n")
    monkeypatch.setattr(machine, "_MEMBERSHIP", Path("membership"))
    monkeypatch.setattr(machine, "_GROUPS", Path("groups"))
    assert (machine.cores(), machine.memory()) == (1, 1_000_000)


def test_the_limits_of_a_version_1_control_group_count(monkeypatch):
    write("membership", "4:cpu,cpuacct:/slurm/job\n3:memory:/docker/unseen\n0::/\n")
    for group, quota in [("slurm/job", -1), ("slurm", 50_000)]:
        write(f"groups/cpu/{group}/cpu.cfs_quota_us", f"{quota}\n")
        write(f"groups/cpu/{group}/cpu.cfs_period_us", "100000\n")
    write("groups/memory/memory.limit_in_bytes", "1000000\n")
    monkeypatch.setattr(machine, "_MEMBERSHIP", Path("membership"))
    monkeypatch.setattr(machine, "_GROUPS", Path("groups"))
    assert (machine.cores(), machine.memory()) == (1, 1_000_000)


def test_two_workers_compile_each_program_once_whatever_the_order_of_the_jobs():
    configs = [
        request(f"seed={seed}", f"optimizer.learning_rate={seed + 1}", f"model.hidden=[{width}]")
        for seed in range(3)
        for width in range(1, 7)
    ]
    queue = JobQueue(Job.numbered(number, each) for number, each in enumerate(configs))
    current, compiled, handed = [None, None], 0, set()
    while job := queue.take(current[worker := len(handed) % 2], current):
        compiled += job.program != current[worker]
        current[worker] = job.program
        handed.add(job.name)
    assert (len(handed), compiled) == (18, 6)


def test_a_job_that_lost_its_worker_is_the_next_to_run():
    jobs = [Job.numbered(n, request(f"model.hidden=[{n + 1}]")) for n in range(3)]
    queue = JobQueue(jobs)
    queue.put_back(queue.take())
    assert list(iter(queue.take, None)) == jobs
