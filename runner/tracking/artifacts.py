"""Which files of a folder go to MLflow, by their names there."""

import contextlib
from pathlib import Path

from runner.runs.run import Run, Sweep

Stamp = tuple[int, int]


def extras(folder: Run | Sweep, amount: str) -> dict[str, Path]:
    """The files under artifacts/, but for hidden ones, which are still being written."""
    root = folder.dir / "artifacts"
    names = [] if amount == "none" else [file.relative_to(root) for file in root.rglob("*")]
    return {
        name.as_posix(): root / name
        for name in sorted(names)
        if not any(part.startswith(".") for part in name.parts) and (root / name).is_file()
    }


def results(folder: Run | Sweep, amount: str) -> dict[str, Path]:
    """The summary, config and checkpoints, which are sent once the work has ended."""
    if amount == "none":
        return {}
    files = {folder.record_file: folder.dir / folder.record_file}
    if isinstance(folder, Run):
        files["config.yaml"] = folder.dir / "config.yaml"
        if last := folder.checkpoints.latest():
            files["checkpoints/best.npz"] = folder.checkpoints.file(last.best_step)
            files[folder.checkpoints.frozen_file.name] = folder.checkpoints.frozen_file
            summary = folder.summary
            cleaned = summary["status"] == "finished" and last.step < summary["step"]
            if amount == "all" and not cleaned:
                files["checkpoints/last.npz"] = folder.checkpoints.file(last.step)
    return files


def stamps(files: dict[str, Path]) -> dict[str, Stamp]:
    """The size and time of each file that still exists, which tell when it has changed."""
    found = {}
    for name, file in files.items():
        with contextlib.suppress(FileNotFoundError):
            stat = file.stat()
            found[name] = stat.st_size, stat.st_mtime_ns
    return found


def stage(files: dict[str, Path], folder: Path) -> None:
    """Lay the files out under their names, so that one call uploads them all."""
    for name, file in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).symlink_to(file)
