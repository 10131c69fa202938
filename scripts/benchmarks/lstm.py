"""The pretrained LSTMs: whole expressions, dynamics, and what the term decoder is worth."""

import random
from collections import Counter
from dataclasses import replace
from time import perf_counter
from typing import Any

import gymnasium as gym
import measures
import numpy as np

import eqlctl
from eqlctl.learn.expression import Columns, Monomial, Term, times
from eqlctl.learn.propose.lstm.decoding import ranked_curves
from eqlctl.learn.propose.lstm.grammar import GRID, evaluate, random_tree, skeleton_of
from eqlctl.learn.propose.lstm.matching import MAX_DEGREE, Matcher
from eqlctl.learn.propose.lstm.synthetic import random_factor_count, random_system
from eqlctl.learn.propose.lstm.training import pretrained, untrained
from eqlctl.learn.search.descent import Effort, search


class Untrained(eqlctl.LSTM):
    decoder = untrained("terms", 0)


class CorrelationBeam(eqlctl.LSTM):
    """No network: each step extends the products that best match the residual, with a beam as wide as ours."""

    def decode(self, matcher: Matcher) -> dict[Term, float]:
        prefixes: list[Monomial] = [()]
        found: dict[Monomial, float] = {(): float(matcher.match([()])[0, 0])}
        for _ in range(MAX_DEGREE):
            features, allowed = matcher.steps(prefixes)
            longer = {
                times(prefix, (factor,)): float(features[row, column, 0])
                for row, prefix in enumerate(prefixes)
                for column, factor in enumerate(matcher.factors)
                if allowed[row, column]
            }
            found |= longer
            prefixes = sorted(longer, key=lambda monomial: -longer[monomial])[: max(4, self.proposals)]
        return {(matcher.slot, m): match for m, match in found.items() if m not in matcher.present}


def exact_match(depth: int, seed: int, count: int = 1000) -> dict[str, Any]:
    generator, rng, decoder = random.Random(seed), np.random.default_rng(seed), pretrained("curves")
    trees = [random_tree(depth, generator) for _ in range(count)]
    hits: Counter[str] = Counter()
    for tree in trees:
        y = evaluate(tree, GRID) + 0 * GRID
        with np.errstate(all="ignore"):
            best = ranked_curves(decoder, GRID, y, 10, rng, may_rescale=False)[0][1]
        hits["ranked"] += best.skeleton == skeleton_of(tree)
        hits["first"] += decoder.beam(y, 1, rescaled=False)[0] == skeleton_of(tree)
    commonest = Counter(map(skeleton_of, trees)).most_common(1)[0][1]
    return {
        "beam and fit %": 100 * hits["ranked"] / count,
        "decoder alone %": 100 * hits["first"] / count,
        "guessing %": 100 * commonest / count,
    }


def extrapolation(noise: float, seed: int, count: int = 500) -> dict[str, Any]:
    """Noise is a share of the curve's deviation."""
    generator, rng, wide = random.Random(seed), np.random.default_rng(seed), np.linspace(-2, 2, 200)
    scores: list[float] = []
    while len(scores) < count:
        tree = random_tree(4, generator)
        if skeleton_of(tree) != ("c",):
            y, truth = evaluate(tree, GRID), evaluate(tree, wide)
            with np.errstate(all="ignore"):
                best = ranked_curves(
                    pretrained("curves"), GRID, rng.normal(y, noise * y.std()), 10, rng, may_rescale=False
                )[0][1]
                scores.append(
                    1 - np.mean((Columns(best.formula, wide[None]).predictions[0] - truth) ** 2) / truth.var()
                )
    return {"R² > 0.999 %": 100 * np.mean(np.array(scores) > 0.999)}


def distracted(method: str, seed: int) -> dict[str, Any]:
    """The standard plant with 11 more inputs, excited like the force, that do nothing."""
    env = gym.make(measures.STANDARD)
    wide = gym.wrappers.TransformAction(env, lambda action: action[:1], gym.spaces.Box(-10, 10, (12,)))
    trials, identify = eqlctl.collect(wide, seed=seed), eqlctl.identify
    began = perf_counter()
    error = measures.extrapolation_error(identify(trials, method=method, seed=seed), measures.true_model(env))
    return {"error": error, "≤ 2e-2": error <= 2e-2, "s": perf_counter() - began}


def worth(seed: int) -> dict[str, Any]:
    """One fresh synthetic system, at 4 proposals a step. A fit is right if within 2% on fresh rows."""
    rng = np.random.default_rng([seed, 1, 1])
    vocabulary, truth, whole = random_system(random_factor_count(rng), 1000, rng)
    problem = replace(whole, points=whole.points[:, :500], targets=whole.targets[:, :500])
    expected, result = Columns(truth, whole.points[:, 500:]).predictions, {}
    for name, kind in (("pretrained", eqlctl.LSTM), ("correlation beam", CorrelationBeam), ("untrained", Untrained)):
        with np.errstate(all="ignore"):
            effort = replace(Effort(), expansions=20, patience=3)
            best = search(problem, [truth.with_outputs([0])], kind(proposals=4).propose_terms, vocabulary, effort)[0]
            miss = Columns(best.formula, whole.points[:, 500:]).predictions - expected
        result[name] = bool(np.sqrt(np.mean(miss**2)) < 0.02 * expected.std())
    return result
