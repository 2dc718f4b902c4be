"""A published ledger that the server or a key holder has spoilt, and what the server lets in."""

import json
import os
import shutil

import pytest

from support import keys, wire
from support.commands import rtnfs
from support.ledgers import alarms, index_path, ledger, published, refused_mount, sending, strangers
from support.published import (
    ENTRY,
    FOLDER,
    SEGMENT_ENTRIES,
    add_run,
    author_of,
    pack,
    segment_name,
)
from support.stored import stored_root
from support.tampering import copy_volume
from support.transactions import CONFLICT, WRONG_EPOCH
from support.trees import error_of
from support.waiting import wait_until
from support.wire import Client, Status

pytest_plugins = ["support.team_fixtures"]


def storing(volume, index, volume_keys):
    replaces = keys.sha256(index_path(volume).read_bytes())
    return sending(volume, index.sealed(volume_keys), "rtnfs.index", replaces)


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[at] ^= 1
    path.write_bytes(data)


def test_each_change_is_told_as_damage_a_rollback_or_a_fork(volume, mounted, scratch):
    (mounted / "early").touch()
    mounted.sync()
    old = index_path(volume).read_bytes()
    (mounted / "later").touch()
    mounted.sync()
    (mounted / "last").touch()
    mounted.unmount()
    index = published(volume).index
    add_run(index, volume.stored / FOLDER, strangers(SEGMENT_ENTRIES + 5))
    index_path(volume).write_bytes(index.sealed(volume.keys))
    first, second = (segment_name(digest) for digest, _ in index.runs[0])

    def swap(folder):
        (folder / first).rename(folder / "aside")
        (folder / second).rename(folder / first)
        (folder / "aside").rename(folder / second)

    def resealed(change):
        def apply(folder):
            forged = published(volume).index
            change(forged)
            (folder / f"{FOLDER}.index").write_bytes(forged.sealed(volume.keys))

        return apply

    def as_another_machine(forged):
        forged.machines, forged.entries = [forged.machines[0]._replace(id=1)], []

    changes = [
        ("damaged: a segment is missing", lambda folder: (folder / second).unlink()),
        ("damaged: a segment is cut", lambda folder: os.truncate(folder / first, 55)),
        ("damaged: a segment is cut", lambda folder: flip(folder / second, 20)),
        ("damaged: a segment is cut", swap),
        ("out of order", resealed(lambda forged: forged.runs[0].reverse())),
        ("damaged: its index is cut", lambda folder: os.truncate(folder / f"{FOLDER}.index", 0)),
        ("damaged: its index is cut", lambda folder: os.truncate(folder / f"{FOLDER}.index", 200)),
        ("damaged: no key holder", lambda folder: flip(folder / f"{FOLDER}.index", -50)),
        ("(a rollback)", lambda folder: (folder / f"{FOLDER}.index").write_bytes(old)),
        ("(a rollback)", shutil.rmtree),
        ("(a fork)", resealed(as_another_machine)),
    ]
    for number, (expected, change) in enumerate(changes):
        tampered = copy_volume(volume)
        change(tampered.stored / FOLDER)
        for state in (
            shutil.copytree(mounted.state, scratch / f"old{number}"),
            scratch / f"new{number}",
        ):
            assert expected in refused_mount(tampered, state, mounted.path), (number, state)
        key = ["--passfile", volume.recovery_file]
        shown = rtnfs("decrypt", tampered.stored, scratch / f"{number}", *key, code=6).stdout
        assert "published ledger" in shown and (scratch / f"{number}/last").exists()
    mounted.start()


