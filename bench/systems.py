"""The systems that are compared, each with the settings that suit it best."""

import re
import shlex
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench import mounts
from bench.link import LOOPBACK, Link
from bench.mounts import Mount
from bench.processes import Word, daemon, run, wait_until
from bench.rig import KRB5P, RTNFS, SYS, USER, Rig, Target

OVER_SSHFS, OVER_KRB5P, RCLONE = "gocryptfs-sshfs", "gocryptfs-krb5p", "rclone"
LOCAL = "gocryptfs-local"
CONDA = "-conda"  # after a peer's name: the same, but with conda-forge's gocryptfs or rclone
LOCALS = (LOCAL, LOCAL + CONDA)
EDITOR = "rtnfs-editor"
SSHD = "/usr/sbin/sshd"
SSH_PORT = 2222
SSHFS_READ_AHEAD_KIB = 4096
RCLONE_BLOCK_BYTES = 65552  # larger SFTP chunks still carry one block each, and are padded
UPLOAD_PATIENCE_S = 600

# The programs that each system needs, and their Debian packages.
NEEDS: dict[str, dict[str, str]] = {
    RTNFS.name: {},
    KRB5P.name: {},
    SYS.name: {},
    OVER_SSHFS: {"gocryptfs": "gocryptfs", "sshfs": "sshfs", SSHD: "openssh-server"},
    OVER_KRB5P: {"gocryptfs": "gocryptfs"},
    RCLONE: {"rclone": "rclone", SSHD: "openssh-server"},
    LOCAL: {"gocryptfs": "gocryptfs"},
}
# The program that encrypts for each peer.
PROGRAMS = {OVER_SSHFS: "gocryptfs", OVER_KRB5P: "gocryptfs", RCLONE: "rclone", LOCAL: "gocryptfs"}
NEEDS |= {
    name + CONDA: {other: package for other, package in NEEDS[name].items() if other != program}
    for name, program in PROGRAMS.items()
}


def missing_packages(name: str) -> list[str]:
    return [package for program, package in NEEDS[name].items() if not shutil.which(program)]


def _program(name: str, conda: Path) -> Word:
    program = PROGRAMS[name.removesuffix(CONDA)]
    return conda / "bin" / program if name.endswith(CONDA) else program


def remedy(name: str, conda: Path) -> str:
    """Say what must be done before a system can run, if anything."""
    steps = [f"install {' '.join(missing)}"] if (missing := missing_packages(name)) else []
    if name.endswith(CONDA) and not shutil.which(str(_program(name, conda))):
        prefix = shlex.quote(str(conda))
        steps += [f"run micromamba create -p {prefix} -c conda-forge gocryptfs rclone"]
    return ", and ".join(steps)


def version(name: str, conda: Path) -> str:
    """Give a peer's version. conda-forge's gocryptfs does not know its own; its package does."""
    if name.endswith(CONDA):
        packages = (conda / "conda-meta").glob(f"{PROGRAMS[name.removesuffix(CONDA)]}-[0-9]*.json")
        return " ".join(package.stem for package in packages)
    return re.split(r"[;\n]", run(PROGRAMS[name], "--version"))[0]


class System(ABC):
    name: str
    stored: Path | None = None  # where the server keeps its files, if that is on this machine
    server_pids: Sequence[int] = ()
    # With --hosts, it returns when every host has called it.
    meet_other_hosts: Callable[[], None] = staticmethod(lambda: None)

    @abstractmethod
    def mounted(
        self, link: Link, client: int = 0, *, streaming: bool = False
    ) -> AbstractContextManager[Mount]:
        """Give a new mount. `streaming` promises that files are read or written in order."""

    def drop_server_cache(self) -> None:
        if self.stored:
            mounts.drop_cache(self.stored)


def _state(rig: Rig, client: int) -> dict[str, str]:
    return {"XDG_STATE_HOME": str(rig.folder / f"state-{client}")}


