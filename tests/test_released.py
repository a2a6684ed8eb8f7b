"""A program written against a release keeps working. Anything may be added."""

import json
from pathlib import Path

import pytest
from public_surface import surface

DATA = Path(__file__).parent / "data"
RELEASED = json.loads((DATA / "released.json").read_text(encoding="utf-8"))
FORMATS = {"680270f": 1, "cf6fd27": 2}


@pytest.fixture(scope="module", params=RELEASED)
def release(request):
    """What a release had, and what today's code makes of the folders that it wrote."""
    number = FORMATS[request.param]
    return RELEASED[request.param], surface(DATA / f"format-{number}-run", DATA / f"format-{number}-sweep")


def accepts_the_same_calls(now, then):
    positional = [each for each in then if each[1].startswith("POSITIONAL")]
    added = [each for each in now if each not in then]
    return (
        all(each in now for each in then)
        and now[: len(positional)] == positional
        and all(default is not None or kind.startswith("VAR") for _, kind, default in added)
    )


def test_released_names_stay(release):
    then, today = release
    assert [(kind, name) for kind, names in then.items() for name in names if name not in today[kind]] == []


def test_released_calls_stay_valid(release):
    then, today = (each["python"] for each in release)
    assert [
        name for name, call in then.items() if call is not None and not accepts_the_same_calls(today[name], call)
    ] == []


def test_a_moved_or_newly_required_parameter_is_noticed():
    a, b, optional = (["a", "POSITIONAL_OR_KEYWORD", None], ["b", "KEYWORD_ONLY", None], ["c", "POSITIONAL_ONLY", "1"])
    assert accepts_the_same_calls([a, optional], [a])
    assert not any(accepts_the_same_calls(now, [a]) for now in ([], [a, b], [optional, a]))
