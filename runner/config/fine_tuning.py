"""The defaults that `model=hub` changes, as those for a new model would wipe out what it knows."""

from collections.abc import Collection

from runner.config import Config, flatten
from runner.config.overrides import Override, parse

_DECAY = "schedule=polynomial schedule.warmup=10"
_DEFAULTS = {
    "freeze": f"optimizer.learning_rate=1e-3 {_DECAY} train.steps=4000 train.batch_size=64",
    "lora": f"optimizer.learning_rate=1e-3 {_DECAY} train.epochs=auto",
    "whole": f"optimizer.learning_rate=5e-5 {_DECAY} train.epochs=auto",
}
_NEW_HEAD = "groups.head.match=^head/ groups.head.lr_multiplier=20"
# Their steps are about as large as their rate, whatever the gradient's size.
_LIKE_ADAM = ("adam", "adamw", "adamax", "amsgrad", "nadam", "rmsprop")


def defaults(config: Config, usual: Config, named: Collection[str]) -> list[Override]:
    """Overrides for the settings that are still `usual`, and that neither user nor preset names."""
    model, now, then = config["model"], flatten(config), flatten(usual)
    how = "freeze" if model["freeze"] else "lora" if model["lora"] else "whole"
    words = _DEFAULTS[how].split()
    if config["task"]["kind"] == "sequence":
        words += ["train.batch_size=8"]
    elif how == "whole":
        words += _NEW_HEAD.split()
    chosen = {*named, *(key for key in now if now[key] != then.get(key))}
    chosen |= {key.partition(".")[0] for key in chosen if key.startswith("groups.")}
    if chosen & (lengths := {"train.steps", "train.epochs"}):
        chosen |= lengths
    chosen.discard("optimizer")
    if config["optimizer"]["kind"] not in _LIKE_ADAM:
        chosen.add("optimizer")
    return [one for one in parse(words) if not chosen & {one.key, one.path[0]}]
