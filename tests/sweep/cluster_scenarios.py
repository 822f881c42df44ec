"""Starts a cluster, runs a sweep on it and disturbs that. Prints what it saw, as JSON.

Ray and Slurm listen on every interface, so the tests run this where there is only loopback.
"""

import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from runner.runs.run import Run, Sweep

TRAIN = [sys.executable, "-P", "-m", "runner", "train", "-m", "name=s"]
TRAIN += ["script=train.py" if Path("train.py").exists() else "model.hidden=[8]"]
SWEEP = Sweep("outputs/s")
started = []


def start(*command, log):
    with Path(log).open("a") as file:
        started.append(subprocess.Popen(command, stdout=file, stderr=file))
    return started[-1]


def kill_tree(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        top = psutil.Process(process.pid)
        for member in [top, *top.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
    process.wait()


def wait_for(condition, process):
    deadline = time.monotonic() + 400
    while not (value := condition()):
        assert process.poll() is None, f"{process.args} ended early"
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


def output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout


def training_in(process):
    """The run whose lock one of the process's children holds, once it has a checkpoint."""
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(process.pid).children(recursive=True):
            for file in child.open_files() if "runner.sweep.worker" in child.cmdline() else []:
                run = Run(Path(file.path).parent)
                if file.path.endswith("/.lock") and any(run.checkpoints.steps()):
                    return run
    return None


def ray(*overrides):
    address = "127.0.0.1:6379"
    node = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--num-cpus=1"]
    node += ["--node-ip-address=127.0.0.1", "--object-store-memory=80000000"]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as short:  # For sockets.
        own = "--head", "--include-dashboard=false", "--disable-usage-stats", f"--temp-dir={short}"
        head = start(*node, *own, log="head.log")
        wait_for(lambda: "runtime started" in Path("head.log").read_text(), head)
        # The second node has a folder `private` of its own, as another machine would.
        Path("private").mkdir()
        apart = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none private && exec "$@"', "sh"]
        second = start(*apart, *node, f"--address={address}", log="second.log")
        wait_for(lambda: "runtime started" in Path("second.log").read_text(), second)

        command = [*TRAIN, "sweep.engine=ray", f"sweep.address={address}", *overrides]
        unshared = start(*command, "output_dir=private", log="unshared.log").wait(400)
        sweep = start(*command, log="sweep.log")
        run = wait_for(lambda: training_in(second), sweep)
        kill_tree(second)
        seen = {"job": run.dir.name, "saved": run.checkpoints.steps()[-1], "time": time.time()}
        return seen | {"unshared": unshared, "code": sweep.wait(600)}


def local_ray(*overrides):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as short:
        os.environ["RAY_TMPDIR"] = short
        del os.environ["RAY_AUTH_TOKEN"]  # The sweep must make its own.
        sweep = start(*TRAIN, "sweep.engine=ray", *overrides, log="sweep.log")
        wait_for(lambda: training_in(sweep), sweep)
        children = psutil.Process(sweep.pid).children(recursive=True)
        sockets = [each for each in psutil.net_connections() if each.status == "LISTEN"]
        [server] = [child.environ() for child in children if child.name() == "gcs_server"]
        sweep.send_signal(signal.SIGINT)
        code = sweep.wait(400)
        _, alive = psutil.wait_procs(children, timeout=60)
        return {
            "code": code,
            "hosts": sorted({each.laddr.ip.removeprefix("::ffff:") for each in sockets}),
            "has_token": "RAY_AUTH_TOKEN" in server and server.get("RAY_AUTH_MODE") != "disabled",
            "left": [p.name() for p in alive if p.status() != psutil.STATUS_ZOMBIE],
        }


def slurm(*overrides):
    host, here = socket.gethostname().partition(".")[0], Path.cwd()
    # Slurm's name look-ups fail on a machine whose only address is 127.0.0.1.
    subprocess.run(["ip", "addr", "add", "127.0.0.2/8", "dev", "lo"], check=True)
    settings = f"""
        ClusterName=test
        SlurmctldHost={host}(127.0.0.1)
        AuthType=auth/none
        AuthInfo=cred_expire=5
        CredType=cred/none
        ProctrackType=proctrack/linuxproc
        SelectType=select/cons_tres
        SelectTypeParameters=CR_CPU
        SlurmdParameters=config_overrides
        SchedulerParameters=sched_interval=1
        StateSaveLocation={here}/state
        SlurmdSpoolDir={here}/spool
        SlurmctldPidFile={here}/slurmctld.pid
        SlurmdPidFile={here}/slurmd.pid
        NodeName={host} NodeAddr=127.0.0.1 CPUs=1
        PartitionName=main Nodes=ALL Default=YES State=UP
    """
    Path("slurm.conf").write_text("\n".join(line.strip() for line in settings.splitlines()))
    os.environ["SLURM_CONF"] = str(here / "slurm.conf")
    for folder in ("state", "spool"):
        Path(folder).mkdir()
    controller = start("slurmctld", "-D", log="slurmctld.log")
    start("slurmd", "-D", log="slurmd.log")
    wait_for(lambda: "idle" in output("sinfo"), controller)

    launcher = "hydra/launcher=submitit_slurm", "hydra.launcher.max_num_timeout=3"
    sweep = start(*TRAIN, *launcher, *overrides, log="sweep.log")
    run = Run(SWEEP.dir / "0000")
    wait_for(lambda: any(run.checkpoints.steps()), sweep)
    # The warning that Slurm sends before a job's time limit.
    job = output("squeue", "--noheader", "--states=RUNNING", "--format=%i").strip()
    subprocess.run(["scancel", "--signal=USR2", job], check=True)
    wait_for(lambda: run.summary["status"] == "interrupted", sweep)
    seen = {"job": "0000", "saved": run.checkpoints.steps()[-1], "time": time.time()}
    seen["stopped"] = run.summary
    return seen | {"code": sweep.wait(600), "slurm": output("scontrol", "show", "job", job)}


if __name__ == "__main__":
    # A token made for this cluster, so that Ray neither reads nor writes the user's own.
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_AUTH_TOKEN=secrets.token_hex(32))
    try:
        print(
            json.dumps(
                {"ray": ray, "local_ray": local_ray, "slurm": slurm}[sys.argv[1]](*sys.argv[2:])
            )
        )
    finally:
        for process in reversed(started):
            if process.poll() is None:
                kill_tree(process)
