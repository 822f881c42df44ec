"""`data=text`: each line is an example, whose characters or words become ids."""

import hashlib
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from runner import machine
from runner.data.dataset import WITHOUT_TARGETS, Arrays, Predicts, Source, Split
from runner.data.folders import walk
from runner.data.prepare import hold_out
from runner.errors import ConfigError, listed

log = logging.getLogger(__name__)

Encoding = dict[str, Any]

# Ids 0, 1 and 2: padding, any token that the vocabulary lacks, and a line's start or end.
RESERVED = ("", "\ufffd", "\n")
UNKNOWN, BOUNDARY = 1, 2
# A word runs up to a space or a punctuation mark, and each mark is a word too.
_WORD = r"[^\s!-&(-/:-@\[-^`{-~\u2010-\u2018\u201a-\u2027«»¡¿、。，！？]+|\S"
_TOKENS = {"characters": (".", ""), "words": (_WORD, " ")}
# About what a byte of the file takes as Python's lists of tokens, and then as padded rows.
_MEMORY_PER_BYTE = 50


@dataclass(frozen=True)
class Lines:
    """The lines that aren't blank. `row` counts the blank ones too."""

    texts: list[str]
    row: np.ndarray
    label: np.ndarray

    def take(self, mask: np.ndarray) -> "Lines":
        return Lines([self.texts[i] for i in mask.nonzero()[0]], self.row[mask], self.label[mask])


def read(
    path: str | None = None,
    val_path: str | None = None,
    test_path: str | None = None,
    tokens: str = "characters",
    length: int = 80,
    vocabulary: int = 10_000,
    encoding: str | None = None,
    val_fraction: float = 0.2,
    split_seed: int = 0,
    predicts: Predicts | None = None,
) -> Source:
    whole = lines_in(path, encoding)
    classifies = predicts not in WITHOUT_TARGETS
    if classifies and (len(set(whole.label)) < 2 or predicts in ("numbers", "directions")):
        raise ConfigError(
            "To learn to continue text, use task=sequence. To classify lines, give data.path a "
            "folder with a .txt file or a folder of them for each class, and a loss for classes."
        )
    parts = {"train": whole}
    if val_fraction and not val_path:
        held = _held_out(whole, classifies, val_fraction, split_seed)
        parts = {"train": whole.take(~held), "val": whole.take(held)}
    for name, file in (("val", val_path), ("test", test_path)):
        parts |= {name: lines_in(file, encoding)} if file else {}

    pattern, joiner = _TOKENS[tokens]
    train = [re.findall(pattern, text) for text in parts["train"].texts]
    longest = max(len(re.findall(pattern, text)) for part in parts.values() for text in part.texts)
    fitted = {
        "kind": "text",
        "pattern": pattern,
        "joiner": joiner,
        "vocabulary": _vocabulary(train, vocabulary, tokens),
        "length": min(length, longest + 1),
    }
    splits = {name: encoded(part, fitted, predicts) for name, part in parts.items()}
    return Source(
        splits["train"],
        splits.get("val"),
        splits.get("test"),
        encoding=fitted,
        fingerprint=described(whole),
    )


def read_lines(file: Path, encoding: str | None = None) -> list[str]:
    """Every line, without the spaces at its end, and with accents spelled one way."""
    try:
        text = file.read_text(encoding or "utf-8").removeprefix("\ufeff")
        if "\0" in text:
            raise UnicodeError
    except OSError as error:
        raise ConfigError(f"Can't read {file}: {error.strerror}. Give a text file.") from None
    except UnicodeError:
        raise ConfigError(
            f"{file} is not plain {encoding or 'UTF-8'} text. Save it as that, or name its "
            "encoding, as in data.encoding=cp1252 or data.encoding=utf-16."
        ) from None
    lines = unicodedata.normalize("NFC", text).removesuffix("\n").split("\n") if text else []
    return [line.rstrip() for line in lines]


