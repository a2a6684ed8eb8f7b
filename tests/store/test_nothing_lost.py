"""Finished results survive a later command that would not give them again."""

import json
import shutil
from pathlib import Path

import pytest

import icgeom
from icgeom.model import Request

DATA = Path(__file__).parents[1] / "data"


class Predicts:
    def claims(self, task):
        yield task.compare("accuracy").claim("own", "It predicts", "accuracy")


class Counts:
    def numbers(self, task):
        return {"own_number": 7}


class AsksTwiceAndNotes:
    def interventions(self, lab):
        for name, layers in ("none", []), ("all", None):
            lab.record(name, [Request([1, 7, 9], [2], [0], 1, [(0, 1)], [7], layers)])
        lab.note("md5", "d41d8cd98f00b204e9800998ecf8427e")

    def numbers(self, task):
        return {"layers_of": {name: task.recorded(name)[0].sums.shape[1] for name in ("none", "all")}}


def kept(folder, name):
    return [file.read_text(encoding="utf-8") for file in folder.glob(f"earlier/*/{name}")]


def test_a_users_results_are_set_aside_when_their_study_is_left_out(run_small, tmp_path, cli):
    folder = run_small(out=tmp_path / "run", prompts=2, studies=[Predicts()]).path
    run_small(out=folder, prompts=2)
    assert ["own.ring" in text for text in kept(folder, "claims.csv")] == [True]
    assert (folder / "prompts" / "ring.jsonl").exists()

    icgeom.Results(folder, studies=[Counts()]).write_report()
    assert len(kept(folder, "summary.json")) == 1  # Nothing was lost by that.
    assert "earlier" in cli("report", folder).err
    summaries = sorted(("own.ring" in text, "own_number" in text) for text in kept(folder, "summary.json"))
    assert summaries == [(False, True), (True, False)]


def test_so_are_they_in_a_sweep(small_config, tmp_path):
    icgeom.sweep(small_config, out=tmp_path, studies=[Predicts()], quiet=True)
    icgeom.SweepResults(tmp_path).write_report()
    assert ["own.ring" in text for text in kept(tmp_path, "claims.csv")] == [True]
    assert ["own.ring" in text for text in kept(next(tmp_path.glob("models/*")), "summary.json")] == [True]


def test_a_finished_audit_outlasts_a_repeat_without_it(run_small, no_report):
    audited = run_small(audit=True, prompts=2).summary["claims"]
    assert audited[0]["audit"]
    assert run_small(prompts=2).summary["claims"] == audited


def test_requests_and_notes_are_not_mistaken_for_each_other(run_small, tmp_path, cli):
    results = run_small(out=tmp_path / "a", prompts=2, studies=[AsksTwiceAndNotes()])
    assert results.summary["tasks"]["ring"]["layers_of"] == {"none": 0, "all": 3}
    shutil.copytree(results.path, tmp_path / "b")
    done = cli("report", "a", "b", "--out", "both")
    assert done.status == 0, done.err


@pytest.mark.parametrize("name", ["format-1-run", "format-2-run", "format-3-audit/run"])
def test_a_run_into_an_older_folder_loses_no_file(name, run_small, tmp_path):
    folder = shutil.copytree(DATA / name, tmp_path / "run")
    before = {file.read_bytes() for file in folder.rglob("*") if file.is_file() and file.name[0] != "."}
    run_small(out=folder, prompts=2)
    assert before <= {file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    (earlier,) = folder.glob("earlier/*/manifest.json")
    stored = json.loads((DATA / name / "summary.json").read_text(encoding="utf-8"))
    assert set(icgeom.Results(earlier.parent).claims) >= {claim["id"] for claim in stored["claims"]}


@pytest.mark.parametrize("name", ["format-1-run", "format-2-run", "format-3-run", "format-3-audit/run"])
def test_a_comparison_takes_every_unit_of_an_older_folder(name):
    from icgeom.store import RunFolder

    manifest = (DATA / name / "manifest.json").read_text(encoding="utf-8")
    stored = {file.stem for file in (DATA / name).glob("units/*.nc") if file.stem in manifest}
    assert set(RunFolder(DATA / name).manifest().units) == stored
