"""The rules of evidence: what is left out, how the data is read, and what a verdict promises."""

import logging
from dataclasses import replace

import gymnasium as gym
import hard_logs
import measures
import numpy as np
import plants
import pytest
import scale
import verdicts
from systems import PENDULUM_RATE, as_trial, pendulum, pendulum_log, read_pendulum

import eqlctl
from eqlctl.learn.expression import Slot, times, variable
from eqlctl.learn.prepare.dataset import prepare
from eqlctl.learn.propose.protocol import Proposal
from eqlctl.model.stepping import Stepping
from eqlctl.testing import assert_equations


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", hard_logs.KINDS)
@pytest.mark.slow
def test_hard_log(kind, seed):
    result = hard_logs.learn(kind, seed)
    assert result["right"], result["model"]


@pytest.mark.parametrize(("plant", "noise"), [("crank", 0.0), ("duffing", 0.01), ("heater", 0.01)])
def test_terms_do_not_depend_on_the_logging_rate(plant, noise):
    result = hard_logs.two_rates(plant, noise, seed=0)
    assert result["same terms"], result["model"]


@pytest.mark.parametrize("rate", [20, 1000])
@pytest.mark.parametrize("plant", ["pendulum", "van der Pol", "motor"])
@pytest.mark.slow
def test_noise_verdict_keeps_its_promise(plant, rate):
    result = verdicts.audit(plant, "random", rate, 0.01, seed=0)
    assert result["verdict"] == "noise" and 0.1 < result["ratio"] < 3


def test_two_levels_cannot_show_a_dead_zone():
    result = verdicts.audit("dead zone", "steps", 50, 0.001, seed=0)
    assert result["verdict"] == "approximate" and "u was never between -2 and 2" in result["model"]


def test_states_that_move_together_leave_a_rival():
    truth = eqlctl.Model.from_equations({"x": "-x", "y": "-2*y"}, inputs={}, dt=0.02)
    model = eqlctl.identify(plants.simulate(truth, [1, 1], lambda *_: [], 3))
    assert model.record.verdict == "approximate" and "The data cannot tell" in str(model)


