"""A request has defaults for all but its ids, and needs no torch."""

import subprocess
import sys

import pytest

from icgeom.model import Request


def test_labelled_words_are_one_window_unless_windows_are_given():
    assert Request([0, 7, 8], [1, 2], [0, 0]).windows == ((0, 2),)
    assert Request([0, 7, 8], [1, 2], [0, 0], windows=[]).windows == ()


def test_words_with_no_labels_are_not_averaged():
    request = Request([0, 7, 8], [1, 2], candidates=[7, 8])
    assert request.labels.tolist() == [-1, -1]
    assert request.windows == ()


def test_the_number_of_classes_is_never_guessed():
    with pytest.raises(ValueError, match="one of 1 classes"):
        Request([0, 7, 8], [1, 2], [0, 1])


def test_making_a_request_imports_no_torch():
    program = """
import sys
import icgeom.model.validate
from icgeom.model import Cut, ModelInfo, Probe, Probed, Recording, Request

Request([0, 7], candidates=[[7], [8, 5]], cuts=[Cut(2, [Probe([7])])])
print(sorted({"torch", "transformers"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "[]"
