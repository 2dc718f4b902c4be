"""A private server, in a network of its own, and the ways of mounting it with our client."""

import json
import os
import re
import secrets
import shutil
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench import mounts
from bench.link import LOOPBACK, Link
from bench.mounts import Mount
from bench.processes import BenchError, Word, daemon, isolate_network, run
from bench.workloads import MIB

HOST = LOOPBACK.host
KDC = f"{HOST}:2050"
USER = "bench"


@dataclass(frozen=True)
class Target:
    """One way to reach the server."""

    name: str
    share: str
    stored: str  # below the server's folder
    options: str | None  # None for an encrypted volume


def _volume(name: str, share: str) -> Target:
    return Target(name, share, f"export/{share}", None)


def _plain(name: str, security: str) -> Target:
    return Target(name, f"plain/{name}", f"plain/{name}", f"plain,sec={security}")


RTNFS = _volume("rtnfs", "bench")
KRB5P = _plain("krb5p", "krb5p")
SYS = _plain("sys", "sys")


class Rig:
    """A server with one user and one volume, all inside `folder`."""

    def __init__(self, rtnfs: Path, folder: Path) -> None:
        self.rtnfs = rtnfs
        self.folder = folder
        self.server = folder / "server"
        self.passfile = folder / "passphrase"
        self.server_pid = 0
        self.server_pids: list[int] = []
        self._own_keys: dict[tuple[str, str], list[Word]] = {}  # by share and user

    def _profile(self, user: str) -> list[Word]:
        return ["--profile", self.folder / f"{user}.profile"]

    def access(self, user: str = USER) -> list[Word]:
        """Give the options that a command on a volume needs."""
        return [*self._profile(user), "--passfile", self.passfile]

    def add_user(self, name: str) -> str:
        """Return their principal."""
        run(self.rtnfs, "server", "add-user", self.server, name, *self._profile(name))
        return (self.server / "users").read_text().splitlines()[-1].split()[0]

    def new_volume(self, name: str, *options: Word) -> Target:
        shown = run(self.rtnfs, "init", f"{HOST}:/{name}", *self.access(), *options)
        [key] = re.findall(r"Recovery key: (\S+)", shown)
        (self.folder / f"{name}.recovery").write_text(key)
        return _volume(name, name)

    def _make_plain(self, target: Target) -> Target:
        (self.server / target.stored).mkdir(parents=True)
        (self.server / target.stored).chmod(0o777)
        return target

    def new_krb5p(self, name: str) -> Target:
        """Make another folder of the plain export."""
        return self._make_plain(_plain(name, "krb5p"))

    def add_editor(self, volume: Target, name: str) -> None:
        """Make a user with a key of their own to the volume, which `mounted` then uses."""
        self.add_user(name)
        identity, share = self.folder / f"{name}.key", f"{HOST}:/{volume.share}"
        slot = [
            "--role",
            "editor",
            "--recipient",
            run(self.rtnfs, "identity", "new", identity).strip(),
        ]
        shown = run(self.rtnfs, "key", "add", share, name, *slot, *self.access())
        [volume_id] = re.findall(r"--volume-id (\w+)", shown)
        self._own_keys[volume.share, name] = ["--identity", identity, "--volume-id", volume_id]

    def create(self, *options: Word) -> None:
        """Make the server and its user. The options are those of `server init`."""
        self.passfile.write_text(secrets.token_hex())
        run(self.rtnfs, "server", "init", self.server, *options)
        run(self.rtnfs, "server", "add-user", self.server, USER, *self._profile(USER))

    @contextmanager
    def running(self) -> Iterator[None]:
        log = self.folder / "server.log"
        command = (self.rtnfs, "server", "run", self.server)
        with daemon(*command, log=log, ready=lambda: "rtnfs: serving" in log.read_text()):
            pids = json.loads(run(self.rtnfs, "server", "status", self.server, "--json"))["pids"]
            self.server_pid, self.server_pids = pids["nfs"], list(pids.values())
            yield

    @contextmanager
    def serving(self, *, isolated: bool = True) -> Iterator[None]:
        """Call it before starting threads: the caller moves into the server's network."""
        if isolated:
            isolate_network()
        os.environ["XDG_STATE_HOME"] = str(self.folder / "state")
        self.create("--plain", "--listen", "0.0.0.0" if isolated else HOST)
        for target in (KRB5P, SYS):
            self._make_plain(target)
        with self.running():
            self.new_volume(RTNFS.share)
            yield

    def mounted(
        self,
        target: Target,
        user: str = USER,
        *,
        options: str = "",
        env: Mapping[str, str] | None = None,
        link: Link = LOOPBACK,
    ) -> AbstractContextManager[Mount]:
        """Give a new mount, and so one with empty caches. The recovery key spares it Argon2."""
        arguments = self._profile(user)
        if own_key := self._own_keys.get((target.share, user)):
            arguments += own_key
        elif not target.options:
            recovery = self.folder / f"{target.share}.recovery"
            arguments += ["--passfile", recovery if recovery.exists() else self.passfile]
        for words in filter(None, (target.options, options)):
            arguments += ["-o", words]
        return self.mounted_share(f"{link.host}:/{target.share}", arguments, env or {}, link)

    @contextmanager
    def mounted_share(
        self, share: str, arguments: Sequence[Word], env: Mapping[str, str], link: Link
    ) -> Iterator[Mount]:
        path = mounts.mount_point(self.folder, "rtnfs")
        cache = path.with_suffix(".cache")
        env = {"XDG_CACHE_HOME": str(cache), **env}
        rtnfs = [*link.enter, "env", *(f"{name}={value}" for name, value in env.items())]
        rtnfs += [self.rtnfs]
        command = [*rtnfs, "mount", share, path, "--foreground", *arguments]
        try:
            with mounts.mounted(path, command, [*rtnfs, "unmount"]) as mount:
                yield mount
        finally:
            shutil.rmtree(cache, ignore_errors=True)

    def drop_server_cache(self, target: Target) -> None:
        mounts.drop_cache(self.server / target.stored)


def check_space(folder: Path, needed: int) -> None:
    if (free := shutil.disk_usage(folder).free) < needed:
        raise BenchError(
            f"there are {free // MIB} MiB free in {folder} and {needed // MIB} are needed; "
            "use --dir or a smaller --size"
        )


@contextmanager
def new_rig(rtnfs: Path, parent: Path) -> Iterator[Rig]:
    folder = Path(tempfile.mkdtemp(prefix="rtnfs-bench-", dir=parent))
    try:
        yield Rig(rtnfs, folder)
    finally:
        for thread in set(threading.enumerate()) - {threading.current_thread()}:
            if not thread.daemon:
                thread.join()  # an interrupt may have come as it started, before its pool knew it
        # It must not go into a mount that is still there, which may be the user's own share.
        os.spawnlp(os.P_WAIT, "rm", "rm", "-rf", "--one-file-system", folder)
