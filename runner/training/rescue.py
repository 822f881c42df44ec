"""`rescue=auto`: takes a diverging run back to a sound state, and limits its updates from there.

The step keeps counting and the data moves on, so the trace only grows. Every decision follows from
the trace at fixed steps, and a checkpoint holds all that it needs, so a rescued run is exact.
"""

import logging
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from runner.gradients.variables import value_of
from runner.training.callback import Callback, Rows
from runner.training.remedies import Change, Updates, described, in_words, remedies
from runner.training.series import BLOCK, round_number
from runner.training.state import Arrays
from runner.training.trainer import UNKNOWN_STEPS, Trainer

log = logging.getLogger(__name__)

TRIES = 10
_CHECKS = 40  # In a run.
_BETTER = 0.1  # The share by which a stronger change must lower the loss to be worth making.


class _Trouble(NamedTuple):
    onset: float
    role: str
    is_urgent: bool


class _Outcome(NamedTuple):
    """A change, and what a run has after going back and making it."""

    change: Change
    state: Arrays
    updates: dict[str, Updates]
    loss: float = np.inf


class Rescue(Callback):
    """Keeps the last two sound states, and looks for trouble about 40 times in a run.

    `minimises` says that the loss should fall. With `repeats`, the trainer may be able to take the
    same steps again. Then each change is tried on those that failed, and the best try is kept.
    """

    state: dict[str, Any]

    def __init__(self, *, minimises: bool, repeats: bool = True) -> None:
        self._minimises, self._repeats = minimises, repeats
        self.state = {}

    def on_start(self, trainer: Trainer) -> None:
        self._sound: dict[int, Arrays] = {}
        self._updates: dict[str, Updates] = {}
        if self.state.get("first_step") == trainer.first_step:
            for name, array in self.arrays.items():
                owner, _, key = name.partition("/")
                if owner == "updates":
                    self._updates[key] = Updates(*array)
                else:
                    self._sound.setdefault(int(owner), {})[key] = array  # type: ignore[index]
        else:
            steps = trainer.steps - trainer.first_step
            gap = 200 if trainer.steps == UNKNOWN_STEPS else round_number(max(steps, 1) / _CHECKS)
            self.state = {
                "first_step": trainer.first_step,
                "every": int(np.clip(gap, BLOCK, 1_000)),
                "tries": 0,
                "tried_at": trainer.step,
                "suspects": False,
            }
            self._sound[trainer.step] = _copied(trainer)
        self.every = self.state["every"]
        trainer.can_recover = self.state["tries"] < TRIES

    def on_checkpoint(self, trainer: Trainer) -> None:
        if self.every:  # It has started.
            self.arrays = {f"updates/{role}": np.array(u) for role, u in self._updates.items()} | {
                f"{step}/{name}": array
                for step, state in self._sound.items()
                for name, array in state.items()
            }

    def on_steps(self, trainer: Trainer, rows: Rows, diverged: bool) -> None:
        if not trainer.can_recover:
            return
        self._updates = _extended(self._updates, trainer, rows)
        is_last = trainer.step == trainer.steps
        if diverged or is_last or trainer.step % self.state["every"] == 0:
            with np.errstate(all="ignore"), trainer.progress.timed("steps"):
                self._check(trainer, diverged, is_last)

    def _check(self, trainer: Trainer, diverged: bool, is_last: bool) -> None:
        state, now = self.state, _copied(trainer)
        is_ruined = bool(trainer.loop.state.not_finite(now))
        trouble = self._trouble(trainer, self._updates, state["tried_at"], diverged or is_ruined)
        # A rise may pass by itself, so it must last until the next check.
        if trouble and (trouble.is_urgent or is_last or state["suspects"]):
            state |= {"tries": state["tries"] + 1, "suspects": False}
            self._rescue(trainer, trouble)
            state["tried_at"], trainer.can_recover = trainer.step, state["tries"] < TRIES
            if not trainer.can_recover:
                log.warning("That was the last of %d tries to rescue the run.", TRIES)
            return
        state["suspects"] = bool(trouble)
        updates = self._updates.values()
        if not trouble and all(one.is_calm(minimises=self._minimises) for one in updates):
            self._sound = {max(self._sound): self._sound[max(self._sound)], trainer.step: now}

    def _trouble(
        self, trainer: Trainer, updates: Mapping[str, Updates], since: int, stopped: bool
    ) -> _Trouble | None:
        """The earliest, as one role's ruin spreads to those that read its outputs."""
        found = []
        for role, own in updates.items():
            began = own.divergence(minimises=self._minimises, stopped=stopped)
            # A loss that only rose may have met harder data, which it takes a test to tell.
            if began and (began[1] or self._can_test(trainer)):
                found.append(_Trouble(began[0], role, stopped))
            if self._minimises and (onset := own.gross_spike(since)):
                found.append(_Trouble(onset, role, True))
            if stopped and not found:
                applied = own.finite().step
                is_cause = trainer.loop.updaters[role].guard.diverged() or len(updates) == 1
                onset = applied[-1] + 1 if len(applied) else trainer.first_step + 1
                found += [_Trouble(onset, role, True)] * bool(is_cause)
        return min(found)._replace(is_urgent=any(t.is_urgent for t in found)) if found else None

    def _can_test(self, trainer: Trainer) -> bool:
        return self._repeats and trainer.can_repeat()

    def _rescue(self, trainer: Trainer, trouble: _Trouble) -> None:
        loop, progress, role = trainer.loop, trainer.progress, trouble.role
        tested, guard = self._can_test(trainer), loop.updaters[role].guard.limits
        failed, limits = self._updates[role], progress.limits.get(role, {})
        if not (changes := remedies(failed, trouble.onset, limits, guard, tested=tested)):
            return
        # What leads up to a rate's failure begins before it shows.
        latest = trouble.onset - self.state["every"] * ("rate" in changes[0])
        first = max((step for step in self._sound if step < latest), default=min(self._sound))
        before = {name: own.where(own.step <= first) for name, own in self._updates.items()}
        others = {name: value_of(variable) for name, variable in loop.state.variables.items()}

        def attempt(change: Change) -> _Outcome | None:
            """Take the failed steps again with a change. None if they fail again."""
            _assign(trainer, {**others, **self._sound[first]})
            loop.limit(_with(progress.limits, role, change))
            rows, diverged = trainer.repeat(first)
            updates, state = _extended(before, trainer, rows), _copied(trainer)
            is_ruined = diverged or loop.state.not_finite(state)
            if is_ruined or self._trouble(trainer, updates, first, False):
                return None
            return _Outcome(change, state, updates, updates[role].recent_loss())

        outcome: _Outcome | None = _Outcome(changes[0], self._sound[first], before)
        if tested:
            outcome = self._best(map(attempt, changes), before[role], failed.loss[:1].sum())
        _assign(trainer, {**others, **(outcome.state if outcome else {})})
        if outcome:
            progress.limits = _with(progress.limits, role, outcome.change)
        loop.limit(progress.limits)
        if not outcome:
            return

        self._updates = outcome.updates
        self._sound = {step: state for step, state in self._sound.items() if step <= first}
        record = {
            "step": trainer.step,
            "from_step": first,
            "onset": int(trouble.onset),
            **in_words(outcome.change),
            "role": role,
            "limits": progress.limits[role],
            "retrained": tested,
        }
        progress.rescues.append(record)
        trainer.log({"rescues": len(progress.rescues)})
        trainer.request_checkpoint()
        log.warning("%s", described(record))

    def _best(
        self, tries: Iterable[_Outcome | None], before: Updates, first_loss: float
    ) -> _Outcome | None:
        """The first try that works, unless a further one gives a clearly lower loss."""
        best = None
        for tried in tries:
            if tried and (not best or _is_lower(tried.loss, best.loss)):
                best = tried
                if not self._minimises or _is_enough(best, before):
                    break
            elif best and "rate" in best.change and _is_lower(best.loss, first_loss):
                # The rate that does best over a few steps is too high for many.
                return tried if tried and "rate" in tried.change else best
        return best


