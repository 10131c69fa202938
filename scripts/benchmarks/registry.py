"""Every case of the scorecard. The tests run the same functions, on seeds below those that are reported."""

from pathlib import Path
from typing import Any

import arms
import control
import failing
import families
import faults
import hard_logs
import hidden
import jobs
import known_physics
import limits
import lstm
import lstm_report
import machines
import mechanisms
import odebench
import plants
import product
import real_logs
import real_peers
import real_robots
import regression
import rigs
import safe_trials
import scale
import shapes
import shooting
import stock_envs
import swingup
import verdicts
from harness import FIRST_SEED, Group, Peer, metered, sampled, seeded, seeds

from eqlctl.experiments.grid import Row, grid

NOISES = (0.0, 0.01)
ERROR = {"error": 1e-3}
SAME_DATA, NOT_TUNED = "These data", "No"
ONE, TEN = seeds(1), seeds(10)
UNTUNED_SYSTEMS = range(2, 42, 3)
TUNED_SYSTEMS = [place for place in range(42) if place not in UNTUNED_SYSTEMS]

REAL = [
    Group(
        "machines",
        "Real machines: prediction error over the best linear model's",
        machines.real,
        sampled(grid(machine=machines.NAMES), 0, len(machines.NAMES)),
        "ratio",
        {"ratio": 0.0},
        tuned=NOT_TUNED,
        reads_logs=True,
        is_headline=True,
    ),
    Group(
        "free-run",
        "Silverbox: error of a free run, V",
        machines.free_run,
        sampled(grid(machine=["silverbox"]), 1, 1),
        "error",
        {"error": 0.0},
        tuned=NOT_TUNED,
        reads_logs=True,
        is_headline=True,
    ),
    Group(
        "rigs",
        "Four real rigs: error 0.3 s ahead, mm or mrad",
        real_logs.predict,
        seeded(0, 1, 1, rig=real_logs.RIGS, method=["eql"]),
        "error",
        {"error": 0.0},
        Peer("Textbook model", "error", "rigs-textbook"),
        SAME_DATA,
        reads_logs=True,
        is_headline=True,
    ),
    Group(
        "rigs-textbook",
        "The same by a textbook model",
        real_peers.textbook,
        sampled(grid(rig=real_logs.RIGS), 0, 0),
        "error",
        reads_logs=True,
    ),
    Group(
        "rigs-pysindy",
        "The same by PySINDy",
        real_peers.sindy,
        sampled(grid(rig=real_logs.RIGS), 0, 0),
        "error",
        needs=["pysindy"],
        reads_logs=True,
    ),
    Group(
        "rigs-lstm",
        "The same by the LSTM",
        real_logs.predict,
        seeded(0, 0, 1, rig=real_logs.RIGS, method=["lstm"]),
        "error",
        {"error": 0.0},
        reads_logs=True,
    ),
    Group(
        "rigs-known",
        "The same with the rigid-body form as `known`",
        real_logs.textbook,
        seeded(0, 1, 1, rig=real_logs.TEXTBOOK, friction=["given"])
        + seeded(0, 0, 1, rig=real_logs.TEXTBOOK, friction=["found"]),
        "error",
        {"error": 0.0},
        reads_logs=True,
    ),
    Group(
        "tanks",
        "Real cascaded tanks with `hidden=1`: error of a free run, V",
        hidden.tanks,
        seeded(0, 1, 3, hidden=[1]),
        "RMS",
        {"RMS": 0.0},
        tuned=SAME_DATA,
        reads_logs=True,
        is_headline=True,
    ),
    Group(
        "tanks-plain",
        "The same without the move that was written for them",
        hidden.tanks_without_spill,
        seeded(0, 1, 3, hidden=[1]),
        "RMS",
        {"RMS": 0.0},
        tuned=SAME_DATA,
        reads_logs=True,
        is_headline=True,
    ),
    Group(
        "ur10e",
        "Real UR10e: error of the motor currents, %",
        real_logs.ur10e,
        seeded(0, 1, 5),
        "error %",
        {"error %": 0.0},
        tuned=SAME_DATA,
        reads_logs=True,
        is_headline=True,
    ),
    Group(
        "free-pendulum",
        "Real free pendulum: gravity's constant against its makers', % off",
        real_logs.free_swing,
        sampled(grid(log=real_logs.FREE_PENDULUM[:2], every=[1, 20], seed=ONE), 0, 2),
        "error %",
        {"error %": 0.3},
        reads_logs=True,
    ),
    Group(
        "torque-gain",
        "Real pendulum: the torque's gain in three logs, one with unlogged pushes",
        real_logs.torque_gain,
        seeded(0, 0, 1, log=["ddp", "direct_collocation", "sac"]),
        "gain",
        reads_logs=True,
    ),
    Group(
        "odebench",
        "ODEBench, the systems not tuned on: right equations",
        odebench.fit,
        sampled(grid(learner=["eql"], noise=[0.0], place=UNTUNED_SYSTEMS), 0, 14),
        "right",
        peer=Peer("PySINDy", "right", "odebench-pysindy"),
        tuned=NOT_TUNED,
        reads_logs=True,
        is_headline=True,
    ),
    Group(
        "odebench-pysindy",
        "The same by PySINDy",
        odebench.fit,
        sampled(grid(learner=["PySINDy"], noise=[0.0], place=UNTUNED_SYSTEMS), 0, 0),
        "right",
        needs=["pysindy"],
        reads_logs=True,
    ),
    Group(
        "odebench-rest",
        "ODEBench, the tuned systems and all with 5% noise: right equations",
        odebench.fit,
        sampled(grid(learner=["eql"], noise=[0.0], place=TUNED_SYSTEMS), 0, 4)
        + sampled(grid(learner=["eql"], noise=[0.05], place=range(42)), 0, 2),
        "right",
        reads_logs=True,
    ),
]

