"""Constants of which the data shows only a combination, as it does of a mass and the force that moves it."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from eqlctl.arrays import Array
from eqlctl.learn.expression import Columns, Slot
from eqlctl.learn.fit.problem import Fit

UNSEEN = 1e-10  # of a constant's own effect, squared: what numerical slopes may leave of a change that has none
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


def interchangeable(fit: Fit) -> list[Slot]:
    """The holes of which, at most points, a change in one can be made up for by the others."""
    holes = [slot for slot in fit.formula.sums if slot.role == "hole"]
    if len(holes) < 2:
        return []
    columns = Columns(fit.formula, fit.problem.dataset.data.points())
    effects = np.nan_to_num(
        [columns.effects(slot, [()])[0] / (columns.predictions.std(axis=1)[:, None] + 1e-300) for slot in holes]
    )
    effects /= np.linalg.norm(effects, axis=1, keepdims=True) + 1e-300
    values, vectors = np.linalg.eigh(np.einsum("ikn,jkn->nij", effects, effects))
    shares = np.median((vectors**2 * (values <= UNSEEN)[:, None]).sum(axis=2), axis=0)
    return [slot for slot, share in zip(holes, shares) if share > INVOLVED**2]
