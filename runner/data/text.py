"""`data=text`: each line is an example, whose characters or words become ids."""

import hashlib
import io
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from runner import machine
from runner.data.charsets import decode
from runner.data.dataset import WITHOUT_TARGETS, Arrays, Predicts, Source, Split
from runner.data.folders import class_name, split_in, walk
from runner.data.prepare import hold_out
from runner.data.tokens import (
    RESERVED,
    Encoding,
    boundaries,
    hub_length,
    padded,
    token_ids,
    usual_length,
)
from runner.errors import ConfigError, listed

log = logging.getLogger(__name__)

# A word runs up to a space or a punctuation mark, and each mark is a word too.
_WORD = r"[^\s!-&(-/:-@\[-^`{-~\u2010-\u2018\u201a-\u2027«»¡¿、。，！？]+|\S"
_TOKENS = {"characters": (".", ""), "words": (_WORD, " ")}
# About what a byte of the file takes as Python's lists of tokens, and then as padded rows.
_MEMORY_PER_BYTE = 50
_WINDOW, _HUB_WINDOW = 80, 128


def read(
    path: str | None = None,
    val_path: str | None = None,
    test_path: str | None = None,
    tokens: str = "characters",
    length: int | str = "auto",
    vocabulary: int = 10_000,
    encoding: str | None = None,
    class_folders: str = "auto",
    val_fraction: float = 0.2,
    split_seed: int = 0,
    predicts: Predicts | None = None,
    hub: Encoding | None = None,
) -> Source:
    """Read `data=text`. The parameters are its keys, and the tokenizer of a `hub` model."""
    if hub and (tokens, vocabulary) != ("characters", 10_000):
        raise ConfigError("model=hub has its own tokens. Remove data.tokens and data.vocabulary.")
    whole = lines_in(path, encoding)
    classifies = predicts not in WITHOUT_TARGETS
    if classifies and (len(set(whole.y)) < 2 or predicts in ("numbers", "directions")):
        raise ConfigError(
            "To learn to continue text, use task=sequence. To classify lines, give data.path a "
            "folder with a .txt file or a folder of them for each class, and a loss for classes."
        )
    splits_named = {split_in(label) for label in set(whole.y)} - {None}
    if classifies and class_folders == "auto" and {"train"} < splits_named:
        raise ConfigError(
            f"The classes of {path} would be {listed(sorted(set(whole.y)), 5)}. If those are "
            "splits, give them in data.path, data.val_path and data.test_path. If they are the "
            "classes, set data.class_folders=top."
        )
    parts = {"train": whole}
    if val_fraction and not val_path:
        held = _held_out(whole, classifies, val_fraction, split_seed)
        parts = {"train": whole.take(~held), "val": whole.take(held)}
    for name, file in (("val", val_path), ("test", test_path)):
        parts |= {name: lines_in(file, encoding)} if file else {}

    if hub:
        most = hub["longest"]
        if isinstance(length, str):
            length = hub_length(parts["train"].x, hub) if classifies else min(_HUB_WINDOW, most)
        if length > most:
            raise ConfigError(f"The model reads at most {most} tokens. Lower data.length.")
        fitted = {"kind": "text", **hub, "length": length}
    else:
        fitted = _fitted(parts, tokens, vocabulary, length, classifies)
    splits = {name: encode(part, fitted, predicts) for name, part in parts.items()}
    return Source.of(splits, encoding=fitted, fingerprint=fingerprint(whole))


def _fitted(
    parts: dict[str, Split], tokens: str, vocabulary: int, length: int | str, classifies: bool
) -> Encoding:
    pattern, joiner = _TOKENS[tokens]
    train = [re.findall(pattern, text) for text in parts["train"].x]
    counts = [len(re.findall(pattern, text)) + 1 for part in parts.values() for text in part.x]
    if isinstance(length, str):
        length = usual_length(counts) if classifies else _WINDOW
    return {
        "kind": "text",
        "pattern": pattern,
        "joiner": joiner,
        "vocabulary": _vocabulary(train, vocabulary, tokens),
        "length": min(length, max(counts)),
    }


def read_lines(file: Path, encoding: str | None = None) -> list[str]:
    """Return every line, without the spaces at its end, and with accents spelled one way."""
    try:
        text = decode(file.read_bytes(), str(file), encoding)
    except OSError as error:
        raise ConfigError(f"Can't read {file}: {error.strerror}. Give a text file.") from None
    if "\0" in text:
        raise ConfigError(
            f"{file} is not plain text. Unpack it, or name its encoding, as in "
            "data.encoding=utf-16-le."
        )
    lines = io.StringIO(unicodedata.normalize("NFC", text), newline=None)
    return [line.rstrip() for line in lines]


