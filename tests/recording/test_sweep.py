import csv
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import xarray as xr
from synthetic import Typos
from tiny_models import save_tiny_model

import icgeom
from icgeom.recording import engines


@pytest.fixture
def config(small_config, tiny_folder, tmp_path):
    other = save_tiny_model(tmp_path / "other", "gpt2")
    small_config["sweep"] = {"models": [str(tiny_folder), str(other)], "word_sets": ["objects", "verbs"]}
    days = {"graph": "ring:7:3", "words": "weekdays", "length": 200, "prompts": 2, "irregular_orders": 0}
    small_config["tasks"]["days"] = days | {"causal": {"pairs": 3, "ablation_prompts": 0}}
    return small_config


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.mark.slow
def test_a_sweep_equals_its_runs_and_loads_each_model_once(config, tmp_path, monkeypatch):
    loads, load = [], engines.load_model
    monkeypatch.setattr(
        engines, "load_model", lambda options, *rest: loads.append(options.name) or load(options, *rest)
    )
    models = config["sweep"]["models"]
    swept = icgeom.sweep(config, out=tmp_path / "sweep", overrides={"sweep.seeds": [0, 1]})
    icgeom.sweep(config, out=tmp_path / "sweep", overrides={"sweep.seeds": [0, 1]})
    assert loads == models

    config["tasks"].pop("days")
    alone = icgeom.run(config, model=models[1], out=tmp_path / "run", words="verbs", overrides={"seed": 1})
    expected = alone.summary["tasks"]["ring"]["accuracy"]
    stored = xr.load_dataset(swept.path / "table.nc")
    assert stored["accuracy"].sel(model=models[1], task="ring", word_set="verbs", seed=1) == expected
    rows = rows_of(swept.path / "table.csv")
    assert len(rows) == 2 * (2 + 1) * 2
    (row,) = (r for r in rows if (r["model"], r["word_set"], r["seed"]) == (models[1], "verbs", "1"))
    assert float(row["accuracy"]) == expected
    assert "The model learns the 5-node ring" in swept._repr_html_()
    assert swept.results(models[1]).summary["tasks"]["ring+verbs+1"]["accuracy"] == expected


@pytest.mark.slow
def test_a_changed_sweep_keeps_the_earlier_one_whole(small_config, tmp_path):
    first = icgeom.sweep(small_config, out=tmp_path).table
    icgeom.sweep(small_config, out=tmp_path, overrides={"window": 50})
    (earlier,) = (tmp_path / "earlier").iterdir()
    assert (earlier / "table.csv").exists()
    xr.testing.assert_identical(icgeom.SweepResults(earlier).table, first)


def test_one_models_failure_does_not_stop_the_rest(cli, tiny_folder, tmp_path):
    (tmp_path / "=1+1.txt").write_text("ant\nbee\ncat\ndog\nfox\nhen\n")
    (tmp_path / "c.toml").write_text(
        f"[sweep]\nmodels = ['./absent', '{tiny_folder}']\nword_sets = ['=1+1.txt']\n[figures]\nformats = []\n"
        "[tasks.ring]\ngraph = 'ring:5'\nlength = 60\nprompts = 2"
    )
    done = cli("sweep", "c.toml")
    assert done.status == 1
    assert done.err.splitlines()[-1].startswith("error: ./absent failed")
    (row,) = rows_of(tmp_path / "results" / "c" / "table.csv")
    assert (row["model"], row["word_set"]) == (str(tiny_folder), "'=1+1")
    assert cli("report", "results/c").out == done.out


@pytest.fixture
def silent_address():
    """A port that the test holds, and at which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"tcp://127.0.0.1:{held.getsockname()[1]}"


def test_a_missing_extra_is_named(cli, monkeypatch, silent_address):
    monkeypatch.setitem(sys.modules, "distributed", None)
    done = cli("sweep", "quick", "--scheduler", silent_address)
    assert (done.status, "[cluster]" in done.err) == (2, True)


def test_an_unreachable_scheduler_is_named(cli, monkeypatch, silent_address):
    monkeypatch.setattr("icgeom.recording.cluster._CONNECT_SECONDS", 0.1)
    done = cli("sweep", "quick", "--scheduler", silent_address)
    assert done.status == 2
    assert f"No Dask scheduler answers at {silent_address}" in done.err


@pytest.mark.slow
def test_a_cluster_gives_the_local_table_also_with_a_worker_killed(config, tmp_path):
    from distributed import Client

    config["tasks"]["ring"]["prompts"] = 8
    here = icgeom.sweep(config, out=tmp_path / "local", studies=[Typos()])
    local = here.table
    port, dask = free_port(), str(Path(sys.executable).with_name("dask"))
    address, loopback = f"tcp://127.0.0.1:{port}", ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as stack:

        def start(name, *arguments):
            (tmp_path / name).mkdir()
            process = subprocess.Popen([dask, *arguments, *loopback, "--no-dashboard"], cwd=tmp_path / name)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        start("scheduler", "scheduler", "--port", str(port))
        workers = [start(name, "worker", address, "--nthreads", "1", "--no-nanny") for name in ("one", "two")]
        with Client(address, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)

        stored_at_kill, finished = [], threading.Event()

        def kill_in_mid_run():
            while not finished.is_set() and (stored := len(list(tmp_path.glob("killed/models/*/units/*.nc")))) < 10:
                time.sleep(0.005)
            workers[0].kill()
            stored_at_kill.append(stored)

        stack.callback(finished.set)
        threading.Thread(target=kill_in_mid_run).start()
        survived = icgeom.sweep(config, out=tmp_path / "killed", scheduler=address, studies=[Typos()])
    assert 10 <= stored_at_kill[0] < len(list(tmp_path.glob("killed/models/*/units/*.nc")))
    assert not survived.failures
    xr.testing.assert_allclose(survived.table, local, atol=1e-5)
    assert not list(tmp_path.glob("one/**/*.nc"))
    there, expected = (
        [float(row["value"]) for row in rows_of(each.path / "claims.csv") if "typos" in row["id"]]
        for each in (survived, here)
    )
    assert there
    assert there == pytest.approx(expected, abs=1e-4)
