"""A folder of pictures for each class. They stay on disk, and are read as training needs them."""

import hashlib
import logging
import threading
import unicodedata
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from runner import machine, terminal
from runner.data.dataset import Augmentation, Predicts, Source, Split
from runner.data.folders import entries, walk
from runner.data.pictures import examine, is_picture, read_picture
from runner.data.stored import Stored
from runner.errors import ConfigError, listed

log = logging.getLogger(__name__)

_SPLITS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
_DEFAULT_SIDE, _LARGEST_KEPT_SIDE = 64, 128
# Small files are opened rather than decoded, and threads only get in each other's way there.
_BYTES_WORTH_THREADS = 8192
_BYTES_WORTH_A_NOTICE = 2**28
_FORMATS_READ = "JPEG, PNG, BMP, GIF, WebP and TIFF are read."
_LAYOUT = "Put each class's pictures in a folder of its own, as in cats/1.jpg and dogs/2.jpg."


@dataclass
class _Folder:
    """One split's pictures. Names are text relative to `path`: a Path is several times larger."""

    path: Path
    names: list[str]
    shapes: set[tuple[int, int, int]] = field(default_factory=set)
    digests: dict[str, str] = field(default_factory=dict)
    threads: int = 1


def read(
    path: str,
    size: str | int | Sequence[int] = "auto",
    channels: str | int = "auto",
    flip: bool = False,
    crop: int = 0,
    noise_snr: float | None = None,
    cache: bool = False,
    predicts: Predicts | None = None,
) -> Source:
    if predicts == "tokens":
        raise ConfigError("This task takes sequences of tokens, not pictures. Use data=text.")
    if predicts not in (None, "classes", "flags", "nothing"):
        raise ConfigError("data=images gives a class for each picture. Use loss=cross_entropy.")
    folders = _find(Path(path), predicts)
    if predicts != "nothing":
        _check_classes(folders)
    _examine(list(folders.values()))
    shape = _shape(folders["train"].shapes, size, channels)
    if crop >= min(shape[:2]):
        raise ConfigError(
            f"data.crop={crop} would shift a picture of {shape[0]}×{shape[1]} out of view. "
            "Lower it."
        )
    source = _source(Path(path), folders, shape, cache)
    if (augmentation := Augmentation(flip, crop, noise_snr)) != Augmentation():
        return replace(source, train=replace(source.train, augmentation=augmentation))
    return source


def read_to_score(path: str, shape: Sequence[int], predicts: Predicts | None = None) -> Source:
    """Pictures in the shape that a trained model takes. They may be of a single class."""
    folders, (height, width, channels) = _find(Path(path), predicts), shape
    _examine(list(folders.values()))
    return _source(Path(path), folders, (height, width, channels), cache=False)


def _source(
    root: Path, folders: dict[str, _Folder], shape: tuple[int, int, int], cache: bool
) -> Source:
    splits = {name: _split(folder, shape, cache) for name, folder in folders.items()}
    if any("" in folder.digests for folder in folders.values()):  # Some pictures have no class.
        splits = {name: replace(split, y={}) for name, split in splits.items()}
    fingerprint = {"the list of classes": listed(folders["train"].digests, limit=50)}
    for name, folder in folders.items():
        prefix = "" if folder.path == root else f"{name}/"
        fingerprint |= {f"the folder {prefix}{c or '.'}": d for c, d in folder.digests.items()}
    return Source(
        splits["train"],
        splits.get("val"),
        splits.get("test"),
        white=255,
        encoding={"kind": "images", "shape": list(shape)},
        fingerprint=fingerprint,
    )


def training_files(path: str, without_classes: bool) -> list[Path]:
    """The file of each row."""
    folder = _find(Path(path), "nothing" if without_classes else None)["train"]
    return [folder.path / name for name in folder.names]


def picture_files(path: Path | str) -> list[Path]:
    """A picture itself, or the pictures anywhere under a folder, in order."""
    path = Path(path)
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise ConfigError(f"There is no picture or folder {path}.")
    names = list(walk(path))
    if files := [path / name for name in names if is_picture(name)]:
        if stray := [name for name in names if not is_picture(name)]:
            log.warning("Left out: %s. %s", listed(stray, 5), _FORMATS_READ)
        return files
    raise ConfigError(f"There are no pictures in {path}. {_FORMATS_READ}")


def _find(root: Path, predicts: Predicts | None) -> dict[str, _Folder]:
    """A task that predicts nothing also takes pictures that are in no class's folder."""
    loose = predicts == "nothing"
    if not root.is_dir():
        fix = "Unpack it, and give the folder." if root.exists() else "Check data.path."
        raise ConfigError(f"There is no folder {root}. {fix}")
    visible = entries(root)
    inside = {name.lower(): name for name, is_folder in visible if is_folder}
    places = {s: root / inside[n] for s, names in _SPLITS.items() for n in names if n in inside}
    # A class may be called train too, but then it holds pictures rather than folders.
    if "train" in places and (
        any(is_folder for _, is_folder in entries(places["train"]))
        or (loose and len(places) == len(inside))
    ):
        stray = [name for name, _ in visible if root / name not in places.values()]
    else:
        places, stray = {"train": root}, []
    folders = {}
    for split, place in places.items():
        names = []
        for name in walk(place):
            if (loose or "/" in name) and is_picture(name):
                names.append(name)
            else:
                stray.append(str((place / name).relative_to(root)))
        if names:
            folders[split] = _Folder(place, names)
    if "train" not in folders and loose:
        raise ConfigError(f"There are no pictures in {places['train']}. {_FORMATS_READ}")
    if "train" not in folders:
        raise ConfigError(f"{places['train']} has no folders of pictures. {_LAYOUT}")
    if stray:
        whose = "a split's" if loose else "a class's"
        where = "" if loose and places["train"] == root else f" in {whose} folder"
        log.warning("Left out, as they aren't pictures%s: %s.", where, listed(stray, 5))
    return folders


