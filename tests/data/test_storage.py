import numpy as np
import pytest

import eqlctl
from eqlctl import EqlctlError
from eqlctl.files import replacing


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


def test_interrupted_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "kept"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