@pytest.mark.alarms
def test_an_admin_repairs_a_damaged_one(crew, mount_person, scratch):
    volume, bob = crew.volume, crew.add("bob", "--role", "editor")
    his = mount_person(bob)
    (his / "known").write_text("his")
    his.sync()
    unchecked = mount_person(crew.admin, options="noledger")
    (unchecked / "unknown").write_text("hers")
    index_path(volume).unlink()
    assert wait_until(lambda: alarms(his)) == [("damage", FOLDER)]
    assert error_of((his / "unknown").read_text) == "EIO"

    assert "an admin" in his.rtnfs("verify", crew.share, "--repair", *bob.access, code=6).stderr
    index_path(volume).write_bytes(b"spoilt")
    assert "is damaged" in crew.key(crew.admin, "list").stderr
    assert "verify --repair" in ledger("void", volume, scratch / "new", "bob", code=6).stderr
    repair = ["verify", crew.share, "--repair", "--json", *crew.admin.access]
    (event,) = json.loads(rtnfs(*repair, code=6).stdout)["repairs"]
    assert (event["action"], event["path"]) == ("rebuilt", f"/#{FOLDER}")
    assert len(published(volume).entries) == 3
    wait_until(lambda: error_of((his / "unknown").read_text) is None)
    his.remount()
    assert (his / "known").read_text() == "his"


@pytest.mark.alarms
def test_nonsense_names_its_slot_and_an_admin_voids_it(crew, server, mount_person, scratch):
    volume, bob = crew.volume, crew.add("bob")
    carol = crew.add("carol", "--role", "contributor")
    hers = mount_person(crew.admin)
    for name in ("victim", "other"):
        (hers / name).write_text("sound")
    hers.unmount()
    whole, principal = published(volume), crew.principal("carol")
    victim = whole.entries[(stored_root(volume) / "victim").id]
    index = whole.index.advance(7, principal)
    index.entries.remove(victim)
    index.entries.append(victim._replace(generation=99, author=author_of(principal)))
    with Client(server, "carol") as client:
        client.run(*storing(volume, index, crew.keys_of(carol)))

    his = mount_person(bob)
    assert error_of((his / "victim").read_text) == "EIO"
    assert "key slot 'carol'" in his.status()["alarms"][0]["reason"]
    assert "ledger void" in his.log()
    ledger("void", volume, his.state, "carol", access=bob.access, code=7)
    assert "no key slot" in ledger("void", volume, hers.state, "nobody", code=2).stderr
    assert ledger("void", volume, hers.state, "carol").stdout == "Entries voided: 1\n"
    wait_until(lambda: error_of((his / "victim").read_text) is None)
    assert published(volume).entries[victim.id].generation == victim.generation


def test_the_server_takes_only_the_next_index_in_a_writers_own_name(crew, server, mounted):
    volume = crew.volume
    crew.add("bob")
    crew.add("carol", "--role", "reader")
    mounted.unmount()
    known, before = stored_root(volume).keys, index_path(volume).read_bytes()

    def attempt(client, change=None, author="bob"):
        index = published(volume).index.advance(7, crew.principal(author))
        vars(index).update(change(index) if change else {})
        return client.status(*storing(volume, index, known))

    with Client(server, "bob") as bob, Client(server, "carol") as carol:
        assert attempt(carol, author="carol") == Status.ACCESS
        assert (
            carol.status(*sending(volume, pack(ENTRY, strangers(1)), "rtnfs.segment"))
            == Status.ACCESS
        )
        assert attempt(bob, author="alice") == Status.PERM
        for status, change in [
            (Status.INVAL, lambda index: vars(index.advance(7, crew.principal("bob")))),
            (Status.INVAL, lambda index: {"machines": index.machines[:1]}),
            (Status.INVAL, lambda index: {"entries": strangers(257)}),
            (Status.PERM, lambda index: {"era_start": index.position, "era": bytes(266)}),
            (Status.NOENT, lambda index: {"runs": [[(bytes(32), 1)]]}),
            (WRONG_EPOCH, lambda index: {"record": index.record._replace(serial=99)}),
        ]:
            assert attempt(bob, change) == status
        assert bob.status(*sending(volume, before, "rtnfs.index", bytes(32))) == CONFLICT
        for data in (b"short", pack(ENTRY, strangers(2)[::-1]), pack(ENTRY, strangers(8193))):
            assert bob.status(*sending(volume, data, "rtnfs.segment")) == Status.INVAL
        root = wire.walk(f"/rtnfs/{volume.name}")
        assert bob.status(*root, wire.lookup(FOLDER), wire.remove(f"{FOLDER}.index")) != Status.OK
        assert os.listdir(volume.stored / FOLDER) == [f"{FOLDER}.index"]
        assert index_path(volume).read_bytes() == before
        assert attempt(bob) == Status.OK


