"""The `icgeom` command."""

from icgeom.cli.commands import main

__all__ = ["main"]
