"""What release 0.1.0 (commit 372a793) promised its users, as tests.

`frozen/` holds the code blocks of its README and manual, its configs, and the scripts that the manual links to. Never
edit them, but to take an upgrade step of `CHANGELOG.md`. `pinned/` holds what they gave. When a wrong result is
corrected, say so in the changelog, and pin it again with `ICGEOM_PIN=1 pytest tests/released -k NAME`.
"""

import os
import re
from pathlib import Path

import pytest

collect_ignore = ["frozen"]

PINNED = Path(__file__).parent / "pinned"
NUMBER = re.compile(r"[-−]?\d+\.?\d*(?:e[-+]?\d+)?")


def wording(text):
    """NumPy pads numbers to a common width, so spaces are left out with them."""
    return [NUMBER.sub("#", line).replace(" ", "") for line in text.splitlines()]


def numbers(text):
    return [float(number.replace("−", "-")) for number in NUMBER.findall(text)]


@pytest.fixture
def assert_as_pinned():
    """Compares a text with the pinned one: exactly, or with a tolerance for its numbers."""

    def compare(name, text, tolerance=None):
        file = PINNED / f"{name}.txt"
        if os.environ.get("ICGEOM_PIN"):
            file.write_text(text, encoding="utf-8")
            pytest.skip("pinned anew, so nothing was checked")
        pinned = file.read_text(encoding="utf-8")
        if tolerance is None:
            assert text == pinned
            return
        assert wording(text) == wording(pinned)
        assert numbers(text) == pytest.approx(numbers(pinned), abs=tolerance)

    return compare
