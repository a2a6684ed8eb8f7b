"""A request as the rows to run and read. The same for both back ends."""

import numpy as np
import torch
from jaxtyping import Int

from icgeom.model.packing import Line
from icgeom.model.patches import Text, local_edits
from icgeom.model.requests import Probe, Request
from icgeom.model.spelling import Spelling
from icgeom.outsized import REFERENCE_WORDS


class Layout:
    """What a back end must compute.

    It runs `prompt` and then the `lines` that branch off it. Token `rows[i]` of the prompt is added to
    sum `slots[i]`, and each line's last token to its own slot. Scores are read at the prompt's `scored`
    tokens and after every line.

    A token that is outsized beside the `reference` tokens goes to `spares[slot]` instead. The spares follow the
    slots: one that all windows share, and one for each class of a cut, which may have no other probes.
    """

    def __init__(self, request: Request, n_layers: int) -> None:
        self.request, self.prompt = request, Text.of(request.ids, request.edits)
        self.layers = tuple(range(n_layers)) if request.layers is None else request.layers
        self.spelling = Spelling(request.candidates, request.whole_vocabulary)
        self.words = [start + np.flatnonzero(request.labels[start:end] >= 0) for start, end in request.windows]
        words = np.concatenate([np.empty(0, dtype=np.int64), *self.words])
        windows = np.repeat(np.arange(len(self.words)), [len(chosen) for chosen in self.words])
        self.rows = torch.from_numpy(request.positions[words])
        self.slots = torch.from_numpy(windows * request.n_classes + request.labels[words])
        sizes = [len(request.windows) * request.n_classes, *(cut.n_classes for cut in request.cuts)]
        self.ends = np.cumsum(sizes).tolist()  # Of the windows' slots, and then of each cut's.
        self.n_slots = self.ends[-1]
        # Whatever the windows, so that all requests on one prompt leave out the same tokens.
        self.reference = torch.from_numpy(np.sort(request.positions[request.labels >= 0])[:REFERENCE_WORDS])
        in_cuts = self.n_slots - self.ends[0]
        self.spares = self.n_slots + torch.cat([torch.full((self.ends[0],), in_cuts), torch.arange(in_cuts)])
        self.n_sums = self.n_slots + in_cuts + 1
        in_windows = np.bincount(self.slots.numpy(), minlength=self.ends[0])
        self.counts = np.concatenate([in_windows, *(cut.counts for cut in request.cuts)])
        self.site = request.site if self.n_slots and self.layers else "resid_post"

        self.lines: list[Line] = []
        stems = self.spelling.stems
        places = [np.stack([self._after_words(stem) for stem in stems], axis=1)]
        for cut, first_slot in zip(request.cuts, self.ends, strict=False):
            labels = [-1] * len(cut.probes) if cut.labels is None else cut.labels.tolist()
            slots = [first_slot + label if label >= 0 else -1 for label in labels]
            after = [self._after_probe(cut.at, probe, slot) for probe, slot in zip(cut.probes, slots, strict=True)]
            places.append(np.array(after, dtype=np.int64).reshape(-1, len(stems)))
        self.line_slots = torch.tensor([line.slot for line in self.lines], dtype=torch.long)
        # So far a place is a token of the prompt, or past them a line. Now it becomes a row of the scores.
        every, length = np.concatenate(places), len(request.ids)
        self.scored = np.unique(every[every < length])
        self.places = np.where(every < length, np.searchsorted(self.scored, every), every - length + len(self.scored))

    def _line(self, line: Line) -> int:
        self.lines.append(line)
        return len(self.request.ids) + len(self.lines) - 1

    def _after_words(self, stem: tuple[int, ...]) -> Int[np.ndarray, " word"]:
        """Where the prompt itself goes on with the stem, unedited, nothing more needs to run."""
        positions = self.request._predicted_after
        if not stem:
            return positions
        ids = tuple(self.request.ids[: min(self.prompt.local, default=None)].tolist())
        places = [
            at + len(stem) - 1 if ids[at : at + len(stem)] == stem else self._line(Line(at, stem))
            for at in (positions + 1).tolist()
        ]
        return np.array(places, dtype=np.int64)

    def _after_probe(self, at: int, probe: Probe, slot: int) -> list[int]:
        edits, stems = local_edits(self.prompt.everywhere, probe.edits), self.spelling.stems
        if slot >= 0 and () not in stems:
            self._line(Line(at, probe.ids, edits, len(probe.ids) - 1, slot))
        return [
            self._line(Line(at, probe.ids + stem, edits, len(probe.ids) - 1, -1 if stem else slot)) for stem in stems
        ]
