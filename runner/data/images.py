"""A folder of images for each class. They stay on disk, and are read as training needs them."""

import hashlib
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from runner import machine, terminal
from runner.data.dataset import Augmentation, Predicts, Source, Split
from runner.data.folders import SPLIT_NAMES, class_name, entries, split_in, walk
from runner.data.image_files import Header, examine, is_image, read_image
from runner.data.lazy import LazyArray, pieces
from runner.errors import ConfigError, listed

log = logging.getLogger(__name__)

_DEFAULT_SIDE, _LARGEST_KEPT_SIDE = 64, 128
# Small files are opened rather than decoded, and threads only get in each other's way there.
_BYTES_WORTH_THREADS = 8192
_BYTES_WORTH_A_NOTICE = 2**28
_FORMATS_READ = "JPEG, PNG, BMP, GIF, WebP and TIFF are read."
_LAYOUT = "Put each class's images in a folder of its own, as in cats/1.jpg and dogs/2.jpg."


# Each split's folder, and its images. Their names are text, since a Path is several times larger.
Folders = dict[str, tuple[Path, list[str]]]


def read(
    path: str,
    size: str | int | Sequence[int] = "auto",
    channels: str | int = "auto",
    flip: bool = False,
    crop: int = 0,
    noise_snr: float | None = None,
    cache: bool = False,
    bits: str | int = "auto",
    class_folders: str = "auto",
    predicts: Predicts | None = None,
    hub: dict[str, Any] | None = None,
) -> Source:
    """Read `data=images`. The parameters are its keys, and how a `hub` model takes images."""
    if predicts == "tokens":
        raise ConfigError("This task takes sequences of tokens, not images. Use data=text.")
    if predicts not in (None, "classes", "flags", "nothing"):
        raise ConfigError("data=images gives a class for each image. Use loss=cross_entropy.")
    folders = _find(Path(path), predicts, class_folders)
    if predicts != "nothing":
        _check_classes(folders)
    headers, digests = _examine(folders)
    shape = _shape(headers, hub["size"] if hub and size == "auto" else size, channels)
    if crop >= min(shape[:2]):
        raise ConfigError(
            f"data.crop={crop} would shift an image of {shape[0]}×{shape[1]} out of view. Lower it."
        )
    deep = bits == "auto" and any(header.bits > 8 for header in headers)
    encoding = {"kind": "images", "shape": list(shape)} | ({"bits": 16} if deep else {})
    encoding |= {"fit": hub["fit"]} if hub else {}
    source = _source(Path(path), folders, digests, encoding, cache)
    if deep:  # A sensor of 10 or 12 bits, or a dim scene, uses a sliver of the range.
        ends = np.array([(piece.min(), piece.max()) for piece in pieces(source.train.x)], float)
        source = replace(source, black=ends.min(), white=ends.max()) if np.ptp(ends) else source
    if (augmentation := Augmentation(flip, crop, noise_snr)) != Augmentation():
        return replace(source, train=replace(source.train, augmentation=augmentation))
    return source


def read_to_score(
    path: str, encoding: dict[str, Any], predicts: Predicts, class_folders: str
) -> Source:
    """Read images in the shape and depth that a trained model takes. They may be of one class."""
    folders = _find(Path(path), predicts, class_folders)
    return _source(Path(path), folders, _examine(folders)[1], encoding, cache=False)


