"""Do these activations have this shape? Arrays in, numbers out.

Every function takes lists, NumPy arrays or torch tensors, works in float64, and accepts leading batch axes
such as layer and context. Row i of a layout belongs to node i of the graph. Without batch axes a score is a
float. Bad input raises `ValueError`. This package imports neither torch nor plotly.
"""

from icgeom.geometry.components import PCA, gram, pca, pca_from_gram, pooled_pca
from icgeom.geometry.decoders import decoded, decoding, held_out_decoding
from icgeom.geometry.distances import (
    dirichlet_energy,
    edge_recovery,
    neighbor_distance_correlation,
    neighbor_distance_ratio,
    split_half_reliability,
)
from icgeom.geometry.fits import BestPlane, align, best_plane, principal_angles, procrustes_fit, spectral_ceiling
from icgeom.geometry.means import class_means
from icgeom.geometry.pooling import cross_gram, hop_profile, pooled_gram, squared_distances
from icgeom.geometry.shares import (
    EigenspaceVariance,
    ShareGain,
    chance_share,
    eigenspace_variance,
    far_gain,
    gain_bar,
    share,
    share_gain,
)
from icgeom.geometry.uncertainty import (
    Interval,
    Significance,
    jackknife,
    jackknife_interval,
    mean_interval,
    paired_test,
    permutation_test,
)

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
