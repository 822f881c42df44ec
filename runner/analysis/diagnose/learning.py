"""What the losses and the validation scores say."""

import math
from collections.abc import Iterator

import numpy as np

from runner.analysis.diagnose import advice
from runner.analysis.diagnose.finding import Finding
from runner.analysis.diagnose.history import History, RoleHistory
from runner.analysis.wording import percent, times
from runner.terminal import number, rounded
from runner.training.series import tail

_LEAST_STEPS = 100
_LOPSIDED = 8  # RMSE over MAE, which is 1.25 for normal errors.
_FAR_OFF = 30
_MUCH_OVERLAP = 0.05
# The scores that are held against guessing, each with its value for a perfect model.
_PERFECT = {"accuracy": 1, "balanced_accuracy": 1, "auc": 1, "r2": 1, "loss": 0}


def overlaps(history: History) -> Iterator[Finding]:
    """Held-out examples that are also in the training data."""
    data = history.config["data"]
    given = data.get("val_path") if data["kind"] == "csv" else "x_val" in history.summary["data"]
    # A split that keeps copies together leaves only those that chance explains.
    by_chance = not given and data.get("group_duplicates") and data.get("group", "auto")
    for split, part in history.summary.get("overlap", {}).items():
        message = (
            f"{percent(part)} of the {split} examples are also in training. That flatters the "
            f"{split} scores, unless new data will repeat the training examples as often."
        )
        serious = part >= _MUCH_OVERLAP and not (by_chance and split == "val")
        yield Finding("overlap", message, serious=serious)


def validation_outliers(history: History, role: RoleHistory) -> Finding | None:
    """A corrupt row that was held out for validation never shows in a gradient."""
    if "fit" in history.config:
        return _validation_far_off(history, role)
    rmse, mae = history.curves.get("val/rmse"), history.curves.get("val/mae")
    if not rmse or not mae or len(rmse.step) != len(mae.step):
        return None
    best = int(np.nan_to_num(mae.value, nan=np.inf).argmin())
    if not _LOPSIDED < (ratio := rmse.value[best] / mae.value[best]) < np.inf:
        return None
    message = (
        f"A few validation examples hold nearly all of the error: val/rmse is {times(ratio)} "
        "val/mae, where 1.25× is usual. They may be corrupt. If they were split off the training "
        "data, a run with data.val_fraction=0 shows them as spikes, and --step names them."
    )
    return Finding("validation_outliers", message)


def _validation_far_off(history: History, role: RoleHistory) -> Finding | None:
    """A fit may have no metric but its loss."""
    curve, loss = history.curves.get("val/loss"), np.abs(role.loss[role.finite])
    if not (curve and history.minimises and len(loss)):
        return None
    lowest, start = np.fmin.reduce(curve.value), float(np.median(loss[:10]))
    if lowest <= _FAR_OFF * max(start, np.median(tail(loss))):
        return None
    message = (
        f"val/loss was {number(lowest)} at best, though the training loss began at "
        f"{rounded(start)}. A validation example may be corrupt, or scaled otherwise. If the fit "
        "trains on those too, they show as spikes or skipped steps, and --step names them."
    )
    return Finding("validation_outliers", message)


def overfitting(history: History, role: RoleHistory) -> Finding | None:
    """Validation ended well behind its best, while the training loss kept falling."""
    loss, steps, summary = role.loss[role.finite], role.step[role.finite], history.summary
    if not history.alone or not len(loss):
        return None
    # Early scores are partly luck, so in a short run the training loss must have halved.
    share = 1 if len(loss) >= _LEAST_STEPS else 0.5
    signs = {summary["metric"]: 1 if summary["maximize"] else -1, "val/accuracy": 1, "val/loss": -1}
    for name, sign in signs.items():
        if not (curve := history.curves.get(name)) or not np.isfinite(curve.value).all():
            continue
        place = int(np.argmax(sign * curve.value))
        step, since = int(curve.step[place]), curve.value[place:]
        best, final = since[0], float(np.median(since[1:][-3:] if len(since) > 1 else since))
        then, now = tail(loss[: max(np.searchsorted(steps, step), 1)]).mean(), tail(loss).mean()
        # The fall must be large for the score, and for how much the score jumps about.
        least = max(0.1 * abs(best), 2 * np.max(sign * np.diff(since), initial=0))
        if name == "val/loss":
            # A tiny loss doubles without harm, so it is set against all that there was to learn.
            least = max(0.1 * abs(best), 0.1 * (np.median(loss[:5]) - now) - max(best - now, 0))
        elif sign < 0:
            least = max(least, 0.1 * (curve.value[0] - best))
        if sign * (best - final) > least and now < min(then, share * then):
            message = (
                f"{name} was best at step {step:,}, at {rounded(best)}, and ended near "
                f"{rounded(final)}, while the training loss fell from {rounded(then)} to "
                f"{rounded(now)}. The model is memorising its examples. More data helps most."
            )
            return Finding("overfitting", message, _restraint(role, name), step)
    return None


