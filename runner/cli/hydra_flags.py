"""The reports of Hydra's flags `--cfg`, `--info` and `--hydra-help`."""

import argparse
import sys
from collections.abc import Sequence

import hydra
from omegaconf import OmegaConf

from runner import terminal
from runner.config import Config
from runner.config.compose import Composer
from runner.config.overrides import Override
from runner.errors import ConfigError, suggest
from runner.redaction import redact_override
from runner.runs.run import to_yaml


def report(composer: Composer, overrides: Sequence[Override], flags: argparse.Namespace) -> None:
    """Print the report that the flags ask for."""
    if flags.cfg:
        config: Config = {}
        if flags.cfg != "job":
            own = composer.hydra_config(overrides).hydra
            config["hydra"] = OmegaConf.to_container(own, resolve=flags.resolve)
        if flags.cfg != "hydra":
            config |= composer.request(overrides).config
        terminal.show(to_yaml(_section(config, flags.package)).rstrip())
        return
    flag = ["--info", flags.info] if flags.info else ["--hydra-help"]
    words = [redact_override(word) for word in composer.hydra_arguments(overrides)]
    sys.argv = ["runner train", *words, *flag]  # Hydra reads nothing else.
    hydra.main(composer.config_path, composer.config_name or "config", "1.3")(lambda _: None)()


def _section(node: Config, dotted: str | None) -> Config:
    """The section that `--package` names, or the whole config."""
    for key in dotted.split(".") if dotted else []:
        if not isinstance(node.get(key), dict):
            sections = [name for name, value in node.items() if isinstance(value, dict)]
            raise ConfigError(f"The config has no section {dotted}. {suggest(key, sections)}")
        node = node[key]
    return node