class Nfs(System):
    """Our client, on a volume or on the plain export. Its clients are numbered from `first`."""

    def __init__(
        self, rig: Rig, target: Target, options: str, user: str = USER, first: int = 0
    ) -> None:
        self._rig, self._target, self._options = rig, target, options
        self._user, self._first = user, first
        self.name, self.stored = target.name, rig.server / target.stored
        self.server_pids = rig.server_pids

    def mounted(
        self, link: Link, client: int = 0, *, streaming: bool = False
    ) -> AbstractContextManager[Mount]:
        env = _state(self._rig, self._first + client)
        return self._rig.mounted(
            self._target, self._user, options=self._options, env=env, link=link
        )


class Share(System):
    """Our client, on a server of the user's."""

    name = "share"

    def __init__(self, rig: Rig, share: str, arguments: Sequence[Word]) -> None:
        self._rig, self._share, self._arguments = rig, share, arguments

    def mounted(
        self, link: Link, client: int = 0, *, streaming: bool = False
    ) -> AbstractContextManager[Mount]:
        env = _state(self._rig, client)
        return self._rig.mounted_share(self._share, self._arguments, env, link)


class Sftp:
    """A private sshd, with its own keys, that serves SFTP alone. It needs the rig's network."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder = folder / "sftp"
        self.folder.mkdir()
        self.key, self.client_config = self.folder / "user", self.folder / "ssh_config"
        host, config, log = (self.folder / name for name in ("host", "sshd_config", "sshd.log"))
        for key in (host, self.key):
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
        (self.folder / "known").write_text("bench " + host.with_suffix(".pub").read_text())
        config.write_text(
            f'Port {SSH_PORT}\nListenAddress 0.0.0.0\nHostKey "{host}"\nPidFile none\n'
            f'AuthorizedKeysFile "{self.key}.pub"\nAuthenticationMethods publickey\n'
            "StrictModes no\nUsePAM no\nUseDNS no\nMaxStartups 1000\nDisableForwarding yes\n"
            "Ciphers aes128-gcm@openssh.com\nKexAlgorithms curve25519-sha256@libssh.org\n"
            "Subsystem sftp internal-sftp\nForceCommand internal-sftp\n"
        )
        self.client_config.write_text(
            f'Port {SSH_PORT}\nIdentityFile "{self.key}"\nIdentitiesOnly yes\nIdentityAgent none\n'
            f'HostKeyAlias bench\nUserKnownHostsFile "{self.folder}/known"\nBatchMode yes\n'
            "UpdateHostKeys no\nCompression no\n"
        )
        Path("/run/sshd").mkdir(exist_ok=True)  # sshd insists on this empty folder
        self.pid = stack.enter_context(
            daemon(SSHD, "-De", "-f", config, log=log, ready=lambda: "listening" in log.read_text())
        )


class Sshfs(System):
    def __init__(self, sftp: Sftp, name: str) -> None:
        self.name = name
        self._sftp, self.stored, self.server_pids = sftp, sftp.folder / name, [sftp.pid]
        self.stored.mkdir()

    @contextmanager
    def mounted(self, link: Link, client: int = 0, *, streaming: bool = False) -> Iterator[Mount]:
        path = mounts.mount_point(self._sftp.folder, self.name)
        command: list[Word] = [*link.enter, "sshfs", f"root@{link.host}:{self.stored}", path, "-f"]
        command += ["-F", self._sftp.client_config, "-o", "kernel_cache"]
        with mounts.mounted(path, command) as mount:
            if streaming:
                mounts.set_read_ahead(mount, SSHFS_READ_AHEAD_KIB)
            yield mount


class Disk(System):
    """A folder on the server's disk, with no link before it."""

    def __init__(self, rig: Rig, name: str = "disk") -> None:
        self.name = name
        self.stored = self._folder = rig.folder / name
        self._folder.mkdir()

    def mounted(
        self, link: Link, client: int = 0, *, streaming: bool = False
    ) -> AbstractContextManager[Mount]:
        return nullcontext(Mount(self._folder, [], partial(run, "sync", "-f", self._folder)))


