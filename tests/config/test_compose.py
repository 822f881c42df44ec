import inspect
import itertools
from pathlib import Path

import hydra
import pytest

from runner import ConfigError
from runner.config import flatten, for_role, options
from runner.config.catalog import Catalog
from runner.config.compose import Composer
from runner.config.keys import KEYS
from runner.config.overrides import parse
from runner.config.plan import planned
from runner.experiment.components import bound, locate
from runner.runs.run import to_yaml
from support import choices, request, write

PRESET = """# @package _global_
defaults:
  - override /optimizer: momentum
optimizer: {learning_rate: 0.3, momentum: 0.5}
transforms:
  early: {kind: norm, match: dense}
  noise: {stddev: 0.2}
penalties: [l2]
groups:
  head: {match: head, optimizer: {kind: adam, beta_1: 0.5}}
roles:
  critic: {clip: {kind: value, threshold: 3}}
"""


def config(*overrides):
    return request(*overrides).config


def assert_read_as_by_hydra(monkeypatch, *words):
    Path("conf").mkdir(exist_ok=True)  # So that nothing is reused from another test.
    assert Composer()._read_directly(tuple(parse(words)))
    direct, _ = Composer()._from_files(tuple(parse(words)))
    with monkeypatch.context() as patch:
        patch.setattr(Composer, "_read_directly", lambda *_: None)
        by_hydra, _ = Composer()._from_files(tuple(parse(words)))
    assert repr(direct) == repr(by_hydra), words  # The order of the keys counts too.


@pytest.mark.parametrize("task", [*choices("task"), "mine"])
def test_files_that_are_read_without_hydra_give_what_it_gives(monkeypatch, task):
    write("conf/task/mine.yaml", "_target_: mine.Task\nsize: 2")
    write("conf/model/mine.yaml", "_target_: mine.build\nhidden: [3]\ninner: {a: '${seed}'}")
    write("conf/loss/both.yaml", "_target_: null\nterms: {mse: {weight: 2}}\nwhy: ???")
    others = ["model=mine", "optimizer=sgd", "schedule=exponential", "loss=both"]
    assert_read_as_by_hydra(monkeypatch, f"task={task}", *others)


@pytest.mark.exhaustive
def test_every_built_in_choice_is_read_as_hydra_reads_it(monkeypatch):
    tasks = itertools.cycle(choices("task"))
    for group in Catalog().defaults():
        for choice in choices(group):
            assert_read_as_by_hydra(monkeypatch, f"task={next(tasks)}", f"{group}={choice}")


def test_positional_arguments_of_a_choice_are_refused():
    write("conf/transforms/mine.yaml", "_target_: mine.Scale\n_args_: [2]")
    with pytest.raises(ConfigError, match=r"transforms\.mine\._args_.* by name"):
        request("transforms=[mine]")


def test_a_preset_can_say_all_that_the_command_line_can():
    write("conf/experiment/mine.yaml", PRESET)
    typed = config(
        *["optimizer=momentum", "optimizer.learning_rate=0.3", "optimizer.momentum=0.5"],
        *["transforms.early=norm", "transforms.noise=noise", "transforms.early.match=dense"],
        *["transforms.noise.stddev=0.2", "penalties=[l2]", "groups.head.match=head"],
        *["groups.head.optimizer=adam", "groups.head.optimizer.beta_1=0.5"],
        *["roles.critic.clip.threshold=3", "roles.critic.clip=value"],
    )
    assert to_yaml(config("experiment=mine")) == to_yaml(typed)


def test_the_command_line_beats_a_preset_whose_keys_do_not_leak_into_another_choice():
    write("conf/experiment/mine.yaml", PRESET)
    result = config("experiment=mine", "optimizer=adam", "transforms=[]", "~groups.head")
    assert (result["optimizer"]["kind"], result["optimizer"]["learning_rate"]) == ("adam", 0.3)
    assert "momentum" not in result["optimizer"]
    assert result["transforms"] == result["groups"] == {}


def test_a_task_picks_its_own_defaults_and_the_command_line_still_wins():
    write(
        "conf/task/mine.yaml",
        "# @package _global_\ndefaults:\n  - override /model: cnn\ntask: "
        "{_target_: mine.Task, beta: 2}",
    )
    assert config("task=mine")["model"]["kind"] == "cnn"
    result = config("task=mine", "model=mlp", "task.beta=3")
    assert (result["model"]["kind"], result["task"]["beta"]) == ("mlp", 3)


def test_a_role_inherits_from_the_top_level_unless_it_chooses_anew():
    result = config(
        "roles.a.optimizer.beta_1=0.5",
        "roles.b.optimizer=sgd",
        "optimizer.learning_rate=0.7",
        "clip=norm",
    )
    a, b, c = (for_role(result, name) for name in "abc")
    assert [view["optimizer"]["learning_rate"] for view in (a, b, c)] == [0.7, 0.01, 0.7]
    assert (a["optimizer"]["beta_1"], c["optimizer"]["beta_1"], b["clip"]["kind"]) == (
        0.5,
        0.9,
        "norm",
    )


