"""Rankings as text, JSON records and CSV."""

import csv
import io
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from runner import terminal
from runner.analysis.compare.groups import as_shown, as_typed
from runner.analysis.compare.ranking import Ranking, Row, Tier
from runner.analysis.compare.statistics import LEVEL
from runner.analysis.wording import caveats, counted, marks
from runner.data.table.formulas import as_text

CONFIDENCE = f"{1 - LEVEL:.0%}"
_NOTHING = "-"


def text(rankings: Sequence[Ranking], limit: int | None = None) -> str:
    """Each ranking's table, its verdict, and the command that repeats its leader."""
    blocks = []
    for ranking in rankings:
        rows = [
            {"#": str(place), "name": row.names, **settings(ranking, row), **cells(ranking, row)}
            | {"note": ", ".join(filter(None, [standing(ranking, row), *problems(ranking, row)]))}
            for place, row in enumerate(ranking.rows[:limit], start=1)
        ]
        columns = filled(rows)
        table = terminal.table([columns, *([row[key] for key in columns] for row in rows)])
        if hidden := len(ranking.rows) - len(rows):
            table += f"\n… and {hidden} more, which `runner compare` lists."
        block = [heading(ranking), table, "", verdict(ranking)]
        if ranking.leader.scores and command(ranking.leader):
            block += ["Repeat it with:", f"  {command(ranking.leader)}"]
        blocks.append("\n".join(block))
    return "\n\n".join(blocks)


def filled(rows: list[dict[str, str]]) -> list[str]:
    """The columns that have something in them."""
    return [key for key in rows[0] if any(row[key] not in (_NOTHING, "") for row in rows)]


def heading(ranking: Ranking) -> str:
    """The metric, which runs are meant, and what their scores must be read against."""
    goal = f"{ranking.metric}, {'higher' if ranking.maximize else 'lower'} is better"
    goal += f" ({ranking.scope})" if ranking.scope else ""
    return "; ".join([goal, *caveats(ranking.summary, ranking.metric)])


def settings(ranking: Ranking, row: Row) -> dict[str, str]:
    """A row's value of each setting that differs."""
    return {key: as_shown(row.settings.get(key, _NOTHING)) for key in ranking.keys}


def number(value: float | None, scale: float, sign: str = "") -> str:
    """A value with as many decimals as give `scale` four digits, so that a column lines up."""
    if value is None:
        return _NOTHING
    decimals = max(0, 3 - math.floor(math.log10(abs(scale)))) if scale else 4
    plain = decimals <= 7 and abs(value) < 1e6
    return f"{value:{sign}.{decimals}f}" if plain else f"{value:{sign}.4g}"


def cells(ranking: Ranking, row: Row) -> dict[str, str]:
    """A row's numbers by column, as the terminal and the page show them."""

    def shown(value: float | None, sign: str = "", metric: str = ranking.metric) -> str:
        return number(value, ranking.leader.spread(metric).mean or 0, sign)

    interval, difference = row.estimate.interval, row.difference
    gap = shown(difference.mean if difference else None, "+")
    if difference and difference.interval:
        gap += f" ± {shown(difference.interval[1] - difference.mean)}"
    return {
        "runs": str(len(row.results)),
        "mean": shown(row.estimate.mean),
        "std": shown(row.estimate.std),
        f"{CONFIDENCE} interval": f"[{', '.join(map(shown, interval))}]" if interval else _NOTHING,
        "final": shown(row.final),
        "vs best": gap,
        **{name: shown(row.spread(name).mean, metric=name) for name in ranking.others},
        "time": terminal.duration(row.seconds),
    }


def standing(ranking: Ranking, row: Row) -> str:
    """How a row stands to the leader. `likely worse` would be `worse` if it were the only rival."""
    if row is ranking.leader and row.scores and len(ranking.rows) > 1:
        return "winner" if ranking.has_winner else "leads"
    if row not in ranking.rivals or not row.difference or row.difference.p is None:
        return ""
    if not row.tied_with_best:
        return "worse"
    return "tied" if row.difference.p > LEVEL else "likely worse"


def problems(ranking: Ranking, row: Row) -> list[str]:
    """What went wrong in a row's runs, such as `2 diverged`."""
    marked = Counter(mark for one in row.results for mark in marks(one.summary))
    counts = [f"{count} {what}" for what, count in (row.problems + marked).items()]
    return counts + ["no better than guessing"] * ranking.no_better_than_guessing(row)


