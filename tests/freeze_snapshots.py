"""The volume `past` of a frozen set: every kind of snapshot, and a mirror."""

import json
import os
import sqlite3
import time
from contextlib import closing

from freeze_maker import pick, put, put_pattern
from support.commands import rtnfs
from support.frozen import describe_tree, json_of
from support.snapshots import HISTORY, listed, take
from support.stored import BLOCK
from support.waiting import wait_until


def fill(mount):
    tree = mount / "tree"
    (tree / "folder").mkdir(parents=True)
    for name in ("overwritten", "cut"):
        put(tree / name, pick.randbytes(2 * BLOCK))
    for name in ("folder/removed", "moved", "saved over", "shut", "same"):
        put(tree / name, name.encode())
    put_pattern(tree / "ruled", 2, 0o644)
    rtnfs("acl", "set", tree / "ruled", "--blocks", "1-1", "@auditors:read")


def take_scheduled(maker, mount):
    """Have the server take one, and leave a schedule that has a rule which is ending."""

    def set_schedule(rules):
        rtnfs("server", "snapshot", "policy", maker.server.dir, "past", rules)

    set_schedule("1s:10m")
    name, *_ = wait_until(lambda: listed(mount), 90, "a scheduled snapshot")
    set_schedule("1d:2w")
    rtnfs("snapshot", "keep", mount, name, "30d")
    rtnfs("snapshot", "policy", mount, "1w:4w")
    return name


def make_mirror(maker):
    """With no key. It leaves a temporary snapshot for its next run."""
    maker.on("past", "key", "add", more=["vault", "--role", "mirror"])
    folder, profile = maker.work / "mirror", maker.out / "vault.profile"
    env = {"XDG_STATE_HOME": maker.work / "vault's machine"}
    rtnfs("mirror", maker.share("past"), folder, "--profile", profile, env=env)
    rules = json.loads((folder / "rtnfs.mirror/rules.json").read_text())
    assert rules["files"] and rules["groups"] and not rules["missing"], rules
    assert (folder / "rtnfs.mirror/index").exists()


def check(maker):
    kinds = {(each["kind"], bool(each["keep_until"])) for each in maker.manifest["snapshots"]}
    assert kinds >= {("scheduled", True), ("manual", True), ("manual", False)}, kinds
    assert "temporary" in dict(kinds), kinds
    assert maker.manifest["schedule"]["ending"], "no rule is ending"
    folder = maker.server.export / "past" / HISTORY
    assert any(folder.glob("blocks-*")) and any(folder.glob("kept/*")), "no pack, or nothing kept"
    # The server has the catalog locked.
    maker.server.stop()
    with closing(sqlite3.connect(f"file:{folder}/catalog?mode=ro", uri=True)) as catalog:
        for rows in (
            "states WHERE had_rules",
            "places WHERE stored",
            "names",
            "objects",
            "successions",
        ):
            assert catalog.execute(f"SELECT 1 FROM {rows}").fetchone(), f"no {rows}"
    maker.server.start()


def make_past(maker):
    maker.init("past")
    for name in ("bob", "carol"):
        maker.add_slot("past", name)
    mount = maker.mount("past")
    tree, manifest = mount / "tree", maker.manifest
    fill(mount)
    scheduled = take_scheduled(maker, mount)
    manifest[f"past at {scheduled}"] = describe_tree(tree)

    put(tree / "overwritten", b"second", 1)
    (tree / "folder/removed").unlink()
    (tree / "folder").rmdir()
    take(mount, "held", "--keep", "300d")
    manifest["past at held"] = describe_tree(tree)

    os.truncate(tree / "cut", 5)
    (tree / "moved").rename(tree / "arrived")
    put(tree / "draft", b"its successor")
    (tree / "draft").rename(tree / "saved over")
    take(mount, "endless")
    manifest["past at endless"] = describe_tree(tree)

    put(tree / "ruled", b"block 0")
    (tree / "shut").chmod(0o600)
    mount.sync()
    make_mirror(maker)
    manifest["mirror"] = describe_tree(tree)

    put(tree / "overwritten", b"last")
    put(tree / "after the mirror", b"new")
    manifest["past"] = describe_tree(tree)
    manifest["snapshots"] = list(listed(mount).values())
    manifest["schedule"] = json_of("snapshot", "policy", mount)
    manifest["time"] = int(time.time())
    mount.unmount()
    check(maker)
