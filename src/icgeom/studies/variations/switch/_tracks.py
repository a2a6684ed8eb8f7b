"""The old graph and the new one against context, and where they cross."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from icgeom.analysis import Estimate, Measurements, Shares
from icgeom.claims import UNIT_RANGE
from icgeom.graphs import Graph
from icgeom.samplers import generator
from icgeom.studies.variations.switch._sampling import own_steps, placed

_BINS = 40
_LEAST_IN_A_BIN = 4
_RESAMPLES = 1000


@dataclass(frozen=True)
class Track:
    """A measure of the old graph and of the new, at points whose middles lie after so many words."""

    middles: Float[np.ndarray, " point"]
    own: Float[np.ndarray, "sample graph point"]
    shuffled: Float[np.ndarray, "sample graph point"]
    # The points just before the switch, and those at the prompt's end.
    before: slice
    end: slice

    def level(self, points: slice, shuffled: bool = False) -> Float[np.ndarray, "sample graph"]:
        return (self.shuffled if shuffled else self.own)[..., points].mean(axis=-1)

    def lead(self, points: slice) -> Estimate:
        """Of the new graph over the old."""
        return Estimate.of(np.diff(self.level(points))[:, 0])

    def crossing(self, at: int, seed: int) -> Estimate | None:
        """Words after the switch. None unless the old graph is shown to lead before it, and the new one at the end."""
        if not (self.lead(self.before).high < 0 < self.lead(self.end).low):
            return None
        leads = np.ma.masked_invalid(np.diff(self.own, axis=1)[:, 0, self.before.start :])
        resampled = generator(seed, "crossing").integers(len(leads), size=(_RESAMPLES, len(leads)))
        middles = self.middles[self.before.start :] - at
        value, *others = (_zero(middles, leads[rows].mean(axis=0).filled(0)) for rows in (slice(None), *resampled))
        return Estimate(value, *np.percentile(others, [2.5, 97.5]))

    def bands(self, shuffled: bool = False) -> Float[np.ndarray, "graph 3 point"]:
        return Estimate.band(self.shuffled if shuffled else self.own, UNIT_RANGE).swapaxes(0, 1)


def _zero(middles: Float[np.ndarray, " point"], lead: Float[np.ndarray, " point"]) -> float:
    """Of several crossings, the one before which the old graph has led by most in all."""
    last = int(lead.cumsum().argmin())
    return float(np.interp(0, lead[last : last + 2], middles[last : last + 2]))


def second_graphs(task: Measurements) -> list[Graph]:
    stored = task.notes["switch"]["graph"]
    second = Graph(stored["matrix"], stored["positions"], stored["name"], directed=True)
    return [placed(second, places) for places in task.notes["switch"]["places"]]


def accuracy_track(task: Measurements) -> Track:
    """The probability of the steps that only one of the graphs allows."""
    places, at = task["switch"].predictions.places, task.notes["switch"]["at"]
    first_after, width = int(places.searchsorted(at)), max(_LEAST_IN_A_BIN, len(places) // _BINS)
    starts = np.union1d([0, first_after], np.arange(first_after % width, len(places) - width + 1, width)[1:])
    sizes = np.diff(starts, append=len(places))

    def binned(condition: str) -> np.ndarray:
        curves = [
            (own_steps(task.graph, second)[:, prompt.nodes[places]] * prompt.probabilities).sum(axis=-1)
            for second, prompt in zip(task.once(second_graphs), task.prompts(condition), strict=True)
        ]
        return task[condition].pool.by_sample(np.add.reduceat(curves, starts, axis=-1) / sizes)

    n_before = int(starts.searchsorted(first_after))
    before, end = slice(n_before * 4 // 5, n_before), slice(n_before + (len(starts) - n_before) * 4 // 5, None)
    return Track(np.add.reduceat(places + 1, starts) / sizes, binned("switch"), binned("switch-control"), before, end)


def from_context_alone(task: Measurements, condition: str) -> Float[np.ndarray, "sample graph"]:
    """The same at the prompt's last cut, where no liking for recent words can count."""
    by_prompt = []
    for second, prompt in zip(task.once(second_graphs), task.prompts(condition), strict=True):
        assert prompt.context_alone is not None
        steps = own_steps(task.graph, second)[:, None]
        by_prompt.append(np.nansum(prompt.context_alone[-1] * steps, axis=-1).mean(axis=(1, 2)))
    return task[condition].pool.by_sample(np.array(by_prompt))


def share_track(task: Measurements) -> Track:
    """At the layers that the task without a switch holds out. A window stands at its middle."""
    windows, layers = task.conditions["switch"].windows, task.main.held_out_layers()
    # [prompt, taught or shuffled, graph, window]
    shares = np.empty((len(task.conditions["switch"].entry.units), 2, 2, len(windows)))
    prompts = task.once(second_graphs)
    pools = task.pool("switch"), task.pool("switch-control")
    for index, second in enumerate(prompts):
        layer = layers[index % len(layers)]
        # Each window has its own missing words, so it goes in as a sample with one layer.
        own, control = (
            [pool.totals([index], window, slice(layer, layer + 1)).means for window in windows] for pool in pools
        )
        for side, graph in enumerate((task.graph, second)):
            found = Shares.from_halves(own, control, graph)
            by_window = np.array([found.task_by_layer[:, 0], found.control_by_layer[:, 0]])
            shares[index, :, side] = np.where(np.isfinite(found.gains), by_window, np.nan)
    last = [end for _, end in windows].index(task.notes["switch"]["at"])
    taught, shuffled = task["switch"].pool.by_sample(shares).swapaxes(0, 1)
    return Track(np.mean(windows, axis=1), taught, shuffled, slice(last, last + 1), slice(-1, None))