def test_many_steps_left_out_forfeit_the_promise():
    steps = iter(range(10**6))
    log = pendulum_log(600, rate=lambda s, i: np.add(pendulum(s, i), (0, 25.0 * (next(steps) // 16 % 100 > 92))))
    model = eqlctl.identify(as_trial(log))
    assert_equations(model, {"omega": PENDULUM_RATE}, rtol=1e-3)
    assert model.record.verdict == "approximate" and "too many for a verdict" in str(model)


def test_free_swing_has_damping_and_no_stop():
    rng = np.random.default_rng(0)
    truth = scale.rods(1, rng)
    model = eqlctl.identify(scale.free_swings(truth, rng, 1.5))
    assert_equations(model, truth, rtol=0.02)
    assert not any("Left out" in note for note in model.record.notes)


@pytest.mark.parametrize(("count", "reach"), [(2, 2.0), (3, 0.6)])
@pytest.mark.slow
def test_free_rods_are_a_lagrangian(count, reach):
    result = scale.swing(count, reach, seed=0)
    assert result["Lagrangian"] and result["error on the data"] < 0.02 and "end stop" not in result["model"]


@pytest.mark.parametrize("noise", [0.0, 0.03])
def test_stops_are_found_where_the_cart_hit_them_and_nowhere_else(noise):
    for seed in range(6):
        collected, clean = (
            eqlctl.collect(gym.make(measures.STANDARD, sensor_noise=each), seed=seed, limits={"x": (None, None)})
            for each in (noise, 0)
        )
        x = np.concatenate([trial.states[:, 0] for trial in clean])
        assert prepare(collected).stops.keys() == {
            f"{end} x" for end, reach in [("lowest", -x.min()), ("highest", x.max())] if reach > 2.4
        }


@pytest.mark.parametrize("rate", ["0.98*v", "v - 0.02*x"])
def test_a_position_that_nearly_moves_at_a_state_gets_its_own_equation(rate):
    truth = eqlctl.Model.from_equations({"x": rate, "v": "3*u - 5*x - 0.4*v"}, inputs={"u": (-2, 2)}, dt=0.02)
    model = eqlctl.identify(plants.simulate(truth, [1, 0], plants.random_levels(truth, np.random.default_rng(0)), 10))
    assert_equations(model, truth, rtol=1e-3)


def spring_trial(seconds=20, dt=0.02, policy=None, **rates):
    equations = {"x": "v", "v": "3*u - 6*x - 0.5*v"} | rates
    truth, rng = eqlctl.Model.from_equations(equations, inputs={"u": (-2, 2)}, dt=dt), np.random.default_rng(0)
    return plants.simulate(truth, [1, 0], policy or plants.random_levels(truth, rng), seconds)


def test_noise_does_not_hide_that_two_sensors_disagree():
    far, near = (plants.noisy(spring_trial(x=x), [0.02, 0.05], np.random.default_rng(0)) for x in ("1.03*v", "1.015*v"))
    assert eqlctl.identify(far).parameters["x__v"] == pytest.approx(1.03, abs=0.01)
    given = eqlctl.Model.from_equations({"x": "v", "v": "2*u - 5*x - 0.4*v"}, inputs={"u": (-2, 2)}, dt=0.02)
    fitted = given.refit(near)
    assert fitted.record.verdict == "approximate" and "x moves at 1.0" in str(fitted)


@pytest.mark.parametrize(("push", "verdict"), [("u", "exact"), ("(u - Min(Max(u, -0.6), 0.6))", "approximate")])
def test_a_curve_through_five_levels_promises_nothing_between_them(push, verdict):
    levels = np.random.default_rng(0).choice([-2, -1, 0, 1, 2], 101)
    trial = spring_trial(policy=lambda time, _: [levels[round(time * 50) // 10]], v=f"3*{push} - 6*x - 0.5*v")
    assert eqlctl.identify(trial).record.verdict == verdict


@pytest.mark.parametrize("equations", [{"x": "v", "v": "-9.81"}, {"x": "y", "y": "z", "z": "x"}])
def test_constant_rates_and_rings_of_rates_are_exact(equations):
    truth = eqlctl.Model.from_equations(equations, inputs={}, dt=0.02)
    starts = np.random.default_rng(0).normal(0, 3, (4, len(equations)))
    model = eqlctl.identify([plants.simulate(truth, start, lambda *_: [], 2) for start in starts])
    assert model.record.verdict == "exact"
    assert_equations(model, truth, rtol=1e-6)


def test_held_out_blocks_stay_when_the_inputs_are_read_anew():
    dataset = prepare([spring_trial()])
    later = dataset.reading(delay=0.5)
    assert later.held_out.any() and not (later.held_out & dataset.training).any()


def test_longest_delay_at_a_step_that_is_no_round_number():
    trial = spring_trial(20, dt=1 / 60)
    early = replace(trial, time=trial.time[:-100], states=trial.states[:-100], inputs=trial.inputs[100:])
    model = eqlctl.identify(early)
    assert model.delay == pytest.approx(100 / 60)
    with pytest.raises(eqlctl.EqlctlError, match="over 100 steps of these trials"):
        model.refit(spring_trial(3, dt=0.01))


def test_delay_of_half_a_step():
    env = gym.make(measures.STANDARD, action_delay=0.03)
    model = eqlctl.identify(eqlctl.collect(env, seed=0))
    assert (
        model.delay == pytest.approx(0.03, abs=1e-5)
        and measures.extrapolation_error(model, measures.true_model(env)) < 1e-4
    )


def test_a_real_pulse_is_no_spike():
    truth, rng = plants.TUNING_PLAIN["pendulum"].model(0.02), np.random.default_rng(0)
    trial = plants.simulate(
        truth, [0.1, 0], lambda time, _: [rng.normal(0, 0.1) + 40 * (round(time * 50) % 200 == 70)], 10
    )
    model = eqlctl.identify(replace(trial, signals=trial.signals.replace(input_bounds=[(-1, 41)])))
    assert "spike" not in str(model) and model.signals.input_bounds == ((-1, 41),)
    assert_equations(model, truth, rtol=1e-3)


def test_spikes_in_a_state_are_seen_without_a_model():
    log = pendulum_log(400)
    log[[0, 90, 91, 399], 2] = -9999
    model = eqlctl.identify(as_trial(log))
    assert model.record.verdict == "exact" and "5 steps at which omega had an isolated spike" in str(model)


def test_clock_cuts_the_search_short_and_says_so(trials, caplog):
    with caplog.at_level(logging.INFO, "eqlctl"):
        model = eqlctl.identify(trials, max_seconds=1e-9)
    assert "cut short by max_seconds" in str(model) and model.record.verdict in ("approximate", "poor")
    assert "Judging the result" in caplog.text
    assert eqlctl.identify(spring_trial(), max_seconds=1e-9).record.verdict == "poor"
    assert eqlctl.identify(trials, max_seconds=1e4).record.verdict == "exact"
    with pytest.raises(eqlctl.EqlctlError, match="max_seconds must be a positive number"):
        eqlctl.identify(trials, max_seconds=0)


@pytest.mark.slow
def test_work_is_bounded_and_repeatable(monkeypatch):
    monkeypatch.setattr("eqlctl.learn.identify.WORK", 1e9)
    first, second = (scale.many_states("quadrotor", 0.0, None, seed=0)["model"] for _ in range(2))
    assert first == second and "x' = vx" in first


def test_own_proposer():
    class Cubics:
        name, lists_terms = "cubics", False

        def rounds(self, is_dynamics):
            return 0

        def propose_units(self, request, round_number, rng):
            return Proposal()

        def propose_terms(self, fit, vocabulary):
            powers = [times((variable(column),) * power) for column in vocabulary.plain for power in (1, 3)]
            return {Slot("numerator", output): powers for output in fit.formula.outputs}

    truth, trials = plants.logged(plants.TUNING_PLAIN["duffing"], "random", 50, 0.0, seed=0)
    model = eqlctl.identify(trials, method=Cubics())
    assert isinstance(Cubics(), eqlctl.Proposer) and model.record.method == "cubics"
    assert_equations(model, truth, rtol=1e-4)


@pytest.mark.parametrize(("rule", "substeps"), [("rk4", 30), ("semi-implicit", 2), ("semi-implicit", 10), ("euler", 4)])
def test_damping_is_not_taken_for_a_rule_of_stepping(rule, substeps):
    truth = replace(plants.ALL["servo"].model(0.02), stepping=Stepping(rule=rule, substeps=substeps))
    env = eqlctl.ModelEnv(truth, start=lambda rng: rng.normal(0, 0.3, 2))
    model = eqlctl.identify(eqlctl.collect(env, observes=["x", "v"]))
    assert model.record.verdict == "exact" and model.stepping.rule == rule
    assert_equations(model, truth, rtol=1e-4)


def test_exact_does_not_reach_a_saturation_that_was_barely_touched():
    def record(place):
        levels = np.random.default_rng(0).uniform(-1.29, 1.29, 201)
        levels[place] = 1.3005
        rate = "3*Min(u, 1.3) - 6*x - 0.5*v"
        return eqlctl.identify(spring_trial(policy=lambda time, _: [levels[round(time * 50) // 5]], v=rate)).record

    highest = [each.ranges["u"][1] for each in map(record, (5, 15, 35)) if each.verdict == "exact"]
    assert highest and max(highest) < 1.3


@pytest.mark.parametrize(
    ("plant", "rate", "noise"), [("propeller", 1000, 0.001), ("tilted table", 50, 0.001), ("enzyme", 1000, 0.01)]
)
@pytest.mark.slow
def test_curved_terms_come_out_whole_and_not_as_a_series(plant, rate, noise):
    truth, trials = plants.logged(plants.ALL[plant], "random", rate, noise, seed=0)
    model = eqlctl.identify(trials)
    assert model.record.verdict == "noise"
    assert_equations(model, truth, rtol=0.05)


@pytest.mark.parametrize(
    ("plant", "excitation", "rate", "seed"), [("motor", "random", 10, 722), ("Stribeck", "narrow", 20, 806)]
)
@pytest.mark.slow
def test_no_term_makes_up_for_a_coarse_integrator(plant, excitation, rate, seed):
    result = verdicts.audit(plant, excitation, rate, 0.0, seed)
    assert result["verdict"] == "exact" and result["error"] < 1e-4


@pytest.mark.parametrize(
    ("excitation", "rate", "noise", "seed"), [("dithered", 20, 0.0, 1233), ("random", 50, 0.01, 1222)]
)
def test_a_series_for_a_logarithm_promises_no_more_than_it_keeps(excitation, rate, noise, seed):
    result = verdicts.audit("Gompertz", excitation, rate, noise, seed)
    assert {"exact": result["error"] < 1e-3, "noise": result["ratio"] < 3}.get(result["verdict"], True)


def test_a_long_series_is_no_evidence_of_a_map():
    result = verdicts.audit("neuron", "random", 20, 0.01, seed=1225)
    assert result["error"] < 0.03


@pytest.mark.slow
def test_noise_is_not_claimed_for_constants_that_are_barely_known():
    result = verdicts.audit("Brusselator", "dithered", 200, 0.03, seed=1113)
    assert result["verdict"] == "approximate" and "cannot tell these constants" in result["model"]


@pytest.mark.parametrize("noise", [0, 0.02])
@pytest.mark.parametrize(("rows", "bad"), [([100], -9999), ([100], 9), ([100, 101], -30), ([0], 50), ([398], 4)])
def test_bounds_come_only_from_believed_steps(rows, bad, noise):
    log = pendulum_log(400)
    log[:, 1:3] += np.random.default_rng(0).normal(0, noise, (400, 2))
    log[rows, 3] = bad
    model = eqlctl.identify(read_pendulum(dict(zip(["t", "theta", "omega", "u"], log.T))))
    np.testing.assert_allclose(model.signals.input_bounds, [(-2, 2)], atol=0.05)
