"""The perplexity of each model of `task=sequence`, beside that of a smoothed trigram model.

uv run python benchmarks/sequence_learning.py [MODEL…] [KEY=VALUE…]
"""

import itertools
import sys
import tempfile
from collections import Counter

import numpy as np

import runner
from runner.build import data as data_builder
from runner.config.compose import Composer
from runner.config.overrides import parse
from runner.terminal import table

SEEDS = (0, 1, 2)


def trigrams(rows: np.ndarray) -> list[tuple[int, int, int]]:
    """Each token that a model predicts, after the two before it."""
    padded = ([0, *row[row != 0].astype(int).tolist()] for row in rows)
    return [gram for ids in padded for gram in zip(ids, ids[1:], ids[2:], strict=False)]


def kneser_ney(train: np.ndarray, val: np.ndarray, vocabulary: int) -> float:
    """Interpolated Kneser-Ney. It gets whichever discounts suit the validation lines best."""
    counts = [Counter(trigrams(train))]
    while len(counts) < 3:  # A lower order counts the contexts that a gram was seen in.
        counts.insert(0, Counter(gram[1:] for gram in counts[0]))
    held, orders = trigrams(val), []
    for order, own in enumerate(counts, 1):
        totals, kinds = Counter(), Counter(gram[:-1] for gram in own)
        for gram, count in own.items():
            totals[gram[:-1]] += count
        grams = [gram[-order:] for gram in held]
        orders.append(np.array([(own[g], totals[g[:-1]], kinds[g[:-1]]) for g in grams]).T)

    def perplexity(discounts: tuple[float, ...]) -> float:
        chance = np.full(len(held), 1 / (vocabulary - 1))
        for discount, (count, total, kinds) in zip(discounts, orders, strict=True):
            mixed = np.maximum(count - discount, 0) + discount * kinds * chance
            chance = np.where(total > 0, mixed / np.maximum(total, 1), chance)
        return float(np.exp(-np.log(chance).mean()))

    return min(map(perplexity, itertools.product((0.3, 0.5, 0.7, 0.9), repeat=3)))


def main() -> None:
    overrides = ["task=sequence", "tracking=none", *(w for w in sys.argv[1:] if "=" in w)]
    models = [word for word in sys.argv[1:] if "=" not in word] or ["gru", "lstm", "transformer"]
    data = data_builder.load(Composer().request(parse(overrides)).config)
    train, val = data.splits["train"].x, data.splits["val"].x
    print(
        f"Python {sys.version.split()[0]}: {len(train):,} rows to train on, {len(val):,} held out"
    )
    rows = [("trigram", f"{kneser_ney(train, val, data.spec.outputs):.2f}", "")]
    with tempfile.TemporaryDirectory() as folder:
        for model in models:
            chosen = [*overrides, f"model={model}", f"output_dir={folder}"]
            runs = [runner.train([*chosen, f"seed={seed}"], quiet=True).summary for seed in SEEDS]
            scores = ", ".join(f"{run['metrics']['val/perplexity']:.2f}" for run in runs)
            rows.append((model, scores, f"{np.median([run['seconds'] for run in runs]):.0f}"))
            print(*rows[-1], file=sys.stderr)
    print(table([("model", "last val/perplexity, by seed", "seconds"), *rows]))


if __name__ == "__main__":
    main()
