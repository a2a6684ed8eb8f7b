"""Measure, control and patch the geometry that language models build in context."""

__version__ = "0.1.0"
