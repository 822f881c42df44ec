"""What this process is allowed to use."""

import contextlib
import itertools
import math
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from runner.errors import ConfigError

_GROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def refuse_windows() -> None:
    """Raise on native Windows, which lacks the signals, links and reads that runs depend on."""
    if sys.platform == "win32":
        raise ConfigError("runner needs Linux. On Windows, run it in WSL: `wsl --install`.")


def cores() -> int:
    """CPU cores, after affinity masks and the quotas of a container or a batch job."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([count or 1, *(math.ceil(quota / period) for quota, period in quotas)])


def memory() -> int:
    """Bytes that are free, and within the limit of a container or a batch job."""
    import psutil

    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().available, *(limit for (limit,) in limits)])


def gpus() -> list[str]:
    """The GPUs on offer, as CUDA_VISIBLE_DEVICES names them. TensorFlow may not find them all."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        names = (name.strip() for name in visible.split(","))
        # CUDA reads up to the first entry that names no device, such as -1.
        return list(itertools.takewhile(lambda n: n.isdigit() or n[:4] in ("GPU-", "MIG-"), names))
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        found = subprocess.run(query, capture_output=True, text=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return found.stdout.split()


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers of one limit, in this process's control group and in each above it that sets it.

    Version 1 has a tree for each `controller`. Version 2 has one, for the controller "".
    """
    lines = _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents) if controller in controllers.split(",") else ():
            with contextlib.suppress(OSError):
                texts = ((_GROUPS / controller / group / file).read_text() for file in files)
                fields = " ".join(texts).split()
                if fields and fields[0] not in ("max", "-1"):
                    yield [int(field) for field in fields]
