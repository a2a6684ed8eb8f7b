"""Is a taught order of weekdays in PC3–4, or was it always there? Usage: python analyses/weekdays.py [MODEL]"""

import sys

import icgeom

model = sys.argv[1] if len(sys.argv) > 1 else None
results = icgeom.run(
    model=model, graph="ring:7:3", words="weekdays", sampler="pairs", length=600, window=300, prompts=8
)
weekdays = results.summary["tasks"]["ring"]
print(f"The calendar fits PC1–2 at {weekdays['prior']['procrustes_fit']:.2f}")
for name, order in weekdays["orders"].items():
    fits = order["fit_when_taught"]
    print(f"{order['label']} fits PC3–4 at {fits[name]:.2f} when taught, and {fits['control']:.2f} when shuffled")
