import measures
import numpy as np
from shooting import papers_cost

import eqlctl


def test_papers_controller_swings_up(model, env):
    episode = measures.swing_up(env, eqlctl.RandomShooting(model, cost=papers_cost), 0, seconds=5)
    assert np.cos(episode.states[-50:, 1]).mean() > 0.9 and not episode.touched_stop


def test_nan_observation_gives_a_neutral_action(model):
    policy = eqlctl.RandomShooting(model, cost=papers_cost)
    assert policy([0, np.nan, 0, 0]) == 0 and policy.last.status == "bad_observation"