def _is_enough(outcome: _Outcome, before: Updates) -> bool:
    """Whether a change that works needs no comparison with stronger ones."""
    if "rate" in outcome.change:  # Only if the run has done well with that rate.
        return bool(np.isclose(outcome.change["rate"], before.rate[-1:], 0.1).any())
    if "clip" in outcome.change:
        return len(before.step) > 0 and not _is_lower(before.recent_loss(), outcome.loss)
    return True


def _is_lower(loss: float, other: float) -> bool:
    return bool(loss < other - _BETTER * abs(other))


def _extended(updates: Mapping[str, Updates], trainer: Trainer, rows: Rows) -> dict[str, Updates]:
    loop = trainer.loop
    return {
        role: updates.get(role, Updates.none()).extended(rows, loop.suffix(role))
        for role in loop.updaters
    }


def _with(limits: Mapping[str, Change], role: str, change: Change) -> dict[str, Change]:
    own = {name: at for name, at in (limits.get(role, {}) | change).items() if at < np.inf}
    return {**limits, role: own}


def _copied(trainer: Trainer) -> dict[str, np.ndarray]:
    return {name: value_of(variable) for name, variable in trainer.loop.state.trained.items()}


def _assign(trainer: Trainer, arrays: Arrays) -> None:
    for name, variable in trainer.loop.state.variables.items():
        if name in arrays:
            variable.assign(arrays[name])
