"""rtnfs decrypt --snapshot, on copies that are whole, damaged, or have things planted in them."""

import json
import os
import random
import resource
import shutil
import sqlite3
import struct
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from support.commands import refusal, rtnfs, run
from support.copies import bottom, decrypt, sample_volume, second_reader
from support.damage import repair, spoil
from support.ledgers import ledger
from support.operations import LocalSide, Side, play
from support.published import INDEX
from support.slots import Slots
from support.snapshots import HISTORY, as_root, listed, take
from support.stored import BLOCK, HEADER_XATTR, stored_root
from support.trees import differences, random_tree, snapshot
from support.waiting import wait_until

RECORD = "rtnfs.volume"
NOISE = random.Random(1).randbytes(200 * BLOCK - 7)
FILES = {
    "same": b"same",
    "overwritten": NOISE,
    "deleted": b"deleted",
    "moved/inner/leaf": b"leaf",
    "removed/inner/leaf": b"gone",
}


def files_in(folder):
    paths = [path for path in folder.rglob("*") if not path.is_dir()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def fill(mounted):
    for name, data in FILES.items():
        (mounted / name).parent.mkdir(parents=True, exist_ok=True)
        (mounted / name).write_bytes(data)


def change(mounted):
    with (mounted / "overwritten").open("r+b") as file:
        os.pwrite(file.fileno(), b"x" * 2 * BLOCK, 70 * BLOCK)
    (mounted / "deleted").unlink()
    (mounted / "new").mkdir()
    (mounted / "moved").rename(mounted / "new/place")
    shutil.rmtree(mounted / "removed")


def rearrange(chance, top):
    """Random operations seldom find a directory to move or remove that has much in it."""
    for step in range(3):
        folders = sorted(path for path in top.rglob("*") if not path.is_symlink() and path.is_dir())
        one, other = chance.choice(folders), chance.choice([top, *folders])
        if step == 0 and len(list(one.rglob("*"))) < 8:
            shutil.rmtree(one)
        elif not other.is_relative_to(one):
            one.rename(other / f"{chance.random()}")


def make_copy(how, volume, copy):
    if how == "tar":
        copy.mkdir()
        run("tar", "--xattrs", "-cf", f"{copy}.tar", "-C", volume.stored, ".")
        run("tar", "--xattrs", "-xf", f"{copy}.tar", "-C", copy)
    elif how == "backup":
        rtnfs("server", "backup", volume.server.dir, copy)
        return copy / "export" / volume.name
    else:
        run(*how.split(), f"{volume.stored}/", copy)
    return copy


@pytest.mark.parametrize(
    ("seed", "how"),
    [
        (1, "rsync -aX"),  # which loses the hard links
        *(
            pytest.param(seed, how, marks=[pytest.mark.long, pytest.mark.local_disk])
            for seed, how in enumerate(["cp -a", "rsync -aHX", "tar", "backup"], 2)
        ),
    ],
)
def test_every_snapshot_of_a_random_history_is_as_it_was(
    private_server, make_volume, mount, scratch, seed, how, long
):
    volume = make_volume(server=private_server)
    mounted, chance, expected = mount(volume), random.Random(seed), {}
    for folder in (mounted / "tree", mounted / "play", scratch / "local"):
        folder.mkdir()
    random_tree(mounted / "tree", seed, 400 if long else 48)
    for number in range(16 if long else 5):
        play(chance, LocalSide(scratch / "local"), Side(mounted / "play"), 300 if long else 90)
        take(mounted, f"s{number}")
        expected[f"s{number}"] = snapshot(mounted)
        rearrange(chance, mounted / "tree")
    # Its rows go to the one before it.
    mounted.rtnfs("snapshot", "delete", mounted, "s2")
    del expected["s2"]
    wait_until(lambda: len(list((volume.stored / HISTORY).glob("0*"))) == len(expected))
    live = snapshot(mounted)
    mounted.unmount()
    if how != "backup":
        private_server.kill()  # or it could be tidying up under the copy
    copy, key = make_copy(how, volume, scratch / "copy"), volume.recovery_file
    before = snapshot(copy)

    for name, tree in expected.items():
        assert decrypt(copy, scratch / name, key, "--snapshot", name, "--suid", "--strays") == []
        assert differences(snapshot(scratch / name), tree) == [], name
    assert decrypt(copy, scratch / "live", key, "--suid", "--strays") == []
    assert second_reader(copy, scratch / "second", "--passfile", key, "--suid").stdout == ""
    for out in ("live", "second"):
        assert differences(snapshot(scratch / out), live) == []
    assert snapshot(copy) == before


@pytest.fixture(scope="module")
def sample(session_server, scratch_root):
    """A Volume whose snapshot `old` has FILES, with the `state` of a machine that has seen more."""
    with sample_volume(session_server, scratch_root) as (volume, mount, folder):
        fill(mount)
        mount.remount()  # which publishes all
        volume.heads = [mount.status()["head"]]
        take(mount, "old")
        change(mount)
        mount.remount()
        volume.heads.append(mount.status()["head"])
        with (mount / "overwritten").open("ab") as file:
            file.write(b"more")
        take(mount, "later")
        # Now, since the server merges the catalog's log into it once that has been idle.
        volume.copy = make_copy("cp -a", volume, folder / "copy")
        volume.state = shutil.copytree(mount.state, folder / "seen", ignore=sockets)
    return volume


def sockets(folder, names):
    return [name for name in names if Path(folder, name).is_socket()]


class Scene:
    """A copy to damage."""

    def __init__(self, volume, scratch):
        self.key, self.scratch, self.copy = volume.recovery_file, scratch, scratch / "copy"
        run("cp", "-a", volume.copy, self.copy)
        self.history, self.catalog = self.copy / HISTORY, self.copy / HISTORY / "catalog"
        self.own = min(self.history.glob("0*"))

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def decrypt(self, *options, code=6):
        """Give the findings, and the files that are not as in FILES. A missing one has None."""
        out = self.new_folder()
        findings = decrypt(self.copy, out, self.key, "--snapshot", "old", *options, code=code)
        files = dict.fromkeys(FILES) | files_in(out)
        return findings, {name: data for name, data in files.items() if data != FILES.get(name)}

    def refusal(self, *options, name="old", code=6):
        out = self.scratch / "none"
        line = refusal(
            "decrypt",
            self.copy,
            out,
            "--passfile",
            self.key,
            "--snapshot",
            name,
            *options,
            code=code,
        )
        assert not out.exists()
        return line

    def sql(self, statement):
        """This also moves the catalog's log into it."""
        with closing(sqlite3.connect(self.catalog, isolation_level=None)) as catalog:
            return catalog.execute(statement).fetchall()

    def page_of(self, name):
        """Give the offset and size of a table's or an index's first page."""
        ((number,),) = self.sql(f"SELECT rootpage FROM sqlite_schema WHERE name = '{name}'")
        ((size,),) = self.sql("PRAGMA page_size")
        return (number - 1) * size, size


@pytest.fixture
def scene(sample, scratch):
    return Scene(sample, scratch)


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), data, offset)


