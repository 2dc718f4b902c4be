"""The volumes of a frozen set that have every kind of object: `team`, `small` and `packed`."""

import json
import os
import stat
import tempfile

from freeze_maker import FAR_OFF, pick, put, put_pattern
from support.commands import rtnfs, run
from support.frozen import describe, describe_tree
from support.stored import BLOCK, DECLARATION_TAG, HAS_COMPRESSED_RUNS, place
from support.trees import acl_with_reader

RESERVATION_TAG = 0x0004


def end_epoch(maker, *options):
    with tempfile.TemporaryDirectory() as folder:
        public_key = rtnfs("identity", "new", f"{folder}/key").stdout.strip()
    slot = ["leaver", "--user", "carol", "--recipient", public_key, *options]
    maker.on("team", "key", "add", more=slot)
    maker.on("team", "key", "remove", more=["leaver"])


def make_small(maker):
    """Made with an identity, and repaired once, so that it keeps a damaged original."""
    maker.init("small", "--suite", "aes128", user="bob", key="bob.key")
    mount = maker.mount("small", "bob", "bob.key")
    (mount / "tree").mkdir()
    put(mount / "tree/file", pick.randbytes(BLOCK + 1))
    put(mount / "tree/gone", b"is deleted")
    (mount / "tree/gone").unlink()
    put(mount / "tree/repaired", pick.randbytes(2 * BLOCK))
    put(mount / "vast", b"in a tree of one level", 16)
    mount.unmount()
    (maker.stored("small") / "tree" / "repaired").overwrite(0, bytes(BLOCK))
    maker.on("small", "verify", user="bob", key="bob.key", more=["--repair"], code=None)
    maker.on("small", "verify", user="bob")
    mount.start()
    maker.manifest["small"] = describe(mount)
    mount.unmount()
    assert (maker.server.export / "small" / ("0" * 32)).is_dir()


def begin_team(maker):
    """As far as the backup goes: a retired epoch, and a group."""
    maker.init("team", "--suite", "aes256", key="first.pass")
    maker.add_slot("team", "bob")
    mount = maker.mount("team", "alice", "first.pass")
    (mount / "tree").mkdir()
    for name in ("exported", "recent"):
        put(mount / "tree" / name, b"as in the backup")
    end_epoch(maker)
    rtnfs("rekey", mount)
    rtnfs("group", "create", mount, "auditors", "alice")
    rtnfs("server", "backup", maker.server.dir, maker.work / "backup")
    return mount


def add_objects(maker, tree):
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
    put(tree / "reserved", b"has room after it")
    run("fallocate", "--length", 40 * BLOCK, tree / "reserved")
    maker.manifest["reserved_blocks"] = (tree / "reserved").stat().st_blocks
    put(tree / "attributes", b"")
    os.chown(tree / "attributes", 1000, 70000)
    os.setxattr(tree / "attributes", "user.binary", bytes(range(20)))
    os.setxattr(tree / "attributes", "system.posix_acl_access", acl_with_reader(1234, 6))
    (tree / "attributes").chmod(0o6750)
    os.utime(tree / "attributes", ns=(4 * 10**18 + 1, -(10**18) + 2))
    status = (tree / "attributes").stat()
    maker.manifest["times"] = [status.st_atime_ns, status.st_mtime_ns, status.st_ctime_ns]
    (tree / "a").chmod(0o1777)


def add_rules(maker, alice):
    carols_slot = ["carol", "--new-passfile", maker.out / "carol.pass"]
    maker.on("team", "key", "add", more=carols_slot)
    bob = maker.mount("team", "bob", "bob.key")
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
    stored = maker.stored("team") / "tree" / "half sealed"
    original = stored.stored(place(0, 1))
    stored.overwrite(place(0, 1) * BLOCK, bytes(BLOCK))
    alice.remount()
    rtnfs("acl", "revoke", alice / "tree/half sealed", "--blocks", "1-1", "bob", code=6)
    stored.overwrite(place(0, 1) * BLOCK, original)


def add_epochs(maker, mount):
    """So many that a file runs out of data keys, and a block gets a step."""
    for block in range(7):
        put(mount / "tree/epochs", pick.randbytes(10), block)
        if block < 6:
            end_epoch(maker, *["--admin"] * (block == 0))
    mount.unmount()
    change = ["--rotate", "--new-passfile", maker.out / "alice.pass"]
    maker.on("team", "key", "passwd", key="first.pass", more=change)
    (maker.out / "first.pass").unlink()


def check_variety(maker):
    tree = maker.stored("team") / "tree"
    assert any(entry[29] for _, entry in (tree / "epochs").leaves()), "no step"
    assert len(list((tree / "split").leaves())) > 1, "no split"
    assert (tree / "spilled").spill() and (tree / "longest link").spill(), "no spill"
    assert len((tree / "half sealed").range_keys) == 2, "no former key"
    assert RESERVATION_TAG in dict((tree / "reserved").extensions()), "no reservation"
    sealed = tree / "sealed"
    assert sealed.seal_marks and DECLARATION_TAG in dict(sealed.extensions()), "no declaration"
    assert all(key.bound for key in sealed.data_keys.values()), "no bound key"
    assert tree.keys.record.min_epoch > 1, "no retired epoch"
    maker.manifest["stored"] = {
        name: str((tree / name).body.relative_to(maker.server.dir))
        for name in ("exported", "recent")
    }


def make_team(maker):
    mount = begin_team(maker)
    add_objects(maker, mount / "tree")
    add_rules(maker, mount)
    add_epochs(maker, mount)
    check_variety(maker)


def make_packed(maker):
    """Runs that are whole, short, of several places and below a page, beside plain blocks."""
    maker.init("packed", "--compress")
    mount = maker.mount("packed")
    tree = mount / "tree"
    tree.mkdir()
    put_pattern(tree / "runs", 35, 0o644)
    put(tree / "wide", b"".join(pick.randbytes(700).ljust(BLOCK) for _ in range(16)))
    put(tree / "mixed", pick.randbytes(2 * BLOCK))
    put(tree / "mixed", b"text " * 3000, 32)
    maker.manifest["packed"] = describe_tree(tree)
    mount.unmount()
    stored = maker.stored("packed") / "tree"
    assert stored.keys.record.optional_features & 1, "compression is not the default"
    assert (stored / "runs").features & HAS_COMPRESSED_RUNS
    assert (stored / "runs").compressed_runs() == [(0, 16, 1), (16, 16, 1), (32, 3, 1)]
    assert (stored / "wide").compressed_runs()[0][2] > 1, "no run of several places"
    assert (stored / "mixed").compressed_runs() == [(32, 4, 1)]


def prepare_transactions(maker):
    """Give a mount of `team`, with all that log_transactions needs."""
    mount = maker.mount("team", "alice", "alice.pass")
    tree = mount / "tree"
    put(tree / "large", b"")
    for name in ("doomed", "cut", "punched"):
        put(tree / name, pick.randbytes(BLOCK + 1))
    (tree / "doomed folder").mkdir()
    rtnfs("group", "add", mount, "auditors", "carol")
    maker.on("team", "ledger", "export", more=[maker.out / "team.ledger"])
    maker.manifest["keys"] = json.loads(maker.on("team", "key", "list", more=["--json"]))
    maker.manifest["rules"] = {
        name: json.loads(rtnfs("acl", "show", mount / name, "--json").stdout)
        for name in ("ruled", "tree/sealed", "tree/half sealed")
    }
    return mount


def log_transactions(maker, mount):
    """One of every kind, for a power cut to leave to the log."""
    tree = mount / "tree"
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
    maker.manifest["team"] = describe(mount)
