"""A private server on loopback, and the ways of mounting it that are compared."""

import json
import os
import secrets
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.processes import Word, daemon, run

HOST = "127.0.0.1"
USER = "bench"


@dataclass(frozen=True)
class Target:
    """One way to reach the server."""

    name: str
    share: str
    stored: str  # below the server's folder
    options: str | None  # None for an encrypted volume


RTNFS = Target("rtnfs", "bench", "export/bench", None)
KRB5P = Target("krb5p", "plain", "plain", "plain,sec=krb5p")
SYS = Target("sys", "plain", "plain", "plain,sec=sys")
TARGETS = (RTNFS, KRB5P, SYS)


@dataclass(frozen=True)
class Mount:
    path: Path
    pid: int


def _free_ports() -> int:
    while True:
        port = 30000 + 3 * secrets.randbelow(900)
        try:
            for offset in range(3):
                socket.create_server((HOST, port + offset)).close()
        except OSError:
            continue
        return port


def _is_mounted(path: Path) -> bool:
    command = ["findmnt", "--nocanonicalize", "--mountpoint", str(path)]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def _detach(path: Path) -> None:
    if _is_mounted(path):
        run("umount", "--no-canonicalize", "--force", "--lazy", path)


class Rig:
    """A server with one user and one volume, all inside `folder`."""

    def __init__(self, rtnfs: Path, folder: Path) -> None:
        self.rtnfs = rtnfs
        self._folder = folder
        self.server = folder / "server"
        self._key: list[Word] = ["--passfile", folder / "passphrase"]
        self.server_pid = 0

    def _profile(self, user: str) -> list[Word]:
        return ["--profile", self._folder / f"{user}.profile"]

    def add_user(self, name: str) -> str:
        """Return their principal."""
        run(self.rtnfs, "server", "add-user", self.server, name, *self._profile(name))
        return (self.server / "users").read_text().splitlines()[-1].split()[0]

    @contextmanager
    def serving(self) -> Iterator[None]:
        log = self._folder / "server.log"
        (self._folder / "passphrase").write_text(secrets.token_hex())
        os.environ["XDG_STATE_HOME"] = str(self._folder / "state")
        run(self.rtnfs, "server", "init", self.server, "--plain", "--port", _free_ports())
        self.add_user(USER)
        command = (self.rtnfs, "server", "run", self.server)
        with daemon(*command, log=log, ready=lambda: "rtnfs: serving" in log.read_text()):
            status = run(self.rtnfs, "server", "status", self.server, "--json")
            self.server_pid = json.loads(status)["pids"]["nfs"]
            run(self.rtnfs, "init", f"{HOST}:/{RTNFS.share}", *self._profile(USER), *self._key)
            yield

    @contextmanager
    def mounted(self, target: Target, user: str = USER) -> Iterator[Mount]:
        """Give a new mount, and so one with empty caches."""
        path = Path(tempfile.mkdtemp(prefix="mnt", dir=self._folder))
        command = [self.rtnfs, "mount", f"{HOST}:/{target.share}", path, "--foreground"]
        arguments = self._profile(user) + (["-o", target.options] if target.options else self._key)
        log = path.with_suffix(".log")
        with ExitStack() as stack:
            stack.callback(_detach, path)
            pid = stack.enter_context(
                daemon(*map(str, command + arguments), log=log, ready=lambda: _is_mounted(path))
            )
            yield Mount(path, pid)
            run(self.rtnfs, "unmount", path)

    def drop_server_cache(self, target: Target) -> None:
        """Drop this target's files from the page cache, and leave the rest of the machine's."""
        for path in (self.server / target.stored).rglob("*"):
            if path.is_file():
                with path.open("rb") as file:
                    os.fsync(file.fileno())
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
