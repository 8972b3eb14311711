"""A PostgreSQL server of this process's own. It listens only on a socket in a temporary folder."""

import atexit
import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import pytest


@cache
def address():
    """Start the server, and return its connection string. It stops when Python does."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))
    if not (control := debian[-1] if debian else shutil.which("pg_ctl")) or os.name != "posix":
        pytest.skip("PostgreSQL is not installed; on Debian, install the package postgresql")
    home, owner = tempfile.mkdtemp(), "nobody" if os.getuid() == 0 else None  # It refuses to run as root.
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    if owner:
        shutil.chown(home, owner)

    def pg_ctl(*arguments):
        subprocess.run([control, "-s", "-D", "data", *arguments], cwd=home, user=owner, check=True)

    pg_ctl("initdb", "-o", "-U postgres -A trust -E UTF8 --locale=C --no-sync")
    pg_ctl("start", "-w", "-l", "log", "-o", f"-k {home} -c listen_addresses='' -c fsync=off")
    atexit.register(pg_ctl, "stop", "-m", "immediate")
    return f"host={home} user=postgres"