def verdict(ranking: Ranking) -> str:
    """Whether the seeds show a winner, and what to bear in mind."""
    if not ranking.leader.scores:
        return f"No run has a usable {ranking.metric}, so there is no ranking."
    if len(ranking.rows) == 1:
        return "There is only one configuration, so there is nothing to rank it against."
    return " ".join([f"{ranking.leader.label} {_outcome(ranking)}", *_reservations(ranking)])


def command(row: Row) -> str:
    """The command that repeats one of a row's runs, if there is one."""
    run = row.example.run
    return terminal.command(*run.command()) if run.has_command else ""


def records(rankings: Sequence[Ranking]) -> list[dict[str, Any]]:
    """An object for each row, as `--json` prints them."""
    return [_record(ranking, row) for ranking in rankings for row in ranking.rows]


def spreadsheet(rankings: Sequence[Ranking]) -> str:
    """CSV, with a column for each setting that differs and both ends of each interval."""
    keys = {key: None for ranking in rankings for key in ranking.keys}
    rows, lines = (row for ranking in rankings for row in ranking.rows), []
    for row, record in zip(rows, records(rankings), strict=True):
        line = {"rank": record.pop("rank"), **{key: row.settings.get(key) for key in keys}}
        for name, value in record.items():
            if name.endswith("interval"):
                line[f"{name}_low"], line[f"{name}_high"] = value or (None, None)
            elif name not in ("overrides", "folders"):
                line |= value if name == "metrics" else {name: value}
        lines.append(line)
    output = io.StringIO()
    csv.writer(output).writerows(map(_cell, line) for line in [lines[0], *map(dict.values, lines)])
    return output.getvalue()


def _outcome(ranking: Ranking) -> str:
    tied = Counter(standing(ranking, row) for row in ranking.rivals if row.tied_with_best)
    if not ranking.rivals:
        return "leads, as no other has a score to match against it."
    if ranking.has_winner:
        return f"wins, with {CONFIDENCE} confidence."
    if tied.keys() == {""}:
        how = "Sweep over seed='range(5)'" if command(ranking.leader) else "Train with more seeds"
        return f"leads, but one seed can't tell a lead from luck. {how} to see."
    others, likely = counted(tied.total(), "other"), tied["likely worse"]
    more = f" Of those, {likely} would likely fall behind with more seeds." if likely else ""
    return f"leads, but these seeds can't tell it from {others} with {CONFIDENCE} confidence.{more}"


def _reservations(ranking: Ranking) -> Iterator[str]:
    leader = ranking.leader
    if ranking.no_better_than_guessing(leader):
        yield "It is no better than always guessing the same."
    if leader.tier == Tier.UNFINISHED:
        yield "None has finished, so these are the scores so far."
    if leader.tier == Tier.UNSTABLE:
        yield "Every configuration that has a score also diverged or gave NaN."
    if failed := sum(row.problems["failed"] for row in ranking.rows):
        yield f"{failed} failed and had no say: `runner resume SWEEP --retry-failed` reruns those."
    for row in ranking.rows:
        ahead = row.difference and ranking.sign * row.difference.mean > 0
        if ahead and row.tier == Tier.UNSTABLE != leader.tier:
            yield f"{row.label} scores better where it finishes, but {problems(ranking, row)[0]}."
            break


def _record(ranking: Ranking, row: Row) -> dict[str, Any]:
    gap = asdict(row.difference) if row.difference else {}
    return {
        "rank": ranking.rows.index(row) + 1,
        "overrides": [f"{key}={as_typed(value)}" for key, value in row.settings.items()],
        "name": row.names,
        "metric": ranking.metric,
        "runs": len(row.results),
        "scored": len(row.scores),
        "diverged": row.problems["diverged"],
        **asdict(row.estimate),
        "final": row.final,
        "difference": gap.get("mean"),
        "difference_interval": gap.get("interval"),
        "p_value": gap.get("p"),
        "paired": gap.get("paired"),
        "tied_with_best": row.tied_with_best,
        "seconds": row.seconds,
        "scope": ranking.scope,
        "note": ", ".join(problems(ranking, row)),
        "command": command(row),
        "folders": [terminal.short_path(result.run.dir) for result in row.results],
        "baseline": ranking.baseline,
        "overlap": ranking.summary.get("overlap", {}).get(ranking.metric.partition("/")[0]),
        "metrics": {name: row.spread(name).mean for name in ranking.others},
    }


def _cell(value: Any) -> str:
    cell = "" if value is None else as_typed(value)
    return as_text(cell) if isinstance(value, str) else cell
