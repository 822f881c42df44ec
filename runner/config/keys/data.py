"""The keys of data sources."""

from typing import Any

from runner.config import rules as r
from runner.config.keys.key import Key, Keys

_SIDE = r.whole(1, 4096)


def _height_and_width(value: Any) -> list[int]:
    height, width = r.list_of(_SIDE).convert(value)
    return [height, width]


KEYS: Keys = {
    "path": Key(r.PATH | r.NULL, "The file or folder to read.", resumable=True, always=True),
    "val_path": Key(r.PATH | r.NULL, "Validation data of your own.", resumable=True),
    "test_path": Key(r.PATH | r.NULL, "Test data, which is scored at the end.", resumable=True),
    "val_fraction": Key(
        r.BELOW_ONE,
        "The share held out where the source has no validation split. 0 trains without one.",
        forkable=False,
        always=True,
    ),
    "split_seed": Key(
        r.whole(0), "Picks that share. `seed` doesn't change it.", forkable=False, always=True
    ),
    "normalize": Key(
        r.FLAG,
        "Scales images to [0, 1], and standardises other features and numeric targets by the "
        "training split.",
        always=True,
    ),
    "group_duplicates": Key(
        r.FLAG,
        "Copies of an example stay on one side of that split, unless the features take so few "
        "values that chance explains them. Copies of a line of text always do. `false` also "
        "accepts streams whose splits trade examples, as when cut from a reshuffle.",
        forkable=False,
        always=True,
        older=False,
    ),
    "class_weight": Key(
        r.one_of("none", "balanced") | r.list_of(r.NON_NEGATIVE) | r.mapping_to(r.NON_NEGATIVE),
        "Multiplies the training loss by class, as in `Model.fit`: a list in sorted order, or "
        "`{cat:5}` with 1 for the others. `balanced` gives each class the same total.",
        always=True,
        older="none",
    ),
    "read_ahead": Key(
        r.one_of("auto", "all") | r.COUNT,
        "For a dataset or generator of your own: how many examples are read before training, to "
        "describe the data. `all` reads it once, into memory, and treats it as arrays.",
        forkable=False,
        always=True,
        older="all",
    ),
    "size": Key(
        r.one_of("auto") | _SIDE | r.Rule("[height,width]", _height_and_width, is_open=False),
        "Images are stretched to this. `auto` keeps the size if all training images share one of "
        "at most 128 pixels a side, and is 64 otherwise.",
    ),
    "channels": Key(r.one_of("auto", 1, 3), "`auto` is 1 if all training files are grey."),
    "flip": Key(r.FLAG, "Mirrors half of the training images, left to right."),
    "crop": Key(r.whole(0), "Pads by this many pixels, and cuts a random window of the old size."),
    "noise_snr": Key(
        r.number("decibels from -100 to 200", lambda x: -100 <= x <= 200) | r.NULL,
        "Adds Gaussian noise at this signal-to-noise ratio. The signal is the mean square pixel.",
    ),
    "cache": Key(r.FLAG, "Keeps resized images in memory: faster, with the same weights."),
    "bits": Key(
        r.one_of("auto", 8),
        "`auto` keeps every level of 16-bit and float images, and scales them by the range of the "
        "training images. 8 rounds them to 256 levels.",
        older=8,
    ),
    "class_folders": Key(
        r.one_of("auto", "top"),
        "`auto` takes folders such as `training_set` for splits, and refuses a layout that could "
        "be either. With `top` they are classes, but for image folders named just `train`, `val` "
        "and `test`.",
        older="top",
    ),
    "tokens": Key(r.one_of("characters", "words"), "Punctuation marks are words. Case is kept."),
    "length": Key(
        r.one_of("auto") | r.whole(2, 2**16),
        "The most tokens that the model reads at once. `auto` is 80 to continue text. To classify, "
        "it is the longest line, up to four times the length that 99% of lines stay within.",
        older_default=80,
    ),
    "vocabulary": Key(r.COUNT, "How many of the commonest tokens get an id. The rest share one."),
}
