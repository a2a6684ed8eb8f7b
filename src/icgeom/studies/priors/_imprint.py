"""What a fresh random order in each prompt leaves, in whichever eigenspace. The prior then averages out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from icgeom import geometry
from icgeom.analysis import Claim, Estimate, Measurements, Requirement
from icgeom.plots import COLOURS, Canvas, Chart
from icgeom.studies._common import ADDED_TO, claim_of
from icgeom.studies.structure import chosen_in_any_eigenspace, gain_panel


@dataclass(frozen=True)
class Imprint:
    """Of each sample but the first, which has none before it to choose its layer and eigenspace."""

    gains: Float[np.ndarray, " sample"]
    control: Float[np.ndarray, " sample"]
    eigenspaces: Int[np.ndarray, " sample"]

    @classmethod
    def of(
        cls, gains: Float[np.ndarray, "sample layer eigenspace"], control: Float[np.ndarray, "sample layer eigenspace"]
    ) -> "Imprint":
        chosen = (np.arange(len(gains)), *chosen_in_any_eigenspace(gains))
        return cls(gains[chosen][1:], control[chosen][1:], chosen[2][1:])

    @property
    def gain(self) -> Estimate:
        return Estimate.of(self.gains)

    @property
    def eigenspace(self) -> int:
        """The one that was chosen most often, counted from 1."""
        return int(np.bincount(self.eigenspaces).argmax()) + 1

    def claim(self, task: str, bar: float) -> Claim:
        text = f"On {task}, teaching a random order leaves a trace in the activations, in some form"
        rule = Requirement("gain in the best eigenspace", self.gain, bar, "no pattern gains enough to count")
        control = ADDED_TO.format("fraction of variance"), Estimate.of(self.control).value
        n_samples = int(np.isfinite(self.gains).sum())
        return claim_of("imprint", text, [rule], control, n_samples=n_samples, more_samples="raise `random_orders`")


def imprint_of(task: Measurements) -> Imprint:
    shares = task.shares(task.judged, by_eigenspace=True)
    return Imprint.of(shares.gains_by_layer, shares.control_by_layer)


def claims(task: Measurements) -> Iterator[Claim]:
    if task.judged != "task":
        claim = imprint_of(task).claim(task.title, geometry.gain_bar(task.graph))
        yield replace(claim, obstacle=task.shares(task.judged).obstacle)


def numbers(task: Measurements) -> dict[str, Any]:
    if task.judged == "task":
        return {}
    imprint, gains = imprint_of(task), task.shares(task.judged, by_eigenspace=True).gains_by_layer
    found = {"gain": imprint.gain, "eigenspace": imprint.eigenspace, "accuracy": task.accuracy(task.judged)}
    return {"imprint": found | {"gains_at_layer": Estimate.band(gains[:, task.layer_index])[0]}}


def imprint_chart(task: Measurements) -> Chart:
    imprint, gains = imprint_of(task), task.shares(task.judged, by_eigenspace=True).gains_by_layer
    canvas = Canvas(size=(520, 300), right=175, top=12)
    panel, bands = gain_panel(canvas.panel(), task), Estimate.band(gains)
    strongest = np.argsort(-np.nan_to_num(np.abs(bands[0])).max(axis=0), kind="stable")[: len(COLOURS) - 1]
    for eigenspace, colour in zip(sorted(strongest), COLOURS, strict=False):
        panel.band(task.entry.layers, bands[..., eigenspace], f"eigenspace {eigenspace + 1}", colour)
    caption = (
        f"Each of {len(gains)} prompts teaches a fresh random order. The first eigenspace is the graph's own shape, "
        f"and later ones are rougher. Each prompt is scored in the eigenspace and layer that were best for those "
        f"before it, most often eigenspace {imprint.eigenspace}."
    )
    return canvas.chart(f"The trace of a random order, on {task.title}", caption)
