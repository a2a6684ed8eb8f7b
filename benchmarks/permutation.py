"""Time a best-of-30-layers Procrustes test against a loop over SciPy, and measure memory at 400 nodes.

Run as `OMP_NUM_THREADS=1 python benchmarks/permutation.py`. Times are CPU seconds.
"""

import resource
import sys
import time

import numpy as np
from scipy.spatial import procrustes

from icgeom import geometry, graphs

N_LAYERS = 30
N_PERMUTATIONS = 10_000


def random_layouts(graph: graphs.Graph) -> np.ndarray:
    return np.random.default_rng(1).normal(size=(N_LAYERS, graph.n_nodes, 2))


def scipy_p_value(layouts: np.ndarray, graph: graphs.Graph) -> float:
    def best_fit(order: np.ndarray) -> float:
        return max(1 - procrustes(graph.positions, layout[order])[2] for layout in layouts)

    rng = np.random.default_rng(0)
    observed = best_fit(np.arange(graph.n_nodes))
    as_good = sum(best_fit(rng.permutation(graph.n_nodes)) >= observed for _ in range(N_PERMUTATIONS))
    return (as_good + 1) / (N_PERMUTATIONS + 1)


def timed_test(metric, graph: graphs.Graph) -> tuple[float, float]:
    layouts, start = random_layouts(graph), time.process_time()
    test = geometry.permutation_test(metric, layouts, graph, seed=0, n_permutations=N_PERMUTATIONS, search=True)
    return time.process_time() - start, test.p_value


def peak_megabytes() -> float:
    # macOS counts bytes, Linux kilobytes.
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def main() -> None:
    grid = graphs.grid(4, 4)
    fast, p_value = sorted(timed_test(geometry.procrustes_fit, grid) for _ in range(5))[2]
    print(f"4x4 grid, icgeom (median of 5): {fast:.3f} s, p = {p_value:.4f}")
    start = time.process_time()
    p_value = scipy_p_value(random_layouts(grid), grid)
    slow = time.process_time() - start
    print(f"4x4 grid, SciPy loop: {slow:.1f} s, p = {p_value:.4f}, {slow / fast:.0f} times as long")
    for metric in (geometry.procrustes_fit, geometry.neighbor_distance_correlation, geometry.edge_recovery):
        seconds, _ = timed_test(metric, graphs.grid(20, 20))
        print(f"20x20 grid, {metric.__name__}: {seconds:.1f} s, peak of the process {peak_megabytes():.0f} MB")


if __name__ == "__main__":
    main()
