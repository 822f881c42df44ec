"""Finds a model of the Hugging Face hub, and says how its inputs must be prepared.

Only JSON, vocabularies and safetensors are read, so none of its code runs. A run keeps the model's
record, and its checkpoints the weights, so it never needs the hub again. Nothing here needs
TensorFlow.
"""

import functools
import hashlib
import importlib.util
import json
import logging
import sys
from pathlib import Path
from typing import Any

from runner.config import Config
from runner.errors import ConfigError, listed
from runner.runs.run import ORIGIN_FILE
from runner.store.files import read_json
from runner.terminal import expanded

# By `model_type`. Each has been compared with its publisher's library.
_ENCODERS = ("bert", "distilbert", "roberta", "xlm-roberta")
_CAUSAL = ("gpt2", "llama", "qwen2", "qwen3")
_RESNETS = tuple(f"resnet{depth}" for depth in (18, 26, 34, 50, 101, 152))
# KerasHub would ignore any other value of these settings.
_ASSUMED = {
    "position_embedding_type": "absolute",
    "rope_type": "default",
    "rope_scaling": None,
    "attention_bias": False,
    "mlp_bias": False,
    "is_decoder": False,
    "scale_attn_by_inverse_layer_idx": False,
    "quantization_config": None,
}
_PACKAGES = ("keras_hub", "huggingface_hub", "safetensors", "tokenizers")
_DESCRIPTIONS = ("*config.json", "tokenizer.json", "vocab.txt")
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "model-*-of-*.safetensors")
_BILINEAR, _BICUBIC = 2, 3  # As Pillow and the hub's files number them.


def record(node: Config) -> Config:
    """The model's `name`, `revision`, `config`, `type`, and its `text` or `images` preparation."""
    if lacking := [name for name in _PACKAGES if not importlib.util.find_spec(name)]:
        raise ConfigError(
            f"model=hub needs {listed(lacking)}. Install the extra: pip install 'tape-runner[hub]'"
        )
    name, revision = node["name"], node["revision"]
    if "_run_" in node:
        if (kept := read_json(file := Path(node["_run_"], ORIGIN_FILE)))["name"] != name:
            raise ConfigError(f"The run's weights are those of {kept['name']}. Start a new run.")
        if not kept.keys() & {"text", "images"}:
            raise ConfigError(f"{file} is damaged. Restore it from a copy.")
        return kept
    folder = _folder(name, revision, _DESCRIPTIONS)
    found = _digest(folder) if expanded(name).is_dir() else folder.name
    if expanded(name).is_dir() and revision not in (None, found):
        raise ConfigError(f"The weights in {name} have the revision {found}. Set model.revision.")
    try:
        return {"name": name, "revision": found, **_described(folder, name)}
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise ConfigError(f"Can't make sense of the JSON files of {name}: {error!r}.") from None


def weights(node: Config) -> Path:
    """The folder that holds the model's weights, which are downloaded if need be."""
    folder = _folder(node["name"], node["revision"], _WEIGHTS)
    if not any(folder.glob("model*.safetensors")):
        raise ConfigError(
            f"{node['name']} has no model.safetensors here, and other formats can run code. "
            "Choose a model that has one."
        )
    return folder


def _folder(name: str, revision: str | None, patterns: tuple[str, ...]) -> Path:
    return expanded(name) if expanded(name).is_dir() else _download(name, revision, patterns)


@functools.cache
def _download(name: str, revision: str | None, patterns: tuple[str, ...]) -> Path:
    """Without a network, the hub's client answers from its cache."""
    from huggingface_hub import errors, snapshot_download, utils

    logging.getLogger("huggingface_hub.utils._http").setLevel(logging.ERROR)  # It logs each retry.
    if not (sys.stderr.isatty() and patterns == _WEIGHTS):
        utils.disable_progress_bars()
    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=list(patterns)))
    except Exception as error:  # Those of its HTTP client come through too.
        response = getattr(error, "response", getattr(error.__cause__, "response", None))
        status = getattr(response, "status_code", None)
        if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
            which = f"{name} at revision {revision}" if revision else name
            raise ConfigError(
                f"There is no folder or public model {which}. Check model.name, or for a private "
                "or gated model use `hf auth login`."
            ) from None
        raise ConfigError(
            f"Can't download {name} ({type(error.__cause__ or error).__name__}), and it is not in "
            "the cache. Check the network, or give model.name a folder that holds it."
        ) from None
    finally:
        utils.enable_progress_bars()


def _digest(folder: Path) -> str:
    files = sorted(folder.absolute().glob("model*.safetensors"))
    parts = (_file_digest(file, file.stat().st_ctime_ns) for file in files)
    return f"sha256-{hashlib.sha256(b''.join(parts)).hexdigest()[:16]}"


