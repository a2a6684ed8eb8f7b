"""The libraries' public functions and classes say what they take, give and raise."""

import inspect
import re

import pytest

import icgeom
from icgeom import analysis, causal, geometry, graphs, plots, samplers, studies

PUBLIC = [getattr(module, name) for module in (graphs, geometry, causal) for name in module.__all__]
CLASSES = [each for each in PUBLIC if inspect.isclass(each)]
MEMBERS = [getattr(cls, name) for cls in CLASSES for name in vars(cls) if not name.startswith("_")]
FUNCTIONS = [each for each in PUBLIC + MEMBERS if inspect.isfunction(each) or inspect.ismethod(each)]


@pytest.mark.parametrize("documented", CLASSES + FUNCTIONS, ids=lambda each: each.__qualname__)
def test_every_argument_is_explained(documented):
    text = inspect.getdoc(documented)
    explained = {name for names in re.findall(r"(?m)^    ([\w, ]+): ", text) for name in names.split(", ")}
    assert {name for name in inspect.signature(documented).parameters if name != "self" and name[0] != "_"} <= explained
    assert inspect.isclass(documented) or ("Returns:" in text and "Raises:" in text)


def functions_of(public):
    if not inspect.isclass(public):
        return [public] * inspect.isfunction(public)
    members = [getattr(public, name) for name in dir(public) if not name.startswith("_")]
    return [
        each for each in members if inspect.isroutine(each) and getattr(each, "__module__", "").startswith("icgeom")
    ]


OTHERS = [getattr(module, name) for module in (icgeom, analysis, plots, samplers, studies) for name in module.__all__]


def test_every_other_public_function_names_each_argument():
    unnamed = [
        f"{function.__qualname__}: {name}"
        for public in OTHERS
        for function in functions_of(public)
        for name in inspect.signature(function).parameters.keys() - {"self", "_"}
        if not re.search(rf"`\W*{name}\b|[(, *]{name}[,:)]", inspect.getdoc(function) or "")
    ]
    assert unnamed == []
