import gymnasium as gym
import measures
import numpy as np
import pytest
import sympy
import torch

import eqlctl
from eqlctl.learn.budget import Budget
from eqlctl.learn.expression import Slot, Symbols, Vocabulary, variable
from eqlctl.learn.propose.eql.ensemble import Scaling
from eqlctl.learn.propose.eql.network import (
    PAPER_KINDS,
    WIDE_KINDS,
    Shape,
    backward,
    forward,
    initial_weights,
    with_ones,
)
from eqlctl.learn.propose.eql.proposer import DYNAMICS_ROUNDS
from eqlctl.learn.propose.eql.readout import as_formula
from eqlctl.learn.propose.eql.training import Recipe, Sample, threshold_at, train
from eqlctl.learn.propose.protocol import Request
from eqlctl.regress.equations import select

POINTS = np.random.default_rng(0).uniform(-1, 1, (2, 200))
DATA = Sample(with_ones(POINTS), torch.tensor(np.sin(2 * POINTS[:1]) / (1 + POINTS[1] ** 2), dtype=torch.float32))


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.parametrize("kinds", [(), PAPER_KINDS, WIDE_KINDS])
def test_written_out_gradient_equals_autograd(depth, kinds):
    shape = Shape(inputs=2, outputs=2, depth=depth, units=3, kinds=kinds)
    weights = initial_weights(shape, 4, np.random.default_rng(0)).double().requires_grad_()
    run = forward(shape.split(weights), DATA.x.double(), threshold=1.5, kinds=kinds)
    assert 0 < (run.inverse == 0).float().mean() < 1
    (run.output.square().sum() + (1.5 - run.denominator).relu().sum()).backward()
    deltas = backward(shape.split(weights), run, 2 * run.output, (run.denominator < 1.5) * -1.0)
    by_hand = torch.cat([(delta @ inputs.mT).flatten(1) for delta, inputs in zip(deltas, run.inputs)], dim=1)
    torch.testing.assert_close(by_hand, weights.grad)


def test_read_out_equals_the_network():
    shape = Shape(inputs=2, outputs=2, depth=2, units=2)
    layers = shape.split(initial_weights(shape, 1, np.random.default_rng(0)))
    symbols = sympy.symbols("a b")
    inputs, outputs = [{(variable(column),): 1.0} for column in range(2)], Scaling(np.zeros(2), np.ones(2))
    formula = as_formula([layer[0].numpy() for layer in layers], inputs, outputs)
    written = sympy.lambdify(symbols, Symbols(formula, "ab").outputs())
    np.testing.assert_allclose(written(*POINTS), forward(layers, DATA.x).output[0], atol=1e-5)


def test_member_that_goes_nan_is_dropped_and_harms_no_other():
    shape, recipe = Shape(2, 1, 1), Recipe(members=4, steps=200)
    weights = initial_weights(shape, 4, np.random.default_rng(0))
    poisoned = weights.clone()
    poisoned[1, 0] = torch.nan
    sound, rest = (train(shape, recipe, each, DATA, DATA.x, np.random.default_rng(0)) for each in (weights, poisoned))
    torch.testing.assert_close(rest, sound[[0, 2, 3]])


def test_stronger_l1_leaves_fewer_weights():
    shape, recipe = Shape(2, 1, 1), Recipe(members=2, steps=500, strengths=(1e-7, 1e-2))
    start = initial_weights(shape, 1, np.random.default_rng(0)).repeat(2, 1)
    weak, strong = train(shape, recipe, start, DATA, DATA.x, np.random.default_rng(0)).count_nonzero(dim=1)
    assert strong < weak / 3


def test_threshold_follows_the_papers_schedule():
    assert threshold_at(0, 2) == 1 and threshold_at(1, 2) == pytest.approx(20_001**-0.5)


def test_selection_balances_both_quantities_and_never_picks_nan():
    assert select([np.nan, 0.01, 0.012, 0.5], [1, 30, 6, 2]) == 2


@pytest.mark.slow
def test_networks_own_equations_swing_up(monkeypatch, tmp_path):
    monkeypatch.setattr("eqlctl.learn.search.descent._neighbours", None)  # no search for terms
    env = gym.make(measures.STANDARD)
    trials = eqlctl.collect(env, seconds=20, limits=measures.WHOLE_RAIL)  # a network needs the speeds that these reach
    eqlctl.identify(trials, method="network").save(tmp_path / "model.json")
    model = eqlctl.load(tmp_path / "model.json")
    assert model.record.method == "network" and set(model.record.sources.values()) == {"network"}
    assert measures.extrapolation_error(model, measures.true_model(env)) < 0.05
    assert measures.is_upright(measures.swing_up(env, measures.default_policy(model, env), 1), env)


def test_products_and_denominator_are_proposed():
    vocabulary, points = Vocabulary(2, [0, 1]), np.random.default_rng(0).uniform(-1, 1, (2, 1000))
    blank, target = vocabulary.blank.with_outputs([0]), points[0] * points[1] / (1 + 2 * points[1] ** 2)
    request = Request(vocabulary, points, target, blank, blank, target, True, Budget())
    products_alone = [each.recipe.kinds for each in DYNAMICS_ROUNDS].index(())
    starts = eqlctl.EQL().propose_units(request, products_alone, np.random.default_rng(0)).starts
    x, y = variable(0), variable(1)
    assert any({(Slot("numerator", 0), (x, y)), (Slot("denominator", 0), (y, y))} <= set(each.terms) for each in starts)
