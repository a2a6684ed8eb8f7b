"""The commands and configs of the released manual still run, and give the same numbers and claims.

They run on tiny random models, with two prompts to a condition.
"""

import csv
import json
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
import tomli_w
import torch
import transformers
from manual import blocks
from tiny_models import D_MODEL, TOKENIZER, tiny_model

ROOT = Path(__file__).parents[2]
FROZEN = Path(__file__).parent / "frozen"
PAGES = sorted(FROZEN.glob("manual/*.md"))
CONFIGS = sorted(FROZEN.glob("configs/*.toml"))
SHELL_LINES = [shlex.split(line, comments=True) for page in PAGES for line in "".join(blocks(page, "bash")).split("\n")]
# The manual names these within its sentences.
IN_SENTENCES = [["run", "quick"], ["run", "months"], ["run", "paper"]]
COMMANDS = [line[1:] for line in SHELL_LINES if line[:1] == ["icgeom"]] + IN_SENTENCES
# Sweeps on a cluster have tests of their own.
RECORDING = {shlex.join(each): each for each in COMMANDS if each[0] in ("run", "sweep") and "--scheduler" not in each}
SNIPPETS = {f"{page.stem}-{n}": block for page in PAGES for n, block in enumerate(blocks(page, "toml"), start=1)}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Folders by depth. Some configs name layers up to 29 or need 48 heads, and one needs a chat template."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZER)
    tokenizer.chat_template = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"
    folders = {depth: tmp_path_factory.mktemp("model") for depth in (10, 30)}
    for depth, folder in folders.items():
        tiny_model(context=4096, vocabulary=len(tokenizer), num_hidden_layers=depth).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    return folders


@pytest.fixture
def users_files(tmp_path):
    """The files that the manual speaks of, and the released configs under their shipped names."""
    shutil.copytree(FROZEN / "configs", tmp_path, dirs_exist_ok=True)
    for config in CONFIGS:
        shutil.copy(config, tmp_path / config.stem)
    (tmp_path / "edges.csv").write_text("ant,bee\nbee,cat\ncat,dog\ndog,ant\ndog,bee\n")
    (tmp_path / "words.txt").write_text("ant\nbee\ncat\ndog\n")
    (tmp_path / "walks.txt").write_text("ant bee cat dog bee cat dog " * 9 + "\n" + "cat dog ant bee " * 15 + "\n")
    torch.save(torch.eye(D_MODEL)[:2], tmp_path / "das.pt")


def shrunk(config, command, models):
    """The arguments that make a config's run small."""
    needs_depth = re.search(r"(layers?|heads) = \[?[\d, ]*\d\d", Path(config).read_text()) if config else False
    model = str(models[30 if needs_depth else 10])
    changes = {"prompts": 2, "audit": False, "figures.formats": [], "model.device": "cpu", "model.dtype": "float32"}
    changes |= {"sweep.models": [model]} if command == "sweep" else {"model.name": model}
    return [part for key, value in changes.items() for part in ("--set", f"{key}={json.dumps(value)}")]


def outcome():
    """Each task's main numbers and the claims that were judged, from the one folder that was written."""
    (report,) = Path("results").glob("*/report.html")
    (summary,) = report.parent.rglob("summary.json")
    lines = []
    for name, task in json.loads(summary.read_text(encoding="utf-8"))["tasks"].items():
        found = {key: task.get(key) for key in ("length", "window", "accuracy", "chance", "share_gain")}
        found["control_accuracy"] = task["control"]["accuracy"]
        lines.append(f"{name}: " + ", ".join(f"{key} {value and round(value, 3)}" for key, value in found.items()))
    with (report.parent / "claims.csv").open(encoding="utf-8-sig") as file:
        lines += sorted({row["id"] for row in csv.DictReader(file)})
    return "\n".join(lines) + "\n"


@pytest.mark.slow
@pytest.mark.parametrize("line", RECORDING)
def test_a_command_that_records(line, cli, users_files, models, assert_as_pinned):
    command, *arguments = RECORDING[line]
    assert cli("init", "my.toml").status == 0
    config = None if arguments[0].startswith("--") else arguments[0]
    done = cli(command, *arguments, *shrunk(config, command, models))
    assert done.status == 0, done.err
    if "--dry-run" in arguments:
        assert not Path("results").exists()
        assert all(word in done.out for word in ("prompts", "tokens", "disk"))
    else:
        assert_as_pinned(re.sub(r"\W+", "-", line)[:60], outcome(), 0.002)


@pytest.mark.slow
@pytest.mark.parametrize("name", SNIPPETS)
def test_a_config_in_the_manual(name, cli, users_files, models, assert_as_pinned):
    config = {"tasks": {"grid": {}}} | tomllib.loads(SNIPPETS[name])
    Path("snippet.toml").write_text(tomli_w.dumps(config))
    command = "sweep" if "sweep" in config else "run"
    backend = ["--set", "model.backend=nnsight"] if "ndif" in SNIPPETS[name] else []  # The same code, run here.
    done = cli(command, "snippet.toml", *shrunk("snippet.toml", command, models), *backend)
    assert done.status == 0, done.err
    assert_as_pinned(f"config-{name}", outcome(), 0.002)


@pytest.mark.slow
@pytest.mark.parametrize("name", [config.stem for config in CONFIGS])
def test_a_shipped_config_goes_by_its_name(name, cli, models):
    done = cli("run", name, "--model", models[30], "--dry-run")
    assert done.status == 0, done.err
    assert all(task in done.out for task in tomllib.loads((FROZEN / "configs" / f"{name}.toml").read_text())["tasks"])


def test_a_stored_run_is_reported_again(cli):
    shutil.copytree(ROOT / "tests" / "data" / "format-3-audit" / "run", "results/default")
    assert cli("report", "results/default").status == 0
    written = ["report.html", "claims.csv", "claims.tex", "summary.json", "samples.csv", "figures", "analysis"]
    assert [name for name in written if not Path("results/default", name).exists()] == []


def test_score_prints_the_documented_keys(cli, assert_as_pinned):
    means = np.random.default_rng(0).normal(size=(3, 16, 8))
    means[1, :, :2] += 2 * np.indices((4, 4)).reshape(2, 16).T
    np.save("means.npy", means)
    found = json.loads(cli("score", "means.npy", "--graph", "grid:4x4", "--json").out)
    lines = []
    for path in (FROZEN / "score-keys.txt").read_text().split():
        value = found
        for key in path.split("."):
            value = value[key]
        lines.append(f"{path}: {'in words' if path in ('rows_matched', 'left_out') else value}\n")
    assert_as_pinned("score", "".join(lines), 1e-6)


def test_the_targets_of_make_are_there():
    targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
    assert {line[1] for line in SHELL_LINES if line[:1] == ["make"]} | {"reference"} <= set(targets)