def _source(
    root: Path,
    folders: Folders,
    digests: dict[str, np.ndarray],
    encoding: dict[str, Any],
    cache: bool,
) -> Source:
    classes = {split: np.array([*map(_class_of, names)]) for split, (_, names) in folders.items()}
    has_classes = not any("" in own for own in classes.values())
    splits, fingerprint = {}, {"the list of classes": listed(np.unique(classes["train"]), 50)}
    for split, (folder, names) in folders.items():
        parts, (known, labels) = {}, np.unique(classes[split], return_inverse=True)
        for label, name in enumerate(known.tolist()):
            own = digests[split][labels == label]
            # Runs store these words, and compare them to resume.
            parts[name] = f"{len(own)} pictures, sha256 {_sha256(own.tobytes())}"
        prefix = "" if folder == root else f"{split}/"
        fingerprint |= {f"the folder {prefix}{name or '.'}": text for name, text in parts.items()}
        x = on_disk([f"{folder}/{name}" for name in names], encoding)
        if cache and (needed := int(np.prod(x.shape)) * x.dtype.itemsize) > machine.memory():
            raise ConfigError(
                f"The images of {folder} need {needed / 2**30:.1f} GiB, more memory than is "
                "free. Use data.cache=false."
            )
        x = replace(x, digest=_sha256(repr(parts).encode()))
        examples = Split.of(x[:] if cache else x, classes[split] if has_classes else {})
        splits[split] = replace(examples, hashes=digests[split].view(np.int64)[:, 0])
    return Source.of(splits, white=255, encoding=encoding, fingerprint=fingerprint)


def on_disk(files: Sequence[str | Path], encoding: dict[str, Any]) -> LazyArray:
    """Return the images in these files, unread, in the shape and depth that `encoding` says."""
    shape, bits, size = tuple(encoding["shape"]), encoding.get("bits", 8), _usual_size(files)
    dtype = np.dtype(np.uint8 if bits == 8 else np.float32)

    def image(place: int) -> np.ndarray:
        return read_image(files[place], shape, bits, encoding.get("fit"))

    def images(places: np.ndarray) -> np.ndarray:
        return np.fromiter(_mapped(image, places, size), (dtype, shape), len(places))

    return LazyArray(images, np.arange(len(files)), shape, dtype)


def training_files(path: str, without_classes: bool, class_folders: str) -> list[Path]:
    """Return the file of each training row."""
    folders = _find(Path(path), "nothing" if without_classes else None, class_folders)
    folder, names = folders["train"]
    return [folder / name for name in names]


def list_images(path: Path | str) -> list[Path]:
    """Return an image itself, or the images anywhere under a folder, in order."""
    path = Path(path)
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise ConfigError(f"There is no image or folder {path}.")
    names = list(walk(path))
    if files := [path / name for name in names if is_image(name)]:
        if stray := [name for name in names if not is_image(name)]:
            log.warning("Left out: %s. %s", listed(stray, 5), _FORMATS_READ)
        return files
    raise ConfigError(f"There are no images in {path}. {_FORMATS_READ}")


def _find(root: Path, predicts: Predicts | None, class_folders: str) -> Folders:
    """A task that predicts nothing also takes images that are in no class's folder."""
    classless = predicts == "nothing"
    if not root.is_dir():
        fix = "Unpack it, and give the folder." if root.exists() else "Check data.path."
        raise ConfigError(f"There is no folder {root}. {fix}")
    places = _split_folders(root, classless, class_folders == "auto")
    stray = [name for name, _ in entries(root) if places and root / name not in places.values()]
    places = places or {"train": root}
    folders = {}
    for split, place in places.items():
        names = []
        for name in walk(place):
            if (classless or "/" in name) and is_image(name):
                names.append(name)
            else:
                stray.append(str((place / name).relative_to(root)))
        if names:
            folders[split] = place, names
    if "train" not in folders and classless:
        raise ConfigError(f"There are no images in {places['train']}. {_FORMATS_READ}")
    if "train" not in folders:
        raise ConfigError(f"{places['train']} has no folders of images. {_LAYOUT}")
    if stray:
        whose = "a split's" if classless else "a class's"
        where = "" if classless and places["train"] == root else f" in {whose} folder"
        log.warning("Left out, as they aren't images%s: %s.", where, listed(stray, 5))
    return folders


