"""Regression tests on identification accuracy, on a few seeds of the benchmarks."""

import gymnasium as gym
import measures
import pytest

import eqlctl

BUMPS = {"bumps": (1.2, 4.3, 0.7)}


def learn(seed, seconds=10, method="eql", limits=None, **arguments):
    env = gym.make(measures.STANDARD, **arguments)
    model = eqlctl.identify(eqlctl.collect(env, seconds=seconds, seed=seed, limits=limits), method=method, seed=seed)
    return env, model, measures.extrapolation_error(model, measures.true_model(env))


@pytest.mark.parametrize(("seed", "seconds"), [(1, 10), (2, 10), (3, 10), (4, 2)])
def test_standard_plant_is_found_exactly_and_swung_up(seed, seconds):
    env, model, error = learn(seed, seconds)
    assert measures.has_true_terms(model, measures.true_model(env))
    assert error < 1e-4 and model.record.verdict == "exact"
    assert measures.is_upright(measures.swing_up(env, measures.default_policy(model, env), seed), env)


@pytest.mark.parametrize("seed", range(4), ids=["spring", "cubic spring", "tilt", "bumps"])
@pytest.mark.slow
def test_varied_plant_comes_out_of_the_same_code(seed):
    env, model, error = learn(seed, **measures.varied_plant(seed))
    assert error < 1e-4
    assert measures.is_upright(measures.swing_up(env, measures.default_policy(model, env), seed), env)


def test_bumps_come_from_a_trained_unit():
    # A wave can be told from a polynomial only over well more than a wavelength, so the cart gets the whole rail.
    _, model, error = learn(0, limits=measures.WHOLE_RAIL, **BUMPS)
    waves = {factor: origin for factor, origin in model.record.factors.items() if "4.3*x" in factor}
    assert error < 1e-4 and waves and all(origin.startswith("EQL÷ unit") for origin in waves.values())
    assert model.record.factors["sin(theta)"] == "declared angle"
    sources = {constant.term: constant.source for constant in model.record.constants}
    assert sources["force"] == "library" and {sources[term] for term in sources if "4.3*x" in term} == {"network"}


@pytest.mark.slow
def test_untrained_networks_find_the_bumps_only_by_luck():
    results = [learn(seed, method=eqlctl.EQL(training=0), limits=measures.WHOLE_RAIL, **BUMPS)[1:] for seed in range(4)]
    lost = [model for model, error in results if error > 0.02]
    assert lost and all(model.record.verdict != "exact" for model in lost)


@pytest.mark.slow
def test_a_series_does_not_stand_in_for_the_bumps():
    _, model, error = learn(5, **BUMPS)  # a seed on which a Lagrangian can fit them with powers of x
    assert error < 1e-4 and len(model.parameters) < 20


def test_end_stops_are_left_out_and_reported(env):
    trials = eqlctl.collect(env, limits={"x": (None, None)})
    model = eqlctl.identify(trials)
    assert min(trial.states[:, 0].min() for trial in trials) < -2.4
    assert any("near the lowest x" in note for note in model.record.notes)
    assert model.record.ranges["x"][0] > -2.4


@pytest.mark.parametrize(("noise", "bound"), [(0.01, 0.01), (0.03, 0.03)])
def test_sensor_noise_needs_no_setting(noise, bound):
    _, model, error = learn(1, sensor_noise=noise)
    assert error < bound and model.record.verdict == "noise"


def test_too_little_data_is_refused(env):
    with pytest.raises(eqlctl.EqlctlError, match="too little data: 10 usable steps"):
        eqlctl.identify(eqlctl.collect(env, trials=1, seconds=0.2))


def test_unknown_method_lists_the_known_ones(trials):
    with pytest.raises(eqlctl.EqlctlError, match="unknown method 'sindy'; choose from 'eql'"):
        eqlctl.identify(trials, method="sindy")
