"""A program written against a release keeps working. Anything may be added."""

import json
from pathlib import Path

import pytest
from public_surface import surface

DATA = Path(__file__).parent / "data"
RELEASED = json.loads((DATA / "released.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def today():
    return surface(DATA / "format-1-run", DATA / "format-1-sweep")


def accepts_the_same_calls(now, then):
    positional = [each for each in then if each[1].startswith("POSITIONAL")]
    added = [each for each in now if each not in then]
    return (
        all(each in now for each in then)
        and now[: len(positional)] == positional
        and all(default is not None or kind.startswith("VAR") for _, kind, default in added)
    )


@pytest.mark.parametrize("kind", RELEASED)
def test_released_names_stay(today, kind):
    assert [name for name in RELEASED[kind] if name not in today[kind]] == []


def test_released_calls_stay_valid(today):
    callables = {name: then for name, then in RELEASED["python"].items() if then is not None}
    assert [name for name, then in callables.items() if not accepts_the_same_calls(today["python"][name], then)] == []


def test_a_moved_or_newly_required_parameter_is_noticed():
    a, b, optional = (["a", "POSITIONAL_OR_KEYWORD", None], ["b", "KEYWORD_ONLY", None], ["c", "POSITIONAL_ONLY", "1"])
    assert accepts_the_same_calls([a, optional], [a])
    assert not any(accepts_the_same_calls(now, [a]) for now in ([], [a, b], [optional, a]))
