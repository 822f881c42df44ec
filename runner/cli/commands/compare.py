"""`runner compare`."""

import argparse

from runner import terminal
from runner.cli import common
from runner.cli.common import RUN_HELP, output_path, write_output
from runner.errors import ConfigError
from runner.store.files import to_json

_METRIC_HELP = "rank by this (default: the runs' main metric); each further one adds a column"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("names", nargs="*", metavar="RUN_OR_SWEEP", help=f"{RUN_HELP} (default: all)")
    add("--metric", action="append", default=[], metavar="M", help=_METRIC_HELP)
    goal = parser.add_mutually_exclusive_group().add_argument
    goal("--maximize", action="store_const", const=True, help="higher is better")
    goal("--minimize", action="store_const", const=False, dest="maximize", help="lower is better")
    form = parser.add_mutually_exclusive_group().add_argument
    form("--json", action="store_true", help="print JSON instead of the table")
    form("--markdown", action="store_true", help="print a table for a paper, in Markdown")
    form("--latex", action="store_true", help="print a table for a paper, in LaTeX")
    add("--csv", type=output_path, metavar="FILE", help="also write the table as CSV")
    add("--html", type=output_path, metavar="FILE", help="also write a page with charts")
    common.add_output_dir(parser)


def run(arguments: argparse.Namespace) -> int:
    """Print the rankings, and write the files that were asked for."""
    names, output_dir = arguments.names, arguments.output_dir
    if not (folders := common.named_or_all(names, output_dir)):
        raise ConfigError(common.no_runs(output_dir))

    from runner.analysis.compare import paper, report
    from runner.analysis.compare.runs import compare

    rankings, warnings = compare(folders, arguments.metric, arguments.maximize)
    for warning in warnings:
        terminal.say(f"warning: {warning}")
    if arguments.csv:
        write_output(arguments.csv, report.spreadsheet(rankings))
    if arguments.html:
        from runner.analysis.compare.page import html

        title = ", ".join(names) or output_dir.name
        if len(folders) == 1:
            title = folders[0].summary.get("name") or folders[0].dir.name
        write_output(arguments.html, html(rankings, warnings, title))
    if arguments.json:
        print(to_json(report.records(rankings)))
    elif arguments.markdown or arguments.latex:
        print((paper.markdown if arguments.markdown else paper.latex)(rankings))
    else:
        terminal.show(report.text(rankings))
    return 0
