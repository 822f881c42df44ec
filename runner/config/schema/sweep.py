"""The keys of sweeps and searches."""

from runner.config import rules as r

SECTIONS: dict[str, dict[str, r.Rule]] = {
    "sweep": {
        "workers": r.one_of("auto") | r.whole(1, 1024),
        "engine": r.one_of("local", "ray"),
        "address": r.TEXT | r.NULL,
    },
    "search": {
        "trials": r.whole(1, 10_000),
        "prune": r.FLAG,
        "metric": r.TEXT | r.NULL,
        "seed": r.whole(0),
        "startup": r.COUNT,
    },
}
