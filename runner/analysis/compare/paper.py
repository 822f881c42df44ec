"""Rankings as tables for a paper, in Markdown or LaTeX."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from runner.analysis.compare import report, statistics
from runner.analysis.compare.ranking import Ranking, higher_is_better
from runner.errors import ConfigError
from runner.terminal import printable

# In braces, a [ or * at the start of a row is no argument of the line break before it.
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "−": "$-$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
}
_FITTING = r"\ifdim\width>\linewidth\linewidth\else\width\fi"


class Column(NamedTuple):
    """A heading and the text under it. `bold` has the places of the cells with the best score."""

    heading: str
    cells: list[str]
    numeric: bool = False
    bold: Sequence[int] = ()


def markdown(rankings: Sequence[Ranking]) -> str:
    """A table for each ranking, with its caption under it."""
    blocks = []
    for ranking in rankings:
        columns = _columns(ranking)
        headings, *rows = _rows(columns, _as_markdown, "**{}**")
        rule = ["--:" if column.numeric else "---" for column in columns]
        table = "\n".join(f"| {' | '.join(row)} |" for row in (headings, rule, *rows))
        blocks += [table, _as_markdown(_caption(ranking))]
    return "\n\n".join(blocks)


def latex(rankings: Sequence[Ranking]) -> str:
    """A `table` environment for each ranking, with the rules of the package booktabs."""
    lines = [r"% Needs \usepackage{booktabs}, and graphicx to shrink a table that is too wide."]
    for ranking in rankings:
        columns = _columns(ranking)
        cells = _rows(columns, _as_latex, r"\textbf{{{}}}")
        headings, *rows = (" & ".join(row) + r" \\" for row in cells)
        alignment = "".join("r" if column.numeric else "l" for column in columns)
        lines += [r"\begin{table}", r"\centering", rf"\caption{{{_as_latex(_caption(ranking))}}}"]
        lines += [r"\providecommand{\resizebox}[3]{#3}", rf"\resizebox{{{_FITTING}}}{{!}}{{%"]
        lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", headings, r"\midrule", *rows]
        lines += [r"\bottomrule", r"\end{tabular}}", r"\end{table}"]
    return "\n".join(lines)


def _rows(
    columns: Sequence[Column], escaped: Callable[[str], str], bold: str
) -> Iterator[tuple[str, ...]]:
    """The headings and then the cells, row by row. `bold` is a template."""

    def texts(column: Column) -> Iterator[str]:
        for place, text in enumerate(map(escaped, [column.heading, *column.cells]), -1):
            yield bold.format(text) if place in column.bold else text

    return zip(*map(texts, columns), strict=True)


def _columns(ranking: Ranking) -> list[Column]:
    rows = ranking.rows
    settings = [report.settings(ranking, row) for row in rows]
    # The names of several seeds would make a row too long, and its settings already tell it apart.
    names = [row.names if len(row.results) == 1 else "" for row in rows]
    tested = ranking.metric.replace("val/", "test/", 1)
    metrics = dict.fromkeys([ranking.metric, *(ranking.others or [tested])])
    columns = [
        Column("name", names),
        *(Column(key, [each[key] for each in settings]) for key in ranking.keys),
        Column("seeds", [str(len(row.scores)) for row in rows], numeric=True),
        *(column for metric in metrics for column in _scores(ranking, metric)),
        Column("note", [", ".join(report.problems(ranking, row)) for row in rows]),
    ]
    return [column for column in columns if any(column.cells)]


def _scores(ranking: Ranking, metric: str) -> Iterator[Column]:
    """A metric at the best checkpoint and at the last step, where it was measured there."""
    higher = ranking.maximize if metric == ranking.metric else None
    if higher is None:
        with contextlib.suppress(ConfigError):  # Then no score is marked as the best.
            higher = higher_is_better(metric, ranking.leader.results)
    arrow = {True: " ↑", False: " ↓", None: ""}[higher]
    for when in ("best", "last"):
        estimates = [row.spread(metric, when) for row in ranking.rows]
        means = {place: e.mean for place, e in enumerate(estimates) if e.mean is not None}
        if not means:
            continue
        scale = next(iter(means.values()))
        # The seeds that survived would flatter a row of a lower tier.
        rivals = {p: m for p, m in means.items() if ranking.rows[p].tier == ranking.leader.tier}
        top = (max if higher else min)(rivals.values(), default=None)
        bold = [p for p, m in rivals.items() if m == top and higher is not None and len(means) > 1]
        cells = [_mean_and_spread(estimate, scale) for estimate in estimates]
        yield Column(f"{metric}{arrow} ({when})", cells, numeric=True, bold=bold)


def _mean_and_spread(estimate: statistics.Estimate, scale: float) -> str:
    values = [estimate.mean] if estimate.std is None else [estimate.mean, estimate.std]
    text = " ± ".join(report.number(value, scale) for value in values)
    return re.sub(r"^-(?=\d)", "−", text)


def _caption(ranking: Ranking) -> str:
    summaries = (result.summary for row in ranking.rows for result in row.results)
    chosen_by = " or ".join(sorted({one["metric"] for one in summaries if one["best"]}))
    best = f"at the checkpoint with the best {chosen_by} (best) and " if chosen_by else ""
    return (
        f"Ranked by {report.heading(ranking)}. Mean ± standard deviation over seeds, {best}at the "
        "last step (last)."
    )


def _as_markdown(text: str) -> str:
    # An underscore inside a word is no emphasis.
    special = r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, r"\\\g<0>", printable(text.replace("\n", " ")))


def _as_latex(text: str) -> str:
    escaped = "".join(_LATEX.get(c, c) for c in printable(text.replace("\n", " ")))
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # Or -- would be set as one dash.