class Gocryptfs(System):
    def __init__(self, name: str, rig: Rig, below: System, program: Word = "gocryptfs") -> None:
        self.name, self._rig, self._below, self._program = name, rig, below, program
        self.stored, self.server_pids = below.stored, below.server_pids
        with below.mounted(LOOPBACK) as mount:
            run(program, "-init", "-q", "-scryptn=10", "-passfile", rig.passfile, mount.path)

    @contextmanager
    def mounted(self, link: Link, client: int = 0, *, streaming: bool = False) -> Iterator[Mount]:
        with self._below.mounted(link, client, streaming=streaming) as below:
            path = mounts.mount_point(self._rig.folder, "gocryptfs")
            command: list[Word] = [self._program, "-fg", "-q", "-noprealloc", "-kernel_cache"]
            command += ["-serialize_reads"] if streaming else []  # for the read-ahead below
            command += ["-passfile", self._rig.passfile, below.path, path]
            with mounts.mounted(path, command) as mount:
                yield Mount(path, [*mount.pids, *below.pids], below.finish)


def _is_uploaded(note: Path) -> bool:
    try:
        return re.search(rb'"Dirty":\s*false', note.read_bytes()) is not None
    except FileNotFoundError:
        return True


class Rclone(System):
    def __init__(self, name: str, rig: Rig, sftp: Sftp, program: Word) -> None:
        self.name, self._program = name, program
        self._sftp, self.server_pids = sftp, [sftp.pid]
        self.stored = self._remote = sftp.folder / self.name
        self._remote.mkdir()
        self._password = run(program, "obscure", rig.passfile.read_text()).strip()

    def _finish(self, cache: Path) -> None:
        """Its cache has a note on each file, which says whether the upload is still to come."""
        for note in list(mounts.stored_files(cache / "vfsMeta")):
            wait_until(partial(_is_uploaded, note), "an upload did not end", UPLOAD_PATIENCE_S)

    @contextmanager
    def mounted(self, link: Link, client: int = 0, *, streaming: bool = False) -> Iterator[Mount]:
        path = mounts.mount_point(self._sftp.folder, self.name)
        config, cache = path.with_suffix(".conf"), path.with_suffix(".cache")
        config.write_text(
            f"[server]\ntype = sftp\nhost = {link.host}\nport = {SSH_PORT}\nuser = root\n"
            f"key_file = {self._sftp.key}\nshell_type = none\ndisable_hashcheck = true\n"
            f"chunk_size = {RCLONE_BLOCK_BYTES}B\n"
            f"[secret]\ntype = crypt\nremote = server:{self._remote}\n"
            f"password = {self._password}\n"
        )
        command = [*link.enter, self._program, "mount", "secret:", path, "--config", config]
        command += ["--cache-dir", cache, "--vfs-cache-mode", "off" if streaming else "full"]
        command += ["--vfs-write-back", "50ms", "--transfers", 16, "--async-read=false"]
        try:
            with mounts.mounted(path, command) as mount:
                yield replace(mount, finish=partial(self._finish, cache))
        finally:
            shutil.rmtree(cache, ignore_errors=True)


def start(
    rig: Rig, names: Sequence[str], options: str, conda: Path, stack: ExitStack
) -> list[System]:
    """Set up the named systems, until `stack` ends."""
    systems: list[System] = [Nfs(rig, t, options) for t in (RTNFS, KRB5P, SYS) if t.name in names]
    sftp = Sftp(rig.folder, stack) if any(SSHD in NEEDS[name] for name in names) else None
    for name in names:
        if (kind := name.removesuffix(CONDA)) not in PROGRAMS:
            continue
        program, below = _program(name, conda), f"under-{name}"
        if sftp and kind == OVER_SSHFS:
            systems.append(Gocryptfs(name, rig, Sshfs(sftp, below), program))
        elif kind == OVER_KRB5P:
            systems.append(Gocryptfs(name, rig, Nfs(rig, rig.new_krb5p(below), options), program))
        elif sftp and kind == RCLONE:
            systems.append(Rclone(name, rig, sftp, program))
        else:
            systems.append(Gocryptfs(name, rig, Disk(rig, below), program))
    return systems
