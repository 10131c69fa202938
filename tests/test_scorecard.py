"""The scorecard's registry, its comparison with a baseline, and its pages."""

import inspect
import os
import re
from pathlib import Path

import comparison
import families
import machines
import numpy as np
import pages
import pytest
import registry
import scorecard
from harness import Group, metered, seeded, shared

GROUP = Group("toy", "A toy", dict, seeded(1, 2, 3), "error", {"error": 1e-3})
FIRST, SECOND, _ = GROUP.up_to("full")


def row(error=0.1, up=True, **costs):
    return {"measures": {"error": error, "up": up}, "costs": {"learning": 1e10, "probes": 500, "seconds": 5} | costs}


def verdicts(before, after):
    return [change.is_worse for change in comparison.changes(GROUP, before, after)]


def test_every_case_has_its_own_name_and_fits_its_function():
    assert len(registry.CASES) == sum(len(group.cases) for group in registry.GROUPS.values())
    for group, arguments in registry.CASES.values():
        inspect.signature(group.function).bind(*["folder"] * group.reads_logs, **arguments)


def test_every_usual_case_has_a_baseline_that_names_its_commit():
    baseline = comparison.load()
    usual = [name for group in registry.GROUPS.values() for name in group.up_to("usual")]
    assert len(usual) >= 80 and set(usual) <= set(baseline) <= set(registry.CASES)
    assert all(re.fullmatch("[0-9a-f]{7,}", each["commit"]) for each in baseline.values())


def test_pages_show_the_baseline_and_the_first_is_short():
    texts = pages.pages(registry.GROUPS, comparison.load())
    assert all(path.read_text("utf-8") == text for path, text in texts.items())
    assert len(texts[pages.DOCS / "benchmarks.md"].split()) < 2000


@pytest.mark.parametrize("group", ["cart", "hard-logs", "verdicts", "reach", "limits", "safe-trials"])
def test_first_quick_case_is_no_worse_than_its_baseline(group):
    name = next(iter(registry.GROUPS[group].up_to("quick")))
    found = comparison.changes(registry.GROUPS[group], comparison.load(), {name: registry.run(None, name)})
    assert not [str(change) for change in found if change.is_worse and change.measure != "probes"]


@pytest.mark.skipif("EQLCTL_DATA" not in os.environ, reason="no folder of real logs")
def test_silverbox_is_no_worse_than_its_baseline():
    name = "machines: machine=silverbox"
    ratio = registry.run(Path(os.environ["EQLCTL_DATA"]), name)["measures"]["ratio"]
    assert ratio < comparison.CASE_FACTOR * comparison.load()[name]["measures"]["ratio"]


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (row(0.11), []),
        (row(0.13), [True]),
        (row(0.05), [False]),
        (row(np.nan), [True]),
        (row(up=False), [True]),
        (row(learning=2e10), [True]),
        (row(probes=2000), [True]),
        (row(seconds=50), []),
        ({"failure": "ValueError"}, [True]),
        ({"measures": {"up": True}, "costs": row()["costs"]}, [True]),
    ],
)
def test_change_of_a_case_is_judged(after, expected):
    assert verdicts({FIRST: row()}, {FIRST: after}) == expected


def test_change_below_the_floor_means_nothing():
    assert verdicts({FIRST: row(1e-14)}, {FIRST: row(1e-5)}) == []


def test_small_changes_add_up_in_the_group():
    assert verdicts({FIRST: row(), SECOND: row()}, {FIRST: row(0.11), SECOND: row(0.11)}) == [True]


def test_new_case_is_worse_only_if_it_raises():
    assert verdicts({}, {FIRST: row(9.0), SECOND: {"failure": "ValueError"}}) == [True]


def test_figure_is_a_geometric_mean_or_a_count():
    results = {FIRST: row(0.1), SECOND: row(10.0, up=False)}
    assert comparison.figure(GROUP, results) == "1 (worst 10)" and comparison.figure(GROUP, results, "up") == "1 of 2"


def test_fingerprint_changes_with_the_code_and_the_logs_but_not_the_baseline(tmp_path):
    for folder in ("eqlctl", "scripts", "logs"):
        (tmp_path / folder).mkdir()
    found = []
    for path in ("eqlctl/a.py", "scripts/baseline.jsonl", "eqlctl/b.py", "logs/a.csv"):
        (tmp_path / path).write_text("1")
        found.append(scorecard.fingerprint(tmp_path, tmp_path / "logs"))
    assert found[0] == found[1] and len(set(found)) == 3


def test_command_exits_with_1_on_a_regression_and_resumes_only_on_the_same_code(tmp_path, monkeypatch, capsys):
    errors = [0.1, 0.5]
    group = Group("toy", "A toy", lambda seed: {"error": errors.pop(0)}, seeded(1, 1, 1), "error", {"error": 0})
    monkeypatch.setattr(registry, "GROUPS", {"toy": group})
    monkeypatch.setattr(registry, "CASES", {FIRST: (group, {"seed": 0})})
    monkeypatch.setattr(comparison, "load", lambda: {FIRST: {"measures": {"error": 0.1}, "costs": {}}})
    monkeypatch.setattr(scorecard, "ROOT", tmp_path)
    assert [scorecard.main(["--workers", "1"]) for _ in range(2)] == [0, 0] and errors == [0.5]
    (tmp_path / "eqlctl").mkdir()
    (tmp_path / "eqlctl" / "new.py").write_text("")
    assert scorecard.main(["--workers", "1"]) == 1 and "error 0.1 → 0.5" in capsys.readouterr().out


def test_work_is_counted_alike_whichever_case_comes_first():
    @shared
    def fitted():
        return families.measured("linear", 0)

    assert "learning" not in metered(fitted)["costs"]
    first, second = (metered(families.measured, "linear", 0)["costs"]["learning"] for _ in range(2))
    assert first == second > 0


def test_linear_peer_is_exact_on_a_linear_machine():
    import pandas as pd
    from scipy.signal import lfilter

    runs = []
    for inputs in np.random.default_rng(0).normal(size=(2, 400)):
        inputs[0] = 0  # the first row stands for those before it, in which the machine was at rest
        outputs = lfilter([0, 0, 1], [1, -1.5, 0.7], inputs)
        runs.append(pd.DataFrame({"t": 0.1 * np.arange(400), "y": outputs, "u": inputs}))
    machine = machines.Machine(runs[:1], runs[1:], {"states": ["y"], "inputs": ["u"]}, ["y"], 1.0)
    assert machines.linear_errors(machine) < 1e-6
