"""A unit is read as HDF5 itself reads it, and never from memory once its file has changed."""

from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr

from icgeom.errors import DamagedUnit
from icgeom.store import RunFolder

DATA = Path(__file__).parents[1] / "data"
SUMS = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


def unit(sums):
    return xr.Dataset({"sums": (("window", "layer", "node"), sums)})


@pytest.mark.parametrize("name", ["format-1-run", "format-2-run", "format-3-run", "format-3-audit/run"])
def test_every_format_reads_as_h5py_reads_it(name):
    folder = RunFolder(DATA / name)
    for key in folder.manifest().units:
        with h5py.File(folder.unit_path(key), locking=False) as file:
            expected = {name: array[()] for name, array in file.items() if not array.is_scale}
        arrays = folder.read(key)
        assert list(arrays) == list(expected)
        for name, array in arrays.items():
            np.testing.assert_array_equal(array, expected[name], strict=True)


def test_a_part_is_the_callers_own(tmp_path):
    folder = RunFolder(tmp_path)
    folder.write("a0", unit(SUMS))
    part = folder.read("a0", "sums", at={"sums": np.s_[-1, ..., 1:3]})["sums"]
    np.testing.assert_array_equal(part, SUMS[-1, :, 1:3], strict=True)
    assert part.flags.owndata
    assert part.flags.writeable


def test_a_unit_that_is_written_again_is_read_anew(tmp_path):
    folder = RunFolder(tmp_path)
    for sums in (SUMS, SUMS.reshape(4, 3, 2), SUMS.astype(np.float16)):
        folder.write("a0", unit(sums))
        np.testing.assert_array_equal(folder.read("a0")["sums"], sums, strict=True)


def test_damage_after_a_read_is_found(tmp_path):
    folder = RunFolder(tmp_path)
    folder.write("a0", unit(SUMS))
    folder.read("a0")
    path = folder.unit_path("a0")
    damaged = tmp_path / "damaged"
    damaged.write_bytes(path.read_bytes().replace(SUMS.tobytes(), SUMS[::-1].tobytes()))
    damaged.replace(path)
    with pytest.raises(DamagedUnit, match="is damaged"):
        folder.read("a0")
