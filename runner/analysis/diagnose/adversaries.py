"""A GAN's two ways to fail: the discriminator wins, or the samples collapse."""

from collections.abc import Iterator

import numpy as np

from runner.analysis.diagnose import advice
from runner.analysis.diagnose.finding import Finding, figure, share
from runner.analysis.diagnose.history import History, RoleHistory
from runner.analysis.diagnose.series import BLOCK, block_medians, tail

_WON, _COLLAPSED = 0.98, 0.4
_LEAST_STEPS = 200  # A new generator is easy to catch, and its samples are all alike.


def discriminator_won(history: History, role: RoleHistory) -> Iterator[Finding]:
    generator = next((one for one in history.roles if one.name == "generator"), None)
    if role.name != "discriminator" or not generator or "train/accuracy" not in role.trace:
        return
    accuracy = role.trace["train/accuracy"]
    if len(accuracy) < _LEAST_STEPS or not (late := tail(accuracy, 0.25).mean()) > _WON:
        return
    contested = np.flatnonzero(block_medians(accuracy) < 0.9)
    since = min(BLOCK * (contested[-1] + 1), len(accuracy) - 1) if len(contested) else 0
    message = (
        f"In the last quarter of the run the discriminator told {share(late)} of real and "
        "generated samples apart, where 50% is a draw. The generator can't catch up."
    )
    yield Finding(
        "discriminator_won", "warning", int(role.step[since]), message, _even(generator, role)
    )


def collapse(history: History, role: RoleHistory) -> Iterator[Finding]:
    rival = next((one for one in history.roles if one.name == "discriminator"), None)
    curve = history.curves.get("val/diversity")
    if role.name != "generator" or not rival or not curve or history.last_step < _LEAST_STEPS:
        return
    if (late := float(np.median(curve.value[-3:]))) < _COLLAPSED:
        varied = np.flatnonzero(curve.value[:-1] >= _COLLAPSED)
        step = int(curve.step[varied[-1] + 1 if len(varied) else 0])
        message = (
            f"The samples have collapsed. From step {step:,} on they are much alike: their spread "
            f"ends at {figure(late)} of the data's."
        )
        yield Finding("mode_collapse", "warning", step, message, _even(role, rival))


def _even(generator: RoleHistory, discriminator: RoleHistory) -> list[str]:
    """The same pace for both roles where theirs differ much, and else a slower discriminator."""
    slow, fast = sorted((generator, discriminator), key=advice.rate)
    alike = slow.config["optimizer"]["kind"] == fast.config["optimizer"]["kind"]
    if not alike or advice.rate(fast) <= 4 * advice.rate(slow):
        return advice.scaled_rate(discriminator, 1 / 3)
    usual = advice.usual_rate(fast) or advice.rate(fast)
    middle = min(max(usual, advice.rate(slow)), advice.rate(fast))
    return [
        advice.setting(f"{role.prefix}optimizer.learning_rate", middle)
        for role in (generator, discriminator)
        if advice.rate(role) != middle
    ]