LEARNING = [
    Group(
        "sensed",
        "Random plants seen through one sensor: prediction error over the linear model's",
        families.sensed,
        sampled(grid(family=families.FAMILIES, seed=TEN), 3, 6),
        "ratio",
        {"ratio": 0.0},
        tuned=NOT_TUNED,
        is_headline=True,
    ),
    Group(
        "families",
        "Random plants with every state measured: error of the rates",
        families.measured,
        seeded(1, 3, 25, family=families.FAMILIES),
        "error",
        ERROR,
        tuned=NOT_TUNED,
        is_headline=True,
    ),
    Group(
        "verdicts",
        "The verdict's audit: fits with no broken promise",
        verdicts.audit,
        sampled(verdicts.cells(plants.PLAIN | plants.SHAPED, FIRST_SEED), 6, 24),
        "promise kept",
        ERROR,
        tuned="These plants",
        is_headline=True,
    ),
    Group(
        "cart",
        "Cart-pendulum from two trials: swing-ups",
        swingup.learn_and_swing,
        seeded(1, 3, 20, noise=[0.0, 0.01, 0.03]) + seeded(1, 1, 20, seconds=[2]) + seeded(1, 4, 20, plant=["varied"]),
        "swing-up",
        ERROR,
        is_headline=True,
    ),
    Group(
        "methods",
        "The same by the LSTM, the network alone and no network: error of the rates",
        swingup.learn_and_swing,
        seeded(1, 1, 20, method=["lstm"], plant=["standard"])
        + seeded(0, 1, 20, method=["lstm", "no network"], plant=["varied"])
        + seeded(0, 1, 20, method=["network"], seconds=[20]),
        "error",
        ERROR,
    ),
    Group(
        "cart-peers",
        "Cart-pendulum over the whole rail: error of the rates, beside peers",
        regression.dynamics,
        seeded(0, 0, 5, noise=[0.0, 0.01, 0.03]),
        "eqlctl",
        {"eqlctl": 1e-3},
        needs=["pysindy", "pyoperon"],
    ),
    Group(
        "lab",
        "Lab rig, from its first move: swing-ups",
        safe_trials.lab,
        seeded(0, 1, 20, rig=["standard"]) + seeded(0, 0, 10, rig=["varied"]),
        "swing-up",
    ),
    Group(
        "shapes",
        "Dead zones, drag, roots and reaction rates: error of the rates",
        shapes.learn,
        sampled(grid(plant=shapes.PLANTS, noise=NOISES, method=["eql"], seed=seeds(3)), 3, 10),
        "error",
        ERROR,
    ),
    Group(
        "hard-logs",
        "Step tests, dead times, spikes and feedback: right",
        hard_logs.learn,
        seeded(1, 1, 10, kind=hard_logs.KINDS),
        "right",
    ),
    Group(
        "two-rates",
        "One log at 1 kHz and at 50 Hz: the same terms",
        hard_logs.two_rates,
        sampled(grid(plant=plants.PLAIN, noise=NOISES, seed=seeds(2)), 0, 2),
        "same terms",
    ),
    Group(
        "hidden",
        "One state unmeasured, with `hidden=1`: error 1 s ahead, % of the deviation",
        hidden.learn,
        sampled(grid(plant=hidden.PLANTS, noise=NOISES, seed=seeds(2)), 1, 4),
        "error % with 1",
        {"error % with 1": 0.1},
        tuned=NOT_TUNED,
    ),
    Group(
        "known",
        "Cart-pendulum with named constants: the friction's terms found",
        known_physics.constants,
        seeded(1, 5, 100, method=["eql"]) + seeded(0, 0, 10, method=["lstm"]),
        "terms",
    ),
    Group(
        "mechanisms",
        "Double pendulum, Furuta pendulum and acrobot: swing-ups",
        mechanisms.swing,
        sampled(grid(plant=mechanisms.PLANTS, noise=[0.0], seed=ONE), 1, 3)
        + seeded(0, 0, 9, FIRST_SEED + 1, plant=mechanisms.PLANTS, noise=[0.0])
        + seeded(0, 1, 10, plant=mechanisms.PLANTS, noise=[0.01]),
        "swing-up",
        ERROR,
        is_headline=True,
    ),
    Group(
        "sway",
        "Acrobot at 1% noise: the elbow's least deviation under any linear control, rad",
        mechanisms.least_sway,
        sampled(grid(noise=[0.01]), 0, 1),
        "elbow",
    ),
    Group(
        "planar-arms",
        "Planar arms: error of the rates",
        mechanisms.arms,
        seeded(1, 1, 2, joints=[2]) + seeded(0, 0, 2, joints=[1, 3, 4]),
        "error",
        ERROR,
    ),
    Group(
        "rods",
        "Free swings of two and three rods, from encoders: error on the data",
        scale.swing,
        sampled(grid(count=[2, 3], reach=[0.5, 1.0, 2.8], seed=seeds(5)), 0, 1),
        "error on the data",
        {"error on the data": 1e-3},
    ),
    Group(
        "many-states",
        "Plants of 13 and 62 states: error on the data",
        scale.many_states,
        seeded(0, 0, 1, plant=["quadrotor", "62 states"], noise=NOISES, max_seconds=[None]),
        "error on the data",
        {"error on the data": 1e-3},
    ),
    Group(
        "arms",
        "Random arms of 6 and 7 joints, with and without noise: error far from the data, %",
        real_robots.arm,
        seeded(1, 1, 10, kind=[6], noise=[0.0])
        + seeded(0, 1, 10, kind=[7], noise=[0.01])
        + seeded(0, 0, 10, kind=[6], noise=[0.01])
        + seeded(0, 0, 10, kind=[7], noise=[0.0]),
        "error %",
        {"error %": 0.1},
        is_headline=True,
    ),
    Group(
        "other-arms",
        "The same for 2 to 5 joints, and for sliding ones",
        real_robots.arm,
        seeded(0, 0, 4, kind=[2, 3, 4, 5, "sliding"], noise=NOISES),
        "error %",
        {"error %": 0.1},
    ),
    Group(
        "makers-arms",
        "The same for a Panda and a UR5",
        real_robots.arm,
        seeded(0, 1, 5, kind=["Panda"], noise=[0.0])
        + seeded(0, 0, 5, kind=["Panda"], noise=[0.01])
        + seeded(0, 0, 5, kind=["UR5"], noise=NOISES),
        "error %",
        {"error %": 0.1},
        tuned="These arms",
        needs=["example_robot_data"],
        is_headline=True,
    ),
    Group(
        "sticking-arms",
        "The same for six joints with dry friction",
        real_robots.far_error,
        seeded(0, 2, 2, kind=["dry friction"], noise=[0.0]) + seeded(0, 0, 2, kind=["dry friction"], noise=[0.01]),
        "error %",
        {"error %": 0.1},
        tuned=NOT_TUNED,
        is_headline=True,
    ),
    Group(
        "quadrotor",
        "Quadrotor, from its first hover: miss on a figure of eight, mm",
        real_robots.quadrotor,
        # Crashes on the first ten seeds led to a change, so the next ten are reported.
        seeded(0, 1, 10, FIRST_SEED + 10, noise=[0.0]) + seeded(0, 0, 10, FIRST_SEED + 10, noise=[0.01]),
        "eight RMS mm",
        {"eight RMS mm": 1.0},
        is_headline=True,
    ),
    Group(
        "stock-envs",
        "Gymnasium's own envs: solved",
        stock_envs.solved,
        seeded(1, 1, 10, name=["CartPole-v1", "Reacher-v5", "MountainCarContinuous-v0"])
        + seeded(0, 1, 10, name=["Pendulum-v1", "InvertedPendulum-v5", "InvertedDoublePendulum-v5"]),
        "solved",
        is_headline=True,
    ),
    Group(
        "regression",
        "The EQL÷ paper's formulas: error on twice the range, where 0.01 is the floor",
        regression.full,
        seeded(1, 1, 10, task=["division"])
        + seeded(0, 1, 10, task=["F-1", "F-2", "F-3"])
        + seeded(0, 0, 10, task=regression.HARD),
        "RMS",
        {"RMS": 0.01},
    ),
]

