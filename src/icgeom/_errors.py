"""The error that marks a user's mistake, and help in wording it."""

from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral


class InputError(ValueError):
    """Bad input. The message names the cause and, where there is one, the remedy."""


class DamagedUnit(InputError):
    """A unit's file is missing, or is not what was written."""


def check_whole(what: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise InputError(f"{what} must be a whole number, at least {least}, not {value!r}.")


def did_you_mean(given: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them all when none is near."""
    names = list(known)
    nearest = get_close_matches(given.lower(), names, n=1) or get_close_matches(given, names, n=1)
    if nearest:
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names)}."
