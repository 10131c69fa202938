"""Run the tests with every dependency at the lowest version that pyproject.toml allows.

    python scripts/test_lowest.py VENV [PYTEST ARGUMENTS]

VENV is made if it is not there. Use the lowest Python too. On Linux, torch brings several GB of CUDA.
"""

import shutil
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).parent.parent

if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    folder = Path(sys.argv[1]).resolve()
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    venv.create(folder, with_pip=True)
    python = str(shutil.which("python", path=folder / ("Scripts" if sys.platform == "win32" else "bin")))
    pins = [each.replace(">=", "==") for each in required]
    subprocess.run([python, "-m", "pip", "install", "--quiet", *pins, "--editable", f"{ROOT}[test]"], check=True)
    sys.exit(subprocess.run([python, "-m", "pytest", *sys.argv[2:]], cwd=ROOT).returncode)
