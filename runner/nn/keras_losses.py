"""What each of Keras's losses expects of the targets and the model. Needs no TensorFlow."""

from typing import Literal, NamedTuple

from runner.data.dataset import Predicts


class Expects(NamedTuple):
    """The kind of target, whether classes come as one-hot rows, and the form of the prediction.

    `scores` are whatever the model returns, in the targets' units, and `rates` are positive scores.
    `standardized` is for a loss whose minimum doesn't depend on the units, and `own` for one whose
    prediction has another shape than the targets.
    """

    predicts: Predicts | None
    prediction: Literal["logits", "probabilities", "scores", "rates", "standardized", "own"]
    one_hot: bool = False


UNKNOWN = Expects(None, "scores")

# A class and its function share an entry: the name is in lower case, without underscores.
_EXPECTS = {
    "sparsecategoricalcrossentropy": Expects("classes", "logits"),
    "sparsecategoricalfocalcrossentropy": Expects("classes", "logits"),
    "categoricalcrossentropy": Expects("classes", "logits", one_hot=True),
    "categoricalfocalcrossentropy": Expects("classes", "logits", one_hot=True),
    "categoricalgeneralizedcrossentropy": Expects("classes", "probabilities"),
    "kldivergence": Expects("classes", "probabilities", one_hot=True),
    "categoricalhinge": Expects("classes", "scores", one_hot=True),
    "binarycrossentropy": Expects("flags", "logits"),
    "binaryfocalcrossentropy": Expects("flags", "logits"),
    "dice": Expects("flags", "probabilities"),
    "tversky": Expects("flags", "probabilities"),
    "hinge": Expects("flags", "scores"),
    "squaredhinge": Expects("flags", "scores"),
    "meansquarederror": Expects("numbers", "standardized"),
    "meanabsoluteerror": Expects("numbers", "standardized"),
    "huber": Expects("numbers", "scores"),
    "logcosh": Expects("numbers", "scores"),
    "meanabsolutepercentageerror": Expects("numbers", "scores"),
    "meansquaredlogarithmicerror": Expects("numbers", "scores"),
    "poisson": Expects("numbers", "rates"),
    "cosinesimilarity": Expects("directions", "scores"),
    "circle": Expects(None, "own"),
    "ctc": Expects(None, "own"),
}


def expects(target: str) -> Expects | None:
    """What the loss with this dotted name expects, if it is one of Keras's."""
    name = target.rpartition(".")[2] if target.startswith("keras.") else ""
    return _EXPECTS.get(name.lower().replace("_", ""))
