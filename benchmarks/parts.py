"""What sums by part add to the time and peak memory of recording one prompt. The fastest turn counts."""

from _shared import SMOLLM, hardware, verdict
from _worker import Worker

TOKENS, TURNS = 700, 3


def main() -> None:
    print(hardware())
    with Worker("icgeom", SMOLLM) as plain, Worker("icgeom_with_parts", SMOLLM) as by_part:
        for worker in (plain, by_part):
            worker.ready.result()
        turns = [
            [worker.measure(TOKENS, range(turn, turn + 1)) for worker in (plain, by_part)] for turn in range(TURNS)
        ]
    seconds = [min(run.cpu_seconds for run in runs) for runs in zip(*turns, strict=True)]
    memory = [(run.peak - run.resting) / 1e6 for run in turns[0]]
    print(f"\n{SMOLLM}, {TOKENS} tokens\n\n| | plain | with parts | ratio | goal |\n|---|--:|--:|--:|---|")
    for name, (without, within), goal in (("CPU seconds", seconds, 1.3), ("peak MB above the weights", memory, 1.5)):
        ratio = within / without
        print(f"| {name} | {without:.2f} | {within:.2f} | {ratio:.2f} | {goal}, {verdict(ratio <= goal)} |")


if __name__ == "__main__":
    main()
