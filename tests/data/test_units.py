"""Time stamps, degrees and counts are read as meant, or the reader asks."""

import numpy as np
import pandas as pd
import pytest
from systems import PENDULUM_RATE, pendulum, pendulum_log, read_pendulum, rk4

import eqlctl
from eqlctl import EqlctlError

LOG = pendulum_log(300)
TICKS = np.arange(300)
POSITIONS = {"states": ["theta"], "order": 2}


def frame(log=LOG, **columns):
    return pd.DataFrame(log, columns=["t", "theta", "omega", "u"]).assign(**columns)


def noisy(log, share):
    return log + np.random.default_rng(0).normal(size=log.shape) * share * log.std(axis=0) * [0, 1, 1, 0]


@pytest.mark.parametrize("noise", [0, 0.03])
@pytest.mark.parametrize(
    ("stamps", "unit", "options"),
    [
        (1_700_000_000_123_456_789 + 20_000_000 * TICKS, "nanoseconds", {}),
        (1_700_000_000_123_456_789 + 20_000_000 * TICKS, "nanoseconds", POSITIONS),
        (1_700_000_000_123 + 20 * TICKS, "milliseconds", POSITIONS),
        (1_700_000_000 + 20_000 * TICKS, "microseconds", {}),
        (53_211 + 20 * TICKS, "milliseconds", {}),
    ],
)
def test_epoch_or_a_logged_rate_settles_the_unit(stamps, unit, options, noise, tmp_path):
    frame(noisy(LOG, noise), t=stamps).to_csv(tmp_path / "log.csv")
    (trial,) = read_pendulum(tmp_path / "log.csv", **options)
    np.testing.assert_allclose(trial.time, LOG[:, 0], atol=1e-12)
    assert f"as {unit}, which makes a step 0.02 s" in trial.notes[0]


def test_ros_stamps_give_the_exact_model():
    model = eqlctl.identify(read_pendulum(frame(t=1_700_000_000_123_456_789 + 20_000_000 * TICKS)))
    assert model.dt == 0.02 and model.record.verdict == "exact"
    eqlctl.testing.assert_equations(model, {"omega": PENDULUM_RATE}, rtol=1e-4)


@pytest.mark.parametrize(
    "stamps", [20_000 * TICKS, 1_728 * 10**12 + 20_000_000 * TICKS, 1_700_000_000 + 20_000 * TICKS, 3600 * TICKS]
)
def test_long_steps_are_refused_until_the_unit_is_given(stamps):
    with pytest.raises(EqlctlError, match=r"may not be seconds.*time_unit"):
        read_pendulum(frame(t=stamps), **POSITIONS)
    assert read_pendulum(frame(t=stamps), time_unit="us", **POSITIONS)[0].time[1] == pytest.approx(
        np.diff(stamps)[0] / 1e6
    )


def test_smaller_steps_and_hourly_dates_stay_seconds_and_say_so():
    assert "seconds, which makes a step 20 s. If" in read_pendulum(frame(t=20 * TICKS), **POSITIONS)[0].notes[0]
    assert read_pendulum(frame(t=1_700_000_000 + 3600 * TICKS), **POSITIONS)[0].time[1] == 3600


def test_rate_in_another_stated_unit_settles_nothing():
    log = {"t": 20 * TICKS, "x (m)": LOG[:, 1], "v (mm/s)": LOG[:, 2]}
    assert eqlctl.read_logs(log, time="t", states=["x (m)", "v (mm/s)"])[0].time[1] == 20


def test_log_at_rest_takes_the_unit_of_its_fellow():
    assert [each.time[1] for each in read_pendulum([frame(0 * LOG, t=20 * TICKS), frame(t=20 * TICKS)])] == [0.02, 0.02]


def test_unknown_time_unit_is_refused():
    with pytest.raises(EqlctlError, match=r"unit of 't \(ticks\)' is not known"):
        read_pendulum(frame().rename(columns={"t": "t (ticks)"}), time="t (ticks)")
    with pytest.raises(EqlctlError, match="unknown time unit 'ticks'"):
        read_pendulum(frame(), time_unit="ticks")


@pytest.mark.parametrize(
    "layout", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y", "%B %d, %Y", "%d-%b-%y"]
)
@pytest.mark.parametrize("step", ["D", "MS"])
def test_dates_without_a_time(layout, step):
    dates = pd.date_range("2021-01-01", periods=50, freq=step)
    (trial,) = read_pendulum(frame(LOG[:50], t=dates.strftime(layout)))
    np.testing.assert_array_equal(trial.time, (dates - dates[0]).total_seconds())


def test_dates_that_read_both_ways_are_refused():
    with pytest.raises(EqlctlError, match="the day or the month"):
        read_pendulum(frame(LOG[:9], t=[f"0{day}/03/2024" for day in range(1, 10)]))