CONTROL = [
    Group(
        "reach",
        "Random plants, two targets each: arrived",
        jobs.reach,
        seeded(1, 2, 20, kind=jobs.KINDS, noise=NOISES),
        "arrived",
        {"miss": 0.01},
        tuned=NOT_TUNED,
    ),
    Group(
        "hard-swings",
        "Swing-ups with noise, delay, a push or a weak motor",
        control.hard_case,
        seeded(1, 2, 20, case=control.CASES),
        "success",
    ),
    Group("starts", "Swing-ups from random starts", control.random_start, seeded(3, 10, 100), "success"),
    Group(
        "limits",
        "Tasks that press on a state's limit: kept to 0.1%",
        limits.states,
        sampled(grid(job=limits.JOBS, noise=NOISES, seed=TEN), 6, 16),
        "kept",
    ),
    Group(
        "obstacles",
        "A learned car among obstacles: clear of all",
        limits.obstacles,
        # Loops on the first twenty seeds led to a change.
        sampled(grid(path=["line", "wave", "circle"], noise=NOISES, seed=seeds(10, FIRST_SEED + 20)), 1, 2),
        "clear",
    ),
    Group(
        "tool",
        "A planar arm sent to 20 tool positions: the worst miss, mm",
        arms.reach,
        seeded(0, 1, 10),
        "worst mm",
        {"worst mm": 0.1},
    ),
    Group(
        "adapting",
        "A machine that changes: tracking error with `adapt`, over an informed controller's",
        known_physics.adapting,
        sampled(grid(machine=known_physics.MACHINES, noise=NOISES, seed=seeds(5)), 1, 2),
        "adapted / informed",
        {"adapted / informed": 1.0},
    ),
    *(
        Group(
            f"{function.__name__}-{language.lower()}",
            task.format(language),
            function,
            sampled(grid(language=[language], kind=jobs.KINDS, seed=seeds(5)), *counts),
            figure,
            is_headline=True,
        )
        for function, task, figure in (
            (failing.faults, "Random faults of sensors and motors, in {}: stopped within the limits", "in time"),
            (failing.healthy, "Healthy plants far from their models, in {}: no stop", "no stop"),
        )
        for language, counts in (("Python", (4, 16)), ("C", (1, 4)))
    ),
    Group(
        "pole-faults",
        "Faults of the cart-pendulum: `mismatch` within 0.5 s",
        faults.detection,
        sampled(
            grid(kind=["Python", "C", "encoders"], phase=faults.PHASES, noise=[0.01], fault=faults.FAULTS, seed=TEN),
            12,
            36,
        ),
        "soon",
        {"seconds": 0.5},
    ),
    Group(
        "pole-healthy",
        "A healthy cart-pendulum with noise, wrong constants, a push or a wild reading: upright",
        faults.false_alarms,
        sampled(
            grid(kind=["Python", "C", "encoders"], noise=[0.01], off=[0.0], event=["wild reading", "push"], seed=TEN)
            + grid(kind=["Python", "C", "encoders"], noise=[0.0, 0.03], off=[0.0, 0.1], event=["none"], seed=TEN),
            0,
            24,
        ),
        "upright",
        {"mismatch %": 1.0},
    ),
    Group(
        "real-alarms",
        "Real test logs through the controller's monitors: no stop",
        real_logs.alarms,
        seeded(0, 1, 1, rig=["cartpole", "pendulum"]) + seeded(0, 0, 1, rig=["double_pendulum", "emps"]),
        "no stop",
        {"mismatch %": 1.0},
        tuned=SAME_DATA,
        reads_logs=True,
    ),
    Group(
        "safe-trials",
        "Trials with no model on six machines: limits kept",
        safe_trials.explore,
        sampled(grid(rig=["cart", *rigs.RIGS], noise=NOISES, seed=seeds(20)), 4, 12),
        "kept",
    ),
    Group(
        "random-trials",
        "Trials on random plants, late and with gains over three decades: completed within the limits",
        safe_trials.explore_random,
        seeded(6, 20, 100),
        "kept and completed",
        is_headline=True,
    ),
    Group(
        "noisy-trials",
        "Trials on the quadrotor with 10% noise: completed within the limits",
        safe_trials.explore,
        seeded(0, 0, 10, rig=["Quadrotor"], noise=[0.1]),
        "kept",
    ),
    Group(
        "safe-models",
        "Models from such trials: error over the whole of the limits",
        safe_trials.explore,
        sampled(grid(rig=["planar quadrotor", "ball and heavy beam"], noise=NOISES, learns=[True], seed=TEN), 0, 2),
        "error",
        ERROR,
    ),
    Group(
        "dm-control",
        "dm_control's cartpole-swingup, from two random episodes: return",
        control.dm_control,
        seeded(0, 0, 10),
        "default cost",
        needs=["dm_control"],
    ),
    Group(
        "trained-in-model",
        "SAC trained in the learned Pendulum-v1: cost in the real env",
        stock_envs.trained_in_the_model,
        seeded(0, 0, 1),
        "cost in the real env",
        needs=["stable_baselines3"],
    ),
    Group(
        "long-run",
        "100,000 steps with pushes and new targets: every action within bounds",
        control.long_run,
        sampled(grid(steps=[100_000]), 0, 0),
        "within bounds",
    ),
]

