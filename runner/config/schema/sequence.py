"""The keys of text, and of models of sequences."""

from runner.config import rules as r

SECTIONS: dict[str, dict[str, r.Rule]] = {
    "data": {
        "tokens": r.one_of("characters", "words"),
        "length": r.whole(2, 2**16),
        "vocabulary": r.COUNT,
    },
    "model": {"embedding": r.COUNT, "heads": r.COUNT},
}
