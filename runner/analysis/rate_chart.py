"""Draws the trials by which `optimizer.learning_rate=auto` chose a run's rate."""

from runner.runs.run import Run
from runner.store.files import replacing


def draw(run: Run) -> None:
    """Loss against rate, with a line for each length of trial. Nothing if there were no trials."""
    file, search = run.dir / "artifacts" / "learning_rate.png", run.summary.get("rate_search")
    if not search or file.exists():
        return
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="learning rate", ylabel="training loss")
    trials = sorted(search["trials"], key=lambda trial: trial["rate"])
    sound = [trial for trial in trials if trial["loss"] is not None]
    for steps in sorted({trial["steps"] for trial in sound}):
        points = [(trial["rate"], trial["loss"]) for trial in sound if trial["steps"] == steps]
        axes.plot(*zip(*points, strict=True), "o-", label=f"after {steps:,} steps")
    if lost := [trial["rate"] for trial in trials if trial["loss"] is None]:
        top = axes.get_xaxis_transform()
        axes.plot(lost, [0.96] * len(lost), "rx", transform=top, label="diverged")
    axes.axvline(search["rate"], color="grey", linestyle="--", label=f"chosen: {search['rate']:g}")
    axes.set_yscale("log" if all(trial["loss"] > 0 for trial in sound) else "linear")
    rates = [trial["rate"] for trial in trials]
    axes.set_xticks(rates, [f"{rate:g}" for rate in rates])
    axes.set_xticks([], minor=True)
    axes.legend()
    with replacing(file) as out:
        figure.savefig(out, format="png")
