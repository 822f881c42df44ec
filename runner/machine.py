"""What this process is allowed to use."""

import math
import os
from pathlib import Path


def cores() -> int:
    """CPU cores, after affinity masks and a container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return min(count or 1, math.ceil(int(quota) / int(period)))
    except (OSError, ValueError):  # No control group, or a quota of "max".
        return count or 1
