"""An attacker with an admin's key and a client of their own cannot destroy yesterday's files."""

import os
import re
import shlex
import shutil
import struct
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import wire
from support.commands import CHECKOUT, rtnfs, run
from support.ledgers import ledger
from support.published import INDEX
from support.snapshots import HISTORY, as_root, listed, refused, take
from support.stored import stored_root
from support.team import Team, await_stop
from support.transactions import EPOCH_IN_USE, Writer, replacing
from support.trees import differences, error_of, random_tree, snapshot
from support.usage import MIB
from support.waiting import wait_until
from support.wire import Status, putfh, setxattr

pytest_plugins = ["support.disk_fixtures"]


def follow(heading, mounted, volume, name, access=()):
    """Run the commands under a heading of docs/guide/undo.md."""
    page = (CHECKOUT / "docs/guide/undo.md").read_text()
    section = re.search(rf"(?ms)^#+ {heading}\n(.*?)^#", page)[1]
    meanings = {
        "~/team": mounted,
        "nas:/team": volume.share,
        "/srv/rtnfs": volume.server.dir,
        "team": volume.name,
        "2031-05-30T170000Z": name,
    }
    commands = re.findall(r"(?m)^ *\$ (?:sudo )?rtnfs (.*)", section)
    for words in map(shlex.split, commands):
        answers = ["--yes"] * ("rollback" in words or "accept" in words)
        more = [*answers, *(access if "accept" in words else ())]
        mounted.rtnfs(*(meanings.get(word, word) for word in words), *more)
    assert len(commands) >= 3


class Attack:
    """`good` is a scheduled snapshot of `yesterday`, which `victim` has written."""

    def __init__(self, server, make_volume, mount):
        self.volume = make_volume("--snapshots", "off", server=server)
        self.victim = mount(self.volume, by_passphrase=True)
        random_tree(self.victim.path, "yesterday", 40)
        (self.victim / "large").write_bytes(os.urandom(3 * MIB))
        self.victim.rtnfs("snapshot", "policy", self.victim, "2s:30m")
        (self.good,) = listed(self.victim)
        self.yesterday = snapshot(self.victim)
        self.attacker = mount(self.volume)

    def wreck_files(self):
        for path in self.attacker.path.rglob("*"):
            if path.is_file() and not path.is_symlink():
                with open(path, "r+b") as file:
                    file.write(os.urandom(path.stat().st_size))
        run("find", self.attacker, "-mindepth", "1", "-delete")
        assert os.listdir(self.attacker) == []

    def assert_undone(self):
        assert differences(snapshot(self.victim), self.yesterday) == []


