"""Runs two real workers, and prints how each ended. Start it in a network namespace."""

import json
import os
import subprocess
import sys
from pathlib import Path

from support import RUNNER, wait_for

started = []


def start(*words):
    for index in range(2):
        cluster = {"worker": ["127.0.0.1:23451", "127.0.0.1:23452"]}
        setup = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(
            subprocess.Popen(
                [*RUNNER, *(word.format(index=index) for word in words)],
                env=os.environ | {"TF_CONFIG": setup},
                **pipes,
            )
        )
    return started[-2:]


def ending(worker, timeout=400):
    out, err = worker.communicate(timeout=timeout)
    return {"code": worker.returncode, "out": out, "err": err}


def main(scenario, *overrides):
    workers, endings = start("train", *overrides), []
    if scenario == "kill":
        wait_for(lambda: len(list(Path("outputs").glob("*/checkpoints/step-*"))) > 2)
        workers[1].kill()
        endings.append(ending(workers[0], timeout=30))
        workers = start("resume", "last")
    print(json.dumps(endings + [ending(worker) for worker in workers]))


try:
    main(*sys.argv[1:])
finally:
    for process in started:
        process.kill()
