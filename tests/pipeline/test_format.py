"""A folder of each format version opens whole, for good. Never regenerate these folders."""

import json
import shutil
from pathlib import Path

import pytest

import icgeom
from icgeom._store import FORMAT


def assert_holds(now, then, where="summary"):
    """Later releases may add keys and reword sentences, but every number and verdict stays."""
    if isinstance(then, dict):
        for key in then.keys() - {"warnings", "sentence", "reason", "claim", "rule", "measure", "name"}:
            assert_holds(now[key], then[key], f"{where}.{key}")
    elif isinstance(then, list):
        for place, (one, other) in enumerate(zip(now, then, strict=True)):
            assert_holds(one, other, f"{where}[{place}]")
    else:
        assert now == (pytest.approx(then, rel=1e-4, abs=1e-6) if isinstance(then, float) else then), where


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_run_opens_whole(version, tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "data" / f"format-{version}", tmp_path / "run")
    then = json.loads((folder / "summary.json").read_text(encoding="utf-8"))
    results = icgeom.Results(folder)
    results.write_report()
    assert_holds(results.summary, then)
    assert all(results.figure(name).data for name in results.figure_names)
    assert then["causal"]
    assert then["mechanism"]
    numbered = sorted(path.name[:5] for path in folder.glob("figures/fig*.html"))
    assert numbered == [f"fig{number:02}" for number in range(1, 11)]
    assert {claim["figure"] for claim in then["claims"]} <= set(results.figure_names)
