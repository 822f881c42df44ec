import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from runner.store import table
from runner.store.table import ParquetLog


def numbers(folder, start=0):
    rows = ParquetLog(folder).read(start)
    return [] if rows is None else rows["n"].to_pylist()


@given(st.lists(st.tuples(st.integers(1, 12), st.floats(0, 1)), max_size=6))
def test_appending_and_truncating_behave_like_a_list(sittings):
    with tempfile.TemporaryDirectory() as name, mock.patch.object(table, "SEGMENT_ROWS", 4):
        folder, expected = Path(name), []
        for sitting, (count, kept) in enumerate(sittings):
            del expected[round(kept * len(expected)) :]
            writer = ParquetLog(folder)
            writer.truncate(len(expected))
            assert numbers(folder) == expected
            new = 100 * sitting + np.arange(count)
            for part in np.array_split(new, min(count, 2)):
                writer.append({"n": part})
            writer.flush()
            expected += new.tolist()
            assert (len(writer), numbers(folder), numbers(folder, 5)) == (
                len(expected),
                expected,
                expected[5:],
            )
