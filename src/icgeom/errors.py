"""The error that marks a user's mistake, and help in wording it."""

from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral

# Enough for every option of a task, or every figure of a run.
_MOST_CHOICES = 60


class InputError(ValueError):
    """Bad input. The message names the cause and, where there is one, the remedy."""


class DamagedUnit(InputError):
    """A unit's file is missing, or is not what was written."""


def check_whole(what: str, value: object, least: int) -> None:
    """Refuse all but an integer of `least` or more. `what` begins the error's sentence."""
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise InputError(f"{what} must be a whole number, at least {least}, not {value!r}.")


def shown(text: str) -> str:
    """Text quoted for a message, cut short if it is long."""
    return repr(_shortened(text, 60))


def listed(items: Iterable[object], most: int = 10) -> str:
    """Items for a message, with commas between. Those past the first `most` are only counted."""
    every = list(items)
    text = ", ".join(_shortened(str(item), 150) for item in every[:most])
    return text if len(every) <= most else f"{text} and {len(every) - most:,} more"


def did_you_mean(given: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists the names when none is near."""
    names = list(known)
    nearest = get_close_matches(given.lower(), names, n=1) or get_close_matches(given, names, n=1)
    if nearest:
        return f"Did you mean {shown(nearest[0])}?"
    return f"Choose from: {listed(names, most=_MOST_CHOICES)}."


def _shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[:length] + "…"
