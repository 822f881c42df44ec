"""Compares runs and sweeps, and ends a sweep with its answer."""

from collections.abc import Sequence

from runner import terminal
from runner.analysis.compare import groups, ranking, report
from runner.analysis.compare import page as compare_page
from runner.errors import ConfigError
from runner.runs.find import summaries
from runner.runs.run import Run, Sweep
from runner.store.files import write_text

_ROWS_AFTER_A_SWEEP = 20


def compare(
    folders: Sequence[Run | Sweep], metric: str | None = None, maximize: bool | None = None
) -> ranking.Comparison:
    """Without a metric, a search is ranked by the one that it searched on."""
    runs = [run for f in folders for run in (f.runs() if isinstance(f, Sweep) else [f])]
    if not metric and all(isinstance(folder, Sweep) for folder in folders):
        searched = {record.get("metric") for _, record in summaries(folders)}
        metric = searched.pop() if len(searched) == 1 else None
    if not (results := groups.read(runs)):
        raise ConfigError("There are no runs to compare. `runner runs` lists what there is.")
    comparison = ranking.compare(results, metric, maximize)
    for folder, record in summaries(each for each in folders if isinstance(each, Sweep)):
        begun = sum(run.dir.parent == folder.dir for run in runs)
        if record["status"] != "finished" and (missing := record.get("jobs", 0) - begun) > 0:
            comparison.warnings.append(f"{missing} of the jobs of {folder.dir.name} haven't begun.")
    return comparison


def conclude_sweep(sweep: Sweep) -> str:
    """Write the sweep's page. Returns its ranking and the command that repeats the winner.

    Call it before the sweep is marked as ended, which is when the page goes to MLflow.
    """
    try:
        comparison = compare([sweep])
    except ConfigError as error:  # The jobs are done and saved, so this is no reason to fail.
        return f"The sweep can't be ranked. {error}"
    page = sweep.dir / "artifacts" / "compare.html"
    write_text(page, compare_page.html(comparison, sweep.summary.get("name") or sweep.dir.name))
    return "\n".join(
        [
            *(f"warning: {warning}" for warning in comparison.warnings),
            report.text(comparison, _ROWS_AFTER_A_SWEEP),
            f"Charts: {terminal.short_path(page)}",
        ]
    )
