"""Constants of which the data shows only a combination, as it does of a mass and the force that moves it."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from eqlctl.arrays import Array
from eqlctl.learn.fit.problem import Fit

UNSEEN = (
    1e-10  # of a constant's own effect, squared: what the error of numerical slopes may leave of a change that has none
)
INVOLVED = 1e-3  # of such a change
UNKNOWN = 10.0  # times a constant's size: its standard error along such a change


def separated(fit: Fit) -> tuple[Array, list[list[int]]]:
    """The covariance, in which what the data shows of such constants stays exact; and each group of them."""
    gram, sizes = np.nan_to_num(fit.normal_equations()[0]), np.abs(fit.formula.constants)
    norms, sizes = np.sqrt(np.diag(gram)), np.where(sizes > 0, sizes, 1.0)
    norms = np.where(norms > 0, norms, 1 / sizes)
    values, vectors = np.linalg.eigh(gram / norms / norms[:, None])
    seen, unseen = vectors[:, values > UNSEEN] / np.sqrt(values[values > UNSEEN]), vectors[:, values <= UNSEEN]
    is_linked = np.abs(unseen @ unseen.T) > INVOLVED**2
    changes = np.where(is_linked.diagonal()[:, None], unseen / norms[:, None], 0.0)
    covariance = fit.inflation * (seen @ seen.T) / norms / norms[:, None]
    groups, labels = [], connected_components(is_linked)[1]
    for label in np.unique(labels[is_linked.diagonal()]):
        own = changes * (labels == label)[:, None]
        least = (np.linalg.norm(own, axis=1) / sizes)[labels == label].min()
        covariance += (UNKNOWN / least) ** 2 * own @ own.T
        groups.append(np.flatnonzero(labels == label).tolist())
    return covariance, groups
