import numpy as np
import pytest
from scipy.spatial.distance import pdist

from icgeom.analysis.pooling import Totals, narrowed


@pytest.mark.parametrize("seed", range(5))
def test_narrowed_totals_keep_the_distances_within_and_across_halves(seed):
    rng = np.random.default_rng(seed)
    counts = rng.integers(4, size=(2, 6))
    means = rng.standard_normal((3, 2, 6, 100)) + 1e6 + 50 * rng.standard_normal((3, 2, 1, 100))
    wide = Totals(means * counts[..., None], counts)
    narrow = narrowed(wide)
    assert narrow.sums.shape == (3, 2, 6, 12)
    for found, expected in [(narrow, wide), (narrow.whole, wide.whole)]:
        for ours, theirs in zip(found.means, expected.means, strict=True):
            present = expected.counts > 0
            np.testing.assert_allclose(pdist(ours[present]), pdist(theirs[present]), rtol=1e-8)


def test_means_that_differ_only_between_halves_gain_no_shape_from_narrowing():
    means = np.broadcast_to(np.random.default_rng(0).standard_normal((1, 2, 1, 100)), (1, 2, 6, 100))
    assert not np.ptp(narrowed(Totals(means, np.ones((2, 6), dtype=int))).means, axis=2).any()
