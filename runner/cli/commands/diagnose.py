"""`runner diagnose`."""

import argparse
from typing import TYPE_CHECKING

from runner import terminal
from runner.cli.common import RUN_HELP, add_output_dir, output_path, write_output
from runner.errors import ConfigError
from runner.runs.find import find_run
from runner.runs.run import Run
from runner.store.files import to_json, write_text

if TYPE_CHECKING:
    from runner.analysis.step.report import StepReport

PAGE = "artifacts/diagnose.html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("run", metavar="RUN", help=RUN_HELP)
    add("overrides", nargs="*", metavar="KEY=VALUE", help="with --step, such as data.path=…")
    add("--step", type=int, metavar="N", help="also replay this step and take it apart")
    add("--json", action="store_true", help="print JSON instead of text")
    add("--html", type=output_path, metavar="FILE", help="also write a page, and log it to MLflow")
    add_output_dir(parser)


def run(arguments: argparse.Namespace) -> int:
    """Print the diagnosis, or the report on one step, and write the page if it was asked for."""
    if arguments.overrides and arguments.step is None:
        raise ConfigError(
            "Name one run, as in `runner diagnose last`. To try other settings, use `runner fork`."
        )
    found = find_run(arguments.run, arguments.output_dir)

    from runner.analysis.diagnose import report
    from runner.analysis.diagnose.examine import examine

    diagnosis, step = examine(found), None
    if arguments.step is not None:
        step = _analysed(found, arguments.step, arguments.overrides)
    if arguments.html:
        from runner.analysis.diagnose import page

        html = page.html(diagnosis, step.text() if step else "")
        write_output(arguments.html, html)
    if arguments.json:
        print(to_json(diagnosis.to_json() | (step.to_json() if step else {})))
    else:
        terminal.show(step.text() if step else report.text(diagnosis))
    if arguments.html:
        _keep(found, html)
    return 0


def _analysed(found: Run, step: int, words: list[str]) -> "StepReport":
    from runner.analysis.step import analyse
    from runner.config.overrides import parse
    from runner.script import foreground, replay

    if not found.config["script"]:
        return analyse.analyse_step(found, step, parse(words))
    foreground.restart_with_fixed_hashes()
    return replay.analyse_step(found, step, parse(words))


def _keep(found: Run, html: str) -> None:
    """Leave the page in the run's folder, and send it to the run's store."""
    try:
        write_text(found.dir / PAGE, html)
    except OSError as error:
        terminal.say(f"warning: Can't keep the page in {found.dir}: {error.strerror}.")
        return
    tracking = found.config["tracking"]
    tracked = tracking["kind"] != "none" and tracking["artifacts"] != "none"
    if tracked and found.summary["status"] != "running":  # Or else its own uploader sends it.
        from runner.tracking.backlog import send

        send([found])
