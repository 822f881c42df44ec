"""Trains a script: makes or reopens its folder, gives each fit a run, and records how it ended."""

import logging
import shutil
import signal
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from runner.config import PROJECT, key_of
from runner.config.compose import RunConfig
from runner.errors import ConfigError, RunnerError, listed
from runner.redaction import redact_text
from runner.runs.run import Run, to_yaml
from runner.script.fork import fill
from runner.script.program import EndScript, Program
from runner.script.request import for_fit, identity_of, with_overrides
from runner.script.runs import ScriptRun, ScriptRuns, first_summary
from runner.script.working_folder import WorkingFolder
from runner.store.folder import folder_name
from runner.terminal import short_path
from runner.training.callback import Callback
from runner.training.stop import Ending, ending_of

if TYPE_CHECKING:
    from runner.calls.call import Call
    from runner.training.callbacks.evaluation import Monitor

log = logging.getLogger(__name__)

CODE = "artifacts/code"
_ENDED = ("finished", "diverged", "pruned")
_EXIT_CODES = {"failed": 1, "diverged": 3}


class Session:
    """One go at a script, in the folder `top`. A job of a sweep keeps its files to itself.

    So does a fork, or a session that is `sealed`, and they also spare files at absolute paths.

    Attributes:
        callbacks: Makes more callbacks for a fit, given the metric that judges it.
        on_change: Hears of a run's folder when there is news of it for MLflow.
        fits: How many fits the script has called.
        signal: The signal that stopped it, if any.
    """

    def __init__(
        self, request: RunConfig, folder: Path | None = None, sealed: bool = False
    ) -> None:
        config = request.config
        self.top = top = Run(folder or Path(config["output_dir"], folder_name(config["name"])))
        self._request, self._before = request, top.summary if Run.holds(top.dir) else {}
        self._refuse_another_run()
        sealed |= "fork" in config
        threads = self._before.get("threads") or config.get("fork", {}).get("_threads_")
        if threads and config["threads"] == "auto":  # The last bits depend on them.
            config = config | {"threads": threads}
        files = WorkingFolder(top.dir, Path(config[PROJECT]), sealed=sealed)
        self.program = Program(config, files if top.sweep or sealed else None)
        self.callbacks: Callable[[Monitor], Sequence[Callback]] = lambda _: ()
        self.on_change: Callable[[Path], None] = lambda _: None
        self.fits, self._has_trained = 0, False
        self.signal: int | None = None
        self._stopped: Ending | None = None

    def create(self) -> None:
        """Make the folder, unless it is there."""
        if not Run.holds(self.top.dir):
            files = {"config.yaml": to_yaml(self._request.config)}
            Run.create(self.top.dir, first_summary(self._request), files)

    def run(self, at_exit: Callable[[], None] = lambda: None) -> int:
        """Run the script, and return the exit code. Fits that had finished return at once."""
        self.create()
        with self.top.owned() as top:
            if not self._has_begun():
                top.update(**first_summary(self._request))
            self._runs = ScriptRuns(top, self._request)
            if self._before.get("status") not in _ENDED:
                top.update(status="running", reason=None)
            try:
                if "fork" in self._request.config and not self._has_begun():
                    fill(top, self._request)
                self.program.run(self._fit, top.dir, at_exit)
                ending, code = self._outcome()
            except BaseException as error:
                self._record(ending_of(error))
                raise
            self._record(ending)
        return code

    def _has_begun(self) -> bool:
        if "fork" in self._request.config:
            return "past" in self._before.get("script", {})
        return bool(self._before.get("data") or self.top.earlier())

    def _refuse_another_run(self) -> None:
        if self._has_begun() and not (
            self.top.config["script"]
            and self._before["script"]["identity"] == identity_of(self._request.config)
        ):
            raise ConfigError(
                f"{short_path(self.top.dir)} was started with another config: "
                f"{' '.join(self._before['overrides'])}. Choose another name."
            )

    def _fit(self, call: "Call") -> Any:
        from runner.calls.session import run_of

        self.fits += 1
        self._refuse_edits(self.program.sources.digests())
        if self.fits == 1:
            self._check_seed()
        continued = run_of(call.model)
        run = continued if isinstance(continued, ScriptRun) else self._runs.next()
        return self._train(call, run)

    def _train(self, call: "Call", run: ScriptRun) -> Any:
        from runner.calls.train import Training

        request, digests = self._request, self.program.sources.digests()
        # The fits before a fork's own were trained with its origin's overrides.
        for past in reversed(self.top.summary["script"].get("past", ())):
            if self.fits < past["before"]:
                request = with_overrides(request.config, past["overrides"], request.flags)

        def begin(monitor: "Monitor") -> Sequence[Callback]:
            self._record_code(run, digests)
            return self.callbacks(monitor)

        training = Training(
            call, *for_fit(request, call), run, begin, place=self.program.model_file
        )
        try:
            history = training.fit()
        except SystemExit as leaving:
            if not leaving.code:  # It is no error, but the fit has not ended either.
                self._stopped = Ending("interrupted", "the script exited in the middle of a fit")
            raise
        self.signal, asked = training.stop.signal, training.stop.ending
        # A signal that came during the fit's last step is still meant for the script.
        if asked and (self.signal or run.summary["status"] in ("interrupted", "pruned")):
            self._stopped = asked
            raise KeyboardInterrupt if self.signal == signal.SIGINT else EndScript
        return history

    def _record_code(self, run: ScriptRun, digests: dict[str, str]) -> None:
        """For a fit that is about to train. A loop of fits has the same code for each."""
        record = self.top.summary["script"]
        if is_new := digests not in record["code"].values():
            record["code"][str(self.fits)] = digests
        if is_new or not self._has_trained:
            self.top.update(status="running", reason=None, script=record)
        if is_new or not (run.dir / CODE).exists():
            self.program.sources.keep(run.dir / CODE)
            if run.number > 1:
                self.on_change(self._runs.begun[run.number - 2].dir)
        if not self._has_trained:
            self._has_trained = True
            self.on_change(self.top.dir)

    def _refuse_edits(self, digests: dict[str, str]) -> None:
        then = self._before.get("script", {}).get("code", {}).get(str(self.fits), {})
        edited = [file for file, digest in then.items() if digests.get(file, digest) != digest]
        if edited and self._has_begun():
            kept = next((r for r in self.top.earlier() if not self._before["data"]), self.top)
            raise ConfigError(
                f"The code that leads to a fit has been edited, in {listed(edited)}. Go back to "
                f"the code in {short_path(kept.dir / CODE)}, or train the new code as a new run."
            )

    def _check_seed(self) -> None:
        from keras.src.utils.rng_utils import get_random_seed

        typed = "seed" in map(key_of, self._request.overrides)
        if typed and (own := get_random_seed()) not in (None, self._request.config["seed"]):
            log.warning(
                "The script sets its own seed, %d, so `seed` changes the order of its examples "
                "but not its first weights. Remove that line to vary both.",
                own,
            )

    def _outcome(self) -> tuple[Ending, int]:
        """How the script ended, and its exit code. A refusal is raised."""
        program, name = self.program, short_path(Path(self._request.config["script"]))
        if self._stopped:
            return self._stopped, 128 + self.signal if self.signal else 0
        if program.ended_by:
            raise program.ended_by
        if isinstance(program.error, SystemExit):
            why = redact_text(f"{name} exited with {program.error.code!r}")
            return Ending("failed", why), program.code
        if program.error:
            return ending_of(program.error), program.code
        if not self.fits:
            raise ConfigError(
                f"{name} ended without calling Model.fit in its main thread, so nothing was "
                "trained. If its loop is written by hand, pass the step to runner.fit."
            )
        if (made := len(self._runs.begun)) < self._runs.count:
            raise ConfigError(f"{name} made {self._runs.count} runs before, and now only {made}.")
        last = self._runs.begun[-1].ending
        return last, _EXIT_CODES.get(last.status, 0)

    def _record(self, ending: Ending) -> None:
        top, before = self.top, self._before
        if not (before or self._has_trained or top.sweep):
            shutil.rmtree(top.dir)
            return
        is_refused = isinstance(self.program.ended_by, RunnerError) and not top.sweep
        is_unchanged = self._has_begun() and not self._has_trained
        if is_unchanged and (is_refused or before["status"] in _ENDED):
            top.update(status=before["status"], reason=before.get("reason"))
            if not is_refused:  # Its upload may have been cut off.
                self.on_change(top.dir)
            return
        if ending.status in _ENDED:
            self.program.sources.keep(top.dir / CODE)
            top.update(script=top.summary["script"] | {"fits": self.fits})
        top.update(status=ending.status, reason=ending.reason)
        self.on_change(top.dir)