@functools.cache  # A run asks five times as it starts, and the file may have gigabytes.
def _file_digest(file: Path, changed_at: int) -> bytes:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").digest()


def _described(folder: Path, name: str) -> Config:
    if not (config := _json(folder / "config.json")):
        raise ConfigError(f"{name} has no config.json. Give a model saved by transformers or timm.")
    is_timm = "pretrained_cfg" in config
    kind = config.get("architecture" if is_timm else "model_type")
    known = (*_ENCODERS, *_CAUSAL, "vit")
    if kind not in (_RESNETS if is_timm else known):
        raise ConfigError(
            f"{name} has the architecture {kind}, which is not supported. Choose one of "
            f"{listed(known, 20)}, or timm's {listed(_RESNETS)}."
        )
    settings = config | (config.get("rope_parameters") or {})
    for key in (key for key in _ASSUMED if settings.get(key) not in (None, _ASSUMED[key])):
        raise ConfigError(f"{name} sets {key}, which is not supported. Choose another model.")
    if is_timm or kind == "vit":
        images = _timm(config["pretrained_cfg"]) if is_timm else _vit(folder, name)
        return {"config": config, "type": "resnet" if is_timm else kind, "images": images}
    first = _json(folder / "1_Pooling/config.json").get("pooling_mode_cls_token", False)
    text = _text(folder, name, config)
    return {"config": config, "type": kind, "text": text, "pools_first": first}


def _text(folder: Path, name: str, config: Config) -> Config:
    """A causal model's lines get a `start`, and an `end` if they are to be continued."""
    import tokenizers

    try:
        if (folder / "tokenizer.json").exists():
            tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        else:
            lower = _json(folder / "tokenizer_config.json").get("do_lower_case", True)
            tokenizer = tokenizers.BertWordPieceTokenizer(
                str(folder / "vocab.txt"), lowercase=lower
            )
    except Exception:  # It raises nothing narrower.
        raise ConfigError(f"{name} has no tokenizer.json or vocab.txt that can be read.") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    longest = config.get("n_positions") or config["max_position_embeddings"]
    longest -= 2 * ("roberta" in config["model_type"])  # Its positions count from 2.
    text = {"tokenizer": tokenizer.to_str(), "ids": config["vocab_size"], "longest": longest}
    if config["model_type"] not in _CAUSAL:
        return text
    start, end = config.get("bos_token_id"), config["eos_token_id"]
    end = end[0] if isinstance(end, list) else int(end)
    return text | {"start": end if start is None else start, "end": end}


def _timm(given: Config) -> Config:
    resample = _BICUBIC if given["interpolation"] == "bicubic" else _BILINEAR
    fit = {"resample": resample, "crop": given["crop_pct"]}
    return {"size": given["input_size"][1:], "fit": fit, "mean": given["mean"], "std": given["std"]}


def _vit(folder: Path, name: str) -> Config:
    if not (given := _json(folder / "preprocessor_config.json")):
        raise ConfigError(f"{name} has no preprocessor_config.json to say what images it takes.")
    if given.get("do_center_crop"):
        raise ConfigError(f"{name} sets do_center_crop, which is not supported. Choose another.")
    size = given["size"]
    return {
        "size": [size, size] if isinstance(size, int) else [size["height"], size["width"]],
        "fit": {"resample": given.get("resample", _BILINEAR)},
        "mean": given["image_mean"] if given.get("do_normalize", True) else [0, 0, 0],
        "std": given["image_std"] if given.get("do_normalize", True) else [1, 1, 1],
    }


def _json(file: Path) -> dict[str, Any]:
    return dict(json.loads(file.read_bytes())) if file.is_file() else {}


def for_source(config: Config) -> Config | None:
    """How a built-in source must prepare its text or images, if the model is the hub's."""
    node, data = config["model"], str(config["data"].get("_target_"))
    if not node.get("_hub_"):
        return None
    found, is_text = record(node), data.startswith(("runner.data.text.", "runner.data.table."))
    if is_text != ("text" in found):
        takes = "images. Use data=images" if is_text else "text. Use data=csv or data=text"
        raise ConfigError(f"{node['name']} takes {takes}.")
    if config["task"].get("_predicts_") == "tokens" and found["type"] not in _CAUSAL:
        raise ConfigError(
            f"{node['name']} is no causal language model, so it can't continue text. Choose one "
            "such as distilbert/distilgpt2."
        )
    if data.startswith("runner.data.images."):
        return dict(found["images"])
    return dict(found["text"]) if is_text else None
