"""Which column is for what, by the config's keys."""

from collections.abc import Mapping
from dataclasses import dataclass

from runner.data.table.cells import Reference, Table
from runner.data.table.columns import Type
from runner.errors import ConfigError, listed

References = Reference | list[Reference] | None

_TYPES: dict[str, Type] = {"numbers": "number", "categories": "category", "dates": "date"}
KEYS = ("target", "features", "exclude", "weight", "group", "time", *_TYPES)


@dataclass(frozen=True)
class Roles:
    """Positions in the training table. `chosen` are the candidates that the user asked for."""

    targets: list[int]
    candidates: list[int]
    chosen: set[int]
    types: dict[int, Type]
    weight: int | None
    group: int | None
    time: int | None


def as_list(references: References) -> list[Reference]:
    return (
        [] if references is None else references if isinstance(references, list) else [references]
    )


def assign(table: Table, keys: Mapping[str, References], *, predicts: bool = True) -> Roles:
    """For a task that `predicts` nothing, a target is only left out of the inputs."""
    named = {
        key: list(dict.fromkeys(table.position(name, f"data.{key}") for name in as_list(keys[key])))
        for key in KEYS
    }
    if predicts and not named["target"]:
        raise ConfigError(
            "data=csv needs the column to predict. Add data.target=… with one of: "
            f"{listed(table.names, 30)}."
        )
    for first, second in (
        *(("target", key) for key in ("features", "exclude", "weight", "dates")),
        *(("exclude", key) for key in ("features", *_TYPES)),
        *(("numbers", "categories"), ("numbers", "dates"), ("categories", "dates")),
    ):
        for index in set(named[first]) & set(named[second]):
            raise ConfigError(
                f"Column {table.names[index]!r} is in both data.{first} and data.{second}. "
                "Take it out of one."
            )
    types = {index: kind for key, kind in _TYPES.items() for index in named[key]}
    taken = {index for key in ("target", "exclude", "weight", "group") for index in named[key]}
    rest = [index for index in range(len(table.names)) if index not in taken]
    weight, group, time = (next(iter(named[key]), None) for key in ("weight", "group", "time"))
    candidates = rest if keys["features"] is None else named["features"]
    targets = named["target"] if predicts else []
    return Roles(targets, candidates, {*named["features"], *types}, types, weight, group, time)
