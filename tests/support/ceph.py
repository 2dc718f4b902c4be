"""The cluster that ci/ceph runs, and a mount of the tests' own through which to see into it."""

import copy
import json
import os
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from support.account import force_unmount, fuse_mounts
from support.commands import run
from support.waiting import wait_until

# With --ceph, the FileSystem that servers use.
session = None
CEPH_PORTS = {3300, *range(6800, 7301)}


def _home():
    return Path(os.environ.get("CEPH_CONF", "/")).parent


def is_test_cluster():
    """Tests evict clients and kill daemons, which they must not do to anybody's real cluster."""
    return _home().name.startswith("rtnfs-ceph-")


def ceph(*arguments):
    """Run Ceph's own command, and give its output."""
    return run("ceph", *arguments, timeout=120).stdout


@contextmanager
def cut_off(pids):
    """Drop all that these processes send or are sent on the connections they have to Ceph."""
    assert is_test_cluster()
    rules = []
    for line in run("ss", "-Htnp", "state", "established").stdout.splitlines():
        own, peer = (int(address.rpartition(":")[2]) for address in line.split()[2:4])
        if peer in CEPH_PORTS and any(f"pid={pid}," in line for pid in pids):
            rules += [
                ["pref", 1, "ipproto", "tcp", way, own, "blackhole"] for way in ("sport", "dport")
            ]
    assert rules
    with ExitStack() as undo:
        for rule in rules:
            run("ip", "rule", "add", *rule)
            undo.callback(run, "ip", "rule", "del", *rule)
        yield


class FileSystem:
    """A CephFS, mounted at `point`. `options` are what `server init` needs to use it."""

    def __init__(self, point, name="cephfs"):
        self.point, self.name = point, name
        self.options = ["--ceph-user", "admin", *([] if name == "cephfs" else ["--ceph-fs", name])]
        point.mkdir()
        # The kernel's caches would learn of a server's changes only a moment later.
        command = ["ceph-fuse", "-f", f"--client_fs={name}", "--fuse_disable_pagecache=true"]
        command += ["--client_try_dentry_invalidate=true", "--client_permissions=false", point]
        log = point.with_suffix(".log")
        with log.open("wb") as file:
            self._daemon = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True
            )

        def is_mounted():
            assert self._daemon.poll() is None, log.read_text()
            return point in fuse_mounts()

        wait_until(is_mounted, timeout=60, what="ceph-fuse")
        # A killed Ganesha blocks changes in the folders above its own, so workers keep apart.
        self._home = tempfile.mkdtemp(prefix="worker", dir=point)

    def new_folder(self):
        """Make an empty folder, and give its path in CephFS."""
        return f"/{Path(tempfile.mkdtemp(prefix='server', dir=self._home)).relative_to(self.point)}"

    def view(self, path):
        return self.point / path.lstrip("/")

    def confined(self, home, osd_rights=None):
        """Give one like this, but whose one folder has a Ceph user of its own, as in the guide."""
        confined, path, name = copy.copy(self), self.new_folder(), f"user{os.urandom(4).hex()}"
        keyring, config = home / f"{name}.keyring", home / f"{name}.conf"
        user = f"client.{name}"
        keyring.write_text(ceph("fs", "authorize", self.name, user, path, "rw"))
        if osd_rights:
            rights = ["mon", "allow r", "mds", f"allow rw path={path}", "osd", osd_rights]
            ceph("auth", "caps", user, *rights)
        common = Path(os.environ["CEPH_CONF"]).read_text()
        config.write_text(f"{common}[{user}]\nkeyring = {keyring}\n")
        confined.new_folder = lambda: path
        confined.options = [
            "--ceph-user",
            name,
            "--ceph-config",
            config,
            *self.options[2:],
        ]
        return confined

    def clients(self, path):
        """Give what the MDS knows of each client that has mounted this folder or one within it."""
        clients = json.loads(ceph("tell", f"mds.{self.name}:0", "client", "ls"))
        return [
            each for each in clients if Path(each["client_metadata"]["root"]).is_relative_to(path)
        ]

    def evict(self, value, by="root"):
        """Throw out the clients that have this metadata, as Ceph would after a time."""
        ceph("tell", f"mds.{self.name}:0", "client", "evict", f"client_metadata.{by}={value}")

    def close(self):
        force_unmount(self.point)
        try:
            self._daemon.wait(20)
        finally:
            self._daemon.kill()


