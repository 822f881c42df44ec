import math
import re
import sys

import keras
import numpy as np
import pytest
from trials import colour_folders, refusal, resumed, sha, trained

import runner
from runner.models import application, cnn, mlp, nature_cnn, resnet
from support import ROOT

PIXELS = np.random.default_rng(0).integers(0, 256, (2, 32, 32, 3)).astype(np.float32)
IMAGES = ("data=images", "data.path=pictures", "data.size=32")
MOBILENET = ("model=application", "model.name=MobileNet", "model.alpha=0.25")


def parameters(model):
    return sum(math.prod(weight.shape) for weight in model.trainable_weights)


def mobilenet(**options):
    """With weights that differ from any fresh one's, statistics included."""
    model = keras.applications.MobileNet(weights=None, alpha=0.25, **options)
    random = np.random.default_rng(1)
    model.set_weights([w + random.uniform(0, 0.1, w.shape) for w in model.get_weights()])
    return model


def test_models_import_nothing_from_the_runner():
    files = list((ROOT / "models").glob("*.py"))
    assert len(files) > 3
    assert not [f for f in files if re.search(r"(import|from) (runner|\.\.)", f.read_text())]


@pytest.mark.parametrize("build", [mlp.build, cnn.build, resnet.build, nature_cnn.build])
@pytest.mark.parametrize("shape", [(9, 7, 3), (5, 5), (1, 1, 1)])
def test_each_model_ends_in_a_linear_head_sized_for_the_data(build, shape):
    model = build(shape, 4)
    assert model.output_shape == (None, 4)
    assert model.get_layer("head").activation is keras.activations.linear


@pytest.mark.parametrize("shape", [(4, 84, 84), (84, 84, 4), (4, 84, 84, 1)])
def test_nature_cnn_has_the_papers_layers_wherever_the_frames_are(shape):
    kernels = [weight.shape for weight in nature_cnn.build(shape, 6).weights[::2]]
    assert kernels == [(8, 8, 4, 32), (4, 4, 32, 64), (3, 3, 64, 64), (7 * 7 * 64, 512), (512, 6)]


def test_sizes_match_those_worked_out_by_hand_and_published():
    assert parameters(mlp.build((8, 8), 10, hidden=[])) == 64 * 10 + 10
    assert parameters(mlp.build((4,), 2, hidden=[3], batch_norm=True)) == 4 * 3 + 2 * 3 + 3 * 2 + 2
    assert parameters(cnn.build((8, 8, 1), 10)) == 160 + 4640 + 2 * 2 * 32 * 10 + 10
    # He et al. give 0.27 million for ResNet-20.
    assert round(parameters(resnet.build((32, 32, 3), 10, blocks=3)) / 1e6, 2) == 0.27


def test_a_resnet_whose_blocks_add_nothing_still_passes_its_input_on():
    keras.utils.set_random_seed(0)
    model = resnet.build((4, 4, 3), 2, filters=[5], blocks=2, batch_norm=False)
    for weight in model.weights:
        if weight.path.startswith("stage"):
            weight.assign(np.zeros(weight.shape))
    x = PIXELS[:, :4, :4]
    features = np.maximum(model.get_layer("stem")(x), 0).mean(axis=(1, 2))
    np.testing.assert_allclose(model(x), model.get_layer("head")(features), rtol=1e-4)


@pytest.mark.slow
def test_a_resnet_learns_from_a_folder():
    colour_folders()
    run = trained(*IMAGES[:2], "model=resnet", "model.filters=[4,8]", steps=100)
    assert run.summary["metrics"]["val/accuracy"] == 1


@pytest.mark.parametrize("channels", [1, 3])
def test_every_application_gets_the_input_that_its_own_preprocessing_gives(channels):
    families = {(make := application.find(name)).__module__: make for name in application.names()}
    assert len(families) > 10
    pixels, inputs = PIXELS[..., :channels], keras.Input((32, 32, channels))
    for module, make in families.items():
        ours = keras.Model(inputs, application.as_expected(inputs, make))(pixels / 255)
        theirs = sys.modules[module].preprocess_input(pixels * np.ones(3, np.float32))
        np.testing.assert_allclose(ours, theirs, atol=1e-3, err_msg=module)


@pytest.mark.parametrize(
    ("file", "top"), [("a.weights.h5", False), ("a.keras", True), ("a.h5", True)]
)
def test_an_application_starts_from_a_file_saved_with_or_without_its_top(file, top):
    saved = mobilenet(include_top=top, input_shape=(32, 32, 3))
    saved.save_weights(file) if "weights" in file else saved.save(file)
    body = application.build((32, 32, 3), 2, "mobilenet", file, alpha=0.25).layers[-2]
    assert len(body.weights) > 100
    for ours, theirs in zip(body.get_weights(), saved.get_weights(), strict=False):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.exhaustive
def test_a_frozen_application_resumes_and_loads_after_its_weights_file_is_gone(project):
    colour_folders(each=5)
    saved = mobilenet(include_top=False, input_shape=(32, 32, 3), pooling="avg")
    saved.save_weights("a.weights.h5")
    tuned = (*IMAGES, *MOBILENET, "model.weights=a.weights.h5", "compile=eager")
    tuned += ("groups.body.exclude=^head", "groups.body.frozen=true")
    whole, part = trained(*tuned, steps=2), trained(*tuned, steps=1)
    (project / "a.weights.h5").unlink()

    assert sha(resumed(part, "train.steps=2")) == sha(whole)
    model = runner.load(part)
    features = saved(keras.applications.mobilenet.preprocess_input(PIXELS.copy()))
    expected = model.get_layer("application").get_layer("head")(features)
    np.testing.assert_allclose(model(PIXELS), expected, rtol=1e-3)


@pytest.mark.parametrize(
    ("overrides", "says"),
    [
        (["model.name=ResNet5"], "Choose from: ResNet50"),
        (["model.name=VGG16"], "Remove model.alpha"),
        (["model.weights=absent.h5"], "there is no file"),
        (["model.weights=other.weights.h5"], "doesn't hold weights of"),
        (["data.size=16"], "at least 32x32"),
    ],
)
def test_an_application_that_cannot_be_built_is_refused(overrides, says):
    colour_folders(each=5)
    mlp.build((3,), 2).save_weights("other.weights.h5")
    assert says in refusal(*IMAGES, *MOBILENET, *overrides)


@pytest.mark.parametrize("model", ["cnn", "resnet", "application"])
def test_a_model_for_images_refuses_a_table(model):
    np.savez("a.npz", x_train=PIXELS[0, :, :, 0], y_train=np.arange(32) % 2)
    assert "Use model=mlp" in refusal("data=npz", "data.path=a.npz", f"model={model}")


def test_an_unknown_activation_is_refused():
    assert "rellu" in refusal("model.activation=rellu")
