"""The key `metrics`, against scikit-learn."""

import json

import keras
import numpy as np
import pytest
from against_fit import given, stack
from scipy.special import expit, softmax
from sklearn import metrics
from trials import refusal, trained

import runner
from support import cli, write

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(200, 4)).astype(np.float32)
YES, WEIGHT = np.int64(X[:, 0] + RANDOM.normal(size=200) > 0.5), RANDOM.uniform(0.2, 2, 200)
THREE = (X[:, :3] + RANDOM.normal(size=(200, 3))).argmax(1)


def scored(y, names, *overrides, make=None):
    words = given(make or stack(), {"train": (X, y), "val": (X, y, WEIGHT)})
    run = trained(*words, f"metrics=[{names}]", "optimizer.learning_rate=0.3", *overrides, steps=2)
    found = {k[4:]: v for k, v in run.summary["metrics"].items() if k.startswith("val/")}
    return found, np.asarray(runner.load(run, "last")(X), np.float64), run


def assert_has(found, expected):
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("loss", "activation"), [("cross_entropy", None), ("binary_cross_entropy", "sigmoid")]
)
def test_two_classes_are_scored_by_the_second_whatever_the_model_returns(loss, activation):
    exact = "{_target_:keras.metrics.AUC,from_logits:true,num_thresholds:20000,name:exact}"
    names = f"auc,precision,Recall,f1_score,mean_iou,binary_crossentropy,accuracy,{exact}"
    labels = np.array(["no", "yes"])[YES]
    found, logits, _ = scored(labels, names, f"loss={loss}", make=stack(activation=activation))
    p = expit(logits[:, 0]) if activation else softmax(logits, 1)[:, 1]
    options = {"sample_weight": WEIGHT}
    expected = {
        "exact": metrics.roc_auc_score(YES, p, **options),
        "precision": metrics.precision_score(YES, p > 0.5, **options),
        "Recall": metrics.recall_score(YES, p > 0.5, **options),
        "f1_score": metrics.f1_score(YES, p > 0.5, **options),
        "mean_iou": metrics.jaccard_score(YES, p > 0.5, average="macro", **options),
        "binary_crossentropy": metrics.log_loss(YES, p, **options),
    }
    assert_has(found, expected)
    assert found["auc"] == pytest.approx(expected["exact"], abs=2e-3)


def test_several_classes_suit_sparse_one_hot_and_own_metrics():
    write("mine.py", "def chance(y, p, power):\n    return p[range(len(y)), y] ** power")
    own = "{_target_:mine.chance,power:2}"
    top = "{_target_:keras.metrics.%sTopKCategoricalAccuracy,_args_:[2],name:%s}"
    names = f"f1_score,{top % ('', 'top')},{top % ('Sparse', 'sparse')},{own}"
    found, logits, _ = scored(THREE, names)
    two = metrics.top_k_accuracy_score(THREE, logits, k=2, sample_weight=WEIGHT)
    f1 = metrics.f1_score(THREE, logits.argmax(1), average="macro", sample_weight=WEIGHT)
    chance = np.average(softmax(logits, 1)[range(200), THREE] ** 2, weights=WEIGHT)
    assert_has(found, {"top": two, "sparse": two, "f1_score": f1, "chance": chance})


@pytest.mark.exhaustive
def test_several_labels_are_each_cut_at_a_half():
    y = X[:, :3] > 0
    found, logits, _ = scored(y, "f1_score,binary_iou", "loss=binary_cross_entropy")
    f1 = metrics.f1_score(y, logits > 0, average="macro", sample_weight=WEIGHT)
    flat = y.ravel(), logits.ravel() > 0
    iou = metrics.jaccard_score(*flat, average="macro", sample_weight=WEIGHT.repeat(3))
    assert_has(found, {"f1_score": f1, "binary_iou": iou})


class Hits(keras.Metric):
    def __init__(self):
        super().__init__(name="hits")
        self.total = self.add_weight(initializer="zeros")

    def update_state(self, y, p, sample_weight):
        self.total.assign_add(keras.ops.sum(keras.ops.reshape(y, (-1, 1)) * keras.ops.round(p)))

    def result(self):
        return self.total


def test_own_metrics_get_the_one_unit_of_a_model_and_the_weights_that_they_ask_for():
    def make(shape, outputs):
        return stack(activation="sigmoid")(shape, 1)

    names = f"{__name__}.Hits,sklearn.metrics.roc_auc_score"
    scores, logits, _ = scored(YES, names, make=make)
    auc = metrics.roc_auc_score(YES, logits[:, 1], sample_weight=WEIGHT)
    assert_has(scores, {"hits": (YES * logits.argmax(1)).sum(), "roc_auc_score": auc})


def test_numbers_are_scored_in_their_own_units(caplog):
    y = 100 + 10 * X[:, 0]
    found, answers, _ = scored(y, "mape,mae,sklearn.metrics.max_error")
    assert caplog.text.count("max_error ignores the examples' weights") == 1
    mape = 100 * metrics.mean_absolute_percentage_error(y, answers, sample_weight=WEIGHT)
    assert_has(found, {"mape": mape, "max_error": metrics.max_error(y, answers)})


def test_a_metric_picks_the_best_checkpoint_and_evaluate_takes_more():
    found, logits, run = scored(YES, "auc", "checkpoint.metric=val/auc")
    assert run.summary["maximize"]
    assert_has(run.summary["baseline"], {"val/auc": 0.5})
    shown = cli("evaluate", run.dir, "--checkpoint", "last", "--json", "metrics=[auc,recall]")
    recall = metrics.recall_score(YES, logits.argmax(1), sample_weight=WEIGHT)
    assert_has(json.loads(shown.out), {"val/auc": found["auc"], "val/recall": recall})


@pytest.mark.exhaustive
def test_each_output_gets_the_metrics_that_suit_it():
    def make(shape, outputs):
        x = keras.Input(shape)
        return keras.Model(x, {name: keras.layers.Dense(n)(x) for name, n in outputs.items()})

    words = given(make, (X, {"kind": YES, "size": X[:, 0]}))
    found = trained(*words, "metrics=[auc]", steps=0).summary["metrics"]
    assert [name for name in found if "auc" in name] == ["val/kind/auc"]


@pytest.mark.parametrize(
    ("y", "overrides", "says"),
    [
        (YES, "metrics=[precison]", "Did you mean precision?"),
        (YES, "metrics=[auc,auc]", "Two metrics are named auc"),
        (YES, "metrics=[{_target_:keras.metrics.AUC,curv:PR}]", "curv"),
        (YES, "metrics=[precision_at_recall]", "recall"),
        (YES, "metrics=[true_positives] checkpoint.metric=val/true_positives", "direction"),
        (YES, "metrics=[auc] task=triplet", "has no use for metrics"),
        (X[:, 0], "metrics=[auc]", "it is for classes"),
    ],
)
def test_a_metric_that_cannot_work_is_refused(y, overrides, says):
    assert says in refusal(*given(stack(), (X, y)), *overrides.split())
