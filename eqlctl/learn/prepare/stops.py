"""End stops: where a rate collapses, in a thin band at the extreme of its position."""

from collections.abc import Iterator

import numpy as np
from scipy.ndimage import uniform_filter1d

from eqlctl.arrays import Array
from eqlctl.learn.prepare.kinematics import Pair
from eqlctl.learn.prepare.transitions import Transitions

BAND, BAND_NOISE = 0.04, 3.0  # of the position's range, and of its sensor's noise: as deep as most stops give
SOFTEST, MARGIN = 2.5, 1.2  # bands that a soft stop may give; times the depth of its first push
STANDS_OUT = 2.0  # times the largest misses away from the ends, and the large ones next to the band
COLLAPSED = 0.3  # of the rate on arrival, or of its deviation
WHOLE_TURNS = 1.5  # an angle that gets farther has no stop


def find_stops(data: Transitions, pair: Pair, misses: Array, noise: float, width: int) -> Iterator[tuple[str, Array]]:
    """Each stop's place and the steps near it. `misses` is the change of the rate that a fit cannot explain.

    A turn of the motion is no stop. At a stop the unexplained push is inward, does most of the braking, is as
    large as the plant's own accelerations, and is found nowhere else.
    """
    values, changes = data.states[:, pair.position], data.quotients[:, pair.rate] * data.valid
    if data.signals.is_angle[pair.position] and np.ptp(values) > WHOLE_TURNS * 2 * np.pi:
        return
    band = BAND * np.ptp(values) + BAND_NOISE * noise
    # Each step's least distance from the low end, and from the high end.
    depths = [np.minimum(each[:-1], each[1:]) for each in (values - values.min(), values.max() - values)]
    inner = data.valid & (np.minimum(*depths) > SOFTEST * band)
    miss, change = (uniform_filter1d(each * data.valid, width) for each in (misses, changes))
    for end, outward, depth in zip(("lowest", "highest"), np.sign(pair.gain) * np.array([-1, 1]), depths):
        if not (beside := inner & (depth < 2 * SOFTEST * band)).any():
            continue
        usual = max(np.quantile(np.abs(miss[inner]), 0.99), np.quantile(np.abs(miss[beside]), 0.9))
        bar, speed = max(STANDS_OUT * usual, changes[inner].std()), outward * data.states[:, pair.rate]
        before, after = np.roll(speed, width)[:-1], np.roll(speed, -width)[1:]
        has_arrived = np.pad(data.valid, (width, 0))[:-width] & (before > -COLLAPSED * speed.std())
        is_pushed = data.valid & (-outward * miss > np.maximum(bar, -outward * change / 2))
        if (is_pushed & (depth < band) & has_arrived & (after < COLLAPSED * before.clip(speed.std()))).any():
            wall = depth[is_pushed & (-outward * misses > bar) & (depth < SOFTEST * band)].max(initial=0)
            yield f"{end} {data.signals.states[pair.position]}", data.valid & (depth < max(band, MARGIN * wall))
