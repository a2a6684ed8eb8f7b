"""Models that are built by hand, token by token, so that what they can and cannot do is known."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from scipy.special import softmax
from synthetic import LAYERS, WIDTH, World

from icgeom.model import Probed, Recording
from icgeom.model._interface import probe_by_recording

POSITIONS = np.random.default_rng(0).normal(size=(2048, WIDTH)).cumsum(axis=0) / np.sqrt(WIDTH) / 3


@cache
def embedding(token, kind=0):
    return np.random.default_rng([token, kind]).normal(size=WIDTH) / np.sqrt(WIDTH)


def embed(tokens, kind=0):
    return np.array([embedding(int(token), kind) for token in tokens])


@dataclass
class HandBuilt(World):
    """Layer 0 has the word and its position. The next block may add the word before, or what has followed this one."""

    position: float = 0.0
    previous: float = 0.0
    counting: float = 0.0

    def run(self, jobs):
        return ((job, job.make().run(Backend(self))) for job in jobs)


class Backend:
    probe = probe_by_recording

    def __init__(self, model):
        self.model = model

    def layers(self, tokens, before, places, followers):
        first = embed(tokens) + self.model.position * POSITIONS[places]
        later = first + self.model.previous * embed(before) + self.model.counting * followers
        return np.stack([first, *[later] * (LAYERS - 1)])

    def predictions(self, last, candidates):
        if not self.model.counting:
            return softmax(3 * last @ embed(candidates).T, axis=-1)
        read = last @ np.linalg.pinv(np.vstack([embed(candidates, 1), embed(candidates)]))
        weights = np.maximum(read[:, : len(candidates)], 1e-6)
        return weights / weights.sum(axis=1, keepdims=True)

    def followers(self, ids):
        """After each token, and for each token at the end: the mean output vector of what has followed it."""
        seen, rows = {}, []
        for before, token in zip([-1, *ids], ids, strict=False):
            total, count = seen.get(before, (0, 0))
            seen[before] = total + embedding(token, 1), count + 1
            rows.append(np.divide(*seen.get(token, (np.zeros(WIDTH), 1))))
        return np.array(rows), {token: total / count for token, (total, count) in seen.items()}

    def probed(self, request, cut):
        ids, known = request.ids[: cut.at].tolist(), self.followers(request.ids[: cut.at].tolist())[1]
        before, tokens = np.transpose([[ids[-1], *probe.ids][-2:] for probe in cut.probes])
        places = [cut.at + len(probe.ids) - 1 for probe in cut.probes]
        layers = self.layers(tokens, before, places, np.array([known.get(each, np.zeros(WIDTH)) for each in tokens]))
        for number, probe in enumerate(cut.probes):
            for edit in probe.edits:
                at = torch.tensor(layers[edit.layers[0], number])
                layers[edit.layers[0] :, number] += (edit.apply(at) - at).numpy()
        means = [layers[list(request.layers)][:, cut.labels == label].mean(axis=1) for label in range(cut.n_classes)]
        return Probed(
            np.array(means).swapaxes(0, 1) if means else np.empty(0), self.predictions(layers[-1], request.candidates)
        )

    def record(self, requests):
        (request,) = requests
        ids, classes = request.ids, request.labels == np.arange(request.n_classes)[:, None]
        layers = self.layers(ids, np.roll(ids, 1), np.arange(len(ids)), self.followers(ids.tolist())[0])
        words = layers[:, request.positions]
        sums = np.array([classes[:, a:b] @ words[list(request.layers), a:b] for a, b in request.windows])
        counts = np.array([classes[:, a:b].sum(axis=1) for a, b in request.windows])
        cuts = tuple(self.probed(request, cut) for cut in request.cuts)
        outsized = np.zeros(sums.shape[:2], dtype=int)
        return [Recording(sums, counts, self.predictions(words[-1], request.candidates), outsized, cuts=cuts)]


@dataclass
class Recent(HandBuilt):
    """Predicts the last `span` words but the current one, and writes how often the current one was among them."""

    span: int = 2
    predicts: bool = True

    def run(self, jobs):
        return ((job, (unit := job.make()).labelled(self.recording(unit.request))) for job in jobs)

    def respond(self, counts, words, tokens):
        """From the counts [position, word] of the last words, the current one included."""
        is_current = words[:, None] == np.arange(len(tokens))
        stream = embed(tokens)[words] + np.log1p(counts[is_current])[:, None] * embedding(0, 2)
        weights = counts * ~is_current * self.predicts + 1e-3
        return stream, weights / weights.sum(axis=1, keepdims=True)

    def recording(self, request):
        tokens, each = request.candidates.tolist(), np.eye(request.n_classes)
        words, cuts = np.array([tokens.index(token) for token in request.ids[1:]]), []
        totals = np.pad(each[words].cumsum(axis=0), ((self.span, 0), (0, 0)))
        stream, predictions = self.respond(totals[self.span :] - totals[: -self.span], words, tokens)
        for cut in request.cuts:
            pairs = np.array([[tokens.index(token) for token in probe.ids] for probe in cut.probes])
            counts = each[words[max(0, cut.at + 1 - self.span) : cut.at - 1]].sum(axis=0) + each[pairs].sum(axis=1)
            probed, after = self.respond(counts, pairs[:, 1], tokens)
            cuts.append(Probed(np.stack([each[cut.labels].T @ probed / cut.counts[0]] * LAYERS), after))
        sums = np.array([[each[words[a:b]].T @ stream[a:b]] * LAYERS for a, b in request.windows])
        counts = np.array([each[words[a:b]].sum(axis=0) for a, b in request.windows], dtype=int)
        return Recording(sums, counts, predictions, np.zeros(sums.shape[:2], dtype=int), cuts=tuple(cuts))
