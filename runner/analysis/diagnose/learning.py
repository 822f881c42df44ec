"""What the losses and scores say, for tasks whose loss should fall."""

from collections.abc import Iterator

import numpy as np

from runner.analysis.diagnose import advice
from runner.analysis.diagnose.finding import Finding, figure, share, times
from runner.analysis.diagnose.history import History, RoleHistory
from runner.analysis.diagnose.series import tail

_LEAST_STEPS = 100
_LOPSIDED = 8  # RMSE over MAE, which is 1.25 for normal errors.


def validation_outliers(history: History, role: RoleHistory) -> Iterator[Finding]:
    """A corrupt row that was held out for validation never shows in a gradient."""
    rmse, mae = history.curves.get("val/rmse"), history.curves.get("val/mae")
    if not rmse or not mae or len(rmse.step) != len(mae.step):
        return
    best = int(np.nan_to_num(mae.value, nan=np.inf).argmin())
    if _LOPSIDED < (ratio := rmse.value[best] / mae.value[best]) < np.inf:
        message = (
            f"A few validation examples hold nearly all of the error: val/rmse is {times(ratio)} "
            "val/mae, where 1.25× is usual. They may be corrupt. If they were split off the "
            "training data, a run with data.val_fraction=0 shows them as spikes, and --step names "
            "them."
        )
        yield Finding("validation_outliers", "warning", None, message)


def overfitting(history: History, role: RoleHistory) -> Iterator[Finding]:
    curve, loss = history.curves.get("val/loss"), role.loss[role.finite]
    if not history.minimises or not curve or len(curve.step) < 4 or len(loss) < _LEAST_STEPS:
        return
    if not np.isfinite(curve.value).all():
        return
    best = int(curve.value.argmin())
    lowest, final = curve.value[best], float(np.median(curve.value[-3:]))
    until = max(int(np.searchsorted(role.step[role.finite], curve.step[best])), 1)
    then, now = float(tail(loss[:until]).mean()), float(tail(loss).mean())
    # The gap is set against all that there was to learn, as a tiny loss doubles without any harm.
    apart = final - now > 0.1 * (np.median(loss[:5]) - now)
    if apart and final - lowest > 0.1 * abs(lowest) and now < min(then, lowest):
        message = (
            f"val/loss was lowest at step {curve.step[best]:,}, at {figure(lowest)}, and then rose "
            f"to {figure(final)} while the training loss fell from {figure(then)} to "
            f"{figure(now)}. The model is learning its examples by heart. More data helps most."
        )
        yield Finding("overfitting", "warning", int(curve.step[best]), message, _restraint(history))


def _restraint(history: History) -> list[str]:
    config = history.config
    fixes = [] if config["early_stopping"]["patience"] else ["early_stopping.patience=3"]
    if fixes and config["checkpoint"]["metric"] != "val/loss":
        fixes.append("checkpoint.metric=val/loss")
    dropout = advice.model_option(history, "dropout")
    if isinstance(dropout, int | float) and dropout < 0.5:
        fixes.append(advice.setting("model.dropout", dropout + 0.2))
    return fixes


def no_learning(history: History, role: RoleHistory) -> Iterator[Finding]:
    loss, summary = role.loss[role.finite], history.summary
    begun = summary["status"] == "finished" or history.last_step >= summary["steps"] / 5
    if history.minimises and begun and len(loss) >= _LEAST_STEPS:
        start, end = float(np.median(loss[:10])), float(np.median(tail(loss)))
        if (evidence := _no_better_than_a_guess(history)) is None:
            # A fork may begin where there is nothing left to learn.
            flat = start - end < 0.02 * abs(start) and not history.forked_at and start != 0
            evidence = "It made no progress" if flat else ""
        if evidence:
            what = "nothing that carries over to validation" if end < start / 2 else "nothing"
            message = (
                f"The run learned {what}. {evidence}. The training loss went from {figure(start)} "
                f"to {figure(end)}."
            )
            yield Finding("no_learning", "warning", None, message, _other_rate(role))


def _no_better_than_a_guess(history: History) -> str | None:
    """Empty if it did better, and None if there is no score to tell by."""
    curves, chance = history.curves, history.chance
    if "val/r2" in curves and np.isfinite(r2 := np.fmax.reduce(curves["val/r2"].value)):
        return f"Its best val/r2 was {figure(r2)}, where a constant gets 0" * bool(r2 < 0.02)
    # With one class far ahead, a useful model may be no more accurate than a guess.
    if chance and chance < 0.7 and "val/accuracy" in curves:
        accuracy = float(np.median(np.sort(curves["val/accuracy"].value)[-3:]))
        return (
            f"Its accuracy stayed near {share(accuracy)}, where always naming the commonest class "
            f"gets {share(chance)}"
        ) * (accuracy < chance + min(chance, 0.1 * (1 - chance)))
    return None


def _other_rate(role: RoleHistory) -> list[str]:
    """Towards the optimizer's usual rate. At that rate, the trouble is more likely in the data."""
    rate, usual = advice.rate(role), advice.usual_rate(role)
    if usual is None or usual / 3 <= rate <= 3 * usual:
        return []
    return advice.much_higher_rate(role) if rate < usual else advice.much_lower_rate(role)
