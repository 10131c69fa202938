"""Tables in memory and in binary files give the same trials as a text log."""

import numpy as np
import pandas as pd
import pytest
import scipy.io
from systems import PENDULUM_RATE, pendulum_log, read_pendulum

import eqlctl
from eqlctl import EqlctlError

LOG = pendulum_log(200)
FRAME = pd.DataFrame(LOG, columns=["t", "theta", "omega", "u"])
SPANS = pd.to_timedelta(20 * np.arange(200), "ms")
DATES = pd.Timestamp("2024-02-01 23:59:59") + SPANS
ARRAYS = {name: column.to_numpy() for name, column in FRAME.items()}


def assert_is_the_log(trials):
    for trial in trials:
        np.testing.assert_allclose(np.column_stack([trial.time, trial.states]), LOG[:, :3], atol=1e-12)
        np.testing.assert_allclose(trial.inputs, LOG[:-1, 3:], atol=1e-12)


TABLES = {
    "frame": FRAME,
    "other case and columns": FRAME.rename(columns=str.upper).assign(note="ok"),
    "nullable": FRAME.convert_dtypes(),
    "text": FRAME.map(repr),
    "dates": FRAME.assign(t=DATES),
    "dates in a zone as the index": FRAME.assign(t=DATES.tz_localize("Europe/Paris")).set_index("t"),
    "times of day": FRAME.assign(t=DATES.time),
    "spans": FRAME.assign(t=SPANS),
}


@pytest.mark.parametrize("name", TABLES)
def test_data_frame_in_memory_and_as_parquet(name, tmp_path):
    kept = TABLES[name].copy()
    kept.to_parquet(tmp_path / "log.parquet")
    assert_is_the_log(read_pendulum([TABLES[name], tmp_path / "log.parquet"]))
    pd.testing.assert_frame_equal(TABLES[name], kept)


@pytest.mark.parametrize("mapping", [ARRAYS, FRAME.to_dict("list"), {k: v[:, None] for k, v in ARRAYS.items()}])
def test_mapping_of_arrays(mapping):
    assert_is_the_log(read_pendulum(mapping))


@pytest.mark.parametrize("name", ["frame", "dates", "times of day"])
def test_each_sheet_that_has_the_columns_is_a_log(name, tmp_path):
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        pd.DataFrame({"Notes": ["Rig 3"]}).to_excel(book, sheet_name="About")
        TABLES[name].to_excel(book, sheet_name="Monday", startrow=3, startcol=1)
        TABLES[name].to_excel(book, sheet_name="Tuesday", index=False)
    trials = read_pendulum(tmp_path / "log.xlsx")
    assert len(trials) == 2
    assert_is_the_log(trials)
    with pytest.raises(EqlctlError, match="sheet 'Monday' has no column 'volts'"):
        read_pendulum(tmp_path / "log.xlsx", inputs=["volts"])


def test_matlab_structs_and_matrices(tmp_path):
    scipy.io.savemat(tmp_path / "log.mat", {"run": {"t": LOG[:, :1], "u": LOG[:, 3]}, "x": LOG[:, 1:3], "rig": "3"})
    assert_is_the_log(eqlctl.read_logs(tmp_path / "log.mat", time="run.t", states=["x_1", "x_2"], inputs=["run.u"]))


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "mat"])
def test_fit_command_takes_the_file_and_refuses_a_damaged_one(suffix, cli, tmp_path):
    path, frame = tmp_path / f"log.{suffix}", FRAME.assign(t=FRAME.t / 60)
    save = {
        "xlsx": frame.to_excel,
        "parquet": frame.to_parquet,
        "mat": lambda at: scipy.io.savemat(at, dict(frame.items())),
    }
    save[suffix](path)
    command = f"fit {path} --time t --time-unit min --states theta,omega --inputs u --angles theta --out {tmp_path}/m"
    assert cli(*command.split())[0] == 0
    eqlctl.testing.assert_equations(eqlctl.load(tmp_path / "m"), {"omega": PENDULUM_RATE}, rtol=1e-4)
    path.write_bytes(path.read_bytes()[:300])
    code, _, (error,) = cli(*command.split())
    assert code == 2 and f"cannot read {path}" in error


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (FRAME.drop(columns="u"), "log 1 has no column 'u'; its columns are 't', 'theta', 'omega'"),
        (FRAME.iloc[:0], "no rows"),
        (FRAME.assign(u=DATES), "in column 'u' is not a number"),
        (FRAME.assign(u=1j), "in column 'u' is not a number"),
        (ARRAYS | {"u": LOG[1:, 3]}, "'u' has 199"),
        (ARRAYS | {"u": 1.0}, "'u' must hold one value for each row"),
        (LOG, "a log is a path, a DataFrame or a mapping of arrays"),
    ],
    ids=range(7),
)
def test_refusal_names_the_cause(source, message):
    with pytest.raises(EqlctlError, match=message):
        read_pendulum(source)