def test_a_path_and_json_and_no_word_from_this_machines_ledger(sample, scene, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(sample.state))
    assert scene.decrypt(code=0) == ([], {})
    for path, files in [
        ("moved", {"inner/leaf": b"leaf"}),
        ("removed/inner", {"leaf": b"gone"}),
        ("removed/inner/leaf", {"leaf": b"gone"}),
    ]:
        out = scene.new_folder()
        options = ["--passfile", scene.key, "--snapshot", "old", "--path", path, "--json"]
        said = json.loads(rtnfs("decrypt", scene.copy, out, *options).stdout)
        assert (said["snapshot"], said["files"], said["findings"]) == ("old", 1, [])
        assert files_in(out) == files
    assert "snapshot has no new" in scene.refusal("--path", "new", code=1)


def test_a_head_refuses_only_an_older_snapshot(sample, scene):
    before, after = sample.heads
    assert scene.decrypt("--head", before, code=0) == ([], {})
    assert "older than the head" in scene.refusal("--head", after)


def test_a_wrong_name_lists_the_right_ones_with_no_key(scene, scratch):
    command = ["decrypt", scene.copy, scratch / "none", "--snapshot", "list"]
    said = rtnfs(*command, code=1)
    assert [line.split()[0] for line in said.stdout.splitlines()] == ["NAME", "old", "later"]
    assert "no snapshot 'list'; name one that is listed" in said.stderr
    said = json.loads(rtnfs(*command, "--json", code=1).stdout)
    assert [each["name"] for each in said["snapshots"]] == ["old", "later"]

    assert "cannot be a snapshot's name" in scene.refusal(name="../old", code=2)
    assert "--log does not go with --snapshot" in scene.refusal("--log", "log", code=2)
    shutil.rmtree(scene.history)
    assert "has no snapshots" in scene.refusal(code=1)
    shutil.rmtree(scene.copy)
    assert "export/NAME" in scene.refusal(code=1)


