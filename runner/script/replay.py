"""Runs a stored run's script again, to get at the live objects of its fits."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from runner.errors import ConfigError, RunnerError
from runner.runs.run import Run
from runner.script.program import EndScript, Program
from runner.script.request import for_fit, stored_request
from runner.script.runs import ScriptRun
from runner.script.working_folder import FILES

if TYPE_CHECKING:
    from runner.calls.call import Call


def replay(run: Run, handler: Callable[["Call"], Any]) -> None:
    """Give each fit of `run` to `handler`, until that raises `EndScript`.

    The fits of the script's other runs return at once. What the script writes is thrown away.
    """
    top, number = run.holder or run, run.summary["script"]["run"]
    request, begun, compiled = stored_request(top), 0, None

    def refuse_to_train(_: object) -> NoReturn:
        raise ConfigError(f"An earlier fit of {top.dir.name} has yet to finish. Resume it first.")

    def fit(call: "Call") -> Any:
        from runner.calls.train import Options, run_of, train

        nonlocal begun, compiled
        # `compile` makes a new loss tracker, which is how a model's run is known too.
        if not (other := run_of(call.model)) and call.model._loss_tracker is not compiled:
            begun += 1
            compiled = call.model._loss_tracker if begun == number else compiled
        if call.model._loss_tracker is compiled:
            return handler(call)
        options = Options(run=other or ScriptRun(top, begun), callbacks=refuse_to_train)
        return train(call, *for_fit(request, call), options)

    with tempfile.TemporaryDirectory() as scratch:
        if (top.dir / FILES).exists():
            shutil.copytree(top.dir / FILES, Path(scratch, FILES))
        program = Program(request.config, Path(scratch), run.summary.get("threads"))
        program.run(fit, Path(scratch))
    if not program.ended_by:
        how = "failed" if program.code else "ended"
        raise RunnerError(f"The script {how} before it reached that fit of {top.dir.name}.")
    if not isinstance(program.ended_by, EndScript):
        raise program.ended_by
