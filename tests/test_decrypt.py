"""rtnfs decrypt and the second reader, on copies of a volume that are whole."""

import os
import stat
import struct

import pytest

from support.commands import RTNFS, refusal, rtnfs, run
from support.copies import bottom, decrypt, sample_volume, second_reader
from support.slots import Slots
from support.trees import acl_with_reader, differences, random_tree, snapshot

MIB = 1 << 20
NET_RAW = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)  # as setcap writes cap_net_raw=ep
ACCESS_ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"


def fill(root, count):
    for name in ("tree", "root only", "many"):
        (root / name).mkdir()
    random_tree(root / "tree", 7, count)
    with (root / "tree/sparse").open("wb") as file:
        file.write(os.urandom(MIB + 5))
        file.seek(9 * MIB)
        file.write(b"far")
    os.setxattr(root / "tree/sparse", "user.read-only", b"after the ACL")
    os.setxattr(root / "tree/sparse", ACCESS_ACL, acl_with_reader(1234, owner_bits=4))
    os.utime(root / "tree/sparse", ns=(1_234_567_891, 9_876_543_219))
    os.setxattr(root / "tree", DEFAULT_ACL, acl_with_reader(1234, owner_bits=7))
    os.mknod(root / "root only/device", stat.S_IFCHR | 0o600, os.makedev(240, 70000))
    (root / "root only/program").touch()
    os.chown(root / "root only/program", 1000, 50)
    (root / "root only/program").chmod(0o6755)
    (root / "root only/capable").touch()
    os.setxattr(root / "root only/capable", "security.capability", NET_RAW)
    (root / "many").chmod(0o2755)
    for number in range(35):  # several buckets
        (root / "many" / f"{number:0250}").touch()
    root.chmod(0o751)


@pytest.fixture(scope="module")
def sample(session_server, scratch_root, long):
    """A Volume, with the snapshot that a mount `showed` and a `copy` of what is stored."""
    with sample_volume(session_server, scratch_root) as (volume, mount, folder):
        fill(mount.path, 2000 if long else 64)
        mount.remount()
        volume.showed, volume.top = snapshot(mount), mount.path.stat()
    volume.copy = folder / "copy"
    run("cp", "-a", volume.stored, volume.copy)
    return volume


def below(found, top):
    """Give the part of a snapshot that lies under one of the root's directories."""
    return {
        path[len(top) :]: facts | {"same as": facts["same as"][len(top) :]}
        for path, facts in found.items()
        if path.startswith(top + b"/")
    }


@pytest.mark.parametrize("key", ["passfile", "recovery_file"])
@pytest.mark.parametrize("reader", ["rtnfs", "python"])
def test_a_random_tree_is_reproduced_exactly(sample, scratch, reader, key):
    out = scratch / "out"
    if reader == "rtnfs":
        assert decrypt(sample.copy, out, getattr(sample, key), "--suid") == []
    else:
        second_reader(sample.copy, out, "--passfile", getattr(sample, key), "--suid")
    sparse, top = (out / "tree/sparse").stat(), out.stat()
    assert sparse.st_atime_ns == 1_234_567_891
    assert sparse.st_blocks * 512 < 2 * MIB
    assert (top.st_mode, top.st_mtime_ns) == (sample.top.st_mode, sample.top.st_mtime_ns)
    assert not differences(snapshot(out), sample.showed)


def without_privileges(found):
    """Give a snapshot of the sample as it is with nothing that gives a privilege."""
    found = {path: dict(facts) for path, facts in found.items() if path != b"/root only/device"}
    found[b"/root only/program"]["mode"] = "0o100755"
    found[b"/root only/capable"]["xattrs"] = {}
    return found


def test_root_writes_nothing_that_gives_a_privilege_unless_asked(sample, scratch):
    assert sorted(decrypt(sample.copy, scratch / "rtnfs", sample.recovery_file)) == [
        "needs --suid: /root only/capable: the xattr security.capability",
        "needs --suid: /root only/device: the device file",
        "needs --suid: /root only/program: its set-id bits",
    ]
    second_reader(sample.copy, scratch / "python", "--passfile", sample.recovery_file)
    for out in ("rtnfs", "python"):
        assert not differences(snapshot(scratch / out), without_privileges(sample.showed))


