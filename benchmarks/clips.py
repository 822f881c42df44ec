"""What each clip costs on a workload, as a ratio to `clip=none`.

uv run python benchmarks/clips.py [WORKLOAD [CLIP…]]
"""

import sys
import tempfile
import time
from statistics import median

from workloads import WORKLOADS

from runner.config.compose import Composer
from runner.config.overrides import parse
from runner.experiment.build import ProgramCache
from runner.terminal import table

ROUNDS = 9
STEPS = {"tiny": 2000, "mlp": 300, "cnn": 10, "resnet": 5, "transformer": 10}


def main() -> None:
    composer, cache = Composer(), ProgramCache()
    workload, *clips = sys.argv[1:] or ["mlp"]
    clips, steps = sorted({"none", *(clips or composer.catalog.files("clip"))}), STEPS[workload]
    with tempfile.TemporaryDirectory() as folder:
        words = WORKLOADS[workload].overrides(folder)
        configs = {c: composer.request(parse([*words, f"clip={c}"])).config for c in clips}
        programs = {clip: cache.prepare(config).loop for clip, config in configs.items()}
    times: dict[str, list[float]] = {clip: [] for clip in clips}
    for _ in range(ROUNDS):
        for clip, loop in programs.items():
            inputs, _ = loop.collect(0)
            start = time.perf_counter()
            loop.run(inputs, 0, steps)
            times[clip].append((time.perf_counter() - start) / steps)
    rows = [
        (
            clip,
            f"{median(each) * 1e6:,.0f}",
            f"{median(t / base for t, base in zip(each, times['none'], strict=True)):.2f}",
        )
        for clip, each in times.items()
    ]
    print(table([("clip", "µs/step", "× none"), *rows]))


if __name__ == "__main__":
    main()
