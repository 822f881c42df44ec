import re

import numpy as np
from fabricate import make_run, make_seeds
from markdown_it import MarkdownIt

from support import cli

GOOD, POOR = [0.95, 0.97, 0.96], [0.70, 0.73, 0.69]
AWKWARD = r"[a](b) | *c* _d_ <i> &amp; `e` ~~f~~ \input{g} 5% #1 $x^2$ --h"


def rendered(*words):
    """The rows of the Markdown table, each cell as the tokens that a real parser finds in it."""
    result = cli("compare", "--markdown", *words)
    assert result.code == 0, result.err
    rows = []
    for token in MarkdownIt().enable(["table", "strikethrough"]).parse(result.out):
        if token.type == "tr_open":
            rows.append([])
        elif token.type == "table_close":
            return rows
        elif token.type == "inline":
            parts = (c.content if c.type == "text" else f"<{c.type}>" for c in token.children)
            rows[-1].append("".join(parts))
    raise AssertionError(result.out)


def bold(text):
    return f"<strong_open>{text}<strong_close>"


def test_each_metric_has_its_mean_and_spread_at_the_best_and_the_last_checkpoint():
    make_seeds("optimizer=sgd", scores=POOR)
    make_seeds("optimizer=adam", scores=GOOD)
    headings, adam, sgd = rendered("--metric", "val/accuracy", "--metric", "val/loss")
    assert headings == [
        "optimizer",
        "seeds",
        *(f"val/{m} ({when})" for m in ("accuracy ↑", "loss ↓") for when in ("best", "last")),
    ]
    scores = ["0.9600 ± 0.0100", "0.9500 ± 0.0100", "0.04000 ± 0.01000", "0.03000 ± 0.01000"]
    assert adam == ["adam", "3", *map(bold, scores)]
    assert sgd[2] == f"{np.mean(POOR):.4f} ± {np.std(POOR, ddof=1):.4f}"


def test_test_scores_are_shown_unasked_and_a_score_with_no_best_has_one_column():
    make_run(metrics={"val/accuracy": 0.8, "test/accuracy": -0.7}, best=None)
    headings, row = rendered()
    assert (headings[-1], row[-1]) == ("test/accuracy ↑ (last)", "\N{MINUS SIGN}0.7000")
    assert len(headings) == 3


def test_seeds_that_diverged_are_named_and_their_survivors_are_not_bold():
    make_seeds("optimizer=sgd", scores=POOR)
    make_seeds("optimizer=adam", scores=GOOD[:2])
    make_run("optimizer=adam", seed=2, status="diverged")
    _, sgd, adam = rendered()
    assert sgd[2].startswith("<strong_open>")
    assert (adam[1], adam[2], adam[-1]) == ("2", "0.9600 ± 0.0141", "1 diverged")


def test_a_users_text_stays_text():
    make_run(name=AWKWARD)
    assert rendered()[1][0] == AWKWARD
    lines = cli("compare", "--latex").out.splitlines()
    row = lines[lines.index(r"\midrule") + 1]
    assert row.startswith(r"{[}a](b) \textbar{} {*}c{*} \_d\_ \textless{}i\textgreater{} \&amp;")
    assert r"\textbackslash{}input\{g\} 5\% \#1 \$x\textasciicircum{}2\$ -{}-h" in row
    assert len(re.findall(r"(?<!\\)&", row)) == 3
    assert r"\begin{tabular}{lrrr}" in lines
    unescaped = re.sub(r"\\[{}]", "", "".join(lines))
    assert unescaped.count("{") == unescaped.count("}")
