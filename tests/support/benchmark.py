"""Running the benchmark at a tiny size."""

import sys
from contextlib import suppress
from pathlib import Path

from support.commands import BUILD, CHECKOUT

BENCH = ["env", f"PYTHONPATH={CHECKOUT}", f"RTNFS_BUILD={BUILD}", sys.executable, "-BPm", "bench"]
TINY = ["--size", "4", "--files", "2"]


def processes_in(folder):
    """List the processes that run in the folder or have it among their arguments."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if str(folder) in f"{(process / 'cwd').readlink()}{(process / 'cmdline').read_bytes()}":
                found.append(process.name)
    return found
