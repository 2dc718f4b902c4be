"""What a new epoch does to stored data, and rtnfs rekey."""

import json
import os
import random
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import keys
from support.acl import BLOCK, DENIED, pattern
from support.commands import RTNFS, refusal, rtnfs
from support.filling import filling
from support.slots import Slots, filled, kill_halfway, oldest_epoch
from support.stored import ClearObject, place
from support.waiting import wait_until

MIB = 2**20


@pytest.fixture
def slots(volume, scratch):
    return Slots(volume, scratch)


@pytest.fixture
def join(slots, mount_share):
    """join(user) gives them a mount, and a slot if they need one."""

    def make(user, options="actimeo=0"):
        if user != slots.volume.user and user not in slots.identities:
            slots.add(user)
        return mount_share(slots.volume.share, slots.access(user), options)

    return make


def write_at(path, offset, data):
    with path.open("r+b", buffering=0) as file:
        os.pwrite(file.fileno(), data, offset)


def rekey(mount, code=0):
    return json.loads(rtnfs("rekey", mount, "--json", code=code).stdout)


def epochs(volume):
    record = keys.Record((volume.stored / "rtnfs.volume").read_bytes())
    return record.min_epoch, record.epoch


def state_of(root):
    """All that rekey must leave alone."""
    found = {}
    for path in [root, *root.rglob("*")]:
        status = path.lstat()
        times = status.st_atime_ns, status.st_mtime_ns, status.st_ctime_ns
        xattrs = [] if path.is_symlink() else os.listxattr(path)
        found[path] = [times, status.st_mode, [os.getxattr(path, name) for name in xattrs]]
        if path.is_symlink():
            found[path].append(path.readlink())
        elif path.is_file():
            with path.open("rb") as file:
                found[path] += [status.st_size, file.read(2 * MIB)]
    return found


