"""The forces that a rigid chain's joints may take, besides their inputs."""

from eqlctl.learn.expression import Factor, Monomial, Slot, Vocabulary, times, variable
from eqlctl.learn.expression.chain import RigidChain
from eqlctl.learn.expression.terms import products, variables_behind
from eqlctl.learn.fit.problem import Fit
from eqlctl.learn.propose.library import FEW


def propose_forces(fit: Fit, vocabulary: Vocabulary) -> dict[Slot, list[Monomial]]:
    """Friction that is odd in the joint's own rate, short products of its own factors, and other signals alone.

    Other joints' rates and inputs are only for a simulation. In the inverse dynamics they would explain what the
    feedback did about a miss, as if that were its cause.
    """
    form, signals, proposals = fit.formula.form, fit.problem.dataset.data.signals, {}
    assert isinstance(form, RigidChain)
    others = [
        column
        for column in vocabulary.plain
        if column not in dict(form.joints)
        and (fit.problem.free_starts or signals.variables[column] in signals.disturbances)
    ]
    for position, rate in form.joints:
        slot, speed, signs = Slot("force", rate), variable(rate), smooth_signs(vocabulary, rate)
        own = [factor for factor in vocabulary.factors if factor.key in (position, rate)]
        listed = products((*own, *signs), 2, FEW) + [times((speed, speed, each)) for each in (speed, *signs)]
        listed += [(variable(column),) for column in others]
        listed += [(variable(position),)] * (position not in vocabulary.wrapped)  # a spring
        proposals[slot] = [m for m in dict.fromkeys(listed) if vocabulary.allows(slot, m)]
    return proposals


def smooth_signs(vocabulary: Vocabulary, rate: int) -> list[Factor]:
    factors = vocabulary.factors_of(vocabulary.blank.units)
    return [each for each in factors if variables_behind(vocabulary.blank.sums, (each,)) == {rate}]
