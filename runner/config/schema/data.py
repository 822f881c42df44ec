"""The keys of data sources."""

from typing import Any

from runner.config import rules as r

_SIDE = r.whole(1, 4096)


def _height_and_width(value: Any) -> list[int]:
    height, width = r.list_of(_SIDE).convert(value)
    return [height, width]


def _channels(value: Any) -> int:
    if type(value) is not int or value not in (1, 3):
        raise ValueError(value)
    return value


SECTIONS: dict[str, dict[str, r.Rule]] = {
    "data": {
        "path": r.PATH | r.NULL,
        "val_fraction": r.BELOW_ONE,
        "split_seed": r.whole(0),
        "normalize": r.FLAG,
        "size": r.one_of("auto") | _SIDE | r.Rule("[height,width]", _height_and_width),
        "channels": r.one_of("auto") | r.Rule("1 or 3", _channels),
        "flip": r.FLAG,
        "crop": r.whole(0),
        "noise_snr": r.number("decibels from -100 to 200", lambda x: -100 <= x <= 200) | r.NULL,
        "cache": r.FLAG,
    },
}
