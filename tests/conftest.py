import copy
import gc
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

# The tests expect float32 on the CPU, in their subprocesses too. `make test-gpu` runs those that need a GPU.
if not os.environ.get("ICGEOM_TEST_GPU"):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(scope="session", autouse=True)
def any_machine_is_a_plain_one(request, tmp_path_factory):
    """Whatever the hardware, "auto" and "fast" are float32, and nothing is remembered from another test run."""
    needs_models = "torch" in sys.modules or any("tiny_folder" in item.fixturenames for item in request.session.items)
    with pytest.MonkeyPatch.context() as patch:
        if needs_models and not os.environ.get("ICGEOM_TEST_GPU"):
            from icgeom.model._devices import choose_dtype

            def plain(dtype, device="auto"):
                return "float32" if dtype in ("auto", "fast") else choose_dtype(dtype, device)

            for module in ("_fast_dtype", "_info", "_nnsight"):
                patch.setattr(f"icgeom.model.{module}.choose_dtype", plain)
            patch.setattr("torch.backends.mps.is_available", lambda: False)
            patch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", tmp_path_factory.mktemp("assets"))
        yield


@pytest.fixture(scope="session", autouse=True)
def each_tokenizer_is_parsed_once(any_machine_is_a_plain_one):
    """Most tests load a tiny model by its folder, and reading the tokenizer would take a quarter of their time."""
    if "icgeom.model._info" not in sys.modules:
        yield
        return
    from icgeom.model._info import find_tokenizer

    known = {}

    def remembered(source):
        folder = Path(source["pretrained_model_name_or_path"])
        if not (folder / "tokenizer.json").is_file():
            return find_tokenizer(source)
        texts = (file.read_bytes() for file in sorted(folder.iterdir()) if file.suffix in (".json", ".jinja"))
        if (key := hash(tuple(texts))) not in known:
            known[key] = find_tokenizer(source)
        return copy.copy(known[key])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("icgeom.model._info.find_tokenizer", remembered)
        yield


@pytest.fixture(scope="module", autouse=True)
def spare_the_collector_the_libraries():
    """Each full collection would walk through all that torch and transformers have built, for a quarter of a second."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    from tiny_models import save_tiny_model

    return save_tiny_model(tmp_path_factory.mktemp("model") / "tiny")


@pytest.fixture(scope="session")
def tiny_info(tiny_folder):
    from icgeom.model import describe

    return describe(tiny_folder)


@pytest.fixture
def small_config(tiny_folder):
    task = {"graph": "ring:5", "length": 60, "window": 40, "contexts": [], "prompts": 4}
    return {"model": {"name": str(tiny_folder)}, "figures": {"formats": []}, "tasks": {"ring": task}}


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Runs the command line in this process, in an empty folder."""
    from icgeom.cli import main

    monkeypatch.chdir(tmp_path)

    def invoke(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["icgeom", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, err=err)

    return invoke


@pytest.fixture(scope="session")
def chromium():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    assert path, "CI must install Chromium"
    return path


_tokenizers = {}


@pytest.fixture(autouse=True)
def load_each_tokenizer_once(monkeypatch, request):
    """Loading one takes a third of a tiny run's time. The tests of loading load it for real."""
    if {"tiny_folder", "llama_folder"}.isdisjoint(request.fixturenames) or request.path.stem == "test_model_loading":
        return
    from icgeom.model import _info

    load = _info.find_tokenizer

    def remembered(source):
        name = source["pretrained_model_name_or_path"]
        if name not in _tokenizers:
            _tokenizers[name] = load(source)
        return _tokenizers[name]

    monkeypatch.setattr(_info, "find_tokenizer", remembered)


@pytest.fixture(autouse=True)
def let_studies_raise(monkeypatch):
    """A run survives a study's fault, but a test must not."""
    monkeypatch.setattr("icgeom._engine.hooks.FORGIVEN", ())
