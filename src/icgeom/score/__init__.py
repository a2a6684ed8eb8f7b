"""Scoring a file of anyone's activations against a graph."""

from icgeom.score.scoring import score_file
