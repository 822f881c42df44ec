"""A comparison as text, JSON records and CSV."""

import csv
import io
import math
from collections.abc import Iterator
from typing import Any

from runner import terminal
from runner.analysis.compare.groups import as_shown, as_typed
from runner.analysis.compare.ranking import Comparison, Ranking, Row, Tier
from runner.analysis.compare.statistics import LEVEL, Interval
from runner.data.table.formulas import as_text

CONFIDENCE = f"{1 - LEVEL:.0%}"
_NOTHING = "-"


def text(comparison: Comparison, limit: int | None = None) -> str:
    """Each ranking's table, its verdict, and the command that repeats its leader."""
    blocks = []
    for ranking in comparison.rankings:
        rows = [
            {"#": str(place), "name": row.names, **settings(ranking, row), **figures(ranking, row)}
            for place, row in enumerate(ranking.rows[:limit], start=1)
        ]
        columns = filled(rows)
        table = terminal.table([columns, *([row[key] for key in columns] for row in rows)])
        if hidden := len(ranking.rows) - len(rows):
            table += f"\n… and {hidden} more, which `runner compare` lists."
        block = [heading(ranking), table, "", verdict(ranking)]
        if command := repeat(ranking):
            block += ["Repeat it with:", f"  {command}"]
        blocks.append("\n".join(block))
    return "\n\n".join(blocks)


def filled(rows: list[dict[str, str]]) -> list[str]:
    """The columns that have something in them."""
    return [key for key in rows[0] if any(row[key] not in (_NOTHING, "") for row in rows)]


def heading(ranking: Ranking) -> str:
    goal = f"{ranking.metric}, {'higher' if ranking.maximize else 'lower'} is better"
    return f"{goal} ({ranking.scope})" if ranking.scope else goal


def settings(ranking: Ranking, row: Row) -> dict[str, str]:
    return {
        key: as_shown(row.settings[key]) if key in row.settings else _NOTHING
        for key in ranking.keys
    }


def figures(ranking: Ranking, row: Row) -> dict[str, str]:
    """A row's cells by column, as the terminal and the page show them."""
    leader = ranking.rows[0].estimate
    size = abs(leader.mean) if leader else 0
    decimals = max(0, 3 - math.floor(math.log10(size))) if size else 4

    def number(value: float | None, sign: str = "") -> str:
        if value is None:
            return _NOTHING
        plain = decimals <= 7 and abs(value) < 1e6
        return f"{value:{sign}.{decimals}f}" if plain else f"{value:{sign}.4g}"

    def span(interval: Interval | None) -> str:
        return f"[{number(interval[0])}, {number(interval[1])}]" if interval else _NOTHING

    estimate, difference = row.estimate, row.difference
    gap = number(difference.mean if difference else None, "+")
    if difference and difference.interval:
        gap += f" ± {number(difference.interval[1] - difference.mean)}"
    return {
        "runs": str(len(row.results)),
        "mean": number(estimate.mean if estimate else None),
        "std": number(estimate.std if estimate else None),
        f"{CONFIDENCE} interval": span(estimate.interval if estimate else None),
        "final": number(row.final),
        "vs best": gap,
        "time": terminal.duration(row.seconds),
        "note": ", ".join(filter(None, [standing(ranking, row), *mishaps(row)])),
    }


def standing(ranking: Ranking, row: Row) -> str:
    """`likely worse` would be a clear loss if this were the only comparison."""
    if not row.scores or row.tier != ranking.rows[0].tier or len(ranking.rows) == 1:
        return ""
    if not row.difference:
        return "winner" if _has_winner(ranking) else "leads"
    if not row.tied_with_best:
        return "worse"
    if row.difference.p is None:
        return ""
    return "tied" if row.difference.p > LEVEL else "likely worse"


def mishaps(row: Row) -> list[str]:
    return [f"{count} {what}" for what, count in row.mishaps.items()]