class PrivateFileSystem(FileSystem):
    """A new one, with pools and an MDS of its own, which a test may fill or kill."""

    def __init__(self, point):
        name = f"fs{os.urandom(4).hex()}"
        self.data_pool, self._metadata_pool = f"{name}-data", f"{name}-metadata"
        self._pools = [self.data_pool, self._metadata_pool]
        for pool in self._pools:
            ceph("osd", "pool", "create", pool, "1")
        ceph("fs", "new", name, self._metadata_pool, self.data_pool)
        rights = ["mon", "allow profile mds", "osd", "allow *", "mds", "allow"]
        ceph("auth", "get-or-create", f"mds.{name}", *rights, "-o", _home() / f"{name}.keyring")
        self.name = name
        self.start_mds(name)
        super().__init__(point, name)

    def add_data_pool(self):
        self._pools.append(pool := f"{self.name}-{len(self._pools)}")
        ceph("osd", "pool", "create", pool, "1")
        ceph("fs", "add_data_pool", self.name, pool)
        return pool

    def _active_mds(self):
        """Two file systems that each lack an MDS may get the other's."""
        ranks = json.loads(ceph("fs", "get", self.name, "--format=json"))["mdsmap"]["info"]
        return next((mds for mds in ranks.values() if mds["state"] == "up:active"), None)

    def start_mds(self, name, instead_of=None):
        run("ceph-mds", "--id", name, "--keyring", _home() / f"{name}.keyring")
        self._mds = wait_until(
            lambda: (mds := self._active_mds()) and mds["gid"] != instead_of and mds,
            timeout=90,
            what="an active MDS",
        )

    def _mds_pid(self):
        return int((_home() / f"run/mds.{self._mds['name']}.pid").read_text())

    @contextmanager
    def frozen_mds(self):
        ceph("fs", "set", self.name, "joinable", "false")  # or another test's MDS would step in
        os.kill(self._mds_pid(), signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self._mds_pid(), signal.SIGCONT)

    @contextmanager
    def stalled_data(self, pool=None):
        """The pool waits for a second copy, which one OSD cannot give."""
        change = partial(ceph, "osd", "pool", "set", pool or self.data_pool)
        change("size", "2")
        change("min_size", "2")
        try:
            yield
        finally:
            change("min_size", "1")

    def prepare_crash(self, server):
        """Give a function that kills the server and the MDS at one moment, and starts a new MDS.

        It does so at once, since the MDS would write its journal within seconds.
        """
        clients = self.clients(server.ceph_path)
        victims = {int(client["client_metadata"]["pid"]) for client in clients}
        victims |= {self._mds_pid(), *filter(None, server.pids().values())}

        def crash():
            server.expect_to_end()
            for number in (signal.SIGSTOP, signal.SIGKILL):
                for pid in victims:
                    os.kill(pid, number)
            # Or else the new MDS would wait for them.
            for client in clients:
                ceph("osd", "blocklist", "add", client["inst"].split()[1])
            self.start_mds(self._mds["name"], instead_of=self._mds["gid"])

        return crash

    def close(self):
        super().close()
        os.kill(self._mds_pid(), signal.SIGKILL)
        ceph("fs", "fail", self.name)
        ceph("mds", "fail", self._mds["name"])
        ceph("fs", "rm", self.name, "--yes-i-really-mean-it")
        for pool in self._pools:
            ceph("osd", "pool", "rm", pool, pool, "--yes-i-really-really-mean-it")
