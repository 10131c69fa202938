"""Files as people and spreadsheets save them give the same trials as a clean one, or a message that says why not."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from systems import pendulum_log, read_pendulum, write_log

from eqlctl import EqlctlError
from eqlctl.arrays import wrap
from eqlctl.data import table

LOG = pendulum_log(60)
ROWS = [["t", "theta", "omega", "u"], *([f"{value:.10g}" for value in row] for row in LOG)]


def text(rows=ROWS, separator=",", end="\n"):
    return end.join(separator.join(row) for row in rows) + end


def stamped(layout, start=datetime(2024, 2, 1, 23, 59, 59, 500_000)):
    stamps = [start + timedelta(seconds=0.02 * row) for row in range(60)]
    return text([ROWS[0], *([layout(stamp), *row[1:]] for stamp, row in zip(stamps, ROWS[1:]))], ";")


VARIANTS = {
    "windows": "\ufeff" + text(end="\r\n"),
    "only the minus typeset": text().replace("-", "−").replace("e−", "e-"),
    "tabs": text(separator="\t"),
    "aligned": text(separator="   "),
    "padded": text(separator=" , "),
    "quoted": text([[f'"{cell}"' for cell in row] for row in ROWS]),
    "decimal commas": text(separator=";").replace(".", ","),
    "quoted decimal commas": text([[f'"{cell.replace(".", ",")}"' for cell in row] for row in ROWS]),
    "upper case": text().upper(),
    "title": "Rig 3, run 7,,,\n,,,\n# columns: t theta omega u\n" + text(),
    "numpy header": "# " + text(separator=" "),
    "units row": text([ROWS[0], ["s", "rad", "rad/s", "N m"], *ROWS[1:]]),
    "empty rows and comments": text([*ROWS[:9], [""], ["", "", "", ""], ["# a note"], *ROWS[9:], [""]]),
    "totals": text([*ROWS, ["Total", "1", "2", "3"]]),
    "repeated header": text([*ROWS[:30], ROWS[0], *ROWS[30:]]),
    "repeated row": text([*ROWS[:30], *ROWS[29:]]),
    "other columns": text([[row[3], '"a, b"', *row[:3], ""] for row in ROWS]),
    "newest first": text([ROWS[0], *ROWS[:0:-1]]),
    "typeset minus": text().replace(",-", ",−"),
    "full-width digits": text().replace("0.", "０．"),
    "iso dates": stamped(datetime.isoformat),
    "day first": stamped(lambda stamp: stamp.strftime("%d/%m/%Y %H:%M:%S.%f")),
    "month first": stamped(lambda stamp: stamp.strftime("%m/%d/%Y %I:%M:%S.%f %p")),
    "time of day with am and pm": stamped(lambda stamp: stamp.strftime("%I:%M:%S.%f %p")),
    "minutes across the hour": stamped(lambda stamp: stamp.strftime("%M:%S.%f")),
    "pandas time spans": stamped(lambda stamp: str(pd.Timedelta(stamp - datetime(2024, 2, 1)))),
    "python time spans": stamped(lambda stamp: str(stamp - datetime(2024, 2, 1))),
    "time of day": stamped(lambda stamp: stamp.strftime("%H:%M:%S,%f")),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variant_reads_like_the_clean_file(variant, tmp_path):
    (tmp_path / "log.csv").write_text(VARIANTS[variant], newline="")
    (trial,) = read_pendulum(tmp_path / "log.csv")
    np.testing.assert_allclose(np.column_stack([trial.time, trial.states]), LOG[:, :3], atol=1e-8)
    np.testing.assert_allclose(trial.inputs, LOG[:-1, 3:], atol=1e-8)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (text([row[:3] for row in ROWS]), "no column 'u'; its columns are 't', 'theta', 'omega'"),
        ("", "no header names any of them"),
        (text(ROWS[:1]), "a header and no rows"),
        (text([ROWS[0], *([*row[:3], ""] for row in ROWS[1:])]), "the column 'u' is empty"),
        (text([ROWS[0], *([str(45000 + float(row[0]) / 86400), *row[1:]] for row in ROWS[1:])]), "spreadsheet's date"),
        (text().replace(".", ","), r"line 2: \d fields under a header of 4"),
        (text([[*row, row[3]] for row in ROWS]), "2 columns called 'u'"),
        (text([ROWS[0], *([*row[:3], "on"] for row in ROWS[1:])]), "line 2: 'on' in column 'u' is not a number"),
        (text([ROWS[0], *([row[0][:3], *row[1:]] for row in ROWS[1:])]), "share a time stamp"),
        (text([ROWS[0], *sorted(ROWS[1:], key=lambda row: row[3])]), "not in time order"),
        ("t;theta;omega;u\n1;1,234;1;1\n2;1,235;2;1\n", "line 2: '1,234' could hold a decimal mark or a thousands"),
        (text([[*row, '"bumped' if row is ROWS[20] else ""] for row in ROWS]), "a quote after line 20 is not closed"),
        (text([ROWS[0], *([f"12:{index:02}", *row[1:]] for index, row in enumerate(ROWS[1:]))]), "hours or minutes"),
        (np.random.default_rng(0).bytes(2000).decode("latin-1"), "is not text"),
        ("x" * 2_000_000, "line longer than the limit"),
    ],
    ids=range(15),
)
def test_refusal_names_the_cause(content, message, tmp_path):
    (tmp_path / "log.csv").write_bytes(content.encode("latin-1"))
    with pytest.raises(EqlctlError, match=message):
        read_pendulum(tmp_path / "log.csv")


def test_too_many_rows_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "MAX_ROWS", 50)
    with pytest.raises(EqlctlError, match="more than the limit of 50 rows"):
        read_pendulum(write_log(tmp_path / "log.csv", LOG))


def test_second_file_is_matched_by_name(tmp_path):
    other = write_log(tmp_path / "b.csv", LOG[:, ::-1], "u,omega,theta,t")
    first, second = read_pendulum([write_log(tmp_path / "a.csv", LOG), other])
    np.testing.assert_array_equal(first.states, second.states)
    with pytest.raises(EqlctlError, match=r"c\.csv has no column 'u'"):
        read_pendulum([other, write_log(tmp_path / "c.csv", LOG[:, :3], "t,theta,omega")])


def test_bad_cell_splits_the_run_and_is_reported(tmp_path):
    (tmp_path / "log.csv").write_text(text([*ROWS[:21], [ROWS[21][0], "#DIV/0!", "1", ""], *ROWS[22:]]))
    trials = read_pendulum(tmp_path / "log.csv")
    assert [len(trial.time) for trial in trials] == [20, 39]
    assert "1 cells of theta with no number (first at line 22)" in trials[0].notes[0]


def test_milliseconds_with_thousands_separators(tmp_path):
    rows = [["time (ms)", *ROWS[0][1:]], *([f"{20 * index:,}", *row[1:]] for index, row in enumerate(ROWS[1:]))]
    (tmp_path / "log.csv").write_text(text(rows, "\t"))
    np.testing.assert_allclose(read_pendulum(tmp_path / "log.csv", time="time (ms)")[0].time, LOG[:, 0])


def test_sensors_at_different_rates(tmp_path):
    rows = [[t, a * (i % 2 == 0), w * (i % 2 == 1), u * (i % 4 == 0)] for i, (t, a, w, u) in enumerate(ROWS[1:])]
    (tmp_path / "log.csv").write_text(text([ROWS[0], *rows]))
    (trial,) = read_pendulum(tmp_path / "log.csv")
    np.testing.assert_allclose(trial.states, LOG[2::2, 1:3], atol=0.08)
    np.testing.assert_allclose(trial.inputs[1::2, 0], LOG[4:58:4, 3], atol=1e-8)


@pytest.mark.parametrize("rate_too", [False, True])
def test_degrees_become_radians(tmp_path, rate_too):
    log = pendulum_log(200)
    (trial,) = read_pendulum(write_log(tmp_path / "log.csv", log * [1, 180 / np.pi, (180 / np.pi) ** rate_too, 1]))
    np.testing.assert_allclose(trial.states, log[:, 1:3], atol=1e-7)
    assert "degrees to radians" in trial.notes[0]


def test_many_turns_in_radians_stay_radians(tmp_path):
    log = pendulum_log(400, rate=lambda state, u: (state[1], 12 - 9.81 * np.sin(state[0]) - state[1] + u[0]))
    assert np.ptp(log[:, 1]) > 50
    np.testing.assert_allclose(read_pendulum(write_log(tmp_path / "log.csv", log))[0].states, log[:, 1:3], atol=1e-6)


def test_rate_of_a_wrapped_angle(tmp_path):
    log = np.column_stack([0.02 * np.arange(4), [3.10, 3.13, -3.12, -3.09]])
    (trial,) = read_pendulum(write_log(tmp_path / "log.csv", log, "t,theta"), states=["theta"], inputs=[], order=2)
    assert trial.signals.states == ("theta", "theta_dot")
    np.testing.assert_allclose(trial.states[:, 1], 1.6, atol=0.2)
    np.testing.assert_allclose(wrap(trial.states[:, 0]), log[:, 1])


@pytest.mark.parametrize("name", ["time (milliseconds)", "millis", "TimeMS", "time/ms", "t_ms", "t [ms]"])
def test_time_unit_in_the_name(tmp_path, name):
    path = write_log(tmp_path / "log.csv", LOG * [1000, 1, 1, 1], f"{name},theta,omega,u")
    np.testing.assert_allclose(read_pendulum(path, time=name)[0].time, LOG[:, 0])


def test_units_row_is_obeyed(tmp_path):
    path = write_log(tmp_path / "log.csv", LOG * [1000, 1, 1, 1], "t,theta,omega,u\nms,deg,deg/s,V")
    (trial,) = read_pendulum(path)
    np.testing.assert_allclose(np.column_stack([trial.time, np.degrees(trial.states)]), LOG[:, :3], atol=1e-8)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-16-le", "utf-32", "mac-roman"])
def test_any_usual_encoding(encoding, tmp_path):
    (tmp_path / "log.csv").write_text("Prüfstand für Pendel, Größe 3\n" + text(end="\r\n"), encoding, newline="")
    np.testing.assert_allclose(read_pendulum(tmp_path / "log.csv")[0].states, LOG[:, 1:3], atol=1e-8)


@pytest.mark.parametrize("name", ["Winkel (°)", "ángulo", "flèche", "Länge (µm)", "høyde", "posição", "Höhe"])
@pytest.mark.parametrize("rows", [60, 3000])
def test_accented_name_saved_on_windows(name, rows, tmp_path):
    lines = text([["t", name], *([str(row / 50), str(np.sin(row / 9))] for row in range(rows))])
    (tmp_path / "log.csv").write_text(lines, "cp1252")
    assert len(read_pendulum(tmp_path / "log.csv", states=[name], inputs=[], angles=[])[0].time) == rows


@pytest.mark.parametrize("truths", [("False", "True"), ("FALSE", "TRUE"), ("false", " true")])
def test_true_and_false_are_one_and_zero(truths, tmp_path):
    (tmp_path / "log.csv").write_text(text([ROWS[0], *([*row[:3], truths[float(row[3]) > 0]] for row in ROWS[1:])]))
    np.testing.assert_array_equal(read_pendulum(tmp_path / "log.csv")[0].inputs, LOG[:-1, 3:] > 0)
