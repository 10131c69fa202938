"""Files that a release wrote open whole in every later one."""

import json
from pathlib import Path

import numpy as np
import pytest

import eqlctl
from eqlctl.model.trees import from_trees, symbols_of

FIXTURES = Path(__file__).parent.parent / "fixtures"


@pytest.mark.parametrize(
    ("model_file", "trials_file"),
    [
        ("model-1.json", "trials-1.npz"),
        ("chain-2.json", "chain-trials-1.npz"),
        ("rotation-2.json", "rotation-trials-1.npz"),
    ],
)
def test_released_models_and_trials_still_agree(model_file, trials_file):
    model, trials = eqlctl.load(FIXTURES / model_file), eqlctl.load_trials(FIXTURES / trials_file)
    assert model.score(trials).error < 1e-6 and model.record.verdict == "exact" and trials[0].signals == model.signals


@pytest.mark.parametrize("name", ["mechanism-1.json", "model-2.json"])
def test_mechanism_keeps_its_masses(name):
    mechanism = eqlctl.load(FIXTURES / name)
    np.testing.assert_allclose(mechanism.mass_matrix([0, 0, 0, 0]), [[1.3, 0.09], [0.09, 0.036]], rtol=0.02)


@pytest.mark.parametrize("name", ["model-1.json", "mechanism-1.json", "units-1.json"])
def test_format_1_is_migrated_whole(name, tmp_path):
    old, model = json.loads((FIXTURES / name).read_text()), eqlctl.load(FIXTURES / name)
    for state, tree in old["equations"].items():
        assert model.equations[state] == from_trees([tree], symbols_of(model.signals.variables))[0]
    fitted = old["record"]["constants"]
    assert sorted(each.name for each in model.record.constants) == sorted(model.parameters)
    for before, after in zip(fitted, model.record.constants, strict=True):
        assert abs(model.parameters[after.name]) == abs(before["value"])
        assert model.standard_errors[after.name] == pytest.approx(before["standard_error"], rel=1e-12)
    np.testing.assert_allclose(model.covariance, np.diag(np.square(list(model.standard_errors.values()))))

    model.save(tmp_path / "model.json")
    new = json.loads((tmp_path / "model.json").read_text())
    assert new["format"] == 2 and all(new[key] == old[key] for key in ("dt", "stepping", "delay"))
    assert new["signals"] == old["signals"] | {"hidden": [], "disturbances": [], "zero_action": [], "rotations": []}
    assert all(new["record"][key] == value for key, value in old["record"].items() if key != "constants")
    assert str(eqlctl.load(tmp_path / "model.json")) == str(model)


def test_format_1_keeps_its_rates_and_delay():
    model = eqlctl.load(FIXTURES / "units-1.json")
    assert model.delay == 0.04 and model.derivative([0.7, 0.1], [0.5])[1] == pytest.approx(
        0.4253350563145011, rel=1e-14
    )
