"""The Euler–Lagrange equations of a formula whose slots are masses, a potential and forces.

Row k reads  d/dt (M q̇)ₖ - ½ q̇ᵀ (∂M/∂qₖ) q̇ + ∂V/∂qₖ - Qₖ = 0,  which is linear in every slot.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from eqlctl.learn.formula import Slot
from eqlctl.model.mechanics import MAX_JOINTS

if TYPE_CHECKING:
    from eqlctl.learn.values import Values

POTENTIAL = Slot("potential", 0)


def mass(row: int, column: int) -> Slot:
    return Slot("mass", MAX_JOINTS * min(row, column) + max(row, column))


def imbalance(
    values: "Values", slot: Slot, amount: Any, slopes: Sequence[Any], accelerations: Sequence[Any]
) -> list[Any]:
    """What a sum in `slot` adds to each row, given its value and its derivative by each position."""
    joints = values.formula.joints
    if slot.role == "force":
        return [-amount if rate == slot.key else 0 for _, rate in joints]
    if slot.role == "potential":
        return list(slopes)
    speeds = [values.variables[rate] for _, rate in joints]
    i, j = divmod(slot.key, MAX_JOINTS)
    change = sum(slope * speed for slope, speed in zip(slopes, speeds))
    rows = [slope * (speeds[i] * speeds[j] * (-0.5 if i == j else -1)) for slope in slopes]
    for row, other in {i: j, j: i}.items():
        rows[row] = rows[row] + amount * accelerations[other] + change * speeds[other]
    return rows


def system(values: "Values") -> tuple[list[list[Any]], list[Any]]:
    """M and the right-hand side of M q̈ = ..."""
    formula = values.formula
    joints, drives = range(len(formula.joints)), [0] * len(formula.joints)
    for slot in formula.outer_slots:
        if formula.sums[slot]:
            slopes = (
                [] if slot.role == "force" else [values.total_slope(slot, position) for position, _ in formula.joints]
            )
            rows = imbalance(values, slot, values.total(slot), slopes, [0] * len(joints))
            drives = [drive - row for drive, row in zip(drives, rows)]
    return [[values.total(mass(row, column)) for column in joints] for row in joints], drives
