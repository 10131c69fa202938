"""Sensors that are coarse, and motion that is quick, for the rate at which they are logged."""

import numpy as np
import plants
import pytest

import eqlctl
from eqlctl.learn.prepare.dataset import prepare
from eqlctl.testing import assert_equations


def plant(dt, inputs=(), **equations):
    return eqlctl.Model.from_equations(equations, inputs=dict.fromkeys(inputs, (-4, 4)), dt=dt)


@pytest.mark.parametrize(("reach", "counts"), [(0.3, 1024), (0.15, 1024), (0.8, 360)])
def test_encoder_that_counts_less_than_once_a_sample(reach, counts, tmp_path):
    truth, count = plant(0.001, a="a_dot", a_dot="-40*sin(a) - 0.1*a_dot"), 2 * np.pi / counts
    run = plants.simulate(truth, [reach, 0], lambda *_: [], 15)
    rows = np.column_stack([run.time, np.round(run.states[:, 0] / count) * count])
    np.savetxt(tmp_path / "log.csv", rows, "%.5f", ",", header="t,a", comments="")
    model = eqlctl.identify(eqlctl.read_logs(tmp_path / "log.csv", time="t", states=["a"], angles=["a"], order=2))
    assert_equations(model, truth, rtol=0.03)
    assert "Left out" not in str(model)


@pytest.mark.slow
def test_thermometer_that_reads_quarter_degrees():
    truth = plant(0.1, "u", y="(2.5*u + 21 - y)/80")
    run = plants.simulate(truth, [21], lambda time, _: [(0, 2, 4, 1, 3, 0)[round(time * 10) // 2500]], 1500)
    model = eqlctl.identify(eqlctl.Trial(run.time, np.round(run.states * 4) / 4, run.inputs, run.signals))
    assert_equations(model, truth, rtol=0.02)


@pytest.mark.parametrize("late", [16, 17])
def test_step_responses_that_are_over_in_a_few_samples(late):
    truth, rng = plant(0.01, "u", y="100*u - 33*y"), np.random.default_rng(0)
    levels = np.repeat(rng.uniform(-2, 2, 21), 200)
    run = plants.simulate(truth, [0], lambda time, _: [levels[max(0, round(time * 100) - late)]], 40)
    trial = eqlctl.Trial(run.time[::2], run.states[::2], levels[:4000:2, None], run.signals)
    model = eqlctl.identify(plants.noisy(trial, 0.015, rng))
    assert model.delay == pytest.approx(late / 100, abs=3e-4) and "Averaged" not in str(model)
    assert abs(model.parameters["y__u"] - 100) < 3 * model.standard_errors["y__u"] < 1


def test_too_few_samples_a_period_are_named_and_are_no_end_stop():
    model = eqlctl.identify(plants.simulate(plant(0.15, x="v", v="-100*x - 0.1*v"), [1, 0], lambda *_: [], 40))
    assert model.record.verdict == "poor" and "Log at a higher rate" in str(model) and "end stop" not in str(model)


def test_a_large_input_that_dies_away_is_no_spike():
    truth, rng = plant(0.01, "u", a="w", w="3.2*u + 14*sin(a) - 0.35*w"), np.random.default_rng(0)
    run = plants.simulate(truth, [0.3, 0], lambda _, x: [rng.normal(-10 * x[0] - 1.5 * x[1], 0.04)], 30)
    assert not any("u had a spike" in note for note in prepare([plants.noisy(run, [0.002, 0.02], rng)]).notes)


def test_slow_plant_logged_fast_with_a_curved_input():
    truth, rng = plant(0.001, "u", y="0.05*u**2 - 0.1*y"), np.random.default_rng(0)
    run = plants.simulate(truth, [0], plants.random_levels(truth, rng, hold=5), 60)
    model = eqlctl.identify(plants.noisy(run, 0.002, rng))
    assert_equations(model, truth, rtol=0.01)
