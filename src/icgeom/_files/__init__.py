"""Readers for users' files, in the forms that editors, spreadsheets and libraries save them."""

from icgeom._files.text import read_text
from icgeom._files.words import read_words
