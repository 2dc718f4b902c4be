"""The size of a published ledger after many mounts, each a new machine, have updated every file."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from bench.options import Options
from bench.rig import RTNFS, Rig


@dataclass(frozen=True)
class Result:
    """As many mounts as files. Sizes are what the server's disk has allocated."""

    files: int
    last_bytes: int
    most_bytes: int

    def table(self) -> str:
        return (
            f"after {self.files**2:,} updates to {self.files:,} files from {self.files:,} mounts: "
            f"{self.last_bytes // 1024} KiB, and at most {self.most_bytes // 1024} KiB before"
        )


def stored_bytes(volume: Path) -> int:
    return sum(512 * path.stat().st_blocks for path in (volume / "rtnfs.ledger").iterdir())


def side(rig: Rig, options: Options) -> Result:
    files = options.files or (100 if options.quick else 1000)
    state, sizes = rig.folder / "machine", []
    with rig.mounted(RTNFS) as mount:
        for number in range(files):
            os.mknod(mount.path / f"{number}")
    for done in range(1, files + 1):
        with rig.mounted(RTNFS, env={"XDG_STATE_HOME": str(state)}) as mount:
            for name in os.listdir(mount.path):
                os.utime(mount.path / name)
        shutil.rmtree(state)
        sizes.append(stored_bytes(rig.server / RTNFS.stored))
        if done % 50 == 0:
            print(f"mount {done} of {files}: {sizes[-1] // 1024} KiB", file=sys.stderr)
    return Result(files, sizes[-1], max(sizes))
