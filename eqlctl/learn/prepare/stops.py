"""End stops: where a rate collapses, in a thin band at the extreme of its position."""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy.ndimage import uniform_filter1d

from eqlctl.arrays import Array
from eqlctl.learn.prepare.kinematics import Pair
from eqlctl.learn.prepare.transitions import Transitions, touches

BAND, BAND_NOISE = 0.05, 4.0  # of the position's range, and of its sensor's noise: as deep as a soft stop gives
STANDS_OUT = 2.0  # times the largest misses away from the ends, and the large ones next to the band
COLLAPSED = 0.3  # of the rate on arrival, or of its deviation


def find_stops(
    data: Transitions, pairs: list[Pair], misses: Mapping[int, Array], noise: Array, width: int
) -> Iterator[tuple[Array, str]]:
    """The steps near each stop, and a note. `misses` holds, for each rate, the change of it that a fit cannot explain.

    A turn of the motion is no stop. At a stop the unexplained push is inward, as large as the plant's own
    accelerations, and found nowhere else.
    """
    for position, rate, gain, *_ in pairs:
        values = data.states[:, position]
        if rate not in misses or (data.signals.is_angle[position] and np.ptp(values) > 2 * np.pi):
            continue
        band = BAND * np.ptp(values) + BAND_NOISE * noise[position]
        inner = data.valid & ~touches((values < values.min() + band) | (values > values.max() - band))
        miss, change = (uniform_filter1d(each * data.valid, width) for each in (misses[rate], data.quotients[:, rate]))
        for end, outward, depth in (("lowest", -1, values - values.min()), ("highest", 1, values.max() - values)):
            near = touches(depth < band) & data.valid
            if not (beside := inner & touches(depth < 3 * band)).any():
                continue
            usual = max(np.quantile(np.abs(miss[inner]), 0.99), np.quantile(np.abs(miss[beside]), 0.9))
            speed = outward * np.sign(gain) * data.states[:, rate]
            before, after = np.roll(speed, width)[:-1], np.roll(speed, -width)[1:]
            has_arrived = np.pad(data.valid, (width, 0))[:-width] & (before > -COLLAPSED * speed.std())
            push, braking = (-outward * np.sign(gain) * each for each in (miss, change))
            is_pushed = (push > max(STANDS_OUT * usual, data.quotients[inner, rate].std())) & (push > braking / 2)
            if (near & has_arrived & is_pushed & (after < COLLAPSED * before.clip(speed.std()))).any():
                name = data.signals.states[position]
                yield (
                    near,
                    f"Left out {near.sum() * data.stride} steps near the {end} {name}, where it hits an end stop.",
                )
