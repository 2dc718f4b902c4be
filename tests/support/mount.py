"""Volumes and mounts, through `rtnfs init` and `rtnfs mount`."""

import json
import os
import re
import shutil
import subprocess
import uuid
import weakref
from contextlib import suppress
from pathlib import Path

from support.account import force_unmount, fuse_mounts
from support.commands import BUILD, RTNFS, assert_no_report, rtnfs, run
from support.waiting import wait_until

PASSPHRASE = "correct horse battery staple"
ALARM = re.compile("integrity: |the ledger at")


_mounts = weakref.WeakSet()


def settle_spools():
    """Have every mount deliver its burst, before the test looks at the server's disk."""
    for mount in list(_mounts):
        if mount.process and any(mount.state.glob("rtnfs/spool/*.spool")):
            mount.rtnfs("sync", mount, code=None)


class Volume:
    """A new volume on `server`: its `name`, its `share`, and the folder where it is `stored`.

    `passfile` holds its passphrase and `recovery_file` its `recovery_key`. `user` created it, and
    `output` is what init printed.

    Unless it `has_real_cost`, that passphrase is stretched over 64 KiB and not 64 MiB.
    """

    has_real_cost = False
    compresses = False  # whatever its options

    def __init__(self, server, folder, user, options):
        self.server = server
        self.user = user
        self.has_had_runs = False  # as far as filling.note_runs has seen
        self._admitted = {user}
        self.name = f"v{uuid.uuid4().hex[:12]}"
        self.share = f"{server.host}:/{self.name}"
        self.passfile = folder / f"{self.name}.pass"
        self.passfile.touch(0o600)
        self.passfile.write_text(PASSPHRASE + "\n")
        program = RTNFS if self.has_real_cost else BUILD / "tests" / "rtnfs-cheap-stretch"
        options = [*options, "--compress"] if self.compresses else options
        self.output = run(program, "init", self.share, *self.access(), *options).stdout
        self.recovery_key = re.search(r"(?m)^Recovery key: (\S+)", self.output)[1]
        self.recovery_file = folder / f"{self.name}.recovery"
        self.recovery_file.touch(0o600)
        self.recovery_file.write_text(self.recovery_key + "\n")

    @property
    def stored(self):
        settle_spools()
        return self.server.export / self.name

    def access(self, user=None):
        """Give the --profile and --passfile arguments for a command on this share.

        The passphrase is the creator's, so anyone else is admitted first.
        """
        if user and user not in self._admitted:
            rtnfs("server", "admit", self.server.dir, self.name, user)
            self._admitted.add(user)
        profile = self.server.users[user or self.user].profile
        return ["--profile", profile, "--passfile", self.passfile]

    def quick_access(self, user=None):
        """Like access(), but with the recovery key, which takes no run of Argon2.

        Once a test has put something else in `passfile`, that is used instead.
        """
        *arguments, passfile = self.access(user)
        is_as_made = passfile.read_bytes() == f"{PASSPHRASE}\n".encode()
        return [*arguments, self.recovery_file if is_as_made else passfile]


