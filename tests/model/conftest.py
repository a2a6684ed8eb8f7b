from functools import cache

import pytest
from plain_model import save_with_small_tokenizer
from tiny_models import tiny_model

from icgeom.model import wrapper as _model


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    """Gives the folder of a tiny model by its architecture. Tests must not change it."""
    return cache(lambda name: save_with_small_tokenizer(tiny_model(name), tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="session")
def llama_folder(request, folder_of):
    """Parametrise it with another architecture, or with "with words" for a real tokenizer."""
    kind = getattr(request, "param", "llama")
    return request.getfixturevalue("tiny_folder") if kind == "with words" else folder_of(kind)


@pytest.fixture
def own_trials():
    """The fast paths are tried afresh, whatever other tests have found."""


_TRIED = {}


@pytest.fixture(autouse=True)
def fast_paths_are_tried_once_for_each_model(request, monkeypatch):
    """Many tests wrap the same weights, and trying the fast paths takes longer than most of them.

    A test that changes how a model computes, so as to see what the trials make of it, uses `own_trials`.
    """
    if "own_trials" in request.fixturenames:
        return
    verified_paths = _model.verified_paths

    def remembered(runner, info):
        classes = tuple(type(module).__name__ for module in runner.network.weights.modules())
        key = (info.revision, runner.dtype, str(runner.device), repr(runner.network.config), classes)
        if key not in _TRIED:
            _TRIED[key] = verified_paths(runner, info)
        return _TRIED[key]

    monkeypatch.setattr(_model, "verified_paths", remembered)