def test_a_removed_person_reads_the_old_data_and_nothing_since_and_then_nothing(slots, join, vast):
    volume, alice = slots.volume, join("alice")
    slots.add("bob")
    (alice / "folder").mkdir()
    for name in ("large", "small", "folder/still", "sealed", "spilled"):
        (alice / name).write_bytes(filled(b"OLD DATA ", 300 if name == "large" else 3))
    links = [alice / f"folder/OLD NAME {number:0246}" for number in range(230)]
    for link in links:
        link.symlink_to("OLD TARGET")
    for link in links[2:]:
        link.unlink()
    assert slots.stored("folder").blocks > 16  # too many for one transaction
    os.setxattr(alice / "spilled", "user.long", b"OLD SPILL " * 900)
    os.setxattr(alice / "folder/still", "user.long", b"OLD SPILL " * 900)
    with (alice / "sparse").open("wb") as sparse:
        for offset in (5 * BLOCK, 2**30, 8 * vast):
            os.pwrite(sparse.fileno(), b"OLD DATA", offset)
    write_at(alice / "sealed", 0, b"OLD SEALED")
    rtnfs("acl", "set", alice / "sealed", "--sealed", "bob:read")
    os.truncate(alice / "large", 150 * BLOCK)  # so its count of live blocks is too high
    write_at(alice / "large", 280 * BLOCK, b"OLD DATA")
    old_spill = slots.stored("spilled").stored(place(0, 3))
    os.truncate(alice / "spilled", 10 * BLOCK)
    assert old_spill not in slots.stored("spilled").body.read_bytes()
    write_at(alice / "small", 0, b"OLD DATA")
    old_block = slots.stored("small").stored(0)
    bob = slots.bag("bob")
    slots.key("remove", "bob")

    write_at(alice / "large", 10 * BLOCK + 5, filled(b"NEW ", 2))
    write_at(alice / "small", 3 * BLOCK, b"NEW ")
    write_at(alice / "sealed", BLOCK, b"NEW ")
    (alice / "created").write_bytes(b"NEW ")
    (alice / "folder/NEW name").symlink_to("NEW target")
    os.setxattr(alice / "small", "user.short", b"NEW ")
    os.setxattr(alice / "spilled", "user.more", b"NEW ")
    loot = bob.loot(volume.stored)
    for old in (b"DATA", b"NAME", b"TARGET", b"SPILL", b"SEALED"):
        assert b"OLD " + old in loot
    assert b"NEW " not in loot
    missed = {name: loot.missed[slots.stored(name).body] for name in ("large", "small", "sealed")}
    assert missed == {"large": [10, 11, 12], "small": [3], "sealed": [1]}
    assert b"NEW " in slots.bag("alice").loot(volume.stored)

    before = state_of(alice.path)
    blocks = {name: [*dict(slots.stored(name).leaves())] for name in ("large", "sparse")}
    report = rekey(alice)
    assert not slots.is_logged(old_block)
    assert (report["left"], report["seen"], epochs(volume)) == ([], 12, (2, 2))
    loot = bob.loot(volume.stored)
    assert (loot.headers, loot.spills, any(loot.blocks.values())) == ({}, {}, False)
    alice.remount()
    assert state_of(alice.path) == before
    assert {name: [*dict(slots.stored(name).leaves())] for name in blocks} == blocks
    assert slots.stored("sparse").block(8 * vast // BLOCK).startswith(b"OLD DATA")
    assert "everything is under epoch 2" in rtnfs("rekey", alice).stdout


def test_a_file_stays_writable_through_any_number_of_rotations(slots, join, long):
    alice = join("alice")
    rotations = 270 if long else 12
    (alice / "log").write_bytes(b"".join(map(pattern, range(20))))
    for number in range(20, 20 + rotations):
        slots.rotate()
        visitor = slots.bag("visitor") if number == 20 else None
        with (alice / "log").open("ab") as log:
            log.write(pattern(number))
        assert not visitor or pattern(number) not in visitor.loot(slots.volume.stored)
    assert len(slots.stored("log").data_keys) == 6 + (rotations - 5) // 256
    contents = b"".join(map(pattern, range(20 + rotations + 1)))

    slots.add("bob")
    bob = slots.bag("bob")
    slots.key("remove", "bob")
    write_at(alice / "log", len(contents) - BLOCK, contents[-BLOCK:])
    assert bob.loot(slots.volume.stored).missed[slots.stored("log").body] == [20 + rotations]
    assert slots.stored("log").contents() == contents
    rekey(alice)
    assert [key.epoch for key in slots.stored("log").data_keys.values()] == [rotations + 2]
    alice.remount()
    assert (alice / "log").read_bytes() == contents


def test_each_converts_what_they_may_write_and_an_admin_retires_the_epoch(slots, join):
    alice, bob = join("alice"), join("bob")
    alice.path.chmod(0o777)
    data = b"".join(map(pattern, range(300)))
    (alice / "shared").write_bytes(data + data)
    os.truncate(alice / "shared", len(data))
    write_at(alice / "shared", 2 * len(data), b"x")  # so its count of live blocks is too high
    rtnfs("acl", "give", alice / "shared", "--blocks", "100-199", "bob")
    rtnfs("acl", "accept", bob / "shared")
    rtnfs("acl", "set", bob / "shared", "--blocks", "100-149")
    rtnfs("acl", "set", bob / "shared", "--blocks", "150-199", "--sealed")
    (bob / "bob's\nfile").touch(0o600)
    (bob / "open to editors").write_bytes(b"his")
    (bob / "private").mkdir(0o700)
    (bob / "private/inside").write_bytes(b"his")
    slots.rotate()

    shown = rtnfs("rekey", alice, code=DENIED)
    realm = slots.volume.server.users["bob"].principal.partition("@")[2]
    assert shown.stdout.splitlines()[1:] == [
        f"left for alice@{realm}:",
        "  /shared: blocks 100-149: not yours to write",
        f"left for bob@{realm}:",
        "  /bob's\\x0afile: not yours to write",
        *sorted(shown.stdout.splitlines()[5:7]),
        "  /shared: blocks 150-199: sealed to others",
    ]
    assert "  /private: not yours to look into" in shown.stdout
    assert "have its owners run" in shown.stderr
    assert oldest_epoch(slots.stored("open to editors")) == 2
    assert epochs(slots.volume) == (1, 2)
    report = rekey(bob)
    assert (report["left"], report["needs_admin"], epochs(slots.volume)) == ([], True, (1, 2))
    assert (rekey(alice)["converted"], epochs(slots.volume)) == (0, (2, 2))
    assert slots.stored("shared").block(120) == pattern(120)
    with (bob / "shared").open("rb", buffering=0) as file:
        assert os.pread(file.fileno(), BLOCK, 160 * BLOCK) == pattern(160)


@pytest.mark.alarms
def test_a_damaged_file_is_named_and_keeps_its_old_key(slots, join, mount_plain):
    alice = join("alice")
    for name in ("damaged", "sound"):
        (alice / name).write_bytes(filled(b"data", 40))
    damaged = slots.stored("damaged")
    original = damaged.stored(place(0, 30))
    damaged.overwrite(place(0, 30) * BLOCK, bytes(BLOCK))
    slots.rotate()
    assert [each["path"] for each in rekey(alice, code=6)["left"]] == ["/damaged"]
    assert [oldest_epoch(slots.stored(name)) for name in ("damaged", "sound")] == [1, 2]
    damaged.overwrite(place(0, 30) * BLOCK, original)
    assert "read-only" in refusal("rekey", join("alice", "ro"))
    assert "plain mount" in refusal("rekey", mount_plain())
    assert rekey(alice)["min_epoch"] == 2
    assert slots.stored("damaged").contents() == filled(b"data", 40)


@pytest.mark.compresses
def test_rekey_goes_on_where_it_was_killed(slots, mount, make_proxy):
    proxy = make_proxy(slots.volume.server)
    alice = mount(slots.volume, via=proxy)
    contents = filling(16 * MIB, random.Random(5))
    (alice / "large").write_bytes(contents)
    slots.rotate()
    kill_halfway(alice, proxy, slots.stored("large").body, "rekey", alice.path)
    assert (alice / "large").read_bytes() == contents
    assert 0 < rekey(alice)["bytes"] < len(contents)
    assert (epochs(slots.volume), slots.stored("large").contents()) == ((2, 2), contents)


class Workload:
    """Random changes to one half of a file and to a folder, and a model of what they leave."""

    def __init__(self, mount, half, contents):
        self.mount, self.contents = mount, contents
        self.size = len(contents) // 2
        self.start = half * self.size
        self.folder = f"folder{half}"
        self.files = {}
        self.random = random.Random(half)
        (mount / self.folder).mkdir()

    def step(self, file):
        size = self.random.choice([1, 5000, 20 * BLOCK, 300_000])
        offset = self.start + self.random.randrange(self.size - size)
        data = filling(size, self.random)
        os.pwrite(file.fileno(), data, offset)
        self.contents[offset : offset + size] = data
        name, other = (f"{self.folder}/{self.random.randrange(8)}" for _ in range(2))
        if name in self.files and self.random.random() < 0.5:
            (self.mount / name).rename(self.mount / other)
            self.files[other] = self.files.pop(name)
        else:
            (self.mount / name).write_bytes(data)
            self.files[name] = data
        if self.random.random() < 0.5:
            os.fsync(file.fileno())

    def run(self, stop):
        with (self.mount / "large").open("r+b", buffering=0) as file:
            while not stop.is_set():
                self.step(file)
            os.fsync(file.fileno())


@pytest.mark.long
@pytest.mark.compresses
def test_rekey_killed_at_random_under_a_workload_loses_nothing(slots, join, long):
    busy, other, doomed = (join("alice", "") for _ in range(3))
    chance = random.Random(8)
    contents = bytearray(filling((128 if long else 24) * MIB, chance))
    (busy / "large").write_bytes(contents)
    wait_until((other / "large").exists)
    body = slots.stored("large").body
    workloads = [Workload(mount, half, contents) for half, mount in enumerate((busy, other))]
    stop = threading.Event()

    def interrupt(mount):
        """Kill the command, or its daemon, once a random number of blocks has been rewritten."""

        def fresh_blocks():
            stored = ClearObject(body)
            return sum(key.live for key in stored.data_keys.values() if key.epoch == epoch)

        epoch = epochs(slots.volume)[1]
        goal = fresh_blocks() + chance.randrange(len(contents) // BLOCK // 3)
        with subprocess.Popen([RTNFS, "rekey", mount], stdout=subprocess.DEVNULL) as command:
            try:
                wait_until(lambda: command.poll() is not None or fresh_blocks() > goal, 60)
                if mount is doomed:
                    doomed.kill()
                    doomed.start()
            finally:
                command.kill()

    with ThreadPoolExecutor() as pool:
        running = [pool.submit(each.run, stop) for each in workloads]
        try:
            for _ in range(20 if long else 2):
                slots.rotate()
                interrupt(busy)
                interrupt(doomed)
            rekey(busy)
        finally:
            stop.set()
        for each in running:
            each.result()
    assert len(set(epochs(slots.volume))) == 1
    doomed.remount()
    assert (doomed / "large").read_bytes() == contents
    files = {
        str(path.relative_to(doomed.path)): path.read_bytes() for path in doomed.path.glob("*/*")
    }
    assert files == workloads[0].files | workloads[1].files
