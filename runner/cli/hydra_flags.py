"""Hydra's own reports, for `--cfg`, `--info` and `--hydra-help`."""

import argparse
import sys
from collections.abc import Sequence
from typing import Any, cast

import hydra
from omegaconf import OmegaConf

from runner import terminal
from runner.config import Config
from runner.config.compose import Composer
from runner.config.overrides import Override
from runner.errors import ConfigError, suggest
from runner.redaction import redact_override
from runner.runs.run import to_yaml


def report(composer: Composer, overrides: Sequence[Override], arguments: argparse.Namespace) -> int:
    """Print the report that the flags ask for, and return the exit code."""
    if arguments.cfg:
        composed = composer.hydra_config(overrides)
        own = OmegaConf.to_container(composed.hydra, resolve=arguments.resolve)
        job = composer.request(overrides).config if arguments.cfg == "all" else {}
        terminal.show(to_yaml(section({"hydra": own, **job}, arguments.package)).rstrip())
        return 0
    flag = ["--info", arguments.info] if arguments.info else ["--hydra-help"]
    words = [redact_override(word) for word in composer.hydra_arguments(overrides)]
    name = composer.config_name or "config"
    application = hydra.main(composer.config_path, name, "1.3")(lambda _: None)
    sys.argv = ["runner train", *words, *flag]  # Hydra reads nothing else.
    application()
    return 0


def section(config: Config, dotted: str | None) -> Config:
    """The section that `--package` names, or the whole config."""
    node: Any = config
    for key in dotted.split(".") if dotted else []:
        if not isinstance(node.get(key), dict):
            sections = [name for name, value in node.items() if isinstance(value, dict)]
            raise ConfigError(f"The config has no section {dotted}. {suggest(key, sections)}")
        node = node[key]
    return cast(Config, node)
