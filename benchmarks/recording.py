"""Time and peak memory of recording one prompt: icgeom, three rivals and a bare forward pass.

Each method has its own process. They take turns on the same prompts, and the fastest turn counts.
"""

import argparse
from contextlib import ExitStack

import numpy as np
import psutil
from _shared import GPT2, SMOLLM, hardware, verdict
from _worker import Measurement, Worker

METHODS = {
    "floor": "bare forward (the floor)",
    "icgeom": "icgeom",
    "nnsight_every_layer": "nnsight, every layer",
    "two_passes": "two-pass TransformerLens",
    "cache_everything": "full `run_with_cache`",
}
CASES = {GPT2: [(1000, 3)], SMOLLM: [(1400, 3), (8000, 2)]}  # Tokens, and turns.
# `run_with_cache` on a bridge keeps every layer's attention pattern, and a full cache the scores too.
PATTERN_COPIES = {"two_passes": 1, "cache_everything": 2}
HEADS = {GPT2: 12 * 12, SMOLLM: 30 * 9}
MB = 1e6


def compare(workers: dict[str, Worker], model: str, tokens: int, turns: int) -> Measurement:
    """Prints one table, and returns icgeom's first turn."""
    needs = {method: PATTERN_COPIES.get(method, 0) * HEADS[model] * tokens**2 * 4 for method in workers}
    runs = {method: [] for method in workers if needs[method] < psutil.virtual_memory().available}
    for turn in range(turns):
        for method, measurements in runs.items():
            measurements.append(workers[method].measure(tokens, range(turn, turn + 1)))
    check_agreement(runs)
    seconds = {method: min(run.seconds for run in measurements) for method, measurements in runs.items()}
    print(f"\n{model}, {tokens:,} tokens\n")
    print("| method | seconds | × floor | peak MB above the weights | every turn |\n|---|--:|--:|--:|---|")
    for method in workers:
        if method not in runs:
            print(f"| {METHODS[method]} | skipped | | needs over {needs[method] / MB:,.0f} | |")
            continue
        above = (runs[method][0].peak - runs[method][0].resting) / MB
        print(
            f"| {METHODS[method]} | {seconds[method]:.2f} | {seconds[method] / seconds['floor']:.2f} "
            f"| {above:,.0f} | {', '.join(f'{run.seconds:.2f}' for run in runs[method])} |"
        )
    ratio = seconds["icgeom"] / seconds["floor"]
    print(f"\nAt most 1.15 times the floor: {ratio:.2f}, {verdict(ratio <= 1.15)}.")
    if "two_passes" in seconds:
        ratio = seconds["icgeom"] / seconds["two_passes"]
        print(f"At most a third of the two-pass recipe: {ratio:.2f}, {verdict(ratio <= 1 / 3)}.")
    return runs["icgeom"][0]


def check_agreement(runs: dict[str, list[Measurement]]) -> None:
    """A time means nothing unless the methods compute the same."""
    for method, measurements in runs.items():
        pairs = list(zip(measurements[0].result or (), runs["icgeom"][0].result, strict=False))
        if method == "two_passes":  # Its one layer does not show which tokens are outsized, so its sums differ.
            pairs = pairs[1:]
        for found, expected in pairs:
            difference = np.linalg.norm(found - expected) / np.linalg.norm(expected)
            if not difference <= 1e-4:
                raise SystemExit(f"{METHODS[method]} differs from icgeom by {difference:.1e}.")


def memory_growth(longest: Measurement) -> None:
    with Worker("icgeom", SMOLLM) as worker:
        one, ten = worker.measure(800, range(1)), worker.measure(800, range(1, 11))
    growth = ten.peak / one.peak - 1
    print(
        f"\nTen times the prompts (800 tokens each) adds at most 10% to peak memory: {one.peak / MB:,.0f} → "
        f"{ten.peak / MB:,.0f} MB, {growth:+.1%}, {verdict(growth <= 0.1)}."
    )
    short, long = one.peak - one.resting, longest.peak - longest.resting
    print(
        f"Ten times the context takes at most ten times the memory above the weights: {short / MB:,.0f} → "
        f"{long / MB:,.0f} MB, {long / short:.1f} times, {verdict(long <= 10 * short)}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skip", nargs="+", default=[], choices=list(METHODS)[2:], help="rivals to leave out")
    methods = [method for method in METHODS if method not in parser.parse_args().skip]
    print(hardware())
    for model, cases in CASES.items():
        with ExitStack() as stack:
            workers = {method: stack.enter_context(Worker(method, model)) for method in methods}
            for worker in workers.values():
                worker.ready.result()
            for tokens, turns in cases:
                last = compare(workers, model, tokens, turns)
    memory_growth(last)


if __name__ == "__main__":
    main()
