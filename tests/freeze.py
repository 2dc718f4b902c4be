"""Make a frozen set with the rtnfs that is built: one of each thing that a release stores.

Run it as root, once for each release that changes a format (docs/reference/compatibility.md):

    RTNFS_BUILD=build /usr/bin/python3 tests/freeze.py tests/fixtures/vN
"""

import argparse
import json
import os
import random
import re
import shutil
import stat
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from support import keys
from support.commands import rtnfs, run
from support.disk import DiskServer
from support.frozen import describe, pack
from support.mount import Mount
from support.network import Host
from support.stored import BLOCK, open_root, place
from support.trees import acl_with_reader

USERS = ("alice", "bob", "carol", "removed")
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


class Maker:
    """Builds the set in `out`. The volume `team` has everything, and `small` the other suite."""

    def __init__(self, work, cleanup):
        self.work, self.cleanup = work, cleanup
        self.out, self.state = work / "out", work / "state"
        self.out.mkdir()
        os.environ["XDG_STATE_HOME"] = str(self.state)
        self.manifest = {"made_by": rtnfs("--version").stdout.strip(), "ids": {}}
        self.server = DiskServer(work)
        cleanup.callback(self.server.close)
        self.server.configure(lease=20)
        self.server.restart()
        for name in USERS[1:]:
            self.server.add_user(name)
        for name in USERS:
            shutil.copy(self.server.users[name].profile, self.out)
        rtnfs("server", "remove-user", self.server.dir, "removed")
        for name in ("first", "alice", "carol"):
            (self.out / f"{name}.pass").write_text(f"{name}: f\u00fcr Tests only\n")
        self.bobs_public_key = rtnfs("identity", "new", self.out / "bob.key").stdout.strip()

    def access(self, user, key):
        option = "--identity" if key.endswith(".key") else "--passfile"
        return ["--profile", self.out / f"{user}.profile", option, self.out / key]

    def on(self, volume, *command, user="alice", key=None, more=()):
        access = self.access(user, key or f"{volume}.recovery")
        return rtnfs(*command, f"{self.server.host}:/{volume}", *more, *access).stdout

    def init(self, volume, user, key, suite):
        said = self.on(volume, "init", user=user, key=key, more=["--suite", suite])
        self.manifest["ids"][volume] = re.search(r"Volume id: (\w+)", said)[1]
        (self.out / f"{volume}.recovery").write_text(re.search(r"key: (\S+\n)", said)[1])

    def mount(self, volume, user, key):
        folder = Path(tempfile.mkdtemp(dir=self.work))
        share = f"{self.server.host}:/{volume}"
        mount = Mount(folder, share, self.access(user, key), state=self.state)
        self.cleanup.callback(mount.kill)
        mount.start()
        return mount

    def stored(self, volume):
        """The root, as the second reader sees it."""
        folder = self.server.export / volume
        typed = (self.out / f"{volume}.recovery").read_text()
        return open_root(keys.unlock((folder / "rtnfs.volume").read_bytes(), typed), folder)

    def end_epoch(self, *options):
        with tempfile.TemporaryDirectory() as folder:
            public_key = rtnfs("identity", "new", f"{folder}/key").stdout.strip()
        slot = ["leaver", "--user", "carol", "--recipient", public_key, *options]
        self.on("team", "key", "add", more=slot)
        self.on("team", "key", "remove", more=["leaver"])

    def make_small(self):
        """Made with an identity, and repaired once, so that it keeps a damaged original."""
        self.init("small", "bob", "bob.key", "aes128")
        mount = self.mount("small", "bob", "bob.key")
        (mount / "tree").mkdir()
        put(mount / "tree/file", pick.randbytes(BLOCK + 1))
        put(mount / "tree/gone", b"is deleted")
        (mount / "tree/gone").unlink()
        put(mount / "tree/repaired", pick.randbytes(2 * BLOCK))
        put(mount / "vast", b"in a tree of one level", 16)
        mount.unmount()
        (self.stored("small") / "tree" / "repaired").overwrite(0, bytes(BLOCK))
        share = f"{self.server.host}:/small"
        rtnfs("verify", share, "--repair", *self.access("bob", "bob.key"), code=None)
        self.on("small", "verify", user="bob")
        mount.start()
        self.manifest["small"] = describe(mount)
        mount.unmount()
        assert (self.server.export / "small" / ("0" * 32)).is_dir()

    def begin_team(self):
        """As far as the backup goes: a retired epoch, and a group."""
        self.init("team", "alice", "first.pass", "aes256")
        self.on("team", "key", "add", more=["bob", "--recipient", self.bobs_public_key])
        mount = self.mount("team", "alice", "first.pass")
        (mount / "tree").mkdir()
        for name in ("exported", "recent"):
            put(mount / "tree" / name, b"as in the backup")
        self.end_epoch()
        rtnfs("rekey", mount)
        rtnfs("group", "create", mount, "auditors", "alice")
        rtnfs("server", "backup", self.server.dir, self.work / "backup")
        return mount

    def add_objects(self, tree):
        put(tree / "exported", b"AFTER")
        put(tree / "empty", b"")
        put(tree / "one block", pick.randbytes(BLOCK))
        for block in (0, 15, 16, 128, 2048):
            put(tree / "sparse", pick.randbytes(100), block)
        os.truncate(tree / "sparse", 2060 * BLOCK + 7)
        put(tree.parent / "vast", b"first")
        put(tree.parent / "vast", b"last".rjust(BLOCK, b"\0"), 16 * 128**2)
        for name in ("split", "names", "empty folder", "a", "a/b"):
            (tree / name).mkdir()
        for number in range(18):
            os.link(tree / "empty", tree / "split" / f"{number:-<255}")
        for name in (b"-rf", b"a b\n\x1b", b"\xff\xfe", "\u00e9".encode(), "e\u0301".encode()):
            put(tree / "names" / os.fsdecode(name), b"")
        put(tree / "names/rtnfs.dir", b"")
        os.link(tree / "one block", tree / "a/b/hard link")
        (tree / "link").symlink_to("a/b/hard link")
        (tree / "longest link").symlink_to("long/" * 819)
        os.mkfifo(tree / "fifo")
        os.mknod(tree / "socket", stat.S_IFSOCK | 0o600)
        os.mknod(tree / "character device", stat.S_IFCHR | 0o600, os.makedev(1, 3))
        os.mknod(tree / "block device", stat.S_IFBLK | 0o600, os.makedev(4000, 70000))
        put(tree / "spilled", b"has a spill after it")
        os.setxattr(tree / "spilled", "user.long", b"spill" * 700)
        os.setxattr(tree / "a", "user.empty", b"")
        put(tree / "attributes", b"")
        os.chown(tree / "attributes", 1000, 70000)
        os.setxattr(tree / "attributes", "user.binary", bytes(range(20)))
        os.setxattr(tree / "attributes", "system.posix_acl_access", acl_with_reader(1234, 6))
        (tree / "attributes").chmod(0o6750)
        os.utime(tree / "attributes", ns=(4 * 10**18 + 1, -(10**18) + 2))
        status = (tree / "attributes").stat()
        self.manifest["times"] = [status.st_atime_ns, status.st_mtime_ns, status.st_ctime_ns]
        (tree / "a").chmod(0o1777)

    def add_rules(self, alice):
        carols_slot = ["carol", "--new-passfile", self.out / "carol.pass"]
        self.on("team", "key", "add", more=carols_slot)
        bob = self.mount("team", "bob", "bob.key")
        put_pattern(alice / "ruled", 6, 0o644)
        for mount, verb, blocks, *words in (
            (alice, "set", "0-0", "bob:write", "--until", FAR_OFF),
            (alice, "set", "1-1", "@auditors:read"),
            (alice, "set", "2-2"),
            (alice, "give", "3-3", "bob"),
            (bob, "accept", "3-3"),
            (bob, "set", "3-3", "alice:read"),
            (alice, "give", "4-4", "carol"),
        ):
            rtnfs("acl", verb, mount / "ruled", "--blocks", blocks, *words)
        bob.unmount()
        for name in ("sealed", "half sealed"):
            put_pattern(alice / "tree" / name, 2, 0o644)
            rtnfs("acl", "set", alice / "tree" / name, "--blocks", "1-1", "--sealed", "bob:read")
        # A block that cannot be read stops the conversion, with both keys in the header.
        stored = self.stored("team") / "tree" / "half sealed"
        original = stored.stored(place(0, 1))
        stored.overwrite(place(0, 1) * BLOCK, bytes(BLOCK))
        alice.remount()
        rtnfs("acl", "revoke", alice / "tree/half sealed", "--blocks", "1-1", "bob", code=6)
        stored.overwrite(place(0, 1) * BLOCK, original)

    def add_epochs(self, mount):
        """So many that a file runs out of data keys, and a block gets a step."""
        for block in range(7):
            put(mount / "tree/epochs", pick.randbytes(10), block)
            if block < 6:
                self.end_epoch(*["--admin"] * (block == 0))
        mount.unmount()
        change = ["--rotate", "--new-passfile", self.out / "alice.pass"]
        self.on("team", "key", "passwd", key="first.pass", more=change)
        (self.out / "first.pass").unlink()

    def check_variety(self):
        tree = self.stored("team") / "tree"
        assert any(entry[29] for _, entry in (tree / "epochs").leaves()), "no step"
        assert len(list((tree / "split").leaves())) > 1, "no split"
        assert (tree / "spilled").spill() and (tree / "longest link").spill(), "no spill"
        assert len((tree / "half sealed").range_keys) == 2, "no former key"
        self.manifest["stored"] = {
            name: str((tree / name).body.relative_to(self.server.dir))
            for name in ("exported", "recent")
        }

    def crash(self):
        """Every kind of transaction, and a power cut that leaves them to the log."""
        self.server.stop()
        (self.server.dir / "journal/log").unlink()  # its old frames would only take room
        self.server.start()
        mount = self.mount("team", "alice", "alice.pass")
        tree = mount / "tree"
        put(tree / "large", b"")
        for name in ("doomed", "cut", "punched"):
            put(tree / name, pick.randbytes(BLOCK + 1))
        (tree / "doomed folder").mkdir()
        rtnfs("group", "add", mount, "auditors", "carol")
        self.on("team", "ledger", "export", more=[self.out / "team.ledger"])
        self.manifest["keys"] = json.loads(self.on("team", "key", "list", more=["--json"]))
        self.manifest["rules"] = {
            name: json.loads(rtnfs("acl", "show", mount / name, "--json").stdout)
            for name in ("ruled", "tree/sealed", "tree/half sealed")
        }
        self.server.sync()
        put(tree / "large", pick.randbytes(17 * BLOCK))
        (tree / "a/b/made").mkdir()
        put(tree / "a/b/made/new", b"")
        os.link(tree / "large", tree / "a/b/made/second name")
        os.rename(tree / "a/b/made/new", tree / "a/b/renamed")
        (tree / "doomed").unlink()
        (tree / "doomed folder").rmdir()
        os.truncate(tree / "cut", 5)
        run("fallocate", "--punch-hole", "--length", BLOCK, tree / "punched")
        (tree / "large").chmod(0o600)
        put(tree / "recent", b"AFTER")
        self.manifest["team"] = describe(mount)
        self.server.cut_power()
        mount.kill()

    def pack(self):
        server = self.server
        pack(server.dir, self.out / "server.tar.gz", "run", "log", "recovery", "journal/spare")
        pack(self.work / "backup", self.out / "backup.tar.gz", "run")
        pack(self.state, self.out / "state.tar.gz")
        recent = self.state / "rtnfs/ledgers" / self.manifest["ids"]["team"] / "recent"
        assert any(recent.read_bytes()), "the ledger has nothing recent"
        server.forget_clients()
        server.start()
        self.manifest["logged"] = server.recovered()[-1]
        lines = (f"{json.dumps(key)}: {self._lines(value)}" for key, value in self.manifest.items())
        (self.out / "manifest.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")

    @staticmethod
    def _lines(value):
        """JSON with a line for each file."""
        if not isinstance(value, dict):
            return json.dumps(value)
        items = (f"  {json.dumps(key)}: {json.dumps(each)}" for key, each in value.items())
        return "{\n" + ",\n".join(items) + "\n}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("destination", type=Path, help="a folder to make")
    destination = parser.parse_args().destination
    if os.path.lexists(destination):
        sys.exit(f"freeze: {destination} exists, and a frozen set never changes; name a new one")
    os.umask(0o022)
    with ExitStack() as cleanup:
        work = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        cleanup.enter_context(Host(cleanup).entered())
        maker = Maker(work, cleanup)
        maker.make_small()
        mount = maker.begin_team()
        maker.add_objects(mount / "tree")
        maker.add_rules(mount)
        maker.add_epochs(mount)
        maker.check_variety()
        maker.crash()
        maker.pack()
        shutil.copytree(maker.out, destination, copy_function=shutil.copyfile)


if __name__ == "__main__":
    main()