def lines_in(path: str | None, encoding: str | None = None) -> Split:
    """Read a file, a folder's .txt files, or Python's help, as `x`. A file's name is its `y`.

    Blank lines are left out, but `row` counts them.
    """
    if path is None:
        from pydoc_data.topics import topics

        # Many topics repeat others.
        lines = (line.rstrip() for name in sorted(topics) for line in topics[name].split("\n"))
        files = [("", list(dict.fromkeys(lines)))]
    else:
        files = [(label, read_lines(file, encoding)) for label, file in _files(Path(path))]
    texts = np.array([text for _, own in files for text in own], object)
    labels = np.repeat([label for label, _ in files], [len(own) for _, own in files])
    if not any(texts):
        raise ConfigError(f"{path} has no text. Give a file with an example on each line.")
    return Split.of(texts, labels).take(texts != "")


def line_counts(path: str, encoding: str | None = None) -> dict[Path, int]:
    """Return the number of lines in each file, in the order in which rows count through them."""
    return {file: len(read_lines(file, encoding)) for _, file in _files(Path(path))}


def encode(lines: Split, fitted: Encoding, predicts: Predicts | None) -> Split:
    """Return rows of ids that start with the boundary, and are padded with zeros.

    To predict tokens, a line also ends with the boundary. A long one goes on in further rows, each
    starting with the last id of the one before, so that every token is predicted once.
    """
    length, ids = fitted["length"], token_ids(lines.x, fitted)
    origins = list(range(len(ids)))
    if predicts == "tokens":
        starts = [(i, start) for i, line in enumerate(ids) for start in range(0, len(line), length)]
        ids = [[*line, boundaries(fitted)[1]] for line in ids]
        ids = [ids[i][start : start + length + 1] for i, start in starts]
        origins, length = [i for i, _ in starts], length + 1
    y: Arrays = {} if predicts in WITHOUT_TARGETS else lines.y[origins]
    return replace(Split.of(padded(ids, length, fitted), y), row=lines.row[origins])


def fingerprint(lines: Split) -> dict[str, str]:
    """Return a fingerprint, which saving the file another way doesn't change."""
    digest = hashlib.sha256("\n".join(lines.x).encode(errors="replace")).hexdigest()
    return {"the text": f"{len(lines.x):,} lines, sha256 {digest[:16]}"}


def _files(path: Path) -> list[tuple[str, Path]]:
    if not path.is_dir():
        if not path.is_file():
            raise ConfigError(f"There is no file or folder {path}. Check its path.")
        files = [(path.stem, path)]
    else:
        names = list(walk(path))
        texts = [n for n in names if n.lower().endswith(".txt") and (path / n).is_file()]
        if not texts:
            raise ConfigError(f"{path} has no .txt files. Give one file, or a folder of those.")
        if stray := sorted({*names} - {*texts}):
            log.warning("Left out, as they aren't .txt files: %s.", listed(stray, 5))
        files = [(n.partition("/")[0] if "/" in n else n[:-4], path / n) for n in texts]
    size = sum(file.stat().st_size for _, file in files)
    if size * _MEMORY_PER_BYTE > machine.memory():
        raise ConfigError(
            f"{path} holds {size / 2**20:,.0f} MiB of text, whose tokens need more memory than is "
            "free. Use a part of it."
        )
    return [(class_name(label), file) for label, file in files]


def _held_out(lines: Split, by_label: bool, fraction: float, seed: int) -> np.ndarray:
    """Lines that differ only in their spaces stay together, so that none is in both splits."""
    first: dict[str, int] = {}
    copy_of = [first.setdefault("".join(text.split()), i) for i, text in enumerate(lines.x)]
    originals, groups = np.unique(copy_of, return_inverse=True)
    if len(originals) < 2:
        raise ConfigError(
            "The text has only one distinct line, so none can be held out. Break it into lines, "
            "or set data.val_path or data.val_fraction=0."
        )
    strata = lines.y[originals] if by_label else np.zeros(len(originals), int)
    return hold_out(strata, fraction, seed)[groups]


def _vocabulary(lines: Sequence[list[str]], size: int, tokens: str) -> list[str]:
    """The commonest first. A word that comes only once is left to stand for unseen ones."""
    counts = Counter(token for line in lines for token in line if token not in RESERVED)
    least = 2 if tokens == "words" else 1
    kept = sorted((t for t in counts if counts[t] >= least), key=lambda t: (-counts[t], t))
    if not kept:
        raise ConfigError(
            "No word comes twice in the training lines. Give more text, or use "
            "data.tokens=characters."
        )
    return [*RESERVED, *kept[:size]]
