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
