"""The cost of one patched probe after 1,400 words, against running its prompt again."""

import time
from itertools import permutations

import numpy as np
from _shared import SMOLLM, WORDS, hardware, prompt, verdict

from icgeom import causal
from icgeom.model import Model, Probe, Request

TOKENS = 1400
DAYS = WORDS[:7]


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def main() -> None:
    print(hardware())
    model = Model.load(SMOLLM, device="cpu")
    prefix = prompt(TOKENS)
    request = Request(prefix, range(TOKENS), prefix - WORDS[0], len(WORDS), [(TOKENS - 400, TOKENS)], [])
    recording = model.record([request])[0]
    means = recording.sums[0, :, :7] / recording.counts[0, :7, None]

    def swaps(layers, planes):
        return [
            Probe([DAYS[a]], [causal.swap(plane, means[layer, a], means[layer, b], layers=layer)])
            for layer in layers
            for plane in (causal.Subspace.from_means(means[layer], components) for components in planes)
            for a, b in permutations(range(7), 2)
        ]

    def run_again(probe):
        ids = [*prefix, *probe.ids]
        return model.record([Request(ids, [TOKENS], candidates=DAYS, edits=probe.edits)])[0].probabilities[0]

    cases = {
        "42 pairs × 3 planes × 30 layers": swaps(range(model.info.n_layers), [(1, 2), (3, 4), (5, 6)]),
        "42 pairs × 15 planes at layer 0": swaps([0], [(a, b) for a in range(1, 7) for b in range(a + 1, 7)]),
    }
    print(f"\n{SMOLLM}, {TOKENS:,} words. A probe's time includes its share of the prefix.\n")
    print("| probes | count | ms a probe | ms to run the prompt again | times cheaper | goal of 200 |")
    print("|---|--:|--:|--:|--:|---|")
    for name, probes in cases.items():
        seconds, probabilities = timed(lambda probes=probes: model.probe(prefix, probes, DAYS))
        # Different last words, so that no run can reuse the lower blocks of the one before.
        again = {number: timed(lambda probe=probes[number]: run_again(probe)) for number in (0, -1)}
        for number, (_, expected) in again.items():
            np.testing.assert_allclose(probabilities[number], expected, rtol=1e-4)
        each, whole = seconds / len(probes), min(seconds for seconds, _ in again.values())
        print(
            f"| {name} | {len(probes):,} | {1e3 * each:.2f} | {1e3 * whole:,.0f} | {whole / each:,.0f} "
            f"| {verdict(whole >= 200 * each)} |"
        )


if __name__ == "__main__":
    main()
