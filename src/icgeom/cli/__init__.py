"""The `icgeom` command."""

from icgeom.cli._commands import main

__all__ = ["main"]
