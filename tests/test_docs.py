"""Every example in the manual and in the docstrings runs, and prints what is shown.

The blocks of one page share a folder and a namespace. In an `output` block, `...` stands for any text.
"""

import doctest
import inspect
import os
import re
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import eqlctl

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SLOW = {"hardware", "known-physics", "robots", "sweeps", "tutorial", "your-env"}
PUBLIC = {name: getattr(eqlctl, name) for name in eqlctl.__all__}
PUBLIC |= {name: getattr(eqlctl.testing, name) for name in eqlctl.testing.__all__}


def examples(page):
    """Each with what it prints, or None. The README's own install and test commands are left to CI, which runs them."""
    pattern = r"^```(python|sh|c)\n(.*?)^```\n(?:\n```output\n(.*?)^```)?"
    blocks = [each.groups() for each in re.finditer(pattern, page.read_text("utf-8"), re.MULTILINE | re.DOTALL)]
    assert sum(block[2] is not None for block in blocks) == page.read_text("utf-8").count("```output")
    return [block for block in blocks if ".venv/" not in block[1]]


def is_shown(shown, printed):
    return doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS)


def test_output_is_compared_whole():
    assert is_shown("a = ...\nok\n", "a = 1.5\nok\n")
    assert not any(is_shown("a = 1.5\n", printed) for printed in ("a = 1.55\n", "b a = 1.5\n", "a = 1.5\nfailed\n"))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[pytest.mark.slow] * (page.stem in SLOW))
        for page in PAGES
        if examples(page)
    ],
)
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    if page.stem == "hardware":  # it runs against the clock, so how high its trials swing depends on the machine's load
        warnings.filterwarnings("ignore", "the target of 'theta'.* is far outside the data", eqlctl.EqlctlWarning)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    namespace = {"__name__": "example"}
    for language, code, shown in examples(page):
        if language == "python":
            exec(code, namespace)
        elif language == "c":
            if not shutil.which("cc"):
                pytest.skip("no C compiler")
            Path(code.split()[1]).write_text(code)
        else:
            done = subprocess.run(["bash", "-ec", code], capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
            print(done.stdout, end="")
        printed = capsys.readouterr().out
        assert shown is None or is_shown(shown, printed), f"the page shows\n{shown}\nbut it printed\n{printed}"


@pytest.fixture(scope="module")
def given():
    """What the API page says that the docstrings' examples assume."""
    names = {"eqlctl": eqlctl, "gym": gym, "np": np}
    exec(doctest.DocTestParser().get_examples(eqlctl.Model.__doc__)[0].source, names)
    return names | {"trials": eqlctl.collect(eqlctl.ModelEnv(names["pendulum"]))}


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_name_has_an_example_that_runs(name, given, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert ">>>" in inspect.getdoc(PUBLIC[name])
    assert name in eqlctl.testing.__all__ or f"::: eqlctl.{name}\n" in (ROOT / "docs" / "api.md").read_text("utf-8")
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    assert not sum(runner.run(each).failed for each in doctest.DocTestFinder().find(PUBLIC[name], globs=dict(given)))


@pytest.mark.parametrize("name", ["README.md", "CONTRIBUTING.md"])
def test_links_from_outside_the_site_lead_somewhere(name):
    """The site's own build checks the others."""
    prose = re.sub(r"```.*?```", "", (ROOT / name).read_text("utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        assert (ROOT / path).exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", (ROOT / (path or name)).read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
