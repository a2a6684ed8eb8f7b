"""Scoring a file of anyone's activations against a graph."""

from icgeom._score.scoring import score_file
