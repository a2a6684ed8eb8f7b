"""Does a random walk teach the model a grid? Usage: python analyses/grid.py [MODEL]"""

import sys

import icgeom

model = sys.argv[1] if len(sys.argv) > 1 else None
results = icgeom.run(model=model, graph="grid:4x4", words="objects", sampler="walk", prompts=24, window=400)
grid = results.summary["tasks"]["grid"]
print(f"Pooled fit {grid['procrustes_fit']:.2f} at layer {grid['layer']}")
print(f"Shuffled control {grid['control']['procrustes_fit']:.2f}")
print("Single draws:", *(f"{fit:.2f}" for fit in grid["single_draws"]["procrustes_fits"] if fit is not None))
