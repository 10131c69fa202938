import json
import os
import signal
import subprocess
import sys
import time

import pytest

from eqlctl.experiments.grid import grid, run_grid
from eqlctl.experiments.sweep import on_dask

SMALL = "sweep", "--seeds", 2, "--seconds", "0.1,2"


def results(folder):
    rows = [json.loads(line) for line in (folder / "results.jsonl").read_text().splitlines()]
    return sorted((row | {"seconds_taken": None} for row in rows), key=lambda row: json.dumps(row["cell"]))


@pytest.mark.slow
def test_results_do_not_depend_on_the_workers_and_a_failed_cell_loses_no_other(cli, tmp_path):
    for workers in (1, 2):
        code, output, _ = cli(*SMALL, "--workers", workers, "--out", tmp_path / str(workers))
        assert code == 1 and "too little data" in output and (tmp_path / str(workers) / "success.png").exists()
    assert results(tmp_path / "1") == results(tmp_path / "2")
    assert [row.get("success") for row in results(tmp_path / "1")] == [None, None, True, True]


def test_resumes_after_a_kill(tmp_path):
    journal = tmp_path / "results.jsonl"
    program = (
        "import os, pathlib, sys; from eqlctl.experiments.grid import grid, run_grid;"
        "run_grid(lambda n: os.kill(os.getpid(), 9) if n == 3 else {'by': 'first'}, grid(n=range(5)),"
        "journal=pathlib.Path(sys.argv[1]))"
    )
    assert subprocess.run([sys.executable, "-c", program, journal]).returncode == -signal.SIGKILL
    with journal.open("a") as stream:
        stream.write('{"cell": {"n": 3}, "by')
    for _ in range(2):
        rows = run_grid(lambda n: {"by": "second"}, grid(n=range(5)), journal=journal)
        assert [row["by"] for row in rows] == ["first"] * 3 + ["second"] * 2
    assert len(journal.read_text().splitlines()) == 6


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_dask_cluster_survives_a_killed_worker(cli, tmp_path):
    distributed = pytest.importorskip("distributed")
    marker = tmp_path / "killed"

    def square(n):
        time.sleep(0.1)
        if n == 3 and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return {"square": n * n}

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options, local_directory=str(tmp_path)) as cluster:
        with on_dask(cluster.scheduler_address):
            rows = run_grid(square, grid(n=range(8)), workers=-1)
        assert marker.exists() and [row["square"] for row in rows] == [n * n for n in range(8)]
        code, _, _ = cli("sweep", "--seeds", 1, "--seconds", 2, "--dask", cluster.scheduler_address, "--out", tmp_path)
    assert code == 0 and results(tmp_path)[0]["success"]
