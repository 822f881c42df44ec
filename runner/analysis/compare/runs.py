"""Compares runs and sweeps, and ends a sweep with its ranking."""

from collections.abc import Iterator, Sequence

from runner import terminal
from runner.analysis.compare import cohorts, groups, report
from runner.analysis.compare.ranking import Ranking, higher_is_better
from runner.errors import ConfigError, suggest
from runner.runs.find import runs_of, summaries
from runner.runs.run import Run, Sweep
from runner.store.files import write_text

_ROWS_AFTER_A_SWEEP = 20


def compare(
    folders: Sequence[Run | Sweep], metrics: Sequence[str] = (), maximize: bool | None = None
) -> tuple[list[Ranking], list[str]]:
    """A ranking for each cohort, by the first of `metrics`, and warnings for the reader.

    Without metrics, a search is ranked by the one that it searched on.
    """
    runs = runs_of(folders)
    sweeps = list(summaries(folder for folder in folders if isinstance(folder, Sweep)))
    if not (results := groups.read(runs)):
        raise ConfigError("There are no runs to compare. `runner runs` lists what there is.")
    searched = {summary.get("metric") for _, summary in sweeps}
    if not metrics and len(sweeps) == len(folders) and len(searched) == 1:
        metrics = [name for name in searched if name]
    known = sorted({name for result in results for name in result.metrics})
    for name in metrics:
        if known and name not in known:
            raise ConfigError(f"None of these runs has the metric {name}. {suggest(name, known)}")

    metric, *others = dict.fromkeys(metrics or [""])
    found, rankings, warnings = cohorts.into_cohorts(results, metric), [], []
    if kinds := " and ".join(cohorts.differences(found)):
        warnings.append(f"These runs have different {kinds}, so they are ranked apart.")
    for cohort in found:
        higher = higher_is_better(cohort.metric, results) if maximize is None else maximize
        rankings.append(Ranking(cohort, higher, others))
        warnings += _warnings(rankings[-1], cohort.results)
    for sweep, summary in sweeps:
        begun = sum(run.dir.parent == sweep.dir for run in runs)
        if summary["status"] != "finished" and (missing := summary.get("jobs", 0) - begun) > 0:
            warnings.append(f"{missing} of the jobs of {sweep.dir.name} haven't begun.")
    return rankings, warnings


def conclude_sweep(sweep: Sweep) -> str:
    """Write the sweep's page. Returns its ranking and the command that repeats the winner.

    Call it before the sweep is marked as ended, which is when the page goes to MLflow.
    """
    from runner.analysis.compare.page import html

    try:
        rankings, warnings = compare([sweep])
    except ConfigError as error:  # The jobs are done and saved, so this is no reason to fail.
        return f"The sweep can't be ranked. {error}"
    page = sweep.dir / "artifacts" / "compare.html"
    write_text(page, html(rankings, warnings, sweep.summary.get("name") or sweep.dir.name))
    lines = [f"warning: {warning}" for warning in warnings]
    lines += [report.text(rankings, _ROWS_AFTER_A_SWEEP), f"Charts: {terminal.short_path(page)}"]
    return "\n".join(lines)


def _warnings(ranking: Ranking, results: Sequence[groups.Result]) -> Iterator[str]:
    if any(result.loss != results[0].loss for result in results):
        yield (
            f"These runs have different losses. {ranking.metric} compares them fairly, "
            "but their loss values and curves can't be compared."
        )
    if repeats := len(results) - sum(len(row.results) for row in ranking.rows):
        yield f"Left out as repeats of a run's settings and seed: {repeats} of {len(results)}."
