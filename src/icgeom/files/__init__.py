"""Readers for users' files, in the forms that editors, spreadsheets and libraries save them."""

from icgeom.files.text import read_text
from icgeom.files.words import read_words

__all__ = ["read_text", "read_words"]
