"""FUSE mounts that are gone afterwards, whatever happens."""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.processes import BenchError, Word, daemon, run

BUSY_PATIENCE_S = 10


@dataclass(frozen=True)
class Mount:
    path: Path
    pids: Sequence[int]  # its daemon, and then that of the mount which it is stacked on
    finish: Callable[[], object]  # waits until the server has all that was done here

    @property
    def pid(self) -> int:
        return self.pids[0]


def _is_mounted(path: Path) -> bool:
    escaped = re.sub(rb"[ \t\n\\]", lambda found: b"\\%03o" % found[0][0], os.fsencode(path))
    return b" %s " % escaped in Path("/proc/self/mounts").read_bytes()


def _detach(path: Path) -> None:
    """This must work after an interrupt too, when `run` no longer does."""
    if _is_mounted(path):
        as_root = ["umount", "--no-canonicalize", "--force", "--lazy"]
        command = [*(as_root if os.geteuid() == 0 else ["fusermount3", "-uz"]), str(path)]
        subprocess.run(command, capture_output=True, check=False, start_new_session=True)


def _unmount(command: Sequence[Word]) -> None:
    """The kernel may take a moment to let go of the last files, above all below another mount."""
    deadline = time.monotonic() + BUSY_PATIENCE_S
    while True:
        try:
            run(*command)
            return
        except BenchError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def mount_point(folder: Path, name: str) -> Path:
    return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=folder))


@contextmanager
def mounted(
    path: Path, command: Sequence[Word], unmount: Sequence[Word] = ("umount", "--no-canonicalize")
) -> Iterator[Mount]:
    """Run a file system's daemon in the foreground, for as long as the mount is needed."""
    with ExitStack() as stack:
        stack.callback(_detach, path)
        log = path.with_suffix(".log")
        pid = stack.enter_context(daemon(*command, log=log, ready=lambda: _is_mounted(path)))
        stack.callback(_detach, path)  # a daemon may refuse to end while its mount is busy
        os.stat(path)
        yield Mount(path, [pid], partial(run, "sync", path))
        _unmount([*unmount, path])


def set_read_ahead(mount: Mount, kib: int) -> None:
    device = mount.path.stat().st_dev
    Path(f"/sys/class/bdi/{os.major(device)}:{os.minor(device)}/read_ahead_kb").write_text(str(kib))


def stored_files(folder: Path) -> Iterator[Path]:
    return (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)


def drop_cache(folder: Path) -> None:
    """Sync these files and drop them from the page cache. Leave the rest of the machine's."""
    for path in stored_files(folder):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
