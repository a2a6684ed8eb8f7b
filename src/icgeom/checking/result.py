"""What a check found: as a value, in a few lines, as a table and as a picture."""

import textwrap
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from icgeom.checking.rivals import Rival
from icgeom.claims import Claim, number
from icgeom.graphs import Graph

if TYPE_CHECKING:
    import pandas as pd
    import plotly.graph_objects as go

Points = Float[np.ndarray, "item d"]

BEST_FIRST = ("holds", "inconclusive", "fails")


@dataclass(frozen=True, eq=False)
class AtLayer:
    """What one layer shows."""

    layer: int | None
    points: Points
    share: float
    # `above_chance`, and each `beats`.
    claims: dict[str, Claim]
    # Under each name, the arrangement that was hardest to beat.
    hardest: dict[str, Rival]

    @property
    def verdict(self) -> str:
        return max((claim.verdict for claim in self.claims.values()), key=BEST_FIRST.index)


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """What `icgeom.check` found. Print it for a few plain lines.

    Attributes:
        verdict: Is it this shape? The worst of `above_chance` and each `beats`: "holds", "fails" or "inconclusive".
        claims: Each `Claim` at `layer`, by its id: `"above_chance"`, `"beats.<rival>"` and `"beyond.<baseline>"`.
        layer: The one with the best verdict, and then the highest share. None for activations with no layers.
        share: The part of the variance between the items that lies in the shape, at that layer.
        weakest_cut: For a ring, the two neighbours between which it comes nearest to being open. Otherwise None.
        shape: The graph that was looked for.
        words: What each of its nodes is called.
    """

    verdict: str
    claims: dict[str, Claim]
    layer: int | None
    share: float
    weakest_cut: tuple[str, str] | None
    shape: Graph
    words: tuple[str, ...]
    _layers: list[AtLayer] = field(repr=False)

    def __str__(self) -> str:
        where = "" if self.layer is None else f", at layer {self.layer}"
        if len(self._layers) > 1:
            where += f" (the best of {len(self._layers)})"
        lines = [f"Is it the shape of {self.shape.name}? {self.verdict.capitalize()}{where}."]
        for claim in self.claims.values():
            line = f"{claim.verdict:12}  {claim.text}: {claim.reason or _evidence(claim)}."
            lines.append(textwrap.fill(line, 110, initial_indent="  ", subsequent_indent=" " * 16))
        if not any(name.startswith("beats.") for name in self.claims):
            lines.append("No rival was tried, so a simpler shape may do as well. Give some as `rivals`.")
        if any(name.startswith("beyond.") for name in self.claims):
            lines.append("What the shape goes beyond has no part in the verdict.")
        return "\n".join(lines)

    __repr__ = __str__

    def table(self) -> "pd.DataFrame":
        """A row for each `layer` and `claim` of the verdict, and for each `beyond` at the layer that is reported.

        Its columns are the claim's `verdict`, its deciding number (`value`, `low`, `high`), its `bar` and `p_value`,
        and the layer's `share`.
        """
        import pandas as pd

        rows = []
        for at in self._layers:
            for claim in (self.claims if at.layer == self.layer else at.claims).values():
                deciding = claim.deciding or claim.requirements[0]
                row = {"layer": at.layer, "claim": claim.id, "verdict": claim.verdict, **deciding.estimate._asdict()}
                rows.append(row | {"bar": deciding.bar, "p_value": claim.p_value, "share": at.share})
        return pd.DataFrame(rows)

    def figure(self) -> "go.Figure":
        """The items in their first two principal components at `layer`, with the shape's edges and weakest cut."""
        from icgeom.plots import layout_figure

        points = next(at.points for at in self._layers if at.layer == self.layer)
        where = "" if self.layer is None else f" at layer {self.layer}"
        title = f"{self.shape.name} in PC1–2{where}: {self.verdict}"
        return layout_figure(points[:, :2], self.shape, self.words, title=title, cut=self.cut_nodes)

    @property
    def cut_nodes(self) -> tuple[int, int] | None:
        """`weakest_cut`, as the numbers of its two nodes."""
        if self.weakest_cut is None:
            return None
        one, other = self.weakest_cut
        return self.words.index(one), self.words.index(other)


def _evidence(claim: Claim) -> str:
    if claim.p_value is not None:
        chance = number(claim.control)
        return f"{claim.value} of the variance lies in it, against {chance} by chance (p = {claim.p_value:.3f})"
    return f"the {claim.measure} is {claim.value}"
