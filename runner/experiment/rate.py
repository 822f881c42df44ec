"""Replaces `optimizer.learning_rate=auto` in a config with the rate that trials find."""

from typing import Any

from runner.config import AUTO_RATE, Config, with_rate
from runner.errors import ConfigError
from runner.experiment.build import ProgramCache


def with_rate_found(config: Config, cache: ProgramCache) -> tuple[Config, dict[str, Any]]:
    """Return the config with a number for its rate, and the search for the summary."""
    experiment = cache.prepare(config)

    from runner.keras_fit.task import OwnStepLoop
    from runner.training.rate_search import find_rate

    loop = experiment.loop
    groups = [group for one in loop.updaters.values() for group in one.optimizers.groups.values()]
    is_set = isinstance(loop, OwnStepLoop) or any(AUTO_RATE in key for key in loop.state.settings)
    if not is_set or any(group.scheduled for group in groups):
        raise ConfigError(
            f"optimizer={config['optimizer']['kind']} works out its own rate, so {AUTO_RATE}=auto "
            "can't try others. Give a number, or sweep over several."
        )
    if stream := experiment.data.stream:
        stream.started = False  # The trials get its first examples, and the run gets it whole.
    with experiment.on_device():
        try:
            search = find_rate(loop, loop.run_span, experiment.steps)
        finally:
            loop.task.stop_workers()
    return with_rate(config, search["rate"]), search