def _split_folders(root: Path, classless: bool, by_contents: bool) -> dict[str, Path]:
    """Each split's folder, or nothing if the folders under `root` are classes."""
    inside = {
        name: {child for child, is_folder in entries(root / name) if is_folder}
        for name, is_folder in entries(root)
        if is_folder
    }
    lowered = {name.lower(): name for name in inside}
    exact = {s: lowered[n] for s, names in SPLIT_NAMES.items() for n in names if n in lowered}
    hints = [(split, name) for name in inside if by_contents and (split := split_in(name))]
    places = {split: root / name for split, name in (dict(hints) | exact).items()}
    # A class may be called train too, but then it holds images rather than folders.
    if "train" in exact and (inside[exact["train"]] or (classless and len(exact) == len(inside))):
        return places
    if not by_contents:
        return {}
    # Folders that repeat each other's subfolders could be splits of those classes, or classes.
    pairs = itertools.combinations([name for name in inside if len(inside[name]) > 1], 2)
    alike = next(((a, b) for a, b in pairs if len(inside[a] & inside[b]) > 1), None)
    are_splits = len(places) == len(inside) or (alike and len(places) > 1)
    if "train" in places and len(places) == len(hints) and are_splits:
        return places
    if alike and not classless:
        raise ConfigError(
            f"{root} has the folders {listed(inside, 5)}, and {alike[0]} and {alike[1]} both hold "
            f"{listed(sorted(inside[alike[0]] & inside[alike[1]]), 5)}. If the first are splits, "
            "name them train, val and test. If they are the classes, set data.class_folders=top."
        )
    return {}


def _check_classes(folders: Folders) -> None:
    train, classes = folders["train"][0], {*map(_class_of, folders["train"][1])}
    if len(classes) < 2:
        raise ConfigError(f"{train} has only the class {min(classes)}. {_LAYOUT}")
    for folder, names in folders.values():
        if unknown := {*map(_class_of, names)} - classes:
            raise ConfigError(
                f"{folder} has classes that {train} lacks: "
                f"{listed(sorted(unknown))}. Give their folders the same names in both."
            )


def _examine(folders: Folders) -> tuple[set[Header], dict[str, np.ndarray]]:
    """The training images' headers, and for each split a row of bytes that hashes each file.

    Every image is decoded, so that a bad one is named now and not hours into a run.
    """
    errors: dict[str, ConfigError] = {}

    def examined(file: str) -> tuple[Header | None, bytes]:
        try:
            return examine(Path(file))
        except ConfigError as error:
            errors[file] = error
            return None, b""

    headers, digests = {}, {}
    for split, (folder, names) in folders.items():
        size = _usual_size(files := [f"{folder}/{name}" for name in names])
        if len(files) * max(size, _BYTES_WORTH_THREADS) > _BYTES_WORTH_A_NOTICE:
            terminal.say(f"Checking the {len(files):,} images of {folder}…")
        headers[split], hashes = zip(*_mapped(examined, files, size), strict=True)
        digests[split] = np.frombuffer(b"".join(hashes), np.uint8).reshape(-1, 32)
    if errors:
        first, *others = sorted(errors)
        more = f" So too: {listed(others, 5)}." if others else ""
        raise ConfigError(f"{errors[first]}{more}")
    return set(headers["train"]), digests


def _shape(
    headers: set[Header], size: str | int | Sequence[int], channels: str | int
) -> tuple[int, int, int]:
    if isinstance(size, str):
        sizes = {(header.height, header.width) for header in headers}
        kept = len(sizes) == 1 and max(min(sizes)) <= _LARGEST_KEPT_SIDE
        size = min(sizes) if kept else _DEFAULT_SIDE
    height, width = (size, size) if isinstance(size, int) else size
    if isinstance(channels, str):
        channels = max(header.channels for header in headers)
    return height, width, channels


def _usual_size(files: Sequence[str | Path]) -> float:
    sample = [*map(Path, files[:: len(files) // 16 + 1])]
    return sum(file.stat().st_size for file in sample if file.is_file()) / len(sample)


def _mapped(function: Callable[[Any], Any], items: Any, file_size: float) -> Iterator[Any]:
    """As `map`, on several threads if the files are large enough for that to pay."""
    if file_size <= _BYTES_WORTH_THREADS:
        yield from map(function, items)
    else:
        with ThreadPoolExecutor(machine.cores()) as pool:
            for start in range(0, len(items), 1024):  # Each waiting item takes a kilobyte or two.
                yield from pool.map(function, items[start : start + 1024])


def _class_of(name: str) -> str:
    return class_name(name[: max(name.find("/"), 0)])


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