def test_steps_on_the_command_line_beat_a_presets_epochs():
    assert planned(config("experiment=fashion_mlp", "train.steps=7"), 100)["train"]["steps"] == 7
    assert planned(config("train.epochs=2", "train.steps=7"), 100)["train"]["steps"] == 200


def test_a_typo_in_a_preset_is_an_error():
    write("conf/experiment/mine.yaml", "# @package _global_\ntrain: {step: 5}")
    with pytest.raises(ConfigError, match=r"Did you mean train\.steps"):
        config("experiment=mine")


@pytest.mark.parametrize("content", ["a: [", "- 1", "a: 1\na: 2", "defaults: 3", "a:\n\tb: 1"])
def test_a_broken_file_is_named(content):
    write("conf/model/mine.yaml", content)
    with pytest.raises(ConfigError, match=r"mine"):
        config("model=mine")


def test_a_choice_can_extend_another():
    write("conf/optimizer/slow.yaml", "defaults: [adam, _self_]\nlearning_rate: 1e-5")
    assert options(config("optimizer=slow")["optimizer"]) == options(
        config("optimizer.learning_rate=1e-5")["optimizer"]
    )


def test_a_file_hidden_by_a_built_in_choice_is_refused():
    write("conf/model/mlp.yaml", "_target_: mine.build")
    with pytest.raises(ConfigError, match=r"mlp\.yaml has the name of a built-in"):
        config()
    assert config("model=cnn")["model"]["kind"] == "cnn"


@pytest.mark.parametrize(
    "path", ["data(1).npz", "é #2.npz", "a=b.npz", "[x].npz", "a,b.npz", "007", "~draft.npz"]
)
def test_paths_are_taken_as_typed(path):
    assert config("data=npz", f"data.path={path}")["data"]["path"] == str(Path.cwd() / path)


def test_a_tilde_means_home():
    assert config("output_dir=~/runs")["output_dir"] == str(Path.home() / "runs")


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("1h30m", 5400), ("2.5s", 2.5), ("01:00:30", 3630)]
)
def test_durations(text, seconds):
    assert config(f"train.max_time={text}")["train"]["max_time"] == seconds


def test_interpolations_see_the_overrides():
    assert config("seed=3", "data.split_seed=${seed}")["data"]["split_seed"] == 3


def test_a_stored_config_can_start_a_new_run():
    stored = planned(
        config("optimizer=sgd", "transforms=[noise,value]", "roles.a.clip=norm", "loss=[mse,mae]"),
        None,
    )
    write("old/saved.yaml", to_yaml(stored))
    again = Composer([Path("old")], "saved").request(parse(["clip=value"])).config
    assert flatten(again) == flatten(stored) | flatten({"clip": config("clip=value")["clip"]})


def test_it_works_inside_another_hydra_application():
    with hydra.initialize_config_dir(str(Path.cwd()), version_base="1.3"):
        assert config("seed=4")["seed"] == 4
        assert hydra.compose(overrides=["+theirs=1"]) == {"theirs": 1}


@pytest.mark.parametrize("experiment", choices("experiment"))
def test_every_preset_composes(experiment):
    assert config(f"experiment={experiment}") != config()


GROUPS = ["loss", "optimizer", "schedule", "clip", "transforms", "penalties", "constraints"]


@pytest.mark.parametrize(("group", "kind"), [(g, kind) for g in GROUPS for kind in choices(g)])
def test_every_key_has_a_type_and_reaches_code(group, kind):
    node = Catalog().option(group, kind)
    if node["_target_"]:
        assert set(options(node)) <= set(KEYS[group])
        the_runners = {"match", "exclude", "exempt_last_layer", "warmup", "weight", "weight_decay"}
        the_runners |= {"ignore_class", "lazy"}
        assert set(options(node)) - the_runners <= set(
            inspect.signature(locate(node, group)).parameters
        )


@pytest.mark.parametrize(
    "line",
    [
        "schedule.warmup=5000",
        "schedule=cosine schedule.steps=100",
        "optimizer=sgd optimizer.nesterov=true",
        "early_stopping.min_delta=0.1",
    ],
)
def test_a_setting_that_does_less_than_it_seems_gets_a_warning(line, caplog):
    planned(config("schedule=cosine", "no_decay=bias", "roles.model.optimizer=adamw"), None)
    assert not caplog.records
    planned(config(*line.split()), None)
    assert len(caplog.records) == 1


def test_a_tasks_default_reaches_a_users_builder_only_if_it_takes_it():
    write("net.py", "def build(): return None\ndef wide(hidden): return hidden")

    def built(*more):
        return bound(config("task=triplet", "model=file", *more)["model"], "model")()

    assert built("model.path=net.py") is None
    assert built("model.path=net.py:wide") == [256, 256]
    with pytest.raises(ConfigError, match="takes no hidden"):
        built("model.path=net.py", "model.hidden=[3]")


@pytest.mark.parametrize("words", [["model=wide"], ["model=mine", "+model.kind=cnn"]])
def test_an_argument_called_kind_is_refused_and_picks_no_other_model(words):
    write("conf/model/wide.yaml", "{_target_: net.build, kind: deep}")
    write("conf/model/mine.yaml", "{_target_: net.build}")
    with pytest.raises(ConfigError, match=r"kind\. The key kind names a choice"):
        request(*words)
