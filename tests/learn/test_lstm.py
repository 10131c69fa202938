import random
from importlib.resources import files

import gymnasium as gym
import measures
import numpy as np
import pytest
import torch

import eqlctl
from eqlctl.learn.expression import Symbols
from eqlctl.learn.propose.lstm import training
from eqlctl.learn.propose.lstm.decoding import ranked_curves
from eqlctl.learn.propose.lstm.grammar import GRID, MAX_TOKENS, evaluate, is_complete, random_tree, skeleton_of
from eqlctl.model.printing import show


def test_skeleton_folds_constants_and_sorts_operands():
    x, two, three = ("x",), ("c", 2.0), ("c", 3.0)
    assert skeleton_of(("sin", ("*", two, three))) == ("c",)
    assert skeleton_of(("+", ("+", two, x), ("cos", three))) == skeleton_of(("+", x, two)) == ("+", "c", "x")


def test_every_output_parses_even_untrained():
    beam = training.untrained("curves", 0).beam(np.sin(GRID), 20, rescaled=False)
    assert len(set(beam)) == 20 and all(is_complete(skeleton) and len(skeleton) <= MAX_TOKENS for skeleton in beam)


def test_shipped_weights_are_small_and_decode_fresh_trees():
    assert sum(len(file.read_bytes()) for file in (files("eqlctl.learn.propose.lstm") / "weights").iterdir()) < 5e6
    generator, rng, hits = random.Random(0), np.random.default_rng(0), 0
    for tree in (random_tree(3, generator) for _ in range(50)):
        y = evaluate(tree, GRID) + 0 * GRID
        with np.errstate(all="ignore"):
            best = ranked_curves(training.pretrained("curves"), GRID, y, 10, rng, may_rescale=False)[0][1]
        hits += best.skeleton == skeleton_of(tree)
    assert hits >= 44


@pytest.mark.parametrize("name", training.DECODERS)
def test_resumed_training_gives_the_same_weights(name, tmp_path, monkeypatch):
    monkeypatch.setattr(training, "_BLOCK", 2)
    monkeypatch.setattr(training, "CHECKPOINT_EVERY", 2)
    training.pretrain(name, tmp_path / "whole", seed=0, steps=4)
    write = training.write_bytes

    def write_then_stop(path, content):
        write(path, content)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training, "write_bytes", write_then_stop)
        training.pretrain(name, tmp_path / "stopped", seed=0, steps=4)
    training.pretrain(name, tmp_path / "stopped", seed=0, steps=4)
    whole, resumed = ((tmp_path / folder / f"{name}.safetensors").read_bytes() for folder in ("whole", "stopped"))
    assert whole == resumed


def test_every_term_was_decoded_and_no_network_is_trained(trials, env, monkeypatch):
    decoded = set()

    class Watched(eqlctl.LSTM):
        def propose_terms(self, fit, vocabulary):
            proposals = super().propose_terms(fit, vocabulary)
            symbols = Symbols(fit.formula, trials[0].signals.variables)
            decoded.update(show(symbols.monomial(m)) for monomials in proposals.values() for m in monomials)
            return proposals

    monkeypatch.setattr("eqlctl.learn.propose.eql.ensemble.train", None)
    before = torch.get_rng_state()
    model = eqlctl.identify(trials, method=Watched())
    assert measures.has_true_terms(model, measures.true_model(env))
    assert {constant.term for constant in model.record.constants} <= decoded
    assert torch.equal(before, torch.get_rng_state())


def test_finds_a_constant_inside_a_sinusoid():
    env = gym.make(measures.STANDARD, bumps=(1.2, 4.3, 0.7))
    model = eqlctl.identify(eqlctl.collect(env, seed=0), method="lstm")
    assert measures.extrapolation_error(model, measures.true_model(env)) < 1e-3
    assert any(origin.startswith("LSTM curve decoder") for origin in model.record.factors.values())


def test_sixteen_variables(env):
    wide = gym.wrappers.TransformAction(env, lambda action: action[:1], gym.spaces.Box(-10, 10, (12,)))
    model = eqlctl.identify(eqlctl.collect(wide, seed=0), method="lstm")
    assert measures.extrapolation_error(model, measures.true_model(env)) < 1e-3


def test_swingup_command(cli):
    code, output, _ = cli("swingup", "--method", "lstm", "--seed", 2)
    assert code == 0 and "24.525*sin(theta)" in output
