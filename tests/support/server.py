"""A real KDC, policy service and Ganesha, run by `rtnfs server`."""

import itertools
import json
import os
import random
import re
import select
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from socket import SOCK_DGRAM, SOCK_STREAM

from support import ceph
from support.commands import assert_no_report, rtnfs
from support.waiting import wait_until

HOST = "127.0.0.1"


def reserve_ports():
    """Return the first of three free ports, and a socket that reserves them until it is closed.

    They lie below the kernel's own range, and the socket keeps other test processes off them.
    They are free even of an earlier server's connections in TIME_WAIT.
    """
    while True:
        port = random.SystemRandom().randrange(20000, 30000, 4)
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0rtnfs-ports-{port}")
            for offset, kind in itertools.product(range(3), (SOCK_STREAM, SOCK_DGRAM)):
                with socket.socket(type=kind) as probe:
                    probe.bind((HOST, port + offset))
        except OSError:
            claim.close()
        else:
            return port, claim


def kill_and_wait(pid):
    """Kill a process that is not our child, and wait until it has gone."""
    with ExitStack() as stack:
        pidfd = os.pidfd_open(pid)
        stack.callback(os.close, pidfd)
        signal.pidfd_send_signal(pidfd, signal.SIGKILL)
        ending = select.poll()  # select() refuses descriptors from 1,024 up
        ending.register(pidfd, select.POLLIN)
        assert ending.poll(20_000), f"process {pid} does not die"


@dataclass(frozen=True)
class User:
    """A principal. uid and gid are what the server stores their files under."""

    name: str
    principal: str
    uid: int
    gid: int
    profile: Path


