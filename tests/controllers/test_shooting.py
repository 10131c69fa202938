from dataclasses import replace

import measures
import numpy as np
from shooting import papers_cost
from systems import pendulum_model

import eqlctl


def test_papers_controller_swings_up(model, env):
    episode = measures.swing_up(env, eqlctl.RandomShooting(model, cost=papers_cost), 0, seconds=5)
    assert np.cos(episode.states[-50:, 1]).mean() > 0.9 and not episode.touched_stop


def test_nan_observation_gives_a_neutral_action(model):
    policy = eqlctl.RandomShooting(model, cost=papers_cost)
    assert policy([0, np.nan, 0, 0]) == 0 and policy.last.status == "bad_observation"


def test_plan_begins_where_the_delay_ends():
    model = replace(pendulum_model(), delay=0.1)
    policy, states, sent = eqlctl.RandomShooting(model, cost=lambda v: v["theta"] ** 2), [np.array([1.0, 0])], [[0]] * 5
    starts = []
    for _ in range(20):
        sent = [*sent, policy(states[-1])]
        starts.append(policy.last.plan[0])
        states.append(model.step(states[-1], sent[-6]))
    np.testing.assert_allclose(starts[:15], states[5:20], atol=1e-6)


def test_quick_lag_stays_stable_through_a_long_hold():
    model = eqlctl.Model.from_equations({"x": "v", "v": "i - v", "i": "45*(u - i)"}, inputs={"u": (-1, 1)}, dt=0.02)
    policy, state = eqlctl.RandomShooting(model, cost=lambda v: (v["x"] - 0.5) ** 2, sequences=200), np.zeros(3)
    for _ in range(150):
        state = model.step(state, policy(state))
    assert abs(state[0] - 0.5) < 0.05
