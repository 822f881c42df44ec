"""Tiny models in the hub's format, and what they compute, written out in NumPy."""

import importlib.util
import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import erf, softmax

WIDTH, HEADS, INNER, POSITIONS = 8, 2, 12, 32
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "!", "win", "cash", "free", "lunch", "late", "call"]
PIECES += ["##s", "##h", "cas", "cafe", "東", "."]
WORDS = ["!", "a", "b", "c", "<end>"]


class Tiny:
    """A one-layer model's files in `folder`, with random weights by their names."""

    def __init__(self, folder, config, shapes, tokenizer):
        from safetensors.numpy import save_file

        random = np.random.default_rng(0)
        self.weights = {k: random.normal(0, 0.6, s).astype(np.float32) for k, s in shapes.items()}
        Path(folder).mkdir()
        save_file(self.weights, f"{folder}/model.safetensors")
        Path(folder, "config.json").write_text(json.dumps(config))
        tokenizer.save(f"{folder}/tokenizer.json")

    def linear(self, name, x, transposed=False):
        kernel = self.weights[f"{name}.weight"]
        return x @ (kernel.T if transposed else kernel) + self.weights[f"{name}.bias"]

    def norm(self, name, x):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-3)
        return x * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]


def attention(q, k, v, causal=False):
    q, k, v = (x.reshape(len(x), HEADS, -1).swapaxes(0, 1) for x in (q, k, v))
    scores = q @ k.swapaxes(1, 2) / np.sqrt(q.shape[-1])
    scores = np.where(np.tri(q.shape[1]), scores, -np.inf) if causal else scores
    return (softmax(scores, -1) @ v).swapaxes(0, 1).reshape(-1, WIDTH)


def with_biases(shapes, axis):
    weights = {f"{name}.weight": shape for name, shape in shapes.items()}
    return weights | {f"{name}.bias": (shape[axis],) for name, shape in shapes.items()}


class Bert(Tiny):
    def __init__(self):
        from tokenizers import BertWordPieceTokenizer

        layer = {f"attention.self.{part}": (WIDTH, WIDTH) for part in ("query", "key", "value")}
        layer |= {"attention.output.dense": (WIDTH, WIDTH), "attention.output.LayerNorm": (WIDTH,)}
        layer |= {"intermediate.dense": (INNER, WIDTH), "output.dense": (WIDTH, INNER)}
        layer |= {"output.LayerNorm": (WIDTH,)}
        shapes = {f"encoder.layer.0.{name}": shape for name, shape in layer.items()}
        shapes = with_biases(shapes | {"embeddings.LayerNorm": (WIDTH,)}, 0)
        for name, rows in {"word": len(PIECES), "position": POSITIONS, "token_type": 2}.items():
            shapes[f"embeddings.{name}_embeddings.weight"] = rows, WIDTH
        config = {"model_type": "bert", "vocab_size": len(PIECES), "num_hidden_layers": 1}
        config |= {"num_attention_heads": HEADS, "hidden_size": WIDTH, "intermediate_size": INNER}
        config |= {"max_position_embeddings": POSITIONS, "hidden_act": "gelu"}
        tokenizer = BertWordPieceTokenizer({piece: i for i, piece in enumerate(PIECES)})
        super().__init__("bert", config | {"layer_norm_eps": 1e-3}, shapes, tokenizer)

    def features(self, ids):
        def linear(name, x):
            return self.linear(f"encoder.layer.0.{name}", x, transposed=True)

        rows = {"word": ids, "position": slice(len(ids)), "token_type": 0}
        x = sum(self.weights[f"embeddings.{k}_embeddings.weight"][at] for k, at in rows.items())
        x = self.norm("embeddings.LayerNorm", x)
        mixed = attention(*(linear(f"attention.self.{p}", x) for p in ("query", "key", "value")))
        x += linear("attention.output.dense", mixed)
        x = self.norm("encoder.layer.0.attention.output.LayerNorm", x)
        inner = linear("intermediate.dense", x)
        x += linear("output.dense", inner * (1 + erf(inner / np.sqrt(2))) / 2)
        mean = self.norm("encoder.layer.0.output.LayerNorm", x).mean(0)
        return (mean - mean.mean()) / mean.std()


class Gpt2(Tiny):
    def __init__(self):
        from tokenizers import Tokenizer, models, pre_tokenizers

        shapes = dict.fromkeys(("h.0.ln_1", "h.0.ln_2", "ln_f"), (WIDTH,))
        shapes |= {"h.0.attn.c_attn": (WIDTH, 3 * WIDTH), "h.0.attn.c_proj": (WIDTH, WIDTH)}
        shapes |= {"h.0.mlp.c_fc": (WIDTH, 4 * WIDTH), "h.0.mlp.c_proj": (4 * WIDTH, WIDTH)}
        tables = {"wte.weight": (len(WORDS), WIDTH), "wpe.weight": (POSITIONS, WIDTH)}
        config = {"model_type": "gpt2", "vocab_size": len(WORDS), "n_layer": 1, "n_head": HEADS}
        config |= {"n_embd": WIDTH, "resid_pdrop": 0.1, "n_positions": POSITIONS}
        config |= {"layer_norm_epsilon": 1e-3, "eos_token_id": 4}
        tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "a"))
        tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        super().__init__("gpt2", config, with_biases(shapes, -1) | tables, tokenizer)

    def logits(self, ids):
        x = self.weights["wte.weight"][ids] + self.weights["wpe.weight"][: len(ids)]
        parts = np.split(self.linear("h.0.attn.c_attn", self.norm("h.0.ln_1", x)), 3, axis=1)
        x += self.linear("h.0.attn.c_proj", attention(*parts, causal=True))
        inner = self.linear("h.0.mlp.c_fc", self.norm("h.0.ln_2", x))
        gate = (1 + np.tanh(np.sqrt(2 / np.pi) * (inner + 0.044715 * inner**3))) / 2
        x += self.linear("h.0.mlp.c_proj", inner * gate)
        return self.norm("ln_f", x) @ self.weights["wte.weight"].T


@pytest.fixture
def extra():
    if not importlib.util.find_spec("keras_hub"):
        pytest.skip("needs the extra hub")


@pytest.fixture
def bert(extra):
    return Bert()


@pytest.fixture
def gpt2(extra):
    return Gpt2()
