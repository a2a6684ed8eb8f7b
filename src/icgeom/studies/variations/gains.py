"""What the studies share that ask whether teaching adds to some measure, in a model that learns."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from jaxtyping import Float

from icgeom.analysis import Claim, Estimate, Measurements, Requirement, Shares
from icgeom.claims import MARGIN, number
from icgeom.plots import Canvas, Chart
from icgeom.studies.common import ADDED_TO, claim_of
from icgeom.studies.drawing import Figures, draw_estimates
from icgeom.studies.paper.learning import learns


class Gain:
    """A study with one claim and one figure, both called `name`. Its measure is scored at held-out layers."""

    name: str
    text: str  # The claim, with {} for the task.
    effect: str  # What teaching does if the claim holds.
    otherwise: str
    by_layer: Callable[[Measurements, str], Float[np.ndarray, "sample layer"]]  # A condition's measure, for `shares`.
    draw: Callable[..., tuple[str, str]]  # Fills all panels but the last, and gives a title and a caption.
    bar = staticmethod(lambda graph: MARGIN)
    measure, key, panels, report_rank = "share", "share", (1, 3), -0.5

    def rivals(self, task: Measurements) -> dict[str, Float[np.ndarray, " sample"]]:
        return {}

    def shares(self, task: Measurements) -> Shares:
        own, control = (self.by_layer(task, name) for name in (task.judged, task[task.judged].control.name))
        return Shares(own, control, np.ones(len(own)))

    def numbers(self, task: Measurements) -> dict[str, Any]:
        found, rivals = task.once(self.shares), {name: each.mean() for name, each in task.once(self.rivals).items()}
        scores = {self.key: found.task, f"control_{self.key}": found.control, "gain": found.gain}
        return {self.name: scores | ({"rivals": rivals} if rivals else {})}

    def claims(self, task: Measurements) -> Iterator[Claim]:
        found, text = task.once(self.shares), self.text.format(task.title)
        rule = Requirement(f"gain in {self.measure}", found.gain, self.bar(task.graph), self.otherwise)
        control = ADDED_TO.format(self.measure), found.control.value
        yield claim_of(
            self.name, text, [rule], control, n_samples=found.n_samples, obstacle=found.obstacle, needs=(learns(task),)
        )

    def findings(self, task: Measurements) -> Iterator[str]:
        if task.once(self.shares).obstacle:
            return  # Its claim says why there is nothing to report.
        for claim in self.claims(task):
            does = {"holds": "does", "fails": "does not"}.get(claim.verdict, "is not shown to")
            rivals = "".join(f", {number(one.mean())} from the {name}" for name, one in task.once(self.rivals).items())
            yield (
                f"On {task.title}, teaching {does} {self.effect}. The {self.measure} is "
                f"{number(task.once(self.shares).task.value)}, against {number(claim.control)} after shuffled "
                f"words{rivals.replace('_', ' ')}."
            )

    def figures(self, task: Measurements) -> Figures:
        return {self.name: self.chart}

    def chart(self, task: Measurements) -> Chart:
        found, canvas = task.once(self.shares), Canvas(*self.panels, size=(330, 330), gap=(62, 50), left=20, bottom=95)
        conditions = {"taught": task.judged, "shuffled": task[task.judged].control.name}
        title, caption = self.draw(canvas, task, conditions, found)
        rivals = {name.replace("_", " "): Estimate.of(each) for name, each in task.once(self.rivals).items()}
        estimates = {"taught": found.task, "shuffled": found.control, **rivals}
        draw_estimates(canvas.panel(self.panels[0] - 1, self.panels[1] - 1), self.measure, estimates)
        return canvas.chart(title, f"{caption} Bars are 95% intervals.")