SPEED = [
    Group(
        "cart-speed",
        "Control step for the cart-pendulum, ms",
        control.speed,
        seeded(0, 1, 3),
        "ours ms",
        {"ours cost": 0.0, "C cost": 0.0},
        Peer("Crocoddyl", "Crocoddyl ms"),
        needs=["crocoddyl"],
        is_timed=True,
        is_headline=True,
    ),
    Group(
        "do-mpc",
        "The same beside converged solves",
        control.speed,
        seeded(0, 0, 3, with_do_mpc=[True]),
        "ours ms",
        needs=["crocoddyl", "do_mpc"],
        is_timed=True,
    ),
    Group(
        "planar-speed",
        "Control step for planar arms, over Crocoddyl's",
        arms.speed,
        seeded(0, 0, 5, joints=[2, 3]),
        "Python share",
        {"Python cost": 0.0},
        needs=["crocoddyl"],
        is_timed=True,
    ),
    Group(
        "arm-speed",
        "Control step for six joints, ms",
        real_robots.speed,
        seeded(0, 1, 2, kind=[6]),
        "ms",
        peer=Peer("Crocoddyl", "Crocoddyl ms"),
        needs=["crocoddyl"],
        is_timed=True,
        is_headline=True,
    ),
    Group(
        "commands",
        "`eqlctl swingup --out DIR`, seconds",
        product.commands,
        seeded(0, 1, 3),
        "swingup s",
        is_timed=True,
        is_headline=True,
    ),
    Group(
        "sweep",
        "A sweep of 32 cells on two workers, seconds",
        product.sweep,
        sampled(grid(seeds=[8]), 0, 0),
        "two workers s",
        is_timed=True,
    ),
    Group(
        "long-logs",
        "`eqlctl fit` on long logs, seconds",
        product.long_log,
        sampled(grid(rows=[100_000, 1_000_000]), 0, 0),
        "s",
        is_timed=True,
    ),
]


