import gymnasium as gym
import measures
import mechanisms
import numpy as np
import pytest

import eqlctl
from eqlctl.envs.chains import Chain
from eqlctl.testing import assert_equations, differences


@pytest.mark.parametrize("plant", mechanisms.PLANTS)
def test_learned_from_two_trials_and_swung_up(plant):
    result = mechanisms.swing(plant, noise=0, seed=0)
    assert result["mechanical"] and result["error"] < 1e-4 and result["swing-up"]


def test_explicit_form_wins_a_tie(model):
    assert model.mechanics is None
    with pytest.raises(eqlctl.EqlctlError, match="explicit form"):
        model.energy([0, 0, 0, 0])


def test_finds_which_joint_each_input_drives():
    model, result = mechanisms.learn(mechanisms.arm(2), 0)
    driven = [{symbol.name for symbol in force.free_symbols} & set(model.inputs) for force in model.mechanics.forces]
    assert driven == [{"torque1"}, {"torque2"}] and result["error"] < 1e-4
    assert_equations(model, measures.true_model(mechanisms.arm(2)), rtol=1e-3)
    frictionless = Chain([1.0] * 2, [0.5] * 2, 0.0, {name: (f"theta{name[-1]}", 1.0) for name in model.inputs})
    assert all(line.startswith("extra theta") for line in differences(model, measures.true_model(frictionless)) or [""])


def test_mass_matrix_and_energy_are_in_the_users_units(mechanism):
    np.testing.assert_allclose(mechanism.mass_matrix([0, 0, 0, 0]), [[1.3, 0.09], [0.09, 0.036]], rtol=0.01)
    drop = mechanism.energy([[0, 0, 0, 0], [0, np.pi, 0, 0], [0, np.pi, 2, 0]])
    np.testing.assert_allclose([drop[0] - drop[1], drop[2] - drop[1]], [0.3 * 9.81 * 0.6, 2.6], rtol=0.01)
    anywhere = np.random.default_rng(0).uniform(-10, 10, (500, 4))
    assert np.linalg.eigvalsh(mechanism.mass_matrix(anywhere)).min() > 0


def test_structure_is_printed_and_saved(mechanism, tmp_path):
    mechanism.save(tmp_path / "model.json")
    loaded = eqlctl.load(tmp_path / "model.json")
    assert "M(q) q̈ =" in str(loaded) and str(loaded) == str(mechanism) and loaded.mechanics == mechanism.mechanics


def test_equations_equal_the_linear_solve_and_suit_the_assertions(mechanism):
    points = np.random.default_rng(0).uniform(-3, 3, (50, 5))
    quotients = eqlctl.Model.from_equations(mechanism.equations, inputs={"force": (-10, 10)}, dt=0.02)
    np.testing.assert_allclose(*(each.derivative(points[:, :4], points[:, 4:]) for each in (mechanism, quotients)))
    assert_equations(mechanism, measures.true_model(gym.make(measures.STANDARD)), rtol=0.1)
    assert differences(mechanism, measures.true_model(gym.make(measures.STANDARD, spring=1.0)), rtol=0.1)
