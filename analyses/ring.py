"""Does a ring emerge from single edges, and does the separator matter? Usage: python analyses/ring.py [MODEL]"""

import sys

import icgeom

ring = {"graph": "ring:10", "words": "objects", "sampler": "pairs", "length": 600, "window": 300}
config = {"tasks": {"one-pair-a-line": ring | {"separator": "\n"}, "no-separator": ring | {"separator": ""}}}
results = icgeom.run(config, model=sys.argv[1] if len(sys.argv) > 1 else None, out="results/separators")
for name, task in results.summary["tasks"].items():
    fit, control = task["procrustes_fit"], task["control"]["procrustes_fit"]
    print(f"{name}: accuracy {task['accuracy']:.2f}, fit {fit:.2f}, shuffled control {control:.2f}")
