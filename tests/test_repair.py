"""rtnfs verify --repair, for each kind of damage in docs/reference/verify.md."""

import os
import shutil
import stat

import pytest

from support.commands import refusal
from support.damage import (
    DATA,
    END,
    HOME,
    QUARANTINE,
    Snapshot,
    at,
    blocks,
    delete,
    repair,
    report,
    set_header,
    spoil,
    spoil_header,
    stored_files,
    swap,
    with_zeros,
)
from support.stored import BLOCK, HEADER_XATTR, place, stored_root
from support.trees import snapshot

pytestmark = pytest.mark.alarms


def tag(stored):
    return "#" + stored.id[:8].hex()


def assert_whole(volume, mount, **options):
    """Nothing is left to repair, and everything can be read and then removed."""
    assert repair(volume, **options) == []
    snapshot(mount)
    for path in mount.path.iterdir():
        (shutil.rmtree if stat.S_ISDIR(path.lstat().st_mode) else os.unlink)(path)
    assert report(volume, **options)["directories"] == 1


def test_what_verifies_in_a_file_is_saved_and_the_rest_is_listed(volume, mounted, vast):
    (mounted / "folder").mkdir()
    for name in ("folder/blocks", "page", "short", "spill", "sound"):
        (mounted / name).write_bytes(DATA)
    (mounted / "tiny").write_bytes(b"12345")
    os.link(mounted / "page", mounted / "folder/twin")
    for name in ("spill", "folder/blocks"):
        os.setxattr(mounted / name, "user.large", DATA[:9000])
    os.chown(mounted / "folder/blocks", 12, 34)
    (mounted / "folder/blocks").chmod(0o4750)
    os.utime(mounted / "folder/blocks", (5, 6))
    os.symlink("t" * 4000, mounted / "link")
    with open(mounted / "sparse", "wb") as file:
        for offset in (0, 1 << 30, vast):
            os.pwrite(file.fileno(), b"x", offset)
    mounted.unmount()

    root = stored_root(volume)
    for index in (0, 127, 128, 300):
        spoil(root / "folder" / "blocks", place(0, index))
    spoil(root / "page", place(1, 1))
    os.truncate((root / "short").body, place(0, 270) * BLOCK + 7)
    spoil(root / "spill", place(0, 300) + 1)
    spoil(root / "sparse", place(0, (1 << 30) // BLOCK))
    for name in ("tiny", "link"):
        spoil(root / name, 0)
    damaged = [root / name for name in ("page", "short", "spill", "tiny", "link")]
    originals = {(each.header, each.body.read_bytes()) for each in damaged}

    holes = [blocks(0, 0), blocks(127, 128), (300 * BLOCK, END)]
    events = repair(volume)
    assert sorted(events, key=str) == [
        ("removed", "/folder/twin", None, [], []),
        ("removed", "/link", None, [], ["contents", "xattrs"]),
        ("removed", "/tiny", None, [(0, 4)], []),
        ("saved", "/folder/blocks", f"{HOME}/folder/blocks", holes, []),
        ("saved", "/page", f"{HOME}/page", [blocks(128, 255)], []),
        ("saved", "/short", f"{HOME}/short", [(270 * BLOCK, END)], []),
        ("saved", "/sparse", f"{HOME}/sparse", [(1 << 30, (1 << 30) + BLOCK - 1)], []),
        ("saved", "/spill", f"{HOME}/spill", [], ["xattrs", "group"]),
    ]
    mounted.start()
    assert sorted(os.listdir(mounted)) == ["folder", "lost+found", "sound"]
    for action, path, saved_as, lost, _ in events:
        if action == "saved" and path != "/sparse":
            assert at(mounted, saved_as).read_bytes() == with_zeros(DATA, lost)
    assert not at(mounted, f"{HOME}/spill").stat().st_mode & stat.S_IRWXG
    copy = at(mounted, f"{HOME}/folder/blocks")
    status = copy.stat()
    assert (status.st_mode, status.st_uid, status.st_gid, status.st_mtime) == (0o100750, 12, 34, 6)
    assert os.getxattr(copy, "user.large") == DATA[:9000]
    with open(at(mounted, f"{HOME}/sparse"), "rb") as file:
        assert [os.pread(file.fileno(), 1, n) for n in (0, 1 << 30, vast)] == [b"x", b"\0", b"x"]
    at(mounted, f"{HOME}/sparse").unlink()
    (log,) = at(mounted, HOME).glob("lost-*.txt")
    assert f"saved: /page -> {HOME}/page\nlost: /page: bytes 524288-1048575\n" in log.read_text()

    assert_whole(volume, mounted)
    kept = [path for path in (volume.stored / QUARANTINE).rglob("0*") if path.is_file()]
    assert len(kept) == 8
    max(kept, key=lambda path: path.stat().st_size).unlink()  # the terabyte
    assert originals <= stored_files(volume.stored / QUARANTINE)
    assert report(volume, "--discard")["discarded"] == 7
    assert not originals & stored_files(volume.stored)
    assert "not part of the volume" not in mounted.log()


def test_what_is_in_the_wrong_place_goes_back_and_what_is_gone_is_named(volume, mounted):
    folders = ("left", "right", "north", "south", "gone folder")
    for name in folders:
        (mounted / name).mkdir()
        (mounted / name / f"in {name}").write_text(name)
    names = ("one", "two", "moved", "gone", "bare", "spoiled", "foreign", "model", "deleted")
    for name in names:
        (mounted / name).write_text(name)
    os.link(mounted / "model", mounted / "twin")
    old = stored_root(volume) / "deleted"
    deleted = Snapshot(old.path)
    (mounted / "deleted").unlink()
    before = snapshot(mounted, times=False)
    mounted.unmount()

    root = stored_root(volume)
    stored = {name: root / name for name in (*folders, *names[:-1], "twin")}
    swap(stored["one"].path, stored["two"].path)
    swap(stored["left"].path, stored["right"].path)
    swap(stored["north"].body, stored["south"].body)
    stored["moved"].path.rename(stored["north"].path / "elsewhere")
    for name in ("gone", "gone folder", "twin"):
        delete(stored[name])
    os.removexattr(stored["bare"].body, HEADER_XATTR)
    spoil_header(stored["spoiled"])
    set_header(stored["foreign"], stored["model"].header)
    deleted.restore()
    (root.path / "junk").write_bytes(b"junk")
    originals = {each for each in stored_files(volume.stored) if len(each[1]) != BLOCK}
    originals |= {(s.header, s.body) for s in (Snapshot(stored[n].path) for n in names[4:8])}

    events = repair(volume)
    lost = ("bare", "foreign", "gone", "gone folder", "spoiled")
    assert sorted((e[1], e[4]) for e in events if e[4]) == [(f"/{n}", ["contents"]) for n in lost]
    assert ("found", f"/{tag(old)}", f"{HOME}/{tag(old)}", [], []) in events
    assert sum(event[0] == "kept" for event in events) == 4
    mounted.remount(forget=True)
    assert at(mounted, f"{HOME}/{tag(old)}").read_text() == "deleted"
    after = snapshot(mounted, times=False)
    assert {path: facts for path, facts in after.items() if b"lost+found" not in path} == {
        path: facts for path, facts in before.items() if path.decode().split("/")[1] not in lost
    }
    model = stored["model"].header  # linking it back gave it a new one
    assert {each for each in originals if each[0] != model} <= stored_files(volume.stored)
    assert_whole(volume, mounted)


def test_the_children_of_a_damaged_directory_outlive_their_names(volume, mounted):
    folders = ("bucket", "bare", "spoiled", "foreign", "bodiless", "model", "spill")
    for name in folders:
        (mounted / name / "inner").mkdir(parents=True)
        (mounted / name / "inner/named").write_text(f"deep in {name}")
        (mounted / name / "file").write_text(f"in {name}")
    os.setxattr(mounted / "spill", "user.large", DATA[:9000])
    mounted.unmount()

    root = stored_root(volume)
    stored = {name: root / name for name in folders}
    tags = {name: (tag(each / "inner"), tag(each / "file")) for name, each in stored.items()}
    spoil(stored["bucket"], 0)
    spoil(stored["spill"], 1)
    os.removexattr(stored["bare"].body, HEADER_XATTR)
    spoil_header(stored["spoiled"])
    set_header(stored["foreign"], stored["model"].header)
    stored["bodiless"].body.unlink()
    originals = {name: Snapshot(stored[name].body) for name in folders[:4]}

    events = repair(volume)
    assert {path: lost for _, path, _, _, lost in events if lost} == {
        "/bucket": ["names"],
        "/spill": ["xattrs", "group"],
        **{f"/{name}": ["names", "xattrs"] for name in folders[1:5]},
    }
    mounted.start()
    assert sorted(os.listdir(mounted)) == ["bucket", "lost+found", "model", "spill"]
    assert (mounted / "spill/inner/named").read_text() == "deep in spill"
    assert not (mounted / "spill").stat().st_mode & stat.S_IRWXG
    for name in folders[:5]:
        inner, file = tags[name]
        assert at(mounted, f"{HOME}/{name}/{inner}/named").read_text() == f"deep in {name}"
        assert at(mounted, f"{HOME}/{name}/{file}").read_text() == f"in {name}"
    bucket = originals.pop("bucket")
    first_block = (len(bucket.header).to_bytes(4) + bucket.header).ljust(BLOCK, b"\0")
    assert at(mounted, f"{HOME}/bucket/#stored-directory").read_bytes() == first_block + bucket.body
    assert {(s.header, s.body) for s in originals.values()} <= stored_files(
        volume.stored / QUARANTINE
    )
    assert_whole(volume, mounted)


def test_a_large_directory_loses_only_the_names_in_its_bad_buckets(volume, mounted, long):
    names = {f"{number:0>255}" for number in range(2000 if long else 260)}
    (mounted / "wide").mkdir()
    (mounted / "file").touch()
    for name in names:
        os.link(mounted / "file", mounted / "wide" / name)
    mounted.unmount()
    wide = stored_root(volume) / "wide"
    buckets = {index: wide.open_block(index, entry) for index, entry in wide.leaves()}
    assert wide.height == 1
    bad = {0, *list(buckets)[2::4]} | {index for index in buckets if index // 128 == 1}
    for index in bad:
        spoil(wide, place(0, index))
    if wide.blocks > 128:
        spoil(wide, place(1, 1))
    intact = b"".join(bucket for index, bucket in buckets.items() if index not in bad)
    survivors = {name for name in names if b"\xff" + name.encode() in intact}

    repair(volume)
    mounted.start()
    assert set(os.listdir(mounted / "wide")) == survivors
    assert len(os.listdir(at(mounted, f"{HOME}/wide"))) == len(names - survivors) + 1
    for name in sorted(names - survivors)[:10]:
        os.link(mounted / "file", mounted / "wide" / name)
    assert (mounted / "file").stat().st_nlink == len(names) + 11
    assert repair(volume) == []


def test_what_went_back_is_told_from_damage_and_never_passes_for_new(volume, mounted, mount):
    (mounted / "folder").mkdir()
    for name in ("file", "bad", "deleted", "folder/stays", "folder/goes", "folder/renamed"):
        (mounted / name).write_text(f"old {name}")
    root = stored_root(volume)
    deleted, bad = root / "deleted", root / "bad"
    old = [Snapshot((root / name).body) for name in ("file", "folder", "deleted")]
    (mounted / "file").write_text("new")
    (mounted / "folder/new").write_text("new")
    os.link(mounted / "folder/stays", mounted / "folder/twin")
    os.rename(mounted / "folder/renamed", mounted / "renamed")
    for name in ("deleted", "folder/goes"):
        (mounted / name).unlink()
    new, twin = (stored_root(volume) / "folder" / name for name in ("new", "twin"))
    ahead = mount(volume, options="actimeo=0")
    for _ in range(3):
        os.utime(ahead / "folder")
    mounted.unmount()
    for each in old:
        each.restore()
    spoil(bad, 0)

    found = report(volume, code=6, state=mounted.state)
    assert sorted((each["path"], each["kind"]) for each in found["findings"]) == [
        ("/bad", "damaged"),
        ("/file", "rolled-back"),
        ("/folder", "rolled-back"),
    ]
    assert "ledger accept" in found["error"]
    events = repair(volume, state=mounted.state)
    assert at(ahead, f"{HOME}/{tag(deleted)}").exists()
    assert {str(event) for event in events if event[1] != f"/{tag(deleted)}"} == {
        str(event)
        for event in [
            ("rebuilt", "/folder", None, [], ["changes"]),
            ("kept", "/folder/#stored-directory", f"{HOME}/folder/#stored-directory", [], []),
            ("found", f"/folder/{tag(new)}", f"{HOME}/folder/{tag(new)}", [], []),
            ("found", f"/folder/{tag(twin)}~2", f"{HOME}/folder/{tag(twin)}~2", [], []),
            ("removed", "/folder/goes", None, [], ["contents"]),
            ("removed", "/folder/renamed", None, [], []),
            ("removed", "/bad", None, [(0, 6)], []),
            ("saved", "/file", f"{HOME}/file", [], ["changes"]),
        ]
    }
    # This mount has seen later states of the folder than the repair's ledger has.
    assert os.listdir(ahead / "folder") == ["stays"]
    assert at(ahead, f"{HOME}/file").read_text() == "old file"
    assert_whole(volume, ahead, state=mounted.state)


def test_an_original_that_is_mended_on_the_server_is_taken_up_again(volume, mounted):
    (mounted / "file").write_text("data")
    stored = stored_root(volume) / "file"
    spoil_header(stored)
    repair(volume)
    (original,) = (volume.stored / QUARANTINE).glob("*/0*")
    os.setxattr(original, HEADER_XATTR, stored.header)
    original.rename(original.with_name("1" + original.name[1:]))
    assert "not finished" in report(volume, "--discard", code=1)["error"]
    unfinished = report(volume, code=1)
    assert (unfinished["held"], "--repair" in unfinished["error"]) == (1, True)
    (event,) = repair(volume)
    mounted.remount()
    assert at(mounted, event[2]).read_text() == "data"


def test_a_wrong_link_count_is_set_right(volume, mount):
    mounted = mount(volume, options="noledger")
    for name in ("more", "fewer"):
        (mounted / name).write_text(name)
    os.link(mounted / "fewer", mounted / "removed")
    old = [Snapshot((stored_root(volume) / name).body) for name in ("more", "fewer")]
    os.link(mounted / "more", mounted / "added")
    (mounted / "removed").unlink()
    mounted.unmount()
    for each in old:
        each.restore()
    assert [event[0] for event in repair(volume)] == ["recounted"] * 2
    mounted.remount(forget=True)
    links = {path.name: path.stat().st_nlink for path in mounted.path.iterdir()}
    assert links == {"more": 2, "added": 2, "fewer": 1}


def test_a_damaged_root_is_rebuilt_under_a_running_mount(volume, mount):
    mounted = mount(volume, options="actimeo=0")
    (mounted / "folder").mkdir()
    (mounted / "folder/file").write_text("deep")
    old = Snapshot(stored_root(volume).body)
    damages = [
        spoil_header,
        lambda root: root.body.unlink(),
        lambda root: spoil(root, 0),
        lambda root: old.restore(),
    ]
    for number, damage in enumerate(damages):
        (mounted / f"new{number}").write_text("new")
        damage(stored_root(volume))
        assert report(volume, code=6, state=mounted.state)["error"]
        assert repair(volume, state=mounted.state)[0][:2] == ("rebuilt", "/")
        (mounted / "afterwards").write_text("works")
        (mounted / "afterwards").unlink()
        assert [path.read_text() for path in mounted.path.rglob("file")] == ["deep"]
    assert_whole(volume, mounted, state=mounted.state)


def test_a_copy_without_xattrs_and_a_newer_format_are_not_repaired(volume, mounted):
    (mounted / "file").write_text("data")
    mounted.unmount()
    root = stored_root(volume)
    file = root / "file"
    set_header(file, file.header[:5] + b"\x09" + file.header[6:])
    before = stored_files(volume.stored)
    (event,) = report(volume, "--repair", code=1)["repairs"]
    assert (event["action"], event["path"]) == ("left", "/file")
    assert "upgrade" in event["reason"]
    assert stored_files(volume.stored) == before

    for stored in (root, file):
        os.removexattr(stored.body, HEADER_XATTR)
    before = stored_files(volume.stored)
    command = ["verify", volume.share, *volume.quick_access(), "--repair"]
    assert "rsync -X" in refusal(*command, code=6)
    assert "--discard" in refusal(*command, "--discard", code=2)
    assert stored_files(volume.stored) == before