def test_the_server_takes_no_amendment_with_a_false_head(crew, mounted, scratch):
    """The index goes back while the command waits for the new passphrase."""
    volume, carol = crew.volume, crew.with_passphrase("carol", "the first one that she has")
    crew.key(crew.admin, "add", "carol", "--role", "reader", "--new-passfile", carol.secret)
    shutil.copy(index_path(volume), scratch / "old")
    record = (volume.stored / "rtnfs.volume").read_bytes()
    (mounted / "file").touch()
    mounted.unmount()
    asking = f"cp {scratch}/old {index_path(volume)} && echo a long enough new passphrase"
    crew.key(carol, "passwd", "--new-extpass", asking, code=1)
    assert index_path(volume).read_bytes() == (scratch / "old").read_bytes()
    assert (volume.stored / "rtnfs.volume").read_bytes() == record


def test_a_segment_that_the_cache_has_lost_is_fetched_again(volume, mounted, mount):
    (mounted / "file").write_text("text")
    mounted.unmount()
    index = published(volume).index
    add_run(index, volume.stored / FOLDER, strangers(2000))
    index_path(volume).write_bytes(index.sealed(volume.keys))
    reader = mount(copy_volume(volume))
    (cached,) = reader.state.glob("rtnfs/ledgers/*/segments/*")
    os.truncate(cached, 0)
    assert (reader / "file").read_text() == "text"
    assert cached.stat().st_size == 2000 * 55


def test_a_segment_that_is_sent_again_is_renewed_or_mended(volume, server, mounted):
    data = pack(ENTRY, strangers(3))
    stored = volume.stored / FOLDER / segment_name(keys.sha256(data))
    with Client(server) as client:
        client.run(*sending(volume, data, "rtnfs.segment"))
        inode = stored.stat().st_ino
        os.utime(stored, (0, 0))
        client.run(*sending(volume, data, "rtnfs.segment"))
        (mounted / "file").touch()
        mounted.sync()
        assert stored.stat().st_ino == inode

        flip(stored, 0)
        client.run(*sending(volume, data, "rtnfs.segment"))
        assert stored.read_bytes() == data


def test_a_quota_bounds_it_and_stray_segments_go(volume, server, mounted):
    rtnfs("server", "quota", server.dir, volume.name, "1M")
    folder = volume.stored / FOLDER

    def add():
        return client.status(*sending(volume, pack(ENTRY, strangers(8192)), "rtnfs.segment"))

    with Client(server) as client:
        assert [add() for _ in range(6)] == [Status.OK] * 5 + [Status.DQUOT]
        index = published(volume).index.advance(7, server.users["alice"].principal)
        names = sorted(set(os.listdir(folder)) - {index_path(volume).name})
        index.runs = [[(bytes.fromhex(name[-64:]), 8192)] for name in names]
        assert client.status(*storing(volume, index, volume.keys)) == Status.DQUOT
    for path in folder.iterdir():  # on CephFS this can outlast a client's lease
        os.utime(path, (0, 0))
    with Client(server) as client:
        assert add() == Status.OK
    (stray,) = set(folder.iterdir()) - {index_path(volume)}
    for is_old in (False, True):
        if is_old:
            os.utime(stray, (0, 0))
        (mounted / "file").touch()
        mounted.sync()
        assert stray.exists() != is_old
