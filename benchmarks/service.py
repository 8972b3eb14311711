"""Starting the example service on a free port of the loopback address."""

import re
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_EXAMPLE = Path(__file__).parents[1] / "examples" / "service.py"


@contextmanager
def serving(model: Path) -> Iterator[int]:
    """Yield its port."""
    with subprocess.Popen(
        [sys.executable, _EXAMPLE, model, "0"], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            assert process.stderr is not None
            told = ""
            while not (port := re.search(r"127\.0\.0\.1:(\d+)", told)):
                if not (line := process.stderr.readline()):
                    raise RuntimeError(f"The service did not start: {told}")
                told += line
            threading.Thread(target=process.stderr.read, daemon=True).start()  # A full pipe would stop it.
            yield int(port[1])
        finally:
            process.kill()
