"""What is asked of a script: for a stored run, and for each of its fits."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from runner.config import PROJECT, Config, overridden
from runner.config.compose import Composer, RunConfig
from runner.config.fits import OF_A_SCRIPT
from runner.config.overrides import Override, parse
from runner.config.resume import continued, identity
from runner.errors import ConfigError
from runner.redaction import redact_override
from runner.runs.run import Run

if TYPE_CHECKING:
    from runner.calls.call import Call

# How and where a script runs. A resume may change these, and nothing else.
_FREE = (
    *("threads", "device", "compile", "tracking", "output_dir", "log", "train.max_time"),
    *("checkpoint.every", "checkpoint.minutes", "checkpoint.keep"),
)


def identity_of(config: Config) -> str:
    """Return what is equal for two requests of which one may continue the other."""
    fixed = {key: value for key, value in config.items() if key not in _FREE}
    fixed["checkpoint"] = {"metric": config["checkpoint"]["metric"]}
    return identity(fixed | {"script": Path(config["script"]).name})


def changed(request: RunConfig, changes: Sequence[Override]) -> RunConfig:
    """Return a request with the overrides of a resume, which may also give secrets again."""
    for change in changes:
        if not (_is_free(change.key) or redact_override(change.text) != change.text):
            raise ConfigError(
                f"{change.key} can't change when a script is resumed, since its fits must be the "
                "same ones. Start a new run, or use `runner fork`."
            )
    texts = overridden(request.overrides, [redact_override(change.text) for change in changes])
    return RunConfig(continued(request.config, changes), texts, request.flags)


def stored_request(top: Run, changes: Sequence[Override] = ()) -> RunConfig:
    """Return the request that began a script's run. Its config.yaml is that of one fit."""
    stored, summary = top.config, top.summary
    flags = (top.sweep.summary if top.sweep else summary).get("flags", [])
    request = with_overrides(stored, summary["overrides"], flags)
    request.config.update({key: stored[key] for key in stored.keys() & {"fork"}})
    return changed(request, changes)


def with_overrides(config: Config, texts: Sequence[str], flags: Sequence[str]) -> RunConfig:
    """Return the request for a config's script and arguments, under these overrides."""
    with contextlib.chdir(config[PROJECT]):
        composer = Composer([Path(flag.partition("=")[2]) for flag in flags])
        request = composer.request(parse(texts))
    own = {key: config[key] for key in ("script", "args", "tracking", "output_dir")}
    return replace(request, config=request.config | own)


def for_fit(request: RunConfig, call: "Call") -> tuple[list[Override], RunConfig]:
    """Return a fit's overrides and its request. Ours beat those of a `runner.fit` in the script."""
    ours = (*OF_A_SCRIPT, "name", "tracking", "output_dir")
    typed = [override for override in parse(request.overrides) if override.path[0] not in ours]
    if own := [override.text for override in call.overrides if override.path[0] not in ours]:
        typed = parse(overridden(own, [override.text for override in typed]))
        config = Composer().request_for_fit(typed).config
        kept = {key: request.config[key] for key in (*ours, PROJECT)}
        request = replace(request, config=config | kept)
    return [override for override in typed if not _is_free(override.key)], request


def _is_free(key: str) -> bool:
    return any(f"{key}.".startswith(f"{start}.") for start in _FREE)
