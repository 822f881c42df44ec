"""The keys of data sources."""

from runner.config import rules as r

SECTIONS: dict[str, dict[str, r.Rule]] = {
    "data": {
        "path": r.PATH | r.NULL,
        "val_fraction": r.BELOW_ONE,
        "split_seed": r.whole(0),
        "normalize": r.FLAG,
    },
}
