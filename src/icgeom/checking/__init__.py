"""`icgeom.check`: do these activations have this shape? Arrays in, a verdict out, with no torch and no folder.

`inputs.py` averages the rows, `verdicts.py` asks the questions, and `result.py` holds the answer. The questions draw on
`rivals.py` for the simpler shapes, and on `distances.py` for their statistics.
"""

from icgeom.checking.inputs import check
from icgeom.checking.result import Check
from icgeom.checking.verdicts import check_means

__all__ = ["Check", "check", "check_means"]
