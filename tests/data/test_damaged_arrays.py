"""Training data, demonstrations and examples to predict on share one reader of arrays."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pytest

from runner import ConfigError
from runner.data import npz
from runner.deploy import inputs


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA])
def test_whichever_byte_is_damaged_no_wrong_array_is_read(method):
    with zipfile.ZipFile(whole := io.BytesIO(), "w", method) as file, file.open("x.npy", "w") as x:
        np.save(x, np.arange(3))
    for place in range(whole.tell()):
        damaged = bytearray(whole.getvalue())
        damaged[place] ^= 0x1F
        Path("a.npz").write_bytes(damaged)
        try:
            arrays, _ = npz.arrays_in("a.npz", ["x"], "")
        except ConfigError:
            continue
        assert all(array.tolist() == [0, 1, 2] for array in arrays.values())


@pytest.mark.parametrize("name", ["x.npy", "x.npz"])
@pytest.mark.parametrize("shape", [(10**15,), (10**30,), "{[]: 1}", "(1,"])
def test_a_header_that_makes_no_sense_is_refused(name, shape):
    header = f"{{'descr': '<f8', 'fortran_order': False, 'shape': {shape}}}".encode()
    Path("x.npy").write_bytes(b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header)
    with zipfile.ZipFile("x.npz", "w") as archive:
        archive.write("x.npy")
    with pytest.raises(ConfigError, match=r"np\.save"):
        inputs.read(Path(name), None, {}, ())
