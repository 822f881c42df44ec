"""The keys of a run as a whole, and of a sweep."""

from functools import partial

from runner.config import rules as r
from runner.config.keys.key import Key, Keys

_Section = partial(Key, r.ANY)
# Read by the outer loop, and free to change between steps.
_Outer = partial(Key, resumable=True, compiled=False)
_Record = partial(_Outer, incidental=True)
_Place = partial(_Record, identifies=False)

_DEVICE = r.matching(
    "auto, cpu, gpu or a numbered GPU such as gpu:1", r"auto|cpu|gpu(:\d+)?", is_open=False
)

SECTIONS: dict[str, Keys] = {}
SECTIONS[""] = {
    "task": _Section("The algorithm.", forkable=False),
    "model": _Section("The network.", forkable=False),
    "data": _Section("The source of examples.", forkable=False),
    "loss": _Section("What a supervised task minimises. A list is their sum."),
    "optimizer": _Section("The update rule."),
    "schedule": _Section("A factor on the learning rate at each step."),
    "clip": _Section("The limit on gradients."),
    "precision": _Section("The number format of the forward and backward pass."),
    "strategy": _Section("The devices that share a batch."),
    "tracking": _Place(r.ANY, "Where runs are recorded, besides their folders."),
    "name": Key(
        r.TEXT | r.NULL,
        "Names the run or sweep. The same command then continues it.",
        compiled=False,
        incidental=True,
    ),
    "seed": Key(
        r.whole(0),
        "Fixes the initial weights, the data order and all noise, but not the split.",
        variable=True,
        reorders=True,
        incidental=True,
    ),
    "script": Key(
        r.PATH | r.NULL,
        "A Python script to run unchanged. The other keys then act on each `Model.fit` in it.",
        forkable=False,
        older=None,
    ),
    "args": Key(
        r.mapping_to(r.ANY),
        "`args.NAME=VALUE` reaches the script as `--NAME=VALUE`, unless it is `null`.",
        forkable=False,
        older={},
    ),
    "argv": Key(
        r.list_of(r.TEXT) | r.NULL,
        "Words that reach the script as they are, as in `'argv=[data.csv,--augment]'`.",
        forkable=False,
        older=None,
    ),
    "output_dir": _Place(r.PATH, "Where run folders and the MLflow store go."),
    "device": _Outer(
        _DEVICE,
        "Where to train. One that isn't there is an error, never a fallback.",
        compiled=True,
    ),
    "deterministic": _Outer(
        r.FLAG,
        "A GPU [repeats its results](gpu.md). `false` lets it be as fast as under `fit`.",
        compiled=True,
        older=True,
    ),
    "compile": _Outer(
        r.one_of("auto", "xla", "graph", "eager"),
        "`auto` is XLA, except for replicas, hub models, convolutions on a CPU, "
        "[some models on a GPU](gpu.md) and steps that XLA refuses.",
        compiled=True,
    ),
    "threads": _Outer(
        r.one_of("auto") | r.whole(1, 1024), "CPU threads. `auto` is every core that it may use."
    ),
    "rescue": Key(
        r.one_of("none", "auto"),
        "`auto` takes a diverging run [back to a sound state](rescue.md), and limits its updates.",
        compiled=False,
        older="none",
    ),
    "metrics": _Outer(
        r.list_of(r.NAME | r.COMPONENT),
        "[More scores](metrics.md#more-metrics) on held-out data, as in `'metrics=[auc,recall]'`.",
        compiled=True,
        older=[],
    ),
    "callbacks": Key(
        r.mapping_to(r.COMPONENT),
        "[Callbacks](callbacks.md) by name, each with a `_target_` and its arguments.",
        older={},
        hint="Add callbacks.NAME._target_=keras.callbacks.EarlyStopping, or another class.",
    ),
    "transforms": _Section("Changes to the gradients, in order: a list, or named entries."),
    "penalties": _Section("Terms added to the loss: a list, or named entries."),
    "constraints": _Section("Limits on the weights after each update: a list, or named entries."),
    "groups": _Section("Named sets of variables that have their own rate or optimizer."),
    "roles": _Section("What one role does differently, as in `roles.critic.clip=norm`."),
    "networks": _Section("How one of a task's networks differs from `model`."),
    "no_decay": Key(r.PATTERN | r.NULL, "Exempts matching variables from weight decay."),
    "train": _Section("The run's length and batches."),
    "average": _Section("The average of the weights."),
    "nonfinite": _Section("What a non-finite loss or gradient does."),
    "eval": _Section("Validation."),
    "early_stopping": _Section("Ends a run that has stopped improving."),
    "log": _Section("What is recorded besides the trace."),
    "checkpoint": _Section("What is saved, and when."),
    "search": _Section("How a sweep picks its jobs."),
    "sweep": _Place(r.ANY, "What runs a sweep's jobs."),
    "fork": _Section(
        "A fork's origin and step, which `runner fork` sets.", compiled=False, incidental=True
    ),
}
SECTIONS["train"] = {
    "steps": _Outer(r.whole(0), "Steps in the run. 0 saves the initial model."),
    "epochs": _Outer(
        r.NON_NEGATIVE | r.one_of("auto") | r.NULL,
        "If set, replaces `train.steps`. Typing `train.steps` unsets a preset's epochs. `auto` is "
        "3, or as many as make 100 steps.",
    ),
    "max_time": _Place(r.DURATION | r.NULL, "Saves and stops after training this long."),
    "batch_size": Key(
        r.whole(1, 2**24), "Examples in a micro-batch, over all replicas.", reorders=True
    ),
    "accumulate": Key(r.whole(1, 2**16), "Micro-batches in an update.", reorders=True),
    "weighting": Key(
        r.one_of("data", "batch"),
        "Whose mean weight divides a weighted loss. `batch` makes rare, heavy examples count less.",
        older="batch",
    ),
    "keras_semantics": Key(
        r.FLAG,
        "A model, loss and optimizer mean what they do in `Model.fit`, or are refused. `false` "
        "ignores a layer's `seed` and its assignments to trainable variables, an optimizer's own "
        "exclusions and schedule, `train_step`, `compile`, masks on outputs, reductions and a "
        "saved model's frozen layers. It standardises the targets of every Keras loss, and "
        "`clip=per_example` leaves `add_loss` unclipped.",
        forkable=False,
        older=False,
    ),
    "scale_inputs": Key(
        r.one_of("auto", "always"),
        "With `auto`, a model that has a layer such as `Rescaling`, `Masking` or `Embedding`, or "
        "that starts with arithmetic such as `x / 255`, gets raw inputs. With `always`, "
        "`data.normalize` applies to every input but ids.",
        forkable=False,
        older="always",
    ),
}
SECTIONS["eval"] = {
    "every": _Outer(
        r.COUNT | r.NULL,
        "Steps between validations: 20 to 50 a run, fewer on short runs and large data. "
        "With epochs, a whole number of them.",
        planned=True,
    )
}
SECTIONS["early_stopping"] = {
    "patience": _Outer(
        r.COUNT | r.NULL, "Finishes after this many validations without improvement."
    ),
    "min_delta": Key(r.NON_NEGATIVE, "The least change that is an improvement.", compiled=False),
}
SECTIONS["log"] = {
    "every": _Record(
        r.COUNT | r.NULL,
        "Steps in a log window: 50, or 100 from 4,000 steps on; more on long runs and fewer on "
        "very short ones.",
    ),
    "layers": _Record(r.FLAG, "Records per-layer metrics, once a window."),
    "histograms": _Record(r.FLAG, "Records gradient histograms, once a window.", compiled=True),
}
SECTIONS["checkpoint"] = {
    "every": _Record(
        r.COUNT | r.NULL,
        "Steps between checkpoints: 10 to 25 a run, fewer on short runs. Each new best is saved.",
    ),
    "minutes": _Record(r.POSITIVE | r.NULL, "Also saves when this long has passed."),
    "keep": _Record(r.COUNT, "Recent ones to keep, besides the best and five spread over the run."),
    "metric": Key(
        r.NAME | r.NULL,
        "The validation metric that picks the best checkpoint. By default the task's main one.",
        compiled=False,
        planned=True,
    ),
}
SECTIONS["tracking"] = {
    "uri": _Place(
        r.TEXT | r.NULL,
        "`http://HOST:PORT`, `sqlite:///PATH` or another database. By default "
        "`MLFLOW_TRACKING_URI`, else `mlflow.db` in `output_dir`.",
    ),
    "experiment": _Place(
        r.matching("text of up to 200 characters", r"(?=.*\S).{1,200}") | r.NULL,
        "MLflow's experiment, which is made if it is missing. By default "
        "`MLFLOW_EXPERIMENT_NAME` or `MLFLOW_EXPERIMENT_ID`, else `runner`.",
        older_default="runner",
    ),
    "tags": _Place(r.mapping_to(r.TEXT | r.FLAG), "`tracking.tags.NAME=VALUE` tags every run."),
    "artifacts": _Place(
        r.one_of("all", "best", "none"),
        "`best` leaves out the last checkpoint, and `none` sends no file.",
    ),
}
SECTIONS["sweep"] = {
    "workers": _Place(r.one_of("auto") | r.whole(1, 1024), "Jobs that run at once."),
    "engine": _Place(r.one_of("local", "ray"), "What runs the jobs."),
    "address": _Place(r.TEXT | r.NULL, "The Ray cluster to join. Without one, a local one starts."),
}
SECTIONS["search"] = {
    "trials": _Outer(r.whole(1, 10_000), "Configs to try."),
    "prune": Key(r.FLAG, "Stops a trial whose best score is below the finished trials' median."),
    "metric": Key(r.NAME | r.NULL, "What to optimise. It sets `checkpoint.metric` too."),
    "seed": Key(r.whole(0), "Fixes the draws."),
    "startup": Key(r.COUNT, "Trials drawn at random before the estimator takes over."),
}