def test_an_ordinary_user_reads_a_copy_that_they_cannot_write(scene, make_account):
    account = make_account()
    copy = scene.copy.rename(account.home / "copy")
    assert (copy / HISTORY / "catalog-wal").stat().st_size
    command = [account.rtnfs, "decrypt", "copy", "--snapshot", "old", "--passfile"]
    command.append(account.own_copy(scene.key))
    run("chown", account.uid, copy)
    assert "chown -R" in account.run(*command, "none", code=7).stderr
    run("chown", "-R", account.uid, copy)
    run("chmod", "-R", "a-w", copy)
    account.run(*command, "out")
    assert files_in(account.home / "out") == FILES

    # What has moved into a folder that cannot be read is not known to be lost.
    (new,) = (path for path in copy.glob("?" * 32) if path.is_dir())
    new.chmod(0)
    said = account.run(*command, "some", code=7).stdout
    assert "denied: /moved: you may not read it in the copy" in said


def test_either_record_will_do(scene):
    live, own = scene.copy / RECORD, scene.own / RECORD
    record = live.read_bytes()
    live.unlink()
    assert scene.decrypt(code=0) == ([], {})
    live.write_bytes(record[: len(record) // 2])
    assert scene.decrypt(code=0) == ([], {})
    own.write_bytes(b"spoilt")
    assert "the live one cannot stand in" in scene.refusal()
    live.write_bytes(record)
    finding = f"damaged: /: the snapshot's {RECORD} cannot be used, so the live one stands in"
    assert scene.decrypt() == ([finding], {})


def test_later_keys_and_keys_that_a_rollback_has_undone(volume, mounted, scratch):
    slots, key = Slots(volume, scratch), volume.recovery_file
    fill(mounted)
    take(mounted, "old")
    change(mounted)
    slots.rotate()
    slots.add("bob")
    rtnfs("rekey", mounted)
    take(mounted, "foreign")
    later = files_in(mounted.path)
    mounted.unmount()

    def as_bob(name, code):
        options = ["--identity", slots.identities["bob"], "--volume-id", slots.volume_id]
        out = Path(tempfile.mkdtemp(dir=scratch))
        rtnfs("decrypt", volume.stored, out, "--snapshot", name, *options, code=code)
        return files_in(out)

    assert as_bob("old", code=0) == FILES
    as_root("rollback", volume, "old", "--yes")
    assert as_bob("foreign", code=0) == later
    assert as_bob("old", code=3) == {}

    # The epoch that begins now has the same number as the foreign one's, and other keys.
    ledger("accept", volume, mounted.state, "--yes")
    slots.add("bob")
    mounted.start()
    assert not listed(mounted)["foreign"]["readable"]
    assert as_bob("foreign", code=3) == {}
    assert decrypt(volume.stored, scratch / "out", key, "--snapshot", "foreign") == []
    assert files_in(scratch / "out") == later


@pytest.mark.local_disk
def test_a_crash_that_has_cost_a_snapshot_a_write_is_told_of(
    private_server, make_volume, mount, scratch
):
    volume = make_volume(server=private_server)
    mounted, key = mount(volume), volume.recovery_file

    def write(name, data):
        with (mounted / name).open("ab") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())

    write("behind", b"first")
    write("later", b"first")
    mounted.rtnfs("sync", mounted)
    old = stored_root(volume) / "behind"
    body = old.body.read_bytes()
    write("behind", b", second")
    take(mounted, "old")
    write("later", b", second")
    mounted.unmount()
    private_server.kill()
    old.body.write_bytes(body)  # as a power cut leaves it
    os.setxattr(old.body, HEADER_XATTR, old.header)

    options = ["--passfile", key, "--snapshot", "old"]
    said = rtnfs("decrypt", volume.stored, scratch / "first", *options, code=6)
    assert said.stdout.splitlines()[:-1] == [
        "outdated: /behind: the server's log has a later state"
    ]
    assert "start and stop that" in said.stderr
    private_server.start()
    private_server.stop()
    assert decrypt(volume.stored, scratch / "out", key, "--snapshot", "old") == []
    assert files_in(scratch / "out") == {"behind": b"first, second", "later": b"first"}


def test_a_damaged_pack_costs_only_its_own_blocks(scene):
    (pack,) = scene.history.glob("blocks-*")
    ((slot,),) = scene.sql("SELECT slot FROM places WHERE chunk = 1")
    overwrite(pack, slot * BLOCK, b"spoilt")
    assert scene.decrypt() == (
        [f"damaged: /overwritten: bytes {70 * BLOCK}-{71 * BLOCK - 1} are lost"],
        {
            "overwritten": None,
            "overwritten.damaged": NOISE[: 70 * BLOCK] + bytes(BLOCK) + NOISE[71 * BLOCK :],
        },
    )

    # The root's names are in there too, so all is found by its stored name.
    pack.unlink()
    os.mkfifo(pack)
    findings, others = scene.decrypt()
    assert findings[0] == "damaged: /: some of the names in it are lost"
    assert {b"same", b"deleted", b"leaf", b"gone"} < set(others.values())


def test_a_file_that_is_no_longer_kept_is_listed(scene):
    shutil.rmtree(scene.history / "kept")
    findings, others = scene.decrypt()
    assert sorted(findings) == [
        "damaged: /deleted: bytes 0-6 are lost",
        "damaged: /removed/inner/leaf: bytes 0-3 are lost",
    ]
    assert others["deleted.damaged"] == bytes(7)


def test_a_snapshot_is_held_to_its_own_published_ledger(scene):
    # Then the file shows as it is now.
    changed = "SELECT object FROM places WHERE chunk = 1"
    scene.sql(f"DELETE FROM states WHERE object IN ({changed})")
    scene.sql(f"DELETE FROM places WHERE object IN ({changed})")
    (finding,), others = scene.decrypt()
    assert finding.startswith("outdated: /overwritten: its writer had read a published ledger")
    assert others["overwritten"].endswith(b"more")
    assert scene.decrypt("--no-ledger", code=0) == ([], others)

    overwrite(scene.own / INDEX, 100, b"spoilt")
    assert scene.decrypt() == (["damaged: /: the published ledger fails verification"], others)
    os.setxattr(scene.copy, "user.rtnfs.history.damaged", b"yes")
    (finding,), _ = scene.decrypt("--no-ledger")
    assert "any file may be in a later state" in finding


def test_damage_to_any_page_of_the_catalog_is_harmless_or_told_of(scene):
    _, size = scene.page_of("names")
    sound, told = scene.catalog.read_bytes(), set()
    for offset in range(0, len(sound), size):
        scene.catalog.write_bytes(sound[:offset] + b"\xff" * size + sound[offset + size :])
        out = scene.new_folder()
        options = ["--passfile", scene.key, "--snapshot", "old"]
        said = rtnfs("decrypt", scene.copy, out, *options, code=None)
        files = files_in(out)
        assert (said.returncode, len(said.stderr.splitlines())) in [(0, 0), (6, 1)]
        assert all(files[name] == FILES[name] for name in files.keys() & FILES)
        assert said.returncode or files == FILES
        told.add(said.stdout + said.stderr)
    for words in ("catalog is damaged or missing", "since the catalog of snapshots is damaged"):
        assert any(words in each for each in told)


def test_a_catalog_that_leads_in_a_circle_is_followed_once(scene):
    # With no header, each directory has all that it holds rescued.
    scene.sql("UPDATE states SET header = x'' WHERE object IN (SELECT directory FROM names)")
    scene.sql(
        "INSERT OR IGNORE INTO names SELECT directory, printf('%032x', other), until,"
        " 0, 0, other, 0, 1 FROM names, (SELECT directory AS other FROM names)"
    )
    findings, others = scene.decrypt()
    assert any(line.endswith("the snapshot has it in another place too") for line in findings)
    assert list(others.values()).count(b"gone") == 1


def plant_endless_rows(scene):
    """Put ten levels of pages above the table's rows, in each of which all children are one."""
    scene.sql("UPDATE snapshots SET name = NULL")
    offset, size = scene.page_of("snapshots")
    data = bytearray(scene.catalog.read_bytes())
    page = data[offset : offset + size]
    for _ in range(10):
        data += page
        child, count = len(data) // size, 100
        starts = range(size - 5 * count, size, 5)
        head = struct.pack(f">BHHHBI{count}H", 5, 0, count, starts[0], 0, child, *starts)
        page = head.ljust(starts[0], b"\0") + struct.pack(">IB", child, 1) * count
    data[offset : offset + size] = page
    data[28:32] = struct.pack(">I", len(data) // size)
    scene.catalog.write_bytes(data)


def replace(path, make):
    path.unlink()
    make(path)


PLANTED = {
    "endless rows": plant_endless_rows,
    "no index": lambda scene: scene.sql("DROP INDEX places_of"),
    "a formula": lambda scene: scene.sql("ALTER TABLE states ADD slow AS (hex(header))"),
    "a bad kind": lambda scene: scene.sql("UPDATE snapshots SET kind = 99"),
    "empty": lambda scene: replace(scene.catalog, Path.touch),
    "a FIFO": lambda scene: replace(scene.catalog, os.mkfifo),
    "a FIFO as its log": lambda scene: replace(scene.history / "catalog-wal", os.mkfifo),
    "a FIFO as a journal": lambda scene: os.mkfifo(scene.history / "catalog-journal"),
}


@pytest.mark.parametrize("what", PLANTED)
def test_a_planted_catalog_is_refused_and_left_alone(scene, what):
    PLANTED[what](scene)
    before = snapshot(scene.history)
    assert "catalog is damaged or missing" in scene.refusal(name="other")
    assert snapshot(scene.history) == before


@pytest.mark.long
def test_deep_trees_that_have_been_moved_and_removed_need_few_descriptors(volume, mounted, scratch):
    for name in ("moved", "removed"):
        (mounted / name).mkdir()
        with bottom(mounted / name, make=True) as last:
            Path(last, "folder").mkdir()
            Path(last, "folder/file").write_text(name)
            Path(last, "z").write_text("after")
    take(mounted, "old")
    with bottom(mounted / "moved") as one, bottom(mounted / "removed") as other:
        Path(one, "folder").rename(mounted / "up")
        Path(other, "folder").rename(Path(one, "folder"))
    run("rm", "-r", mounted / "removed")
    mounted.unmount()
    options = ["--passfile", volume.recovery_file, "--snapshot", "old"]
    rtnfs(
        *("decrypt", volume.stored, scratch / "out", *options),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128)),
    )
    for name in ("moved", "removed"):
        with bottom(scratch / "out" / name) as last:
            assert files_in(Path(last)) == {"folder/file": name.encode(), "z": b"after"}


@pytest.mark.long
def test_a_repair_shows_only_in_later_snapshots(volume, mounted, scratch):
    fill(mounted)
    take(mounted, "old")
    (mounted / "new").write_text("new")
    mounted.unmount()
    spoil(stored_root(volume) / "new", 0)
    repair(volume)
    mounted.start()
    take(mounted, "later")
    mounted.unmount()
    rtnfs("verify", volume.share, "--discard", *volume.quick_access())
    key = volume.recovery_file
    assert decrypt(volume.stored, scratch / "old", key, "--snapshot", "old") == []
    assert files_in(scratch / "old") == FILES
    assert decrypt(volume.stored, scratch / "later", key, "--snapshot", "later") == [
        "ignored: /: the copy also has 1 damaged originals that a repair has kept"
    ]
