"""Uploads stored runs, such as those made offline or with `tracking=none`."""

from collections.abc import Iterable, Sequence

from runner.config import Config
from runner.config.catalog import Catalog
from runner.config.edit import Editor
from runner.config.overrides import Override
from runner.config.schema import check_types
from runner.store.run import Run, Sweep
from runner.tracking.uploader import Uploader


def send(folders: Iterable[Run | Sweep], overrides: Sequence[Override] = ()) -> tuple[int, int]:
    """Returns how many folders were tried, and how many of those failed."""
    count, catalog = 0, Catalog()
    with Uploader() as uploader:
        for folder in folders:
            runs = folder.runs() if isinstance(folder, Sweep) else [folder]
            targets = [(run.dir, _target(run, overrides, catalog)) for run in runs]
            if isinstance(folder, Sweep) and targets:
                targets.append((folder.dir, targets[0][1]))
            for path, config in targets:
                uploader.watch(path, config)
            count += len(targets)
    return count, len(uploader.failures)


def _target(run: Run, overrides: Sequence[Override], catalog: Catalog) -> Config:
    tracking = run.config["tracking"]
    if tracking["kind"] == "none":
        tracking = catalog.option("tracking", "mlflow")
    editor = Editor({"tracking": tracking, "output_dir": str(run.output_dir)}, catalog)
    editor.apply(overrides)
    check_types(editor.config)
    return editor.config
