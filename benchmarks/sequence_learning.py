"""The perplexity of each model of `task=sequence`, beside that of a smoothed trigram model.

python benchmarks/sequence_learning.py [MODEL…] [KEY=VALUE…] [--seeds 3]
"""

import argparse
import itertools
import sys
import tempfile
from collections import Counter

import numpy as np

import runner
from runner.config.compose import Composer
from runner.config.overrides import parse
from runner.experiment import data as data_builder

MODELS = ("gru", "lstm", "transformer")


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
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", help="models, and overrides for all of them")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    # Only the last step is scored, so the held-out lines choose no checkpoint.
    overrides = ["task=sequence", "tracking=none", "eval.every=1000000"]
    overrides += [word for word in arguments.words if "=" in word]
    data = data_builder.load(Composer().request(parse(overrides)).config)
    train, val = data.splits["train"].x, data.splits["val"].x
    print(f"Python {sys.version.split()[0]}: {len(train):,} training rows, {len(val):,} held out")
    print(f"trigram: {kneser_ney(train, val, data.spec.outputs):.2f}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for model in [word for word in arguments.words if "=" not in word] or MODELS:
            for seed in range(arguments.seeds):
                words = [*overrides, f"model={model}", f"seed={seed}", f"output_dir={folder}"]
                score = runner.train(words, quiet=True).summary["metrics"]["val/perplexity"]
                print(f"{model} seed {seed}: {score:.2f}", flush=True)


if __name__ == "__main__":
    main()
