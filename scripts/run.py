"""Set up a virtual environment in the checkout, then run the demo or the tests in it.

python3 scripts/run.py demo
python3 scripts/run.py test [PYTEST ARGUMENTS]
python3 scripts/run.py setup EXTRA      only install, with one of the package's extras

The environment is `.venv`, or the folder that METRICFIT_VENV names. Only Python is needed.
"""

import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
FOLDER = Path(os.environ.get("METRICFIT_VENV", ROOT / ".venv"))
PYTHON = FOLDER / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def install(extra: str) -> None:
    """Install the checkout, unless that was done since the dependencies last changed."""
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)).hexdigest()
    stamp = FOLDER / f"installed-{extra}"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing metricfit and its dependencies in {FOLDER} ...", file=sys.stderr, flush=True)
    if not PYTHON.exists():
        venv.create(FOLDER, with_pip=True)
    if subprocess.call([PYTHON, "-m", "pip", "install", "--quiet", "--editable", f".[{extra}]"], cwd=ROOT):
        sys.exit("The install failed. See pip's message above.")
    stamp.write_text(wanted)


def main(command: str = "", *arguments: str) -> int:
    if command == "demo":
        install("report")
        return subprocess.call([PYTHON, "-m", "metricfit", "demo", *arguments])
    if command == "test":
        install("test")
        # Tests run in parallel processes, so each keeps to one thread unless it asks for more.
        env = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **os.environ}
        parallel = ["--numprocesses", "auto", "--maxprocesses", "8", "--dist", "loadfile"]
        return subprocess.call([PYTHON, "-m", "pytest", *parallel, *arguments], cwd=ROOT, env=env)
    if command == "setup" and len(arguments) == 1:
        install(*arguments)
        return 0
    sys.exit(__doc__)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
