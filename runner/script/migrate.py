"""The process that replays a script to a fork's step, and fits the state to the fork's overrides.

It reads the fork's request from standard input. If it refuses, it prints why on standard output.
"""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner import terminal
from runner.config import flatten, overridden
from runner.config.compose import RunConfig
from runner.config.keys import declared
from runner.config.overrides import parse
from runner.console.header import fork_rows
from runner.errors import ConfigError, RunnerError, listed
from runner.experiment.fork.migrate import LIMITS, keeps_limits, trains_otherwise
from runner.experiment.fork.start import located
from runner.script.replay import Replay
from runner.script.request import with_overrides
from runner.training.callback import Rows

_LABELS = {
    "optimizer": "optimizer state",
    "clip": "clip statistics",
    "transforms": "statistics of transforms",
    "schedule": "schedule's state",
}


class _Migration(Replay):
    """Leaves a checkpoint without what must start anew, which a resume then leaves as it is."""

    def __init__(self, request: RunConfig, folder: Path) -> None:
        run, self._config = located(request.config), request.config
        self._then = (run.holder or run).summary["overrides"]
        new = parse([text for text in request.overrides if text not in self._then])
        self._changes = [one for one in new if declared(one.key).identifies and one.key != "name"]
        step, changed = self._config["fork"]["step"], [one.key for one in self._changes]
        summary = run.summary
        is_last = not run.holder and summary["status"] == "finished" and summary["step"] == step
        if is_last and changed and "train.epochs" not in changed:
            raise ConfigError(
                f"Step {step:,} is the origin's last, so {listed(changed, 3)} would have no "
                "effect. Add a larger train.epochs, or give an earlier --step."
            )
        unlimited = overridden(self._then, ["train.max_time=null"])
        old = with_overrides(request.config, unlimited, request.flags)
        super().__init__(run, step, old, folder)

    def arrive(self, trainer: Any, rows: Rows) -> None:
        trainer.progress.best = None  # Or all forks of a run would tie on its best.
        checkpoint = trainer.checkpoint()
        if name := trainer.loop.state.not_finite(checkpoint.state):
            raise RunnerError(f"After step {self.step:,}, {name} was no longer finite.")
        state = dict(checkpoint.state)
        reset = self._migrate(state, trainer.loop)
        changed = [one.key for one in self._changes]
        if trainer.progress.limits and not keeps_limits(changed):
            reset, checkpoint.progress["limits"] = [*reset, LIMITS], {}
        if trains_otherwise(changed):
            checkpoint.progress["callbacks"].pop("Rescue", None)
        trainer.recorder.checkpoint(replace(checkpoint, state=state))
        fits, record = self.copy.summary["fits"], self._record(reset)
        # Of its own fit, only the data is known before the fork's overrides have acted.
        fits[-1] = {"data": fits[-1]["data"]}
        trainer.recorder.flush(trainer.progress, fork=record, fits=fits)
        script = self.session.top.summary["script"]
        past = [one for one in script.get("past", ()) if one["before"] <= self.session.fits]
        past.append({"before": self.session.fits, "overrides": self._then})
        self.session.top.update(script=script | {"past": past})
        terminal.say(terminal.table(fork_rows(record)))

    def _record(self, reset: list[str]) -> dict[str, Any]:
        fork, then = self._config["fork"], flatten(self.run.config)
        kept = ["weights", "callbacks' state", "step", "data order and noise"]
        kept += [] if any(label.startswith("optimizer") for label in reset) else ["optimizer state"]
        return {
            "origin": fork["origin"],
            "run_id": fork["_run_id_"],
            "step": self.step,
            "replay": self.reproduction.to_json(),
            "changed": {one.key: (then.get(one.key), one.value) for one in self._changes},
            "kept": kept,
            "reset": [*reset, "best checkpoint"],
        }

    def _migrate(self, state: dict[str, Any], program: Any) -> list[str]:
        from runner.calls.settings import override_optimizers, reaching
        from runner.keras_fit.optimizers import held_optimizers

        override_optimizers(held_optimizers(program.model), self._config, self._changes)
        reset = []
        for role, updater in program.updaters.items():
            sections = {key.partition(".")[0] for key, _ in reaching(role, self._changes)}
            for section in sections & _LABELS.keys():
                old = [name for name in state if name.startswith(f"roles/{role}/{section}/")]
                for name in old:
                    del state[name]
                if section == "optimizer" and updater.optimizer.built:  # Only its options changed.
                    now = updater.optimizers.state.items()
                    state |= {f"roles/{role}/{name}": variable.numpy() for name, variable in now}
                elif old:
                    reset.append(_LABELS[section] + f" ({role})" * (len(program.updaters) > 1))
            if sections:
                del state[f"roles/{role}/bad_updates"]
        return sorted(reset)


def main() -> None:
    """Fill the folder that the first argument names."""
    with os.fdopen(os.dup(1), "w") as refusal:
        os.dup2(2, 1)
        terminal.show_warnings()
        try:
            _Migration(RunConfig(**json.load(sys.stdin)), Path(sys.argv[1])).play()
        except (RunnerError, KeyboardInterrupt) as error:
            print(error, file=refusal)
            sys.exit(1)


if __name__ == "__main__":
    main()