def test_slow_log_across_midnight_is_one_run():
    (trial,) = read_pendulum(frame(t=pd.date_range("2024-01-01 20:00", periods=300, freq="10min").strftime("%H:%M:%S")))
    np.testing.assert_array_equal(trial.time, 600 * TICKS)


def swings(size, rate=pendulum):
    rng, state, rows = np.random.default_rng(0), np.array([size, 0.0]), []
    for row in range(500):
        push = size * rng.uniform(-2, 2, 1)
        rows.append([0.02 * row, *state, *push])
        state = rk4(rate, state, push, 0.02)
    return np.array(rows)


@pytest.mark.parametrize("size", [0.003, 0.022, 0.1, 1])
@pytest.mark.parametrize("options", [{}, POSITIONS])
def test_small_swings_in_either_unit(size, options):
    log = swings(size)
    for logged in (log, log * [1, 180 / np.pi, 180 / np.pi, 1]):
        (trial,) = read_pendulum(frame(logged), **options)
        np.testing.assert_allclose(trial.states[:, 0], log[:, 1], atol=1e-12)
        assert options or np.allclose(trial.states[:, 1], log[:, 2])


def test_reader_asks_where_noise_hides_the_unit():
    log = noisy(swings(0.022), 0.01)
    assert "Is theta in degrees?" in read_pendulum(frame(log * [1, 180 / np.pi, 180 / np.pi, 1]))[0].notes[0]
    assert not read_pendulum(frame(log * [1, 180 / np.pi, 180 / np.pi, 1]), degrees=False)[0].notes
    assert not read_pendulum(frame(log))[0].notes and not read_pendulum(frame(noisy(swings(1), 0.01)))[0].notes


@pytest.mark.parametrize("size", [1.3, 5])
def test_torsion_spring_stays_in_radians(size):
    (trial,) = read_pendulum(frame(swings(size, lambda state, u: (state[1], 2 * u[0] - 9 * state[0] - 0.1 * state[1]))))
    assert not trial.notes


@pytest.mark.parametrize(
    ("period", "low"), [(65_536, 0), (65_536, -32_768), (4096, 0), (10_000, 0), (1440, 0), (5760, 0)]
)
def test_counts_that_wrap_are_unwrapped(period, low):
    counts = np.round(0.4 * period * LOG[:, 1]) + low
    log = frame(theta=(counts - low) % period + low)
    (trial,) = read_pendulum(log, angles=[], **POSITIONS)
    assert np.ptp(trial.states[:, 0] - counts) == 0 and trial.notes == (
        f"Unwrapped theta, which wraps at {period} counts.",
    )
    with pytest.raises(EqlctlError, match=f"counts that wrap at {period}"):
        read_pendulum(log, **POSITIONS)


@pytest.mark.parametrize(
    "values",
    [
        255 * (TICKS // 20 % 2),
        900 - 7 * TICKS % 700,
        np.where(TICKS == 99, -9999, np.round(100 * LOG[:, 1])),
        np.round(1000 * LOG[:, 3]),
    ],
)
def test_switches_spikes_and_noise_are_no_counters(values):
    np.testing.assert_array_equal(read_pendulum(frame(theta=values), angles=[])[0].states[:, 0], values)


def with_units_row(path, unit, scale):
    rows = (f"{t:.2f},{scale * angle / 10},{u}" for t, angle, _, u in LOG)
    path.write_text("\n".join(["t,theta,u", *[f"s,{unit},"] * bool(unit), *rows]))
    return path


def test_logs_share_a_stated_unit_and_may_not_contradict_it(tmp_path):
    kinds = [("deg", np.degrees(1)), ("", np.degrees(1)), ("rad", 1)]
    stated, bare, other = (with_units_row(tmp_path / f"{n}.csv", *kind) for n, kind in enumerate(kinds))
    for trial in read_pendulum([stated, bare], states=["theta"]):
        np.testing.assert_allclose(trial.states[:, 0], LOG[:, 1] / 10)
    with pytest.raises(EqlctlError, match=r"in degrees in .*0.csv but in radians in .*2.csv"):
        read_pendulum([stated, other], states=["theta"])


@pytest.mark.parametrize("every", [1, 4])
def test_long_dropout_of_an_input_is_a_gap(every):
    is_logged = (TICKS % every == 0) & ((TICKS < 100) | (TICKS >= 220))
    before, after = read_pendulum(frame(u=np.where(is_logged, LOG[:, 3], np.nan)))
    assert 95 < len(before.time) <= 101 and len(after.time) == 80


def test_input_that_is_logged_on_change_holds():
    (trial,) = read_pendulum(frame(u=np.where(np.isin(TICKS, [0, 10, 20]), TICKS, np.nan)))
    assert len(trial.time) == 300 and (trial.inputs[20:] == 20).all()
