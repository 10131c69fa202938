import pytest
from PIL import Image

import eqlctl


def test_swingup_prints_and_saves_everything(cli, tmp_path):
    code, output, errors = cli("swingup", "--seed", 5, "--out", tmp_path)
    assert (code, errors) == (0, [])
    assert all(part in output for part in ("theta_dot' = ", "24.525*sin(theta)", "Success", "identify"))
    assert eqlctl.load(tmp_path / "model.json").score(eqlctl.load_trials(tmp_path / "trials.npz")).error < 1e-6
    with Image.open(tmp_path / "run.gif") as animation, Image.open(tmp_path / "run.png") as plot:
        assert animation.n_frames > 50 and plot.width > 500


def test_missed_goal_exits_with_1(cli):
    code, output, _ = cli("swingup", "--limits", "force=-0.05:0.05", "--seconds", 3)
    assert code == 1 and "Failed: theta was up to" in output and "unreachable" in output


def test_trials_are_on_disk_when_learning_fails(cli, tmp_path):
    code, _, errors = cli("swingup", "--seconds", 0.1, "--out", tmp_path)
    assert code == 2 and errors == ["error: too little data: 10 usable steps, and at least 40 are needed"]
    assert [path.name for path in tmp_path.iterdir()] == ["trials.npz"]


def test_collect_writes_trials(cli, tmp_path):
    path = tmp_path / "pendulum.npz"
    assert cli("collect", "--env", "Pendulum-v1", "--observes", "cos(a),sin(a),w", "--out", path)[0] == 0
    assert [trial.states.shape for trial in eqlctl.load_trials(path)] == [(201, 2)] * 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--env", "Nowhere-v0"], "Nowhere"),
        (["--env", "no_such_module:Env-v0"], "no_such_module"),
        (["--env", "a:b:c"], "a:b:c"),
        (["--env-arg", "colour=red"], "colour"),
        (["--method", "magic"], "unknown method"),
        (["--limits", "x=3"], "NAME=LOW:HIGH"),
        (["--target", "phi=0"], "'phi'"),
        (["--seed", "-1"], "seed"),
    ],
)
def test_refusal_is_one_line_and_exits_with_2(cli, arguments, message):
    code, _, errors = cli("swingup", *arguments)
    assert code == 2 and len(errors) == 1 and message in errors[0]
