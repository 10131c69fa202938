import itertools
import os
from dataclasses import replace

import numpy as np
import pytest
from systems import pendulum_model, u

import eqlctl
from eqlctl import EqlctlError


def test_trials_survive_a_round_trip(trials, tmp_path):
    eqlctl.save_trials(trials, tmp_path / "no suffix")
    for saved, loaded in zip(trials, eqlctl.load_trials(tmp_path / "no suffix"), strict=True):
        assert loaded.signals == saved.signals
        for field in ("time", "states", "inputs"):
            np.testing.assert_array_equal(getattr(loaded, field), getattr(saved, field))


def test_damaged_file_is_refused(trials, tmp_path):
    path = tmp_path / "trials.npz"
    eqlctl.save_trials(trials, path)
    whole = path.read_bytes()
    for content in (whole[: len(whole) // 2], b"", whole[:9000] + b"x" * 8 + whole[9008:]):
        path.write_bytes(content)
        with pytest.raises(EqlctlError, match="damaged"):
            eqlctl.load_trials(path)


def test_pickle_is_never_loaded(tmp_path):
    np.savez(tmp_path / "pickled.npz", header=np.array([{}], dtype=object))
    with pytest.raises(EqlctlError, match="allow_pickle"):
        eqlctl.load_trials(tmp_path / "pickled.npz")


@pytest.mark.parametrize("call", ["fsync", "replace"])
@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
@pytest.mark.parametrize("exists", [False, True])
def test_export_that_fails_half_way_keeps_both_old_files(call, error, exists, tmp_path, monkeypatch):
    if exists:
        eqlctl.export_c(pendulum_model(), tmp_path)
    old, real, calls = {path: path.read_bytes() for path in tmp_path.iterdir()}, getattr(os, call), itertools.count()

    def failing(*arguments):
        if next(calls) == 1:
            raise error
        return real(*arguments)

    monkeypatch.setattr(os, call, failing)
    with pytest.raises(EqlctlError if error is OSError else error):
        eqlctl.export_c(replace(pendulum_model(2 * u), dt=0.01), tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == old


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes")
def test_replaced_file_keeps_its_mode(tmp_path):
    (tmp_path / "private").touch(0o600)
    pendulum_model().save(tmp_path / "private")
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600
