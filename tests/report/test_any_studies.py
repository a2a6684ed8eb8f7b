"""The report and a sweep's table know no study."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import icgeom
from icgeom.analysis import Estimate

DATA = Path(__file__).parents[1] / "data"

pytestmark = pytest.mark.usefixtures("no_built_in_studies")


@pytest.mark.parametrize(("kind", "opened"), [("run", icgeom.Results), ("sweep", icgeom.SweepResults)])
def test_a_report_needs_no_study(kind, opened, tmp_path, cli):
    folder = shutil.copytree(DATA / f"format-2-{kind}", tmp_path / kind)
    assert cli("report", folder).status == 0
    assert "shuffled fit" in opened(folder)._repr_html_()


def test_any_studys_numbers_reach_a_sweeps_table(tmp_path):
    class Mine:
        def numbers(self, task):
            some = {"rare": np.float32(2)} if "verbs" in task.name else {}
            return {"a/b": {"c d": Estimate(1, 0, 3), "list": [1]}, "model": 7, "text": "x", "is_so": True, **some}

    swept = icgeom.SweepResults(shutil.copytree(DATA / "format-1-sweep", tmp_path / "sweep"), [Mine()])
    swept.write_report()
    table, rows = xr.load_dataset(swept.path / "table.nc"), pd.read_csv(swept.path / "table.csv")
    expected = {"a_b_c_d": 1, "a_b_c_d_low": 0, "a_b_c_d_high": 3, "model_": 7, "is_so": 1}
    assert {name: table[name].mean() for name in expected} == rows[list(expected)].mean().to_dict() == expected
    assert table["rare"].sel(model="tiny").values.ravel() == pytest.approx([np.nan, 2], nan_ok=True)
    assert (set(rows.text), rows.rare.count(), "a_b_list" in rows) == ({"x"}, 2, False)