def test_what_this_machine_has_seen_later_is_listed(volume, mounted, scratch, monkeypatch):
    for name in ("changed", "same"):
        (mounted / name).write_text("old")
    run("cp", "-a", volume.stored, old := scratch / "old")
    (mounted / "changed").write_text("new")
    key = volume.recovery_file
    assert decrypt(old, scratch / "elsewhere", key) == []

    monkeypatch.setenv("XDG_STATE_HOME", str(mounted.state))
    outdated = "outdated: {}: this machine has seen a later state of {}".format
    assert decrypt(volume.stored, scratch / "newest", key) == []
    assert decrypt(old, scratch / "listed", key, code=6) == [outdated("/changed", "it")]
    assert (scratch / "listed/changed").read_text() == "old"
    assert decrypt(old, scratch / "meant", key, "--no-ledger") == []

    (mounted / "added").touch()
    mounted.unmount()
    Slots(volume, scratch).rotate()
    assert decrypt(old, scratch / "more", key, code=6) == [
        outdated("/", "the volume record"),
        outdated("/", "it"),
        outdated("/changed", "it"),
    ]
    line = refusal("decrypt", old, scratch / "none", "--passfile", key, "--path", "added", code=6)
    assert "/ is out of date" in line

    (database,) = mounted.state.glob("rtnfs/ledgers/*/ledger.db")
    database.write_bytes(b"spoilt")
    (finding,) = decrypt(volume.stored, scratch / "unchecked", key, code=1)
    assert finding.startswith("unreadable: /: its age is not checked: the ledger at")
    assert (scratch / "unchecked/changed").read_text() == "new"


def test_an_ordinary_user_gets_all_that_needs_no_root(sample, make_account):
    account = make_account()
    run("cp", "-a", sample.copy, account.home / "copy")
    command = [account.rtnfs, "decrypt", "copy", "--passfile"]
    command.append(account.own_copy(sample.recovery_file))
    assert "may not read copy" in account.run(*command, "first", code=7).stderr
    run("chown", account.uid, account.home / "copy", account.home / "copy/rtnfs.dir")
    result = account.run(*command, "first", code=7)
    assert "denied: /tree/" in result.stdout
    assert all(
        line.startswith("denied: ") for line in result.stdout.splitlines()[:-1] if "/tree" in line
    )
    assert "chown -R" in result.stderr

    run("chown", "-R", account.uid, account.home / "copy")
    assert sorted(account.run(*command, "out").stdout.splitlines()[:-1]) == [
        "needs root: /root only/capable: the xattr security.capability",
        "needs root: /root only/device: the device file",
        "needs root: /root only/program: its set-id bits",
    ]
    expected = {
        path: facts | {"owner": (account.uid, account.gid)} for path, facts in sample.showed.items()
    }
    assert not differences(snapshot(account.home / "out"), without_privileges(expected))


def test_one_subtree_or_one_file(sample, scratch):
    key = sample.recovery_file
    (scratch / "tree").mkdir()
    os.setxattr(scratch / "tree", DEFAULT_ACL, acl_with_reader(99, owner_bits=7))
    decrypt(sample.copy, scratch / "tree", key, "--path", "./tree/")
    assert not differences(snapshot(scratch / "tree"), below(sample.showed, b"/tree"))
    decrypt(sample.copy, scratch / "file", key, "--path", "/tree/sparse")
    assert snapshot(scratch / "file") == {b"/sparse": below(sample.showed, b"/tree")[b"/sparse"]}
    for path in ("absent", "tree/sparse/more", "../tree"):
        arguments = [sample.copy, scratch / "none", "--passfile", key, "--path", path]
        assert f"has no {path}" in refusal("decrypt", *arguments)
    assert not (scratch / "none").exists()