def no_learning(history: History, role: RoleHistory) -> Finding | None:
    """No score beats always guessing the same. Where there is none, the loss hardly fell."""
    loss, summary = role.loss[role.finite], history.summary
    begun = history.last_step >= max(_LEAST_STEPS, (summary["steps"] or 0) / 5)
    if not (history.alone and len(loss) and (begun or summary["status"] == "finished")):
        return None
    start, end = float(np.median(loss[:10])), float(np.median(tail(loss)))
    if scores := list(_against_guessing(history)):
        if any(beaten for beaten, _ in scores):
            return None
        evidence = scores[0][1]
    # A fork may begin where there is nothing left to learn.
    elif history.minimises and len(loss) >= _LEAST_STEPS and not history.forked_at:
        if start - end >= 0.02 * abs(start):
            return None
        evidence = "It made no progress"
    else:
        return None
    what = "nothing that carries over to validation" if end < start / 2 else "nothing"
    message = (
        f"The run learned {what}. {evidence}. The training loss went from {rounded(start)} to "
        f"{rounded(end)}."
    )
    # At the optimizer's usual rate, the trouble is more likely in the data.
    rate, usual = advice.rate(role), advice.usual_rate(role)
    fixes = advice.much_higher_rate(role) if rate < usual else advice.much_lower_rate(role)
    return Finding("no_learning", message, [] if usual / 3 <= rate <= 3 * usual else fixes)


def _against_guessing(history: History) -> Iterator[tuple[bool, str]]:
    """For each score that has a baseline: whether it clearly beat that, and a sentence."""
    counts, sizes = history.class_counts or [1], history.summary.get("examples", {})
    commonest = max(counts) / sum(counts)
    baselines = {"val/r2": 0.0} | ({"val/accuracy": commonest} if history.class_counts else {})
    baselines |= history.summary.get("baseline", {})
    # The part of the way to a perfect score that luck may cover. It shrinks with the number of
    # examples that guessing gets wrong. A loss and r² are squares of such an effect.
    wrong = sizes.get("val", math.inf) * (1 - commonest or 1)
    luck = float(np.clip(1.5 / math.sqrt(wrong), 0.1, 0.5))
    for name, baseline in baselines.items():
        score = name.rpartition("/")[2].removeprefix("runner_")
        curve, perfect = history.curves.get(name), _PERFECT.get(score)
        if not name.startswith("val/") or perfect is None or baseline in (None, perfect):
            continue
        if curve and np.isfinite(curve.value).any():
            # A loss may be negative, as a cosine's is.
            gains = (curve.value - baseline) / abs(perfect - baseline) * (1 if perfect else -1)
            margin = max(0.02, luck**2) if score in ("loss", "r2") else luck
            best = np.nanargmax(gains)
            said = f"Its best {name} was {number(curve.value[best])}, where always guessing "
            yield gains[best] >= margin, f"{said}the same scores {number(baseline)}"


def _restraint(role: RoleHistory, metric: str) -> list[str]:
    callbacks = role.config.get("fit", {}).get("callbacks", ())
    stops = role.config["early_stopping"]["patience"] or "EarlyStopping(" in str(callbacks)
    fixes = [] if stops else ["early_stopping.patience=3"]
    if fixes and role.config["checkpoint"]["metric"] != metric:
        fixes.append(f"checkpoint.metric={metric}")
    dropout = advice.model_option(role, "dropout")
    if isinstance(dropout, int | float) and dropout < 0.5:
        fixes.append(advice.setting("model.dropout", dropout + 0.2))
    return fixes
