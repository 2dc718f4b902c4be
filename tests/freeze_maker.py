"""The server, the users and the manifest that all parts of a frozen set are made with."""

import json
import os
import random
import re
import shutil
import tempfile
from pathlib import Path

from freeze_machine import Machine
from support import keys
from support.commands import rtnfs
from support.disk import DiskServer
from support.frozen import access
from support.mount import Mount
from support.stored import BLOCK, open_root

# No test can outlive it, whatever its machine takes the date to be.
FAR_OFF = "9000-01-01T00:00Z"

pick = random.Random(1)


def put(path, data, block=0):
    fd = os.open(path, os.O_WRONLY | os.O_CREAT, 0o644)
    os.pwrite(fd, data, block * BLOCK)
    os.fsync(fd)
    os.close(fd)


def put_pattern(path, blocks, mode):
    put(path, b"".join((b"block %d" % number).ljust(BLOCK) for number in range(blocks)))
    path.chmod(mode)


def _lines(value):
    """JSON with a line for each file."""
    if not isinstance(value, dict):
        return json.dumps(value)
    items = (f"  {json.dumps(key)}: {json.dumps(each)}" for key, each in value.items())
    return "{\n" + ",\n".join(items) + "\n}"


class Maker:
    """Builds the set in `out`. `state` is that of the machine which most of it is made on."""

    def __init__(self, work, cleanup):
        self.work, self.cleanup = work, cleanup
        self.machine = Machine(work)
        self.out, self.state = work / "out", work / "state"
        self.out.mkdir()
        self.manifest = {"made_by": rtnfs("--version").stdout.strip(), "ids": {}}
        self.public_keys = {}
        self.server = DiskServer(work)
        cleanup.callback(self.server.close)
        self.server.configure(lease=20)
        self.restart()
        for name in ("alice", "bob", "carol", "removed"):
            self.add_user(name)
        rtnfs("server", "remove-user", self.server.dir, "removed")
        for name in ("first", "alice", "carol"):
            (self.out / f"{name}.pass").write_text(f"{name}: f\u00fcr Tests only\n")
        for name in ("alice", "bob", "carol"):
            self.add_identity(name)

    def add_user(self, name):
        user = self.server.users.get(name) or self.server.add_user(name)
        shutil.copy(user.profile, self.out)

    def add_identity(self, name):
        self.public_keys[name] = rtnfs("identity", "new", self.out / f"{name}.key").stdout.strip()

    def restart(self):
        self.server.stop()
        self.server.forget_clients()
        self.server.start()

    def share(self, volume):
        return f"{self.server.host}:/{volume}"

    def access(self, volume, user, key=None):
        known = self.manifest["ids"].get(volume)
        arguments = access(self.out, user, key or f"{volume}.recovery")
        return [*arguments, "--volume-id", known] if known else arguments

    def on(self, volume, *command, user="alice", key=None, more=(), **options):
        arguments = [*command, self.share(volume), *more, *self.access(volume, user, key)]
        return rtnfs(*arguments, **options).stdout

    def init(self, volume, *options, user="alice", key="alice.key", snapshots="off"):
        more = ["--snapshots", snapshots, *options]
        said = self.on(volume, "init", user=user, key=key, more=more)
        self.manifest["ids"][volume] = re.search(r"Volume id: (\w+)", said)[1]
        (self.out / f"{volume}.recovery").write_text(re.search(r"key: (\S+\n)", said)[1])

    def add_slot(self, volume, name, *terms, **options):
        more = [name, "--recipient", self.public_keys[name], *terms]
        self.on(volume, "key", "add", more=more, **options)

    def mount(self, volume, user="alice", key=None, *, options="nowritebehind", state=None, **more):
        """Unless `options` are given, each change is a transaction of its own."""
        folder = Path(tempfile.mkdtemp(dir=self.work))
        arguments = [*self.access(volume, user, key), "-o", options]
        more |= {"state": state or self.state, "env": self.machine.env}
        mount = Mount(folder, self.share(volume), arguments, **more)
        self.cleanup.callback(mount.kill)
        mount.start()
        return mount

    def stored(self, volume):
        """The root, as the second reader sees it."""
        folder = self.server.export / volume
        typed = (self.out / f"{volume}.recovery").read_text()
        return open_root(keys.unlock((folder / "rtnfs.volume").read_bytes(), typed), folder)

    def write_manifest(self):
        lines = (f"{json.dumps(key)}: {_lines(value)}" for key, value in self.manifest.items())
        (self.out / "manifest.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
