"""The EQL÷ paper's regression tasks: the full learner, its ablations and the peers, on the same data."""

import tracemalloc
from time import perf_counter
from typing import Any

import formulas
import gymnasium as gym
import harness
import measures
import numpy as np
import peers

import eqlctl
from eqlctl.regress.equations import written
from eqlctl.regress.estimator import SymbolicRegressor
from eqlctl.regress.tables import Regression

EASY = ["division", "F-1", "F-2", "F-3"]
HARD = ["F-4", "cart", "arm"]


class SparseFitAlone(SymbolicRegressor):
    """The same search and library, with no unit from any network."""

    def __init__(self, random_state: int) -> None:
        self.budget, self.random_state = 1e-3, random_state

    def _learn(self, data: Any, names: Any, outputs: Any, rng: Any) -> Any:
        regression = Regression(data, peers.NoNetwork(), self.budget, rng)
        return [written(data, *regression.learn(row), names, outputs)[0] for row in range(len(outputs))]


def fitted(regressor: Any, data: formulas.Data) -> tuple[float, float]:
    began = perf_counter()
    regressor.fit(data.x, data.y)
    return formulas.rms(regressor.predict(data.test_x), data.test_y), perf_counter() - began


def full(task: str, seed: int) -> dict[str, Any]:
    data = formulas.sample(task, seed)
    error, seconds = fitted(eqlctl.EQLRegressor(random_state=seed), data)
    return {"RMS": error, "s": seconds}


def beside_peers(task: str, seed: int) -> dict[str, Any]:
    """The peers get as long as our fit took, and at least 5 s."""
    data = formulas.sample(task, seed)
    result = full(task, seed)
    allowed = max(5.0, result["s"])
    rivals = {"PySINDy": peers.sindy_table(*data, allowed), "Operon": peers.operon(data.x, data.y, allowed, seed)}
    return result | {name: formulas.rms(peer(data.test_x), data.test_y) for name, peer in rivals.items()}


def alone(task: str, seed: int) -> dict[str, Any]:
    error, seconds = fitted(eqlctl.EQLRegressor(refine=False, random_state=seed), formulas.sample(task, seed))
    return {"RMS": error, "s": seconds}


def labelled(task: str, seed: int) -> dict[str, Any]:
    """The network alone, chosen with 40 labelled points from the test range and tested on the others."""
    data, began = formulas.sample(task, seed), perf_counter()
    regressor = eqlctl.EQLRegressor(refine=False, random_state=seed)
    regressor.fit(data.x, data.y, (data.test_x[:40], data.test_y[:40]))
    return {"RMS": formulas.rms(regressor.predict(data.test_x[40:]), data.test_y[40:]), "s": perf_counter() - began}


def sparse(task: str, seed: int) -> dict[str, Any]:
    return {"RMS": fitted(SparseFitAlone(seed), formulas.sample(task, seed))[0]}


def random_network(seed: int) -> dict[str, Any]:
    data = formulas.sample("random", seed)
    error, seconds = fitted(eqlctl.EQLRegressor(random_state=seed), data)
    return {
        "within 1%": bool(error <= 0.01 * data.test_y.std()),
        "RMS / deviation": error / data.test_y.std(),
        "s": seconds,
    }


def scaling(rows: int) -> dict[str, Any]:
    data = formulas.sample("F-2", harness.FIRST_SEED, rows)
    error, seconds = fitted(eqlctl.EQLRegressor(random_state=0), data)
    tracemalloc.start()
    fitted(eqlctl.EQLRegressor(random_state=0), data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {"RMS": error, "s": seconds, "peak MB of arrays": peak / 1e6}


def dynamics(noise: float, seed: int) -> dict[str, Any]:
    env = gym.make(measures.STANDARD, sensor_noise=noise)
    trials, truth = eqlctl.collect(env, seed=seed, limits=measures.WHOLE_RAIL), measures.true_model(env)
    result = {"eqlctl": measures.extrapolation_error(eqlctl.identify(trials, seed=seed), truth)}
    x, y = (np.vstack(part) for part in zip(*peers.cart_stretches(trials)))
    evolved = peers.operon(peers.cart_factors(x), y, 6, seed)
    test_x = np.random.default_rng(1).uniform(-1, 1, (2000, 5)) * (*measures.STANDARD_BOX, 10)
    test_y = truth.derivative(test_x[:, :4], test_x[:, 4:])[:, 2:]
    rivals = {
        f"PySINDy {kind}": peers.sindy_cart(trials, kind, test_x, test_y, 300) for kind in ("plain", "weak", "implicit")
    }
    for name, predictor in (rivals | {"Operon": lambda points: evolved(peers.cart_factors(points))}).items():
        result[name] = measures.acceleration_error(predictor, truth)
    return result
