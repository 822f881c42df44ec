"""BERT's tokenizer in TensorFlow's own operations, so that a SavedModel takes raw text."""

import json
from typing import Any

import tensorflow as tf

from runner.data.tokens import HUB_PADDING, tokenized, tokenizer

_BERT = {"normalizer": "BertNormalizer", "pre_tokenizer": "BertPreTokenizer", "model": "WordPiece"}
# All characters but surrogates, and the planes that are unassigned or private.
_CODES = (range(0xD800), range(0xE000, 0x32400), range(0xE0000, 0xE0200))


def word_piece_in(encoding: dict[str, Any] | None) -> dict[str, Any] | None:
    """Return the part of an encoding that has a tokenizer, if that is of BERT's kind."""
    text = tokenized(encoding)
    parts = json.loads(text["tokenizer"]) if text else {}
    kinds = {name: (parts.get(name) or {}).get("type") for name in _BERT}
    return text if kinds == _BERT else None


class WordPieces(tf.Module):
    """From strings to the rows of ids that `tokens.rows_of` gives."""

    def __init__(self, encoding: dict[str, Any]) -> None:
        super().__init__()
        own, self._length = tokenizer(encoding["tokenizer"]), encoding["length"]

        def spaced(character: str) -> str:
            """What it becomes, with spaces where it ends a word. No neighbour bears on that."""
            words = own.pre_tokenizer.pre_tokenize_str(
                own.normalizer.normalize_str(f"a{character}a")
            )
            return " ".join(word for word, _ in words)[1:-1]

        characters = (chr(code) for codes in _CODES for code in codes)
        changed = {old: new for old in characters if (new := spaced(old)) != old}
        pieces = own.get_vocab(with_added_tokens=False)
        self._characters, self._pieces = _table(changed, "\0"), _table(pieces, -1)
        self._longest = max(len(piece.encode()) for piece in pieces)
        self._prefix = own.model.continuing_subword_prefix
        self._longest_word = own.model.max_input_chars_per_word
        self._unknown, self._ends = pieces[own.model.unk_token], own.encode("").ids

    def __call__(self, texts: tf.Tensor) -> tf.Tensor:
        old = tf.strings.unicode_split(texts, "UTF-8")
        new = self._characters.lookup(old.values)
        plain = old.with_values(tf.where(new == "\0", old.values, new))
        words = tf.strings.split(tf.strings.reduce_join(plain, axis=1))
        ids = words.with_values(self._ids(words.values)).merge_dims(1, 2)[:, : self._length - 2]
        first, last = (tf.fill([tf.size(texts), 1], end) for end in self._ends)
        return tf.concat([first, ids, last], 1).to_tensor(HUB_PADDING, shape=[None, self._length])

    def _ids(self, words: tf.Tensor) -> tf.RaggedTensor:
        """Take the longest piece off the front of each word, until none is left or none fits."""
        sizes = tf.range(1, self._longest + 1)

        def take(rest: tf.Tensor, failed: tf.Tensor, ids: tf.Tensor) -> tuple[tf.Tensor, ...]:
            starts = tf.strings.substr(tf.tile(rest[:, None], [1, self._longest]), 0 * sizes, sizes)
            found = self._pieces.lookup(tf.where(tf.shape(ids)[1] > 0, self._prefix, "") + starts)
            size = tf.reduce_max(tf.where((found >= 0) & (starts != ""), sizes, 0), axis=1)
            piece = tf.gather(
                tf.pad(found, [[0, 0], [1, 0]], constant_values=-1), size, batch_dims=1
            )
            failed |= (size == 0) & (rest != "")
            left = tf.strings.length(rest)
            rest = tf.where(failed, "", tf.strings.substr(rest, tf.minimum(size, left), left))
            return rest, failed, tf.concat([ids, piece[:, None]], 1)

        too_long = tf.strings.length(words, "UTF8_CHAR") > self._longest_word
        _, failed, ids = tf.while_loop(
            lambda rest, *_: tf.reduce_any(rest != ""),
            take,
            (tf.where(too_long, "", words), too_long, tf.zeros([tf.size(words), 0], tf.int32)),
            shape_invariants=tuple(map(tf.TensorShape, ([None], [None], [None, None]))),
        )
        unknown = tf.where(failed, self._unknown, -1)[:, None]
        ids = tf.concat([unknown, tf.where(failed[:, None], -1, ids)], 1)
        return tf.ragged.boolean_mask(ids, ids >= 0)


def _table(entries: dict[str, Any], default: Any) -> tf.lookup.StaticHashTable:
    pairs = tf.lookup.KeyValueTensorInitializer(list(entries), list(entries.values()))
    return tf.lookup.StaticHashTable(pairs, default)
