"""A fork's config: its origin's stored one, as if the overrides had ended the origin's command.

Its section `fork` names the origin and the step. The keys there that start with `_` say where the
origin is, which of its values were planned, and what was typed for it.
"""

import contextlib
import copy
import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from runner.config import (
    AUTO_RATE,
    COPYING,
    PROJECT,
    ROLE_KEYS,
    Config,
    flatten,
    key_of,
    options,
    overridden,
)
from runner.config.compose import Composer, RunConfig, checked, for_one_run
from runner.config.edit import Editor
from runner.config.keys import declared
from runner.config.overrides import Override, parse
from runner.config.resume import LENGTHS, continued, differences
from runner.errors import ConfigError
from runner.redaction import redact_override
from runner.runs.run import Run

log = logging.getLogger(__name__)

_BATCH = ("train.batch_size", "train.accumulate")
_BEFORE_A_FIT = ("script", "args", "argv", "seed", "precision", "train.batch_size")


def base_config(run: Run, step: int, output_dir: Path) -> Config:
    """The config of a fork with no overrides."""
    summary = run.summary
    fork = {
        "origin": run.dir.relative_to(run.output_dir).as_posix(),
        "step": step,
        "_run_id_": summary["run_id"],
        "_folder_": str(run.dir),
        "_threads_": summary["threads"],
        "_planned_": summary.get("planned", []),
        "_arguments_": (run.holder or run).arguments(),
    }
    return run.config | {"name": None, "output_dir": str(output_dir), "fork": fork}


class ForkComposer(Composer):
    """Starts from `base`, so that later edits to conf/ can't change what the fork keeps."""

    def __init__(self, base: Config, config_dirs: Sequence[Path] = ()) -> None:
        super().__init__(config_dirs)
        self.base, self.flags = base, []
        self._typed = {key_of(text) for text in base["fork"]["_arguments_"]}

    def request(self, overrides: Sequence[Override], *, drop: bool = False) -> RunConfig:
        """The fork's checked config. With `drop`, overrides that don't apply are left out."""
        overrides = for_one_run(overrides)
        of_script = self.base["fork"]["_arguments_"] if self.base["script"] else ()
        for override in (one for one in overrides if one.text not in of_script):
            _check_allowed(override)
        if self.base["script"]:
            return self._of_script(overrides, drop)
        old = self._reopened({override.key for override in overrides})
        editor = Editor(config := copy.deepcopy(old), self.catalog)
        dropped = editor.apply([o for o in overrides if o.path[0] not in COPYING], drop=drop)
        self._keep_options(old, config, [o for o in overrides if o not in dropped])
        self._follow_top_level(old, config)
        before = copy.deepcopy(config)
        dropped += editor.apply([o for o in overrides if o.path[0] in COPYING], drop=drop)
        used = [override for override in overrides if override not in dropped]
        self._keep_options(before, config, [o for o in used if o.path[0] in COPYING])

        fork, typed = config.pop("fork"), {override.key for override in used}
        config = checked(config, resolve=any("${" in override.text for override in used))
        _check_changes(old, config)
        _warn_of_roles_that_differ(config, typed)
        fork["_planned_"] = [key for key in fork["_planned_"] if key not in typed]
        config = continued(config, ()) | {"fork": fork}  # Which asks for secrets again.
        return RunConfig(config, [redact_override(override.text) for override in used])

    def _of_script(self, overrides: Sequence[Override], drop: bool) -> RunConfig:
        """A script's config follows from its command, so the overrides are all of that command."""
        base, typed = self.base, self.base["fork"]["_arguments_"]
        for one in overrides:
            is_fixed = one.path[0] in _BEFORE_A_FIT or one.key in _BEFORE_A_FIT
            if is_fixed and redact_override(one.text) not in typed:
                raise ConfigError(
                    f"{one.key} can't change in the fork of a script, which must come to the same "
                    "fit with the same data. Start a new run."
                )
        flags = [text for text in typed if text.startswith("--")]
        texts = overridden((t for t in typed if t not in flags), [one.text for one in overrides])
        with contextlib.chdir(base[PROJECT]):
            request = super().request(parse(texts), drop=drop)
        own = {key: base[key] for key in ("script", "output_dir", "fork")}
        return RunConfig(continued(request.config | own, ()), request.overrides, flags)

    def _reopened(self, typed: Collection[str]) -> Config:
        """A planned value is planned anew once an override touches what it followed from."""
        config = copy.deepcopy(self.base)
        lengths = (*LENGTHS, *(_BATCH if config["train"]["epochs"] else ()))
        longer = any(key in lengths for key in typed)
        rescheduled = any("schedule" in key.split(".") for key in typed)
        for key in config["fork"]["_planned_"]:
            *above, last = key.split(".")
            if (longer or (rescheduled and "schedule" in above)) and last in _at(config, above):
                _at(config, above)[last] = None
        return config

    def _keep_options(self, old: Config, new: Config, overrides: Sequence[Override]) -> None:
        """As in `train`, `optimizer=sgd` leaves a learning rate that was set before."""
        typed = {override.key for override in overrides}
        for choice in overrides:
            was, now = _at(old, choice.path), _at(new, choice.path)
            if "kind" not in was or not isinstance(choice.value, str):
                continue
            defaults = was
            if group := self._group_at(choice.path):
                with contextlib.suppress(ConfigError):  # A user's file may be gone.
                    defaults = self.catalog.option(group, was["kind"])
            for name, value in options(was).items():
                key = f"{choice.key}.{name}"
                was_set = key in self._typed or value != defaults.get(name, value)
                if was_set and name in now and key not in typed and not isinstance(value, dict):
                    now[name] = value

    def _follow_top_level(self, old: Config, new: Config) -> None:
        """Roles and networks hold copies of top-level settings, which must change with them."""

        def merged(own: Any, was: Any, now: Any, key: str) -> Any:
            if key in self._typed:
                return own
            if not all(isinstance(node, dict) for node in (own, was, now)):
                return now if own == was else own
            if own.get("kind") != was.get("kind"):
                return own
            shared = {
                k: merged(own[k], was[k], v, f"{key}.{k}") if k in own and k in was else v
                for k, v in now.items()
                if k in own or k not in was
            }
            return copy.deepcopy(shared | {k: v for k, v in own.items() if k not in was})

        for role, sections in new["roles"].items():
            for key, own in sections.items():
                sections[key] = merged(own, old[key], new[key], f"roles.{role}.{key}")
        for name, own in new["networks"].items():
            new["networks"][name] = merged(own, old["model"], new["model"], f"networks.{name}")


