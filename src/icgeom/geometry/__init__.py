"""Do these activations have this shape? Arrays in, numbers out.

Every function takes lists, NumPy arrays or torch tensors, works in float64, and accepts leading batch axes
such as layer and context. Row i of a layout belongs to node i of the graph. Without batch axes a score is a
float. Bad input raises `ValueError`. This package imports neither torch nor plotly.
"""

from icgeom.geometry.ceilings import spectral_ceiling, split_half_reliability
from icgeom.geometry.components import PCA, gram, pca, pca_from_gram, pooled_pca
from icgeom.geometry.decoding import decoded, decoding, held_out_decoding
from icgeom.geometry.distances import (
    dirichlet_energy,
    edge_recovery,
    neighbor_distance_correlation,
    neighbor_distance_ratio,
)
from icgeom.geometry.far import far_gain
from icgeom.geometry.intervals import Interval, jackknife, jackknife_interval, mean_interval
from icgeom.geometry.means import class_means
from icgeom.geometry.planes import BestPlane, best_plane
from icgeom.geometry.pooling import cross_gram, hop_profile, pooled_gram, squared_distances
from icgeom.geometry.procrustes import align, procrustes_fit
from icgeom.geometry.shares import ShareGain, chance_share, gain_bar, share, share_gain
from icgeom.geometry.significance import Significance, paired_test, permutation_test
from icgeom.geometry.spectral import EigenspaceVariance, eigenspace_variance, principal_angles

__all__ = [
    "PCA",
    "BestPlane",
    "EigenspaceVariance",
    "Interval",
    "ShareGain",
    "Significance",
    "align",
    "best_plane",
    "chance_share",
    "class_means",
    "cross_gram",
    "decoded",
    "decoding",
    "dirichlet_energy",
    "edge_recovery",
    "eigenspace_variance",
    "far_gain",
    "gain_bar",
    "gram",
    "held_out_decoding",
    "hop_profile",
    "jackknife",
    "jackknife_interval",
    "mean_interval",
    "neighbor_distance_correlation",
    "neighbor_distance_ratio",
    "paired_test",
    "pca",
    "pca_from_gram",
    "permutation_test",
    "pooled_gram",
    "pooled_pca",
    "principal_angles",
    "procrustes_fit",
    "share",
    "share_gain",
    "spectral_ceiling",
    "split_half_reliability",
    "squared_distances",
]
