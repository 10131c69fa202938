import subprocess
import sys

import pytest
from PIL import Image
from systems import pendulum_log, pendulum_model, write_log

import eqlctl
from eqlctl.cli.options import env_arguments
from eqlctl.experiments.control import control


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
    assert code == 2 and errors == [
        "error: too little data: 10 usable steps, and at least 40 are needed; record for longer"
    ]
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


COLUMNS = "--time", "t", "--states", "theta,omega", "--inputs", "u", "--angles", "theta"


def test_fit_check_and_control_from_a_log(cli, tmp_path, monkeypatch):
    model, log = tmp_path / "model.json", write_log(tmp_path / "a.csv", pendulum_log(200))
    assert "omega' = -0.1*omega + 2*u - 9.81*sin(theta)" in cli("fit", log, *COLUMNS, "--out", model)[1]
    assert cli("check", model, log, "--time", "t", "--max-error", 1e-3, "--report", tmp_path / "check.html")[0] == 0
    heavier = write_log(tmp_path / "b.csv", pendulum_log(200) * [1, 1, 1, 3])
    code, output, _ = cli("check", model, heavier, "--time", "t", "--max-error", 1e-3)
    assert code == 1 and "constant velocity" in output and "u is outside the learned range" in output

    (tmp_path / "my_rig.py").write_text("import gymnasium, systems\ngymnasium.register('Rig-v0', systems.OdeEnv)")
    monkeypatch.chdir(tmp_path)
    code, output, _ = cli(
        "control", model, "--env", "my_rig:Rig-v0", "--target", "theta=pi", "--seconds", 20, "--out", "run"
    )
    assert code == 0 and "Success" in output and (tmp_path / "run" / "run.gif").exists()


def test_model_with_the_input_flipped_fails_and_says_so(cli, model, tmp_path):
    flipped = {name: -value for name, value in model.parameters.items() if "force" in name}
    model.with_parameters(**flipped).save(tmp_path / "model.json")
    goal = "--target", "x=0,theta=0", "--limits", "x=-2.2:2.2", "--seconds", 4
    code, output, _ = cli("control", tmp_path / "model.json", "--env", "eqlctl/CartPendulum-v0", *goal)
    assert code == 1 and output.startswith("Failed")


def test_fit_never_overwrites_its_log(cli, tmp_path):
    log = write_log(tmp_path / "a.csv", pendulum_log(50))
    before = log.read_text()
    code, _, errors = cli("fit", log, *COLUMNS, "--out", log)
    assert code == 2 and "would be overwritten" in errors[0] and log.read_text() == before


def test_help_imports_nothing_heavy():
    program = "import sys, eqlctl.cli; print({'torch', 'sympy', 'casadi', 'pandas', 'mujoco'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_collect_never_overwrites_a_log(cli, tmp_path):
    log = write_log(tmp_path / "a.csv", pendulum_log(5))
    assert cli("collect", "--out", log)[0] == 2 and log.read_text().startswith("t,theta")


def test_broken_limit_fails_the_run():
    model = eqlctl.Model.from_equations({"x": "v", "v": "u"}, inputs={"u": (-1, 1)}, dt=0.02)
    env = eqlctl.ModelEnv(model, start=lambda rng: [0.9, 1.5])
    outcome = control(model, env, target={"x": 0}, limits={"x": (-1, 1)}, seconds=20, seed=0)
    assert not outcome.succeeded and "x went to 2.0" in outcome.summary


def test_early_end_is_no_success_for_a_run_that_began_at_its_target():
    model = eqlctl.Model.from_equations({"x": "v", "v": "u"}, inputs={"u": (-1, 1)}, dt=0.02)
    env = eqlctl.ModelEnv(model, start=lambda rng: [0, 1], terminated=lambda v: v["x"] > 2)
    assert "the env ended" in control(model, env, target={"v": 1}, limits={}, seconds=9, seed=0).summary
    env = eqlctl.ModelEnv(model, start=lambda rng: [0, 0], terminated=lambda v: v["x"] > 1.95)
    assert control(model, env, target={"x": 2}, limits={}, seconds=20, seed=0).succeeded


def test_control_through_an_encoder_alone(cli, tmp_path, monkeypatch):
    pendulum_model().save(tmp_path / "model.json")
    rig = "import gymnasium, systems\ngymnasium.register('Encoder-v0', lambda: systems.OdeEnv(sense=lambda s: s[:1]))"
    (tmp_path / "encoder_rig.py").write_text(rig)
    monkeypatch.chdir(tmp_path)
    options = "--env", "encoder_rig:Encoder-v0", "--observes", "theta", "--target", "theta=0.2", "--out", "run"
    code, output, _ = cli("control", "model.json", *options)
    assert code == 0 and "allowed 0.2" in output


def test_version(cli):
    assert f"eqlctl {eqlctl.__version__}" in cli("--version")[1]


def test_env_argument_may_hold_an_equals_sign():
    assert env_arguments(["port=dev?baud=9600"]) == {"port": "dev?baud=9600"}


def test_misspelt_target_is_refused_before_any_trial(cli, tmp_path):
    assert cli("swingup", "--target", "thta=0", "--out", tmp_path)[0] == 2 and not list(tmp_path.iterdir())
