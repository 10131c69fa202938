import tempfile

import gymnasium as gym
import measures
import pytest
from hypothesis import settings

import eqlctl
from eqlctl.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def own_temporary_folder(tmp_path_factory):
    """Trials that are cut short are saved there."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(tmp_path_factory.mktemp("temporary")))
        yield


@pytest.fixture
def env():
    return gym.make(measures.STANDARD)


@pytest.fixture(scope="session")
def trials():
    return eqlctl.collect(gym.make(measures.STANDARD), trials=2, seconds=10, seed=0)


@pytest.fixture(scope="session")
def model(trials):
    return eqlctl.identify(trials, seed=0)


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process, and gives its exit code, output and error lines."""

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        return stop.value.code, captured.out, [line for line in captured.err.splitlines() if not line.endswith("...")]

    return run


@pytest.fixture(scope="session")
def mechanism():
    """Under noise the mechanical form wins, since it has fewer constants to fit."""
    return eqlctl.identify(eqlctl.collect(gym.make(measures.STANDARD, sensor_noise=0.01), seed=1))
