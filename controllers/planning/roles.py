"""What a target asks of the quantities that it does not name, and the default weights."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from eqlctl.arrays import Array
from eqlctl.controllers.planning.task import Task

INPUT_WEIGHT, UNTARGETED_WEIGHT = 0.1, 0.05  # of a targeted quantity's


def roles(
    task: Task, targeted: Sequence[int], named: Collection[str], is_moving: bool, own_weights: Mapping[str, float]
) -> dict[str, Array]:
    """Those parts of an aim (see `Aiming`). `targeted` has the `named` quantities, and the rates that follow."""
    model, quantities, count, first = task.model, task.quantities, task.states, task.states + task.inputs
    is_targeted = np.isin(range(len(quantities.names)), targeted)
    is_read = quantities.outputs.reads[is_targeted[first:]].any(axis=0) & ~is_targeted[:count]
    is_bounded = np.isfinite(quantities.high - quantities.low)[:count]

    # The states behind a targeted output keep to the pose that gives it, with their rates.
    # A position need not rest if its rate has a course of its own, or if it carries a moving output.
    is_held, must_rest = is_targeted[:count] | is_read, ~(is_read & is_moving)
    for position, (rate, _) in model.rates.items():
        is_held[rate] |= is_read[position]
        must_rest[position] &= not (is_targeted[rate] and (is_moving or model.states[rate] in named))

    # Any other rate is damped, and any other state is kept off its limits. A speed or a heading that carries a
    # moving target keeps to it, or a car could follow its path in loops.
    # A free attitude keeps its heading, about which the LQR at the end of a plan is linearised.
    is_rotation = model.signals.is_rotation
    stays = ~(model.is_rate | is_targeted[:count]) & (is_read | is_moving | is_rotation)
    is_carrier = stays & task.is_felt & (model.is_position == 0)
    weights = is_targeted.astype(float)
    weights[:count] = np.maximum(is_held, UNTARGETED_WEIGHT * (model.is_rate | is_bounded | is_carrier | is_rotation))
    weights[count:first] = INPUT_WEIGHT
    weights /= quantities.size**2
    for name, weight in own_weights.items():
        weights[quantities.names.index(name)] = weight

    wanted = quantities.middle.clip(quantities.low, quantities.high)
    wanted[count:first] = task.scales.neutral
    return {
        "wanted": wanted,
        "is_targeted": is_targeted,
        "weights": weights,
        "must_rest": must_rest,
        "may_drift": ~(task.is_felt | is_held | is_bounded),
        "stays": stays,
    }