def _study(name: str, task: str, function: Any, figure: str, cells: list[Row], **options: Any) -> Group:
    """A group that only `--full` runs."""
    return Group(name, task, function, sampled(cells, 0, 0), figure, **options)


FORMULAS = regression.EASY + regression.HARD
STUDIES = [
    _study(
        "regression-peers",
        "The paper's formulas beside peers",
        regression.beside_peers,
        "RMS",
        grid(task=FORMULAS, seed=seeds(3)),
        needs=["pysindy", "pyoperon"],
    ),
    _study("network-alone", "By the network alone", regression.alone, "RMS", grid(task=FORMULAS, seed=seeds(3))),
    _study("labelled", "With 40 far labels", regression.labelled, "RMS", grid(task=["cart"], seed=seeds(6))),
    _study("sparse-alone", "With no network", regression.sparse, "RMS", grid(task=FORMULAS, seed=seeds(5))),
    _study("random-networks", "Random sparse networks", regression.random_network, "within 1%", grid(seed=range(16))),
    _study("many-rows", "F-2 on many rows, seconds", regression.scaling, "s", grid(rows=[10**3, 10**5, 10**6])),
    _study(
        "shooting",
        "The paper's random shooting, on several models",
        shooting.run,
        "stays up",
        grid(learner=["true model"], trials=[0], seed=seeds(3))
        + grid(learner=["full", "network alone", "MLP"], trials=[1, 2, 4], seed=seeds(3)),
    ),
    _study("lstm-match", "LSTM: exact trees, %", lstm.exact_match, "beam and fit %", grid(depth=[2, 3, 4], seed=ONE)),
    _study("lstm-range", "LSTM: on twice the range", lstm.extrapolation, "R² > 0.999 %", grid(noise=NOISES, seed=ONE)),
    _study("lstm-terms", "LSTM: fresh systems found", lstm.worth, "pretrained", grid(seed=seeds(200))),
    _study("distracted", "With 11 idle inputs", lstm.distracted, "≤ 2e-2", grid(method=["lstm", "eql"], seed=TEN)),
    _study(
        "lstm-2017",
        "The 2017 system of Hughes, Buddhiraju and Rituraj: exact trees, %",
        lstm_report.run,
        "sequence L2 folded %",
        grid(depth=[2, 3, 4], seed=seeds(5)),
    ),
]

GROUPS = {group.name: group for group in REAL + LEARNING + CONTROL + SPEED + STUDIES}
CASES = {name: (group, cell) for group in GROUPS.values() for name, cell in group.up_to("full").items()}


def run(logs: Path | None, name: str) -> Row:
    """That case's `measures` and `costs`."""
    group, arguments = CASES[name]
    folder = [str(logs)] if group.reads_logs else []
    return metered(group.function, *folder, **arguments)