class Mount:
    """A mount at `path`, whose daemon is our child. `mount / "name"` is a path inside it.

    `state` is its XDG_STATE_HOME. A daemon that ends other than through unmount() or kill(), or
    ends badly, fails the test. So does an alarm about integrity, unless it `may_alarm`.
    """

    def __init__(
        self,
        folder,
        share,
        arguments,
        account=None,
        state=None,
        env=None,
        may_alarm=False,
        keeps_cache=False,
    ):
        self._keeps_cache = keeps_cache
        self.path = folder / "mnt"
        self.state = state or folder / "state"
        self.account = account
        self.may_alarm = may_alarm
        self.process = None
        self._folder = folder
        self._arguments = [share, self.path, "--foreground", *arguments]
        self._env = env or {}
        self._log = folder / "log"
        self._log.touch()
        _mounts.add(self)
        for path in (self.path, self.state):
            self._make(path)

    def _make(self, path):
        path.mkdir(exist_ok=True)
        if self.account:
            os.chown(path, self.account.uid, self.account.gid)

    def __truediv__(self, name):
        return self.path / name

    def __fspath__(self):
        return str(self.path)

    __str__ = __fspath__

    @property
    def pid(self):
        return self.process.pid

    @property
    def cache(self):
        """Its XDG_CACHE_HOME."""
        return self.state / "cache" if self._keeps_cache else self._folder / "cache"

    def _command(self, *arguments):
        command = ["env", f"XDG_STATE_HOME={self.state}", f"XDG_CACHE_HOME={self.cache}"]
        command += [f"{name}={value}" for name, value in self._env.items()]
        if self.account:
            command = self.account.command(*command, self.account.rtnfs)
        else:
            command.append(RTNFS)
        return [str(word) for word in (*command, *arguments)]

    def rtnfs(self, *arguments, **options):
        """Run rtnfs as whoever owns this mount, with its state."""
        return run(*self._command(*arguments), **options)

    def status(self):
        return json.loads(self.rtnfs("status", self.path, "--json").stdout)

    def sync(self):
        self.rtnfs("sync", self.path)

    def begin_burst(self, *folders):
        """Change things until the mount runs behind, with a write lease on each folder."""

        def runs_behind():
            for folder in folders * 8 or [self.path] * 8:
                os.utime(folder)
            return self.status()["write_behind"] == "running"

        wait_until(runs_behind, what="a burst to begin")
        runs_behind()

    def log(self):
        """Give all that this mount's daemons have written to standard error."""
        return self._log.read_text(errors="backslashreplace")

    def _is_ready(self):
        """Whether it is mounted and has its control socket, which comes a moment later."""
        with suppress(OSError):  # the daemon may have just ended, or closed a descriptor
            if self.path in fuse_mounts(self.pid):
                process = Path(f"/proc/{self.pid}")
                sockets = (process / "net/unix").read_bytes()
                listening = re.findall(rb" 00010000 \w+ \w+ +(\d+) @rtnfs/", sockets)
                own = {os.readlink(link) for link in (process / "fd").iterdir()}
                return any(f"socket:[{int(inode)}]" in own for inode in listening)
        return False

    def crowd_cache(self):
        """Leave 192 KiB of a cache of 1M, as another volume's pins would."""
        pinned = self.cache / "rtnfs/other.pinned"
        pinned.mkdir(parents=True, exist_ok=True)
        (pinned / "file").write_bytes(os.urandom(832 << 10))

    def start(self):
        """Mount, also after unmount() or kill()."""
        if not self._keeps_cache:
            shutil.rmtree(self.cache, ignore_errors=True)
        self._make(self.cache)
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                self._command("mount", *self._arguments),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        wait_until(lambda: self.process.poll() is not None or self._is_ready(), 60, "the mount")
        if (code := self.process.poll()) is not None:
            self.process = None
            raise AssertionError(f"rtnfs mount exited with {code}:\n{self.log()}")

    def unmount(self, code=0):
        """Unmount, and require both the command and the daemon to end with this code."""
        self.rtnfs("unmount", self.path, code=code)
        self.await_exit(code)

    def await_exit(self, code=0):
        """Wait for a daemon that the test has unmounted or signalled by other means."""
        ended = self.process.wait(30)
        self.process = None
        assert ended == code, f"the mount daemon exited with {ended}:\n{self.log()}"

    def remount(self, *, forget=False):
        """Mount again with empty caches. With forget=True it is a client with no local state."""
        if self.process:
            self.unmount()
        if forget:
            self.state = self._folder / f"state-{uuid.uuid4().hex[:8]}"
            self._make(self.state)
        self.start()

    def kill(self):
        """Kill the daemon as a crash would, and clear the mount point. Frees a hung mount."""
        process, self.process = self.process, None
        if process:
            process.kill()
        if self.account:
            self.account.call(force_unmount, self.path, uid=0)
        else:
            force_unmount(self.path)
        if process:
            process.wait(30)

    def close(self):
        try:
            if self.process:
                code = self.process.poll()
                assert code is None, f"the mount daemon died with {code}:\n{self.log()}"
                self.unmount()
        finally:
            self.kill()
            if log := self.log():
                print(f"log of {self.path}:\n{log[-8000:]}")
            assert_no_report(log, self.path)
        assert self.may_alarm or not ALARM.search(log), f"a false alarm from {self.path}:\n{log}"