def lines_in(path: str | None, encoding: str | None = None) -> Lines:
    """Of a file, of a folder's .txt files, or of Python's help. A file's name is its label."""
    if path is None:
        from pydoc_data.topics import topics

        # Many topics repeat others.
        lines = (line.rstrip() for name in sorted(topics) for line in topics[name].split("\n"))
        files = [("", list(dict.fromkeys(lines)))]
    else:
        files = [(label, read_lines(file, encoding)) for label, file in _files(Path(path))]
    texts = [text for _, own in files for text in own]
    labels = np.repeat([label for label, _ in files], [len(own) for _, own in files])
    if not any(texts):
        raise ConfigError(f"{path} has no text. Give a file with an example on each line.")
    return Lines(texts, np.arange(len(texts)), labels).take(np.array([bool(t) for t in texts]))


def line_counts(path: str, encoding: str | None = None) -> dict[Path, int]:
    """Rows count through these files in turn."""
    return {file: len(read_lines(file, encoding)) for _, file in _files(Path(path))}


def encoded(lines: Lines, fitted: Encoding, predicts: Predicts | None) -> Split:
    """Rows of ids that start with the boundary, and are padded with zeros.

    To predict tokens, a line also ends with the boundary. A long one goes on in further rows, each
    starting with the last id of the one before, so that every token is predicted once.
    """
    index = {token: i for i, token in enumerate(fitted["vocabulary"])}
    length, pieces, origins, cut = fitted["length"], [], [], 0
    for place, text in enumerate(lines.texts):
        ids = [BOUNDARY, *(index.get(t, UNKNOWN) for t in re.findall(fitted["pattern"], text))]
        if predicts == "tokens":
            ids.append(BOUNDARY)
            own = [ids[start : start + length + 1] for start in range(0, len(ids) - 1, length)]
        else:
            own, cut = [ids[:length]], cut + (len(ids) > length)
        pieces += own
        origins += [place] * len(own)
    if cut:
        log.warning(
            "%s of %s lines are longer than data.length=%s, and only their start is used.",
            *(f"{count:,}" for count in (cut, len(lines.texts))),
            length,
        )
    x = np.zeros((len(pieces), length + (predicts == "tokens")), np.int32)
    for row, piece in zip(x, pieces, strict=True):
        row[: len(piece)] = piece
    y: Arrays = {} if predicts in WITHOUT_TARGETS else lines.label[origins]
    return replace(Split.of(x, y), row=lines.row[origins])


def described(lines: Lines) -> dict[str, str]:
    """A fingerprint, which saving the file another way doesn't change."""
    digest = hashlib.sha256("\n".join(lines.texts).encode(errors="replace")).hexdigest()
    return {"the text": f"{len(lines.texts):,} lines, sha256 {digest[:16]}"}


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
    if (
        size := sum(file.stat().st_size for _, file in files)
    ) * _MEMORY_PER_BYTE > machine.memory():
        raise ConfigError(
            f"{path} holds {size / 2**20:,.0f} MiB of text, whose tokens need more memory than is "
            "free. Use a part of it."
        )
    plain = (label.encode(errors="backslashreplace").decode() for label, _ in files)
    return [(unicodedata.normalize("NFC", p), f) for p, (_, f) in zip(plain, files, strict=True)]


def _held_out(lines: Lines, by_label: bool, fraction: float, seed: int) -> np.ndarray:
    """Lines that differ only in their spaces stay together, so that none is in both splits."""
    first: dict[str, int] = {}
    copy_of = [first.setdefault("".join(text.split()), i) for i, text in enumerate(lines.texts)]
    originals, groups = np.unique(copy_of, return_inverse=True)
    if len(originals) < 2:
        raise ConfigError(
            "The text has only one distinct line, so none can be held out. Break it into lines, "
            "or set data.val_path or data.val_fraction=0."
        )
    strata = lines.label[originals] if by_label else np.zeros(len(originals), int)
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