class Server:
    """A server in `dir`, listening on `host` at `port`, with its KDC at `kdc_port`.

    `export` and `plain` are the stored folders behind /rtnfs and /plain. `users` maps names to
    User. A daemon that ends other than through stop() or kill() fails the test.

    With --ceph it keeps its data at `ceph_path` in `file_system`, which is the session's unless
    another is given. A standby joins the server that it is `standby_of`, with the same ports.
    """

    host = HOST
    file_system = None

    def __init__(
        self, home, name="server", options=("--plain",), file_system=None, standby_of=None
    ):
        self.home = home
        self.dir = home / name
        self.port, self._claim = (standby_of.port, ExitStack()) if standby_of else reserve_ports()
        self.kdc_port = self.port + 1
        self.users = standby_of.users if standby_of else {}
        self._expected = {}
        self._log_checked = {"nfs": 0, "policy": 0}
        self.file_system = standby_of.file_system if standby_of else file_system or ceph.session
        options = ["--standby"] if standby_of else ["--port", self.port, *options]
        if self.file_system:
            self.ceph_path = standby_of.ceph_path if standby_of else self.file_system.new_folder()
            options += ["--ceph", self.ceph_path, *self.file_system.options]
        rtnfs("server", "init", self.dir, *options)

    @property
    def store(self):
        """Where export/, journal/, policy/, kdc/ and recovery/ are, running or not."""
        return self.file_system.view(self.ceph_path) if self.file_system else self.dir

    @property
    def users_file(self):
        return self.store / ("files/users" if self.file_system else "users")

    @property
    def export(self):
        return self.store / "export"

    @property
    def plain(self):
        return self.dir / "plain"

    def add_user(self, name):
        profile = self.home / f"{name}.profile"
        rtnfs("server", "add-user", self.dir, name, "--profile", profile)
        rows = (line.split() for line in self.users_file.read_text().splitlines())
        principal, uid, gid = next(row for row in rows if row[0].startswith(f"{name}@"))
        self.users[name] = User(name, principal, int(uid), int(gid), profile)
        return self.users[name]

    def configure(self, **settings):
        """Change server.conf for the next start. lease=2 makes the grace period short."""
        path = self.dir / "server.conf"
        text = path.read_text()
        for name, value in settings.items():
            text = re.sub(rf"(?m)^{name} = .*$", f"{name} = {value}", text)
        path.write_text(text)

    def pids(self):
        """Map "nfs", "kdc" and "policy" to a pid, or to None; and "keeper" if one runs."""
        pids = json.loads(rtnfs("server", "status", self.dir, "--json").stdout)["pids"]
        return {name: pid for name, pid in pids.items() if pid or name != "keeper"}

    def start(self, env=None):
        """Start whichever daemons are down. They inherit `env`."""
        rtnfs("server", "start", self.dir, env=env)
        self._expected = self.pids()

    def expect_to_end(self):
        """From now until the next start, daemons may end."""
        self._expected = {}

    def stop(self):
        was_serving = self._expected.get("nfs")
        self.expect_to_end()
        rtnfs("server", "stop", self.dir)
        # Its session would hold up later tests.
        if self.file_system and was_serving and "regular exit" not in self.log()[-2000:]:
            self.file_system.evict(f"{self.ceph_path}/export")
            raise AssertionError(f"Ganesha did not end cleanly:\n{self.log()[-2000:]}")

    def restart(self):
        self.stop()
        self.start()

    def kill(self, daemon="nfs", evict=True):
        """Kill one daemon as a crash would. start() brings it back.

        On Ceph the others end with Ganesha, and its files stay out of reach until a start or,
        with `evict`, until now.
        """
        kill_and_wait(self._expected.pop(daemon))
        if daemon == "nfs" and self.file_system:
            self.expect_to_end()
            if evict:
                self._await_rest()

    def _await_rest(self):
        self.expect_to_end()
        self.file_system.evict(f"{self.ceph_path}/export")
        wait_until(lambda: not any(self.pids().values()), what="the other daemons to end")

    def await_crash(self):
        """Wait for a Ganesha that has been killed by other means."""
        del self._expected["nfs"]
        wait_until(lambda: not self.pids()["nfs"], what="Ganesha to end")
        if self.file_system:
            self._await_rest()

    def forget_clients(self):
        """Spare the next start its grace period, for clients that will not be back."""
        shutil.rmtree(self.store / "recovery/v4recov", ignore_errors=True)
        shutil.rmtree(self.store / "recovery/v4old", ignore_errors=True)

    def recovered(self):
        """Give the number of transactions that each recovery so far has found."""
        return [int(count) for count in re.findall(r"recovered (\d+) transactions", self.log())]

    @contextmanager
    def traced(self, calls, inject=None, paths=()):
        """Run strace on these system calls of Ganesha's. Afterwards the list names those made."""
        pid, output, made = self._expected["nfs"], self.home / "strace", []
        command = ["strace", "--quiet=exit", "-fo", output, "-p", str(pid), f"--trace={calls}"]
        command += [f"--inject={calls}:{inject}"] if inject else []
        command += [f"--trace-path={path}" for path in paths]
        messages = self.home / "strace messages"
        with messages.open("wb") as file:
            tracer = subprocess.Popen(command, stderr=file)

        def attached():
            """strace says so once it has stopped every thread that it found."""
            assert tracer.poll() is None, messages.read_text()
            return f"Process {pid} attached" in messages.read_text()

        try:
            wait_until(attached, what="strace to attach")
            yield made
        finally:
            # Asked more gently, it can hang over a process that is dying.
            tracer.kill()
            tracer.wait(20)
        made += re.findall(r"(?m)^\d+ +(\w+)\(", output.read_text())

    def log(self, daemon="nfs"):
        path = self.dir / "log" / f"{daemon}.log"
        return path.read_text(errors="backslashreplace") if path.exists() else ""

    def check(self):
        """Fail on a new sanitizer report or a dead daemon, leaving the server fit for more."""
        news = ""
        for daemon, checked in self._log_checked.items():
            log = self.log(daemon)
            news += log[checked:]
            self._log_checked[daemon] = len(log)
        alive = self.pids() if self._expected else {}
        dead = [name for name, pid in self._expected.items() if alive.get(name) != pid]
        if dead:
            self.start()
        assert_no_report(news, "the server")
        assert not dead, f"the server's {dead} died:\n{news[-4000:]}"

    def close(self):
        with self._claim:
            try:
                self.check()
            finally:
                self.stop()
            self.check()