def test_progress_is_shown(sample, scratch):
    arguments = [sample.copy, scratch / "out", "--passfile", sample.recovery_file, "--progress"]
    assert "directories" in rtnfs("decrypt", *arguments, "--path", "root only").stderr


def test_refusals_write_nothing(sample, scratch):
    def refused(stored, *options, out=scratch / "out", key=sample.recovery_file, code=1):
        before = snapshot(scratch)
        line = refusal("decrypt", stored, out, "--passfile", key, *options, code=code)
        assert snapshot(scratch) == before
        return line

    (scratch / "full").mkdir()
    (scratch / "full/tree").write_text("mine")
    (scratch / "dangling").symlink_to("elsewhere")
    for name in ("full", "full/tree", "dangling"):
        assert "new or empty folder" in refused(sample.copy, out=scratch / name)
    assert "export/NAME" in refused(sample.copy.parent)
    assert "--volume-id" in refused(sample.copy, "--volume-id", "00" * 32, code=6)
    assert "no log" in refused(sample.copy, "--log", sample.passfile)
    refused(sample.copy, key=scratch / "full/tree", code=3)

    run("cp", "-r", sample.copy, scratch / "bare")
    line = refused(scratch / "bare")
    assert all(words in line for words in ("without xattrs", "cp -a", " -X", "--xattrs"))

    run("cp", "-a", sample.copy, scratch / "newer")
    record = scratch / "newer/rtnfs.volume"
    record.write_bytes(b"RTNFSVOL\0\2" + record.read_bytes()[10:])
    assert "version" in refused(scratch / "newer")
    os.truncate(record, 5 * MIB)
    assert "version" in refused(scratch / "newer")
    record.write_bytes(b"RTNFSVOL\0\1" + record.read_bytes()[10:])
    assert "no volume record" in refused(scratch / "newer", code=6)
    record.unlink()
    os.mkfifo(record)
    assert "no volume record" in refused(scratch / "newer", code=6)


def test_what_the_destination_refuses_is_listed(sample, scratch):
    arguments = [sample.copy, scratch / "out", "--passfile", sample.recovery_file, "--suid"]
    result = run("prlimit", f"--fsize={4 * MIB}", RTNFS, "decrypt", *arguments, code=1)
    assert result.stdout.splitlines()[:-1] == ["not kept: /tree/sparse: its end: File too large"]
    assert not (scratch / "out/tree/sparse").exists()
    assert (scratch / "out/tree/sparse.partial").stat().st_size > MIB


def test_a_full_destination_has_no_half_file_under_its_name(sample, scratch, cleanup):
    run("mount", "-t", "tmpfs", "-o", "size=512k", "tmpfs", scratch)
    cleanup.callback(run, "umount", "--lazy", scratch)
    arguments = [sample.copy, scratch, "--passfile", sample.recovery_file, "--path", "tree/sparse"]
    assert "stopped at /tree/sparse: No space" in refusal("decrypt", *arguments)
    assert [name[:16] for name in os.listdir(scratch)] == ["rtnfs-unfinished"]


def test_a_deep_tree_with_few_descriptors_and_a_vast_sparse_file(make_volume, mount, scratch, vast):
    volume = make_volume("--suite", "aes128")
    mounted = mount(volume)
    with (mounted / "vast").open("wb") as file:
        file.seek(vast)
        file.write(b"end")
    with bottom(mounted, make=True) as deep:
        os.link(mounted / "vast", f"{deep}/again")
    mounted.unmount()
    key = ["--passfile", volume.recovery_file]
    run("prlimit", "--nofile=100", RTNFS, "decrypt", volume.stored, scratch / "rtnfs", *key)
    second_reader(volume.stored, scratch / "python", *key)
    for out in (scratch / "rtnfs", scratch / "python"):
        with bottom(out) as deep, open(f"{deep}/again", "rb") as file:
            assert (out / "vast").samefile(f"{deep}/again")
            assert os.pread(file.fileno(), 9, vast - 1) == b"\0end"
