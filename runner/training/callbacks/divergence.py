"""Calls a run that blew up and never came back `diverged`, even if its numbers stayed finite."""

import numpy as np

from runner.training.callback import Callback
from runner.training.divergence import judge, lasting_updates
from runner.training.stop import Ending
from runner.training.trainer import Trainer

_COLUMNS = ("grad/updates", "train/loss", "grad/norm", "loss_scale")


class DivergenceCheck(Callback):
    """Judges a finished run by its trace. `minimises` says that its loss should fall."""

    def __init__(self, *, minimises: bool) -> None:
        self._minimises = minimises

    def on_end(self, trainer: Trainer) -> None:
        if trainer.ending and trainer.ending.status == "finished":
            with np.errstate(all="ignore"):
                onsets = [self._onset(trainer, role) for role in trainer.loop.updaters]
            # Only the chief has the trace.
            if step := trainer.loop.replicas.largest([min(filter(None, onsets), default=0)])[0]:
                reason = f"training blew up at step {int(step):,} and never came back"
                trainer.ending = Ending("diverged", reason)

    def _onset(self, trainer: Trainer, role: str) -> int | None:
        suffix, rescues = trainer.loop.suffix(role), trainer.progress.rescues
        names = ["step", *(name + suffix for name in _COLUMNS)]
        # Trouble must show in this fit's own steps, so a sound fit never reads the earlier ones.
        for start in dict.fromkeys([after := trainer.first_step, 0]):
            if not (trace := trainer.recorder.saved_trace(start, names)).keys() >= set(names[:4]):
                return None
            own = lasting_updates(trace, suffix, rescues)
            is_finite = np.isfinite(own["train/loss"] + own["grad/norm"])
            if rescues and rescues[-1]["step"] > start and len(is_finite) and not is_finite.any():
                return int(own["step"][0])  # A rescue only put off the guard's verdict.
            final_loss = None if start else trainer.final_loss()
            found = judge(own, self._minimises, stopped=False, after=after, final_loss=final_loss)
            if not (found and found.blew_up):
                return None
            step = int(own["step"][found.onset])
        return step