def attack_the_snapshots(attack, raw):
    mounted, root = attack.attacker, raw.node(attack.volume.stored)
    (number, *_) = sorted(path.name for path in (root.path / HISTORY).glob("0*"))
    held = listed(mounted)[attack.good]
    assert "is held until" in refused(mounted, "delete", attack.good, code=7)
    assert "goes on until" in mounted.rtnfs("snapshot", "policy", mounted, "off").stdout
    mounted.rtnfs("snapshot", "policy", mounted, "1s:1s")
    mounted.rtnfs("snapshot", "keep", mounted, attack.good, "1s")
    assert error_of(shutil.rmtree, mounted / ".snapshots" / attack.good) == "EROFS"
    old = [putfh(root.handle), wire.lookup(f"rtnfs.snapshot.{number}")]
    order = bytes([len(attack.good)]) + attack.good.encode()
    ended = struct.pack(">QBIIQ", 0, 1, 2, 1800, 1)
    attempts = [
        [setxattr("rtnfs.drop", attack.good.encode())],
        *([setxattr("rtnfs.take", order + struct.pack(">BI", kind, 1))] for kind in range(3)),
        [setxattr("rtnfs.hold", order + struct.pack(">BI", 1, 0))],
        [setxattr("rtnfs.hold", order + struct.pack(">BI", 1, 367 * 86400))],
        [setxattr("rtnfs.schedule", ended)],
        [wire.removexattr("rtnfs.schedule")],
        *(
            [setxattr(f"rtnfs.{key}", bytes(15) + b"\1")]
            for key in ("past", "rollback", "history.damaged")
        ),
        [wire.removexattr("rtnfs.past")],
        [wire.lookup(HISTORY)],
        [wire.remove(HISTORY)],
        [wire.savefh(), wire.rename(HISTORY, "0" * 32)],
        [*root.update(), putfh(root.handle), wire.remove(HISTORY)],
        [*root.update(), putfh(root.handle), wire.savefh(), wire.rename(HISTORY, "0" * 32)],
        [*old, wire.remove("rtnfs.dir")],
        [*old, wire.lookup("rtnfs.dir"), wire.write(0, b"x")],
        [*old, wire.lookup("rtnfs.dir"), wire.setattrs(size=0)],
        [*old, wire.lookup("rtnfs.ledger"), wire.lookup(INDEX), wire.write(0, b"x")],
        [*old, wire.lookup("rtnfs.ledger"), wire.lookup(INDEX), wire.setattrs(size=0)],
        [wire.lookup("rtnfs.volume"), wire.write(0, b"x")],
        [*wire.walk("/rtnfs"), wire.remove(attack.volume.name)],
        [*wire.walk("/rtnfs"), wire.savefh(), wire.rename(attack.volume.name, "elsewhere")],
    ]
    assert raw.status(*old, wire.lookup("rtnfs.ledger"), wire.lookup(INDEX)) == Status.OK
    assert [ops for ops in attempts if raw.status(putfh(root.handle), *ops) == Status.OK] == []
    wait_until(lambda: max(each["time"] for each in listed(mounted).values()) > held["time"])
    assert listed(mounted)[attack.good]["keep_until"] >= held["keep_until"]


def resigned(stored, keys, change):
    """Give the record's successor."""
    signed = change(stored[: keys.record.signed_size])
    signed = signed[:19] + (keys.record.serial + 1).to_bytes(8) + signed[27:]
    return signed + keys.admin_key.sign(signed) + stored[len(signed) + 64 :]


def test_overwriting_deleting_and_rotating_keys_are_undone_by_restore(
    private_server, make_volume, mount, new_folder, cleanup
):
    attack = Attack(private_server, make_volume, mount)
    attack.wreck_files()
    raw = cleanup.enter_context(Writer(private_server))
    attack_the_snapshots(attack, raw)
    crew = Team(attack.volume, new_folder("team"))
    for name in ("bob", "carol"):
        crew.key(crew.admin, "remove", crew.add(name).name)
        attack.attacker.rtnfs("rekey", attack.attacker)
    stored, keys = crew.stored(), crew.keys_of(crew.admin)
    assert (keys.record.min_epoch, keys.record.epoch) == (1, 3)
    retiring = resigned(stored, keys, lambda signed: signed[:47] + (3).to_bytes(4) + signed[51:])
    assert raw.status(*replacing(raw.node(attack.volume.stored), stored, retiring)) == EPOCH_IN_USE
    follow("After ransomware", attack.victim, attack.volume, attack.good)
    attack.assert_undone()
    assert attack.victim.status()["alarms"] == []
    good = listed(attack.victim)[attack.good]
    assert good["keep_until"] >= good["time"] + 30 * 86400 - 1


