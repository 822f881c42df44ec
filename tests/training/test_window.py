import numpy as np
import pytest

from runner.training.window import Window


def means(**columns):
    rows = {name.replace("_", "/", 1): np.float32(values) for name, values in columns.items()}
    count = len(next(iter(rows.values())))
    window = Window()
    window.add({"step": np.arange(count), "grad/updates": np.ones(count), **rows}, seconds=2.0)
    return window.means()


def test_a_mean_is_over_examples_and_not_over_batches():
    assert means(train_loss=[10, 9], train_weight=[2, 1])["train/loss"] == pytest.approx(29 / 3)


def test_a_spike_is_never_averaged_away():
    result = means(grad_norm=[1, 997, 1, 1])
    assert result == {"grad/norm": 250, "grad/norm_max": 997, "speed/steps_per_second": 2}


def test_skipped_steps_show_as_a_rate_and_do_not_spoil_the_means():
    result = means(
        grad_norm=[1, np.inf, np.nan, 3], grad_skipped=[0, 1, 1, 0], grad_clipped=[0, 0, 0, 1]
    )
    assert (result["grad/norm"], result["grad/skipped"], result["grad/clip_rate"]) == (2, 0.5, 0.25)
