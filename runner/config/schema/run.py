"""The keys of a run as a whole."""

from runner.config import rules as r

SECTIONS: dict[str, dict[str, r.Rule]] = {
    "": {
        "name": r.TEXT | r.NULL,
        "seed": r.whole(0),
        "output_dir": r.PATH,
        "device": r.matching(
            "auto, cpu, gpu or a numbered GPU such as gpu:1", r"auto|cpu|gpu(:\d+)?"
        ),
        "compile": r.one_of("auto", "xla", "graph", "eager"),
        "threads": r.one_of("auto") | r.whole(1, 1024),
        "no_decay": r.PATTERN | r.NULL,
    },
    "train": {
        "steps": r.whole(0),
        "epochs": r.NON_NEGATIVE | r.NULL,
        "max_time": r.DURATION | r.NULL,
        "batch_size": r.whole(1, 2**24),
        "accumulate": r.whole(1, 2**16),
    },
    "eval": {"every": r.COUNT | r.NULL},
    "early_stopping": {"patience": r.COUNT | r.NULL, "min_delta": r.NON_NEGATIVE},
    "log": {"every": r.COUNT | r.NULL, "layers": r.FLAG, "histograms": r.FLAG},
    "checkpoint": {
        "every": r.COUNT | r.NULL,
        "minutes": r.POSITIVE | r.NULL,
        "keep": r.COUNT,
        "metric": r.TEXT | r.NULL,
    },
    "tracking": {
        "uri": r.TEXT | r.NULL,
        "experiment": r.matching("text of up to 200 characters", r"(?=.*\S).{1,200}"),
        "tags": r.mapping_to(r.TEXT | r.FLAG),
        "artifacts": r.one_of("all", "best", "none"),
    },
}