@pytest.mark.local_disk
def test_no_number_of_links_stops_a_rollback(volume, mount, cleanup):
    mounted = mount(volume, options="nowritebehind")
    (mounted / "0").write_text("then")
    for number in range(1, 12):
        os.link(mounted / "0", mounted / str(number))
    before = snapshot(take(mounted, "first"))
    # Links that are made on the server's disk stand for a client's, which would take minutes.
    padding = cleanup.enter_context(tempfile.TemporaryDirectory(dir=volume.server.dir))
    stored = f"{padding}/file"
    os.link((stored_root(volume) / "0").path, stored)

    def pad_to(links):
        for number in range(os.stat(stored).st_nlink, links):
            os.link(stored, f"{padding}/{number}")

    (mounted / "new").mkdir()
    for number in range(12):
        (mounted / str(number)).rename(mounted / f"new/{number}")
    mounted.remount()
    pad_to(64000)
    assert error_of(os.link, mounted / "new/0", mounted / "more") == "EMLINK"
    pad_to(64995)
    mounted.unmount()
    as_root("rollback", volume, "first", "--yes")
    ledger("accept", volume, mounted.state, "--yes")
    mounted.start()
    assert differences(snapshot(mounted), before) == []


@pytest.mark.long
def test_a_stream_of_orders_leaves_the_schedule_its_turn(volume, mounted):
    def nag(name):
        with Writer(volume.server) as raw:
            root = putfh(raw.node(volume.stored).handle)
            order = setxattr("rtnfs.take", b"\1" + name + struct.pack(">BI", 2, 0))
            delays = 0
            while not done.is_set():
                delays += (
                    raw.status(root, *[order, setxattr("rtnfs.drop", name)] * 4) == Status.DELAY
                )
            return delays

    def scheduled():
        return sum(each["kind"] == "scheduled" for each in listed(mounted).values())

    mounted.rtnfs("snapshot", "policy", mounted, "1s:10m")
    wait_until(scheduled)
    done = threading.Event()
    with ThreadPoolExecutor() as pool:
        naggers = [pool.submit(nag, name) for name in (b"a", b"b", b"c")]
        try:
            for count in range(1, 6):
                (mounted / "file").write_text(str(count))
                wait_until(lambda count=count: scheduled() > count)
        finally:
            done.set()
    assert sum(each.result() for each in naggers)


def spoil_the_record(raw, crew, person):
    """Sign one in which no slot opens anything."""
    stored, keys = crew.stored(), crew.keys_of(person)
    wrapped = b"|".join(re.escape(slot.epoch_key) for slot in keys.record.slots)
    spoiled = resigned(stored, keys, lambda signed: re.sub(wrapped, b"x" * 40, signed))
    raw.run(*replacing(raw.node(crew.volume.stored), stored, spoiled))


def test_a_full_disk_and_a_spoiled_record_are_undone_by_rollback(
    make_disk_server, make_volume, mount, mount_share, new_folder, cleanup
):
    server = make_disk_server(size="160M")
    attack = Attack(server, make_volume, mount)
    attack.wreck_files()
    crew = Team(attack.volume, new_folder("team"))
    intruder = crew.add("intruder", "--admin", user="alice")
    crew.key(intruder, "remove", "alice", "--discard-sealed")
    crew.key(intruder, "recovery", "--discard-sealed")
    await_stop(attack.victim)
    attack.attacker.unmount()
    attacker = mount_share(crew.share, intruder.access, "nowritebehind")
    filler = os.open(attacker / "filler", os.O_WRONLY | os.O_CREAT)
    while not error_of(lambda: os.write(filler, os.urandom(MIB)) and os.fsync(filler)):
        pass
    error_of(os.close, filler)
    assert error_of((attacker / "more").write_bytes, os.urandom(4 * MIB)) == "ENOSPC"
    assert attack.good in listed(attacker)
    attacker.unmount()
    spoil_the_record(cleanup.enter_context(Writer(server)), crew, intruder)
    assert crew.key(intruder, "list", code=None).returncode
    attack.victim.unmount()

    follow("If you are locked out.*?", attack.victim, attack.volume, attack.good, crew.alice.access)
    assert "rollback" in crew.key(crew.alice, "list", code=6).stderr, "another machine has seen it"
    rtnfs("ledger", "accept", crew.share, "--keep-everyone", "--yes", *crew.alice.access)
    attack.victim.start()
    attack.assert_undone()
    assert crew.names(crew.alice) == {"alice", "@recovery"}
    (attack.victim / "new").write_bytes(os.urandom(32 * MIB))
