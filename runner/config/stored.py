"""Opens stored configs, which may come from an earlier version or from a project that has moved."""

import os
import re
from pathlib import Path
from typing import Any

from runner.config import PROJECT, SWEEP_SECTIONS, Config, interpolation, is_users, options
from runner.config.keys import KEYS, nodes
from runner.config.keys.key import UNSET
from runner.config.older import upgraded

# What every run's config has, whichever version stored it.
REQUIRED = [
    n for n, k in KEYS[""].items() if k.older is UNSET and n not in ("fork", *SWEEP_SECTIONS)
]


def opened(stored: Config, project: Path, output_dir: Path) -> Config:
    """A stored config, ready to use. Every stored config of a run or a job is opened here.

    `project` is the one that its folder records, and `output_dir` is where that folder is now.
    """
    config = upgraded(stored)
    if PROJECT not in stored:  # Format 1 ignored `_args_`, and built no nested targets.
        for _, _, node in nodes(config):
            node.pop("_args_", None)
            if is_users(node) and "'_target_'" in repr(options(node)):
                node["_recursive_"] = False
    then = Path(stored.get(PROJECT, project))
    now = _located(then, Path(stored["output_dir"]), output_dir)
    config = relocated(config, then, now, if_exists=True)
    config |= {"output_dir": str(output_dir), PROJECT: str(now)}
    interpolation.reopen(config)
    return config


def _located(project: Path, output_dir: Path, found_in: Path) -> Path:
    """Where a project is now, given that what it put in `output_dir` is in `found_in`."""
    if found_in != output_dir and output_dir.is_relative_to(project):
        inside = output_dir.relative_to(project).parts
        here = Path(*found_in.parts[: len(found_in.parts) - len(inside)])
        if here.joinpath(*inside) == found_in:
            # A copy has more of the project than its outputs.
            others = [] if not project.is_dir() else [file.name for file in project.iterdir()]
            others = [name for name in others if (name,) != inside[:1]]
            if not others or any((here / name).exists() for name in others):
                return here
    return project if project.is_dir() else Path.cwd()


def relocated(value: Any, then: Path, now: Path, *, if_exists: bool = False) -> Any:
    """A config, or a part of one, with its paths inside `then` pointing inside `now`."""
    if then == now:
        return value
    if isinstance(value, dict):
        return {k: relocated(v, then, now, if_exists=if_exists) for k, v in value.items()}
    if isinstance(value, list):
        return [relocated(item, then, now, if_exists=if_exists) for item in value]
    if isinstance(value, str) and Path(value).is_relative_to(then):
        path = str(now / Path(value).relative_to(then))
        if not if_exists or os.path.exists(re.sub(r"(?<=\.py):\w+$", "", path)):  # noqa: PTH110
            return path
    return value
