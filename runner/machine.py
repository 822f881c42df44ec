"""What this process is allowed to use."""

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
    quotas = [math.ceil(int(quota) / int(period)) for quota, period in _limits("cpu.max")]
    return min([count or 1, *quotas])


def memory() -> int:
    """Bytes that are free, and within the limit of a container or a batch job."""
    import psutil

    limits = [int(limit) for (limit,) in _limits("memory.max")]
    return min([psutil.virtual_memory().available, *limits])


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


def _limits(name: str) -> Iterator[list[str]]:
    """The fields of one limit, in this process's control group and in those above it."""
    try:
        own = Path(_MEMBERSHIP.read_text().rpartition("0::/")[2].strip())
    except OSError:
        return
    for group in (own, *own.parents):
        try:
            fields = (_GROUPS / group / name).read_text().split()
        except OSError:
            continue
        if fields and fields[0] != "max":
            yield fields
