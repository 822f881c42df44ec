import keras
import numpy as np
import pytest
from trials import trained

from runner.models import recurrent, transformer

BUILDERS = {
    "lstm": lambda *a, **k: recurrent.lstm(*a, hidden=[4, 4], **k),
    "gru": lambda *a, **k: recurrent.gru(*a, hidden=[4, 4], **k),
    "transformer": lambda *a, **k: transformer.build(*a, embedding=8, heads=2, **k),
}


@pytest.mark.filterwarnings("ignore:.*mask attached")  # Keras says so of any recurrent layer.
@pytest.mark.parametrize("kind", BUILDERS)
def test_a_classifier_skips_padding_at_either_end_but_not_a_zero_within(kind):
    model = BUILDERS[kind]((7,), 3, vocabulary=5)
    model.save("saved.keras")
    rows = np.array([[3, 0, 1, 2, 0, 0, 0], [0, 0, 0, 3, 0, 1, 2], [3, 1, 2, 0, 0, 0, 0], [0] * 7])
    after, before, other, empty = np.asarray(keras.saving.load_model("saved.keras")(rows))
    np.testing.assert_allclose([after, before], [model(rows[:1, :4])[0]] * 2, atol=1e-5)
    assert np.abs(after - other).max() > 1e-3
    assert np.isfinite(empty).all()


@pytest.mark.parametrize("kind", BUILDERS)
def test_an_answer_at_each_step_depends_on_that_step_and_those_before(kind):
    model = BUILDERS[kind]((4,), 5, vocabulary=5, output_shape=(4, 5))
    one, other = np.asarray(model(np.array([[1, 2, 3, 4], [1, 2, 4, 4]])))
    assert (np.abs(one - other).max(axis=1) > 1e-6).tolist() == [False, False, True, True]


@pytest.mark.parametrize(
    ("kind", "form"), [("lstm", "ids"), ("gru", "features"), ("transformer", "ids")]
)
@pytest.mark.exhaustive
def test_a_model_learns_which_of_two_tokens_came_first(kind, form):
    random = np.random.default_rng(0)
    rows = [random.permutation(length) + 1 for length in random.integers(3, 6, 300)]
    x = np.array([np.pad(row, (0, 5 - len(row))) for row in rows])
    y = (x == 1).argmax(axis=1) < (x == 2).argmax(axis=1)
    np.savez("a.npz", x_train=x if form == "ids" else np.eye(6)[x], y_train=y)
    size = "model.blocks=1" if kind == "transformer" else "model.hidden=[16]"
    model = (f"model={kind}", size, "model.embedding=16", "optimizer.learning_rate=0.01")
    run = trained("data=npz", "data.path=a.npz", *model, "compile=graph", steps=300)
    assert run.summary["best"]["metrics"]["val/accuracy"] == 1