def _check_allowed(override: Override) -> None:
    if override.key.endswith(AUTO_RATE) and override.value == "auto":
        raise ConfigError(
            f"{override.key}=auto searches before step 1, which a fork is past. Give a number, "
            "or sweep over several with -m."
        )
    if override.path[0] == "fork":
        raise ConfigError(f"{override.key} can't be set. Name the run, and give --step.")
    if override.key == "experiment":
        raise ConfigError("A fork starts from its origin's config, not a preset. Set each key.")


def _check_changes(old: Config, new: Config) -> None:
    """Refuse a change after which the origin's state would no longer mean what it did."""
    task = old["task"]
    # A replay buffer holds each step's shaping and weight as they were when it was gathered.
    has_buffer = "replay_size" in task and old["fork"]["step"]
    shaping = ["task.gamma"] if task.get("potential") else []
    for key in differences(old, new):
        if not declared(key).forkable:
            tuning = "; model=pretrained model.path=RUN starts one from a run's weights"
            raise ConfigError(
                f"{key} can't change in a fork, whose state belongs to the old one. Start a new "
                f"run{tuning if task['kind'] == 'supervised' else ''}."
            )
        if has_buffer and (declared(key).buffered or key in shaping):
            raise ConfigError(
                f"{key} can't change in this fork: the replay buffer holds steps that were "
                "gathered with the old value. Use --step 0, or start a new run."
            )
    if new["strategy"]["kind"] == "multi_worker":
        raise ConfigError("A fork runs in one process. Add strategy=single or strategy=mirrored.")


def _warn_of_roles_that_differ(config: Config, typed: Collection[str]) -> None:
    top = flatten(config)
    for role, sections in config["roles"].items():
        own = flatten(sections)
        for key in typed:
            section, _, _ = key.partition(".")
            in_role = {f"roles.{role}.{section}", f"roles.{role}.{key}"}
            differs = section in ROLE_KEYS and section in sections and own.get(key) != top.get(key)
            if differs and in_role.isdisjoint(typed):
                log.warning("The role %s keeps its own %s. Set roles.%s.%s.", role, key, role, key)


def _at(config: Config, path: Sequence[str]) -> Config:
    """The node at `path`, or an empty one."""
    for key in path:
        config = node if isinstance(node := config.get(key), dict) else {}
    return config
