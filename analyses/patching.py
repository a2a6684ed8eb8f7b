"""Does the model use PC3–4 of the weekdays? Usage: python analyses/patching.py [MODEL]"""

import sys

import icgeom

task = {"graph": "ring:7:3", "words": "weekdays", "sampler": "pairs", "length": 600, "window": 300, "prompts": 6}
config = {"tasks": {"weekdays": task | {"irregular_orders": 1, "causal": {"layers": []}}}}
results = icgeom.run(config, model=sys.argv[1] if len(sys.argv) > 1 else None, out="results/patching")
for name, study in results.summary["causal"].items():
    print(f"{name}: {study['sentence']}")
