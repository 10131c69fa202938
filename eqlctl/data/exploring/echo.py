"""Whether the inputs have shown in the readings yet, how late, and how strongly.

Each reading's second difference is regressed on its own past and on two successive inputs, for each delay.
"""

from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from eqlctl.arrays import Array

POLES = (0.0, 0.7, 0.95)  # of filters that whiten what is left: from a smooth model error to white sensor noise
SPARE_ROWS = 4  # beyond the number of slopes
EVIDENCE, EVIDENCE_A_SLOPE = 20.0, 4.0  # in -2 log L: chance among all readings and delays gives less
LATER = 15.0  # the same, by which a longer delay must do better
MOST_DELAYS = 26  # that are tried


class Echo(NamedTuple):
    """Attributes:
    delay: steps. is_heard: (readings,) whether the inputs' effect on each stands out from the noise.
    own: (readings, 2) the slopes on each one's value and last change. driven: (readings, 2, inputs) on the inputs.
    """

    delay: int
    is_heard: Array
    own: Array
    driven: Array

    def peaks(self, steps: int) -> Array:
        """(readings, inputs): the farthest that a unit of each input moves each reading, once it has acted so long."""
        # Noise can make a fit unstable, which would pass for a huge gain.
        spring = self.own[:, :1].clip(-1, 0)
        damping = self.own[:, 1:].clip(-1, 0)
        value = change = peak = np.zeros_like(self.driven[:, 0])
        for step in range(steps):
            change = change + spring * value + damping * change + self.driven[:, 0] + (step > 0) * self.driven[:, 1]
            value = value + change
            peak = np.maximum(peak, np.abs(value))
        return peak


def echo_of(readings: Array, inputs: Array, longest: int) -> Echo | None:
    """With a delay of up to `longest` steps. None if no effect stands out.

    Args:
        readings: (n, readings) since a reset. inputs: (n, inputs) those that led to each, as changes from the first.
    """
    rows = len(readings) - 2
    slopes = 2 * inputs.shape[1]
    freedom = rows - slopes - 5
    if freedom < SPARE_ROWS:
        return None
    delays = np.unique(np.linspace(0, min(longest, rows - 2), MOST_DELAYS).round().astype(int))
    sent = inputs[(np.arange(2, rows + 2) - delays[:, None, None] - np.arange(2)[:, None]).clip(0)]
    sent = sent.transpose(0, 2, 1, 3).reshape(len(delays), rows, slopes)
    gaps = (readings - readings[0]).T
    changes = np.diff(gaps)
    # A constant, and the two starting values of the filter.
    common = np.broadcast_to(np.column_stack([np.ones(rows), np.eye(rows, 2)]), (len(gaps), rows, 3))
    own = np.dstack([common, gaps[:, 1:-1], changes[:, :-1], np.diff(changes)])
    filtered = [[lfilter([1], [1, -2 * pole, pole**2], each, axis=1) for each in (own, sent)] for pole in POLES]
    squares = np.array([_squares(*pair) for pair in filtered])
    without, with_inputs = squares.min(axis=0) + 1e-24 * (readings**2).sum(axis=0)[:, None] + 1e-300
    evidence = freedom * np.log(without / with_inputs)
    is_heard = evidence.max(axis=1) > EVIDENCE + EVIDENCE_A_SLOPE * slopes
    if not is_heard.any():
        return None
    total = evidence[is_heard].sum(axis=0)
    best = int(np.argmax(total >= total.max() - LATER * is_heard.sum()))

    found = np.zeros((len(gaps), 2 + slopes))
    for reading in np.flatnonzero(is_heard):
        own, sent = filtered[squares[:, 1, reading, best].argmin()]
        design = np.hstack([own[reading, :, :-1], sent[best]])
        sizes = np.linalg.norm(design, axis=0) + 1e-300
        found[reading] = (np.linalg.lstsq(design / sizes, own[reading, :, -1], rcond=1e-7)[0] / sizes)[3:]
    return Echo(int(delays[best]), is_heard, found[:, :2], found[:, 2:].reshape(len(gaps), 2, -1))


def _squares(own: Array, sent: Array) -> Array:
    """(2, readings, delays): the residual sum of squares of each reading's last column, without and with the inputs."""
    basis = np.linalg.qr(own[..., :-1])[0]
    target = own[..., -1:] - basis @ (basis.mT @ own[..., -1:])
    sent = sent / (np.linalg.norm(sent, axis=1, keepdims=True) + 1e-300)
    shared = basis.mT[:, None] @ sent
    gram = sent.mT @ sent - shared.mT @ shared + 1e-9 * np.eye(sent.shape[2])
    match = sent.mT @ target[:, None]
    explained = (match * np.linalg.solve(gram, match)).sum(axis=(2, 3))
    total = np.broadcast_to((target**2).sum(axis=1), explained.shape)
    return np.array([total, np.maximum(total - explained, 1e-9 * total)])
