"""`python -m icgeom`, which is the `icgeom` command."""

from icgeom.cli import main

main()