def _check_classes(folders: dict[str, _Folder]) -> None:
    train = folders["train"]
    classes = {_class_of(name) for name in train.names}
    if len(classes) < 2:
        raise ConfigError(f"{train.path} has only the class {min(classes)}. {_LAYOUT}")
    for folder in folders.values():
        if unknown := {_class_of(name) for name in folder.names} - classes:
            raise ConfigError(
                f"{folder.path} has classes that {train.path} lacks: "
                f"{listed(sorted(unknown))}. Give their folders the same names in both."
            )


def _examine(folders: list[_Folder]) -> None:
    """Decode every picture once, so that a bad one is named now and not hours into a run."""
    faults: list[tuple[Path, ConfigError]] = []
    for folder in folders:
        sample = [folder.path / name for name in folder.names[:: len(folder.names) // 16 + 1]]
        size = sum(file.stat().st_size for file in sample if file.is_file()) / len(sample)
        folder.threads = machine.cores() if size > _BYTES_WORTH_THREADS else 1
        if len(folder.names) * max(size, _BYTES_WORTH_THREADS) > _BYTES_WORTH_A_NOTICE:
            terminal.say(f"Checking the {len(folder.names):,} pictures of {folder.path}…")
        faults += _examine_folder(folder)
    if faults:
        first, *others = sorted(faults, key=lambda fault: fault[0])
        more = f" So too: {listed((file for file, _ in others), 5)}." if others else ""
        raise ConfigError(f"{first[1]}{more}")


def _examine_folder(folder: _Folder) -> list[tuple[Path, ConfigError]]:
    faults = []
    digests = np.zeros((len(folder.names), 32), np.uint8)

    def look_at(index: int) -> None:
        file = folder.path / folder.names[index]
        try:
            if not file.is_file():  # A link to nothing, or a pipe, which would block.
                raise OSError(0, "it is not a file")
            with file.open("rb") as content:
                digests[index] = list(hashlib.file_digest(content, "sha256").digest())
                content.seek(0)
                folder.shapes.add(examine(content, file))
        except OSError as error:
            faults.append((file, ConfigError(f"Can't read {file}: {error.strerror}. Remove it.")))
        except ConfigError as error:
            faults.append((file, error))

    _for_each(look_at, len(digests), folder.threads)
    classes, labels = np.unique([_class_of(name) for name in folder.names], return_inverse=True)
    for label, name in enumerate(classes.tolist()):
        own = digests[labels == label]
        folder.digests[name] = f"{len(own)} pictures, sha256 {_sha256(own.tobytes())}"
    return faults


def _shape(
    shapes: set[tuple[int, int, int]], size: str | int | Sequence[int], channels: str | int
) -> tuple[int, int, int]:
    if isinstance(size, str):
        sizes = {shape[:2] for shape in shapes}
        kept = len(sizes) == 1 and max(min(sizes)) <= _LARGEST_KEPT_SIDE
        size = min(sizes) if kept else _DEFAULT_SIDE
    height, width = (size, size) if isinstance(size, int) else size
    return height, width, channels if isinstance(channels, int) else max(s[2] for s in shapes)


def _split(folder: _Folder, shape: tuple[int, int, int], cache: bool) -> Split:
    def pictures(places: np.ndarray) -> np.ndarray:
        batch = np.empty((len(places), *shape), np.uint8)

        def fill(index: int) -> None:
            batch[index] = read_picture(f"{folder.path}/{folder.names[places[index]]}", shape)

        _for_each(fill, len(places), folder.threads)
        return batch

    digest = _sha256(repr(folder.digests).encode())
    x = Stored(pictures, np.arange(len(folder.names)), shape, np.dtype(np.uint8), digest)
    if cache and (needed := int(np.prod(x.shape))) > machine.memory():
        raise ConfigError(
            f"The pictures of {folder.path} need {needed / 2**30:.1f} GiB, more memory than is "
            "free. Use data.cache=false."
        )
    return Split.of(x[:] if cache else x, np.array([_class_of(name) for name in folder.names]))


def _for_each(function: Callable[[int], None], count: int, threads: int) -> None:
    stop = threading.Event()

    def share(first: int) -> None:
        for index in range(first, count, threads):
            if not stop.is_set():
                function(index)

    if threads == 1:
        share(0)
    else:
        with ThreadPoolExecutor(threads) as pool:
            try:
                list(pool.map(share, range(threads)))
            finally:
                stop.set()  # Or Ctrl-C would wait for every picture.


def _class_of(name: str) -> str:
    """The same on macOS, which spells accents apart, and where a name isn't UTF-8."""
    folder = name[: max(name.find("/"), 0)].encode("utf-8", "surrogateescape")
    return unicodedata.normalize("NFC", folder.decode("utf-8", "backslashreplace"))


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