def verdict(ranking: Ranking) -> str:
    leader, *others = ranking.rows
    if not leader.scores:
        return f"No run has a usable {ranking.metric}, so there is no ranking."
    if not others:
        return "There is only one configuration, so there is nothing to rank it against."
    tied = [row for row in others if row.tied_with_best]
    caveat = {
        Tier.UNFINISHED: " None has finished, so these are the scores so far.",
        Tier.UNSTABLE: " Every configuration that has a score also diverged or gave NaN.",
    }.get(leader.tier, "")
    if failed := sum(row.mishaps["failed"] for row in ranking.rows):
        caveat += (
            f" {failed} failed and had no say: `runner resume SWEEP --retry-failed` reruns those."
        )
    if rival := _better_but_unstable(ranking):
        caveat += f" {rival.label} scores better where it finishes, but {mishaps(rival)[0]}."
    if not any(row.tier == leader.tier for row in others):
        return f"{leader.label} leads, as no other has a score to match against it.{caveat}"
    if _has_winner(ranking):
        return f"{leader.label} wins, with {CONFIDENCE} confidence.{caveat}"
    if all(row.difference and row.difference.p is None for row in tied):
        return (
            f"{leader.label} leads, but one seed can't tell a lead from luck. "
            f"Sweep over seed='range(5)' to find out.{caveat}"
        )
    likely = sum(standing(ranking, row) == "likely worse" for row in tied)
    if likely:
        caveat = f" Of those, {likely} would likely fall behind with more seeds.{caveat}"
    count = f"{len(tied)} other{'s' if len(tied) > 1 else ''}"
    return (
        f"{leader.label} leads, but these seeds can't tell it from {count} "
        f"with {CONFIDENCE} confidence.{caveat}"
    )


def repeat(ranking: Ranking) -> str | None:
    leader = ranking.rows[0]
    return _command(leader) if leader.scores else None


def records(comparison: Comparison) -> list[dict[str, Any]]:
    return [record for _, record in _records(comparison)]


def spreadsheet(comparison: Comparison) -> str:
    """CSV, with a column for each setting that differs and both ends of each interval."""
    keys = {key: None for ranking in comparison.rankings for key in ranking.keys}
    lines = []
    for row, record in _records(comparison):
        line = {"rank": record.pop("rank"), **{key: row.settings.get(key) for key in keys}}
        for name, value in record.items():
            if name.endswith("interval"):
                line[f"{name}_low"], line[f"{name}_high"] = value or (None, None)
            elif name not in ("overrides", "folders"):
                line[name] = value
        lines.append(line)
    output = io.StringIO()
    csv.writer(output).writerows(map(_cell, line) for line in [lines[0], *map(dict.values, lines)])
    return output.getvalue()


def _better_but_unstable(ranking: Ranking) -> Row | None:
    sign = 1 if ranking.maximize else -1
    unstable = (row for row in ranking.rows if row.tier == Tier.UNSTABLE != ranking.rows[0].tier)
    return next(
        (row for row in unstable if row.difference and sign * row.difference.mean > 0), None
    )


def _has_winner(ranking: Ranking) -> bool:
    leader, *others = ranking.rows
    rivals = [row for row in others if row.tier == leader.tier]
    return bool(rivals) and not any(row.tied_with_best for row in rivals)


def _records(comparison: Comparison) -> Iterator[tuple[Row, dict[str, Any]]]:
    for ranking in comparison.rankings:
        for place, row in enumerate(ranking.rows, start=1):
            estimate, difference = row.estimate, row.difference
            record = {
                "rank": place,
                "overrides": row.overrides,
                "name": row.names,
                "metric": ranking.metric,
                "runs": len(row.results),
                "scored": len(row.scores),
                "diverged": row.mishaps["diverged"],
                "mean": estimate.mean if estimate else None,
                "std": estimate.std if estimate else None,
                "interval": estimate.interval if estimate else None,
                "final": row.final,
                "difference": difference.mean if difference else None,
                "difference_interval": difference.interval if difference else None,
                "p_value": difference.p if difference else None,
                "paired": difference.paired if difference else None,
                "tied_with_best": row.tied_with_best,
                "seconds": row.seconds,
                "scope": ranking.scope,
                "note": ", ".join(mishaps(row)),
                "command": _command(row),
                "folders": [terminal.short_path(result.run.dir) for result in row.results],
            }
            yield row, record


def _command(row: Row) -> str:
    return terminal.command(*row.example.run.command())


def _cell(value: Any) -> str:
    cell = "" if value is None else as_typed(value)
    return as_text(cell) if isinstance(value, str) else cell
