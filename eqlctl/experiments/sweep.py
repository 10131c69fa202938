"""Swing-ups over a grid of seeds, noise levels and data budgets."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import joblib
import pandas as pd

from eqlctl.errors import EqlctlError
from eqlctl.experiments.grid import Row


def run_cell(noise: float, env_arguments: dict[str, Any], **settings: Any) -> dict[str, Any]:
    """Everything in the result but the times is fixed by the settings."""
    from eqlctl.experiments.swingup import SwingUp, swing_up

    result = swing_up(SwingUp(env_arguments=env_arguments | ({"sensor_noise": noise} if noise else {}), **settings))
    record = result.model.record
    assert record is not None
    return {
        "success": bool(result.outcome and result.outcome.succeeded),
        "verdict": record.verdict,
        "held_out_error": record.held_out.error,
        "return": result.outcome.episode.reward if result.outcome else None,
        "model": str(result.model),
        "seconds_taken": result.stage_seconds,
    }


def success_rates(rows: list[Row]) -> pd.DataFrame:
    """A row for each method, noise level and amount of interaction. A cell that raised counts as no success."""
    table = pd.DataFrame(
        [row["cell"] | {"success": row.get("success", False), "raised": "failure" in row} for row in rows]
    )
    table["interaction"] = table["trials"] * table["seconds"]
    groups = table.groupby(["method", "noise", "interaction"], as_index=False)
    return groups.agg(runs=("success", "size"), successes=("success", "sum"), raised=("raised", "sum"))


@contextmanager
def on_dask(address: str) -> Iterator[None]:
    """Within the block, grids run on that cluster. It reruns the cells of a worker that dies."""
    try:
        from distributed import Client
    except ImportError as error:
        raise EqlctlError('a Dask cluster needs the extra: pip install ".[dask]" in the source folder') from error
    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise EqlctlError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    with client, joblib.parallel_config(backend="dask"):
        yield
