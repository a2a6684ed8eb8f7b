"""Nothing of the user's is lost, and a used folder reports what a fresh one would."""

import json
import random
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from pydantic import create_model

import icgeom
from icgeom.store import Manifest, ModelEntry

DATA = Path(__file__).parents[1] / "data"
COMMANDS = {"run": icgeom.run, "sweep": icgeom.sweep}


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def put(folder, name, text="mine"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(text)


def current(folder):
    """What a command reports: its outputs' names, and the numbers."""
    files = {name: each for name, each in contents(folder).items() if not name.startswith((".", "earlier", "units"))}
    names = {name for name in files if not name.startswith("models")}
    # Once the manifest is deleted, nothing knows where the stored units ran.
    summary = json.loads(files.get("summary.json", "{}")) | {"device": None}
    return names, [summary, files.get("table.csv"), files.get("claims.csv")]


@pytest.fixture
def config(small_config):
    small_config["tasks"]["ring"] |= {"prompts": 2, "layers": [1]}
    return small_config


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    "names",
    [
        ["report.html"],
        ["units/metres.txt"],
        ["units/abc.nc", "report.html", "figures/a.png"],
        ["models/net.py", "table.csv", "report.html"],
        ["models/best/weights.pt"],
        ["manifest.json", "units/abc.nc"],
        ["sweep.json", "models/net.py"],
    ],
    ids=" ".join,
)
def test_a_users_own_folder_is_refused_untouched(config, tmp_path, command, names):
    for name in names:
        put(tmp_path, name)
    with pytest.raises(ValueError, match=f"but is not a {command} folder"):
        COMMANDS[command](config, out=tmp_path)
    assert contents(tmp_path) == dict.fromkeys(names, b"mine")


@pytest.mark.parametrize(("command", "store"), [("run", "units"), ("sweep", "models")])
def test_a_killed_command_of_the_release_is_resumed(config, tmp_path, command, store):
    shutil.copytree(DATA / f"format-1-{command}" / store, tmp_path / store)
    put(next(tmp_path.rglob("units")), "0123.nc.partial")
    COMMANDS[command](config, out=tmp_path)
    assert (tmp_path / "report.html").exists()


@pytest.mark.slow
def test_only_the_current_runs_files_are_left(config, tmp_path):
    other = config | {"tasks": {"line": config["tasks"]["ring"] | {"graph": "line:5"}}}
    for step, each in enumerate((config, other, config, other)):
        icgeom.run(each, out=tmp_path / "used")
        if step == 0:  # As the release leaves it.
            (tmp_path / "used" / ".icgeom").unlink(missing_ok=True)
    assert current(tmp_path / "used") == current(icgeom.run(other, out=tmp_path / "fresh").path)


@pytest.mark.parametrize(("command", "store"), [("run", "units"), ("sweep", "models")])
@pytest.mark.slow
def test_deleted_units_are_recorded_again(config, tmp_path, command, store):
    before = current(COMMANDS[command](config, out=tmp_path).path)
    shutil.rmtree(tmp_path / store)
    assert current(COMMANDS[command](config, out=tmp_path).path) == before


def test_an_output_that_the_user_edited_is_kept(small_run, tmp_path):
    results = icgeom.Results(shutil.copytree(small_run.path, tmp_path, dirs_exist_ok=True))
    put(tmp_path, "figures/ring_heatmap.html")
    (notice,) = results.write_report()
    (kept,) = tmp_path.glob("earlier/*/figures/ring_heatmap.html")
    assert (kept.read_text(), str(kept) in notice) == ("mine", True)


@pytest.mark.slow
def test_a_typo_in_a_model_leaves_the_finished_results_current(config, tiny_folder, tmp_path):
    def sweep(model, **overrides):
        return icgeom.sweep(config | {"sweep": {"models": [model]}}, out=tmp_path, overrides=overrides)

    table = sweep(str(tiny_folder)).table
    again = sweep(f"{tiny_folder}x")
    assert list(again.failures) == [f"{tiny_folder}x"]
    assert again.table.identical(table)
    assert not (tmp_path / "earlier").exists()
    assert not sweep(f"{tiny_folder}x", window=30).table.sizes["model"], "results of another config are not current"


def test_a_new_field_does_not_move_a_stored_digest():
    grown = create_model("Grown", __base__=Manifest, model=create_model("More", __base__=ModelEntry, new=(int, 1)))
    folder = DATA / "format-1-sweep"
    model = json.loads((folder / "sweep.json").read_text())["models"][0]
    manifest = (folder / "models" / model["folder"] / "manifest.json").read_bytes()
    assert grown.model_validate_json(manifest).work == model["work"]


@pytest.fixture(scope="module")
def fresh_reports():
    return {}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_any_history_of_a_folder(config, tmp_path, fresh_reports, seed):
    rng, folder, mine = random.Random(seed), tmp_path / "used", {}
    ring = config["tasks"]["ring"]
    configs = [config | {"tasks": tasks} for tasks in ({"ring": ring}, {"ring": ring | {"window": 50}}, {"b": ring})]
    usual, other = rng.sample(list(COMMANDS), 2)
    for step in ["command", *rng.choices(["command", "delete", "save"], [3, 2, 2], k=12), "command"]:
        if step == "save":
            name = rng.choice(["notes.txt", "figures/mine.png", "analysis/mine.nc", "units/a.txt", "models/net.py"])
            mine[name] = str(rng.random()).encode()
            put(folder, name, mine[name].decode())
        elif step == "delete":
            name = rng.choice(["units", "models", "figures", "earlier", "manifest.json", "sweep.json", "report.html"])
            with suppress(FileNotFoundError):
                shutil.rmtree(folder / name) if (folder / name).is_dir() else (folder / name).unlink()
            mine = {each: content for each, content in mine.items() if not each.startswith(name)}
        else:
            command, choice = rng.choices([usual, other], [4, 1])[0], rng.randrange(len(configs))
            if (command, choice) not in fresh_reports:
                fresh = COMMANDS[command](configs[choice], out=tmp_path / f"{command}{choice}")
                fresh_reports[command, choice] = current(fresh.path)
            before = contents(folder)
            if {"run": "sweep.json", "sweep": "manifest.json"}[command] in before:
                with pytest.raises(ValueError, match=f"is not a {command} folder"):
                    COMMANDS[command](configs[choice], out=folder)
                assert contents(folder) == before
            else:
                names, numbers = current(COMMANDS[command](configs[choice], out=folder).path)
                assert (names - mine.keys(), numbers) == fresh_reports[command, choice]
        assert mine.items() <= contents(folder).items()
