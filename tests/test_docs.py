"""Every example in the manual runs. The blocks of one page share a folder and a namespace."""

import os
import re
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import eqlctl

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SLOW = {"hardware", "known-physics", "robots", "sweeps", "your-env"}


def examples(page):
    """The README's own install and test commands are left to CI, which runs them."""
    blocks = re.findall(r"^```(python|sh|c)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    return [(language, code) for language, code in blocks if ".venv/" not in code]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=[pytest.mark.slow] * (page.stem in SLOW))
        for page in PAGES
        if examples(page)
    ],
)
def test_examples_run(page, tmp_path, monkeypatch):
    if page.stem == "hardware":  # it runs against the clock, so how high its trials swing depends on the machine's load
        warnings.filterwarnings("ignore", "the target of 'theta'.* is far outside the data", eqlctl.EqlctlWarning)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    namespace = {"__name__": "example"}
    for language, code in examples(page):
        if language == "python":
            exec(code, namespace)
        elif language == "c":
            if not shutil.which("cc"):
                pytest.skip("no C compiler")
            Path(code.split()[1]).write_text(code)
        else:
            done = subprocess.run(["bash", "-ec", code], capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_every_public_name_loads_and_is_in_the_reference():
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    assert [name for name in eqlctl.__all__ if not (getattr(eqlctl, name) and name in reference)] == []
