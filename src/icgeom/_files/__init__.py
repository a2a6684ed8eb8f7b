"""Readers for users' files, in the forms that editors, spreadsheets and libraries save them."""

from icgeom._files.arrays import read_arrays
from icgeom._files.edges import holds_matrix, read_edges
from icgeom._files.matrix import Matrix, read_matrix
from icgeom._files.text import TEXT_LIMIT, read_text
from icgeom._files.words import read_words

__all__ = [
    "TEXT_LIMIT",
    "Matrix",
    "holds_matrix",
    "read_arrays",
    "read_edges",
    "read_matrix",
    "read_text",
    "read_words",
]
