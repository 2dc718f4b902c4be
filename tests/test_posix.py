"""The corners of POSIX, as a user who is not root."""

import itertools
import mmap
import os
import socket
import stat
import struct
import subprocess
from pathlib import Path

import pytest

from support.commands import rtnfs, run
from support.stored import stored_root
from support.trees import RENAME_NOREPLACE, RENAME_WHITEOUT, error_of, rename_with, snapshot
from support.waiting import wait_until

ACCESS_ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"
LONG_AGO_NS = 1_234_567_890_123_456_789


def acl(owner, group, others, named_user=None):
    """Make an ACL in the xattr form. With a (uid, bits) pair, `group` is also the mask."""
    rules = [(1, owner, -1), (4, group, -1), (32, others, -1)]
    if named_user:
        rules += [(2, named_user[1], named_user[0]), (16, group, -1)]
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *rule) for rule in sorted(rules))


def mode_of(path):
    return stat.S_IMODE(os.lstat(path).st_mode)


@pytest.fixture
def users_mount(volume, mount, make_account):
    return mount(volume, account=make_account())


@pytest.fixture
def as_user(users_mount):
    """as_user(*steps) runs each step in the mount as its user, with a remount between them."""

    def enter(step):
        os.chdir(users_mount)
        step()

    def run_all(*steps):
        for number, step in enumerate(steps):
            if number:
                users_mount.remount()
            users_mount.account.call(enter, step)

    return run_all


def test_names_are_bytes(as_user):
    every_byte = bytes(b for b in range(1, 256) if b != ord("/"))
    names = [every_byte + b"x", b"\xff" * 255, b"caf\xc3\xa9", b"cafe\xcc\x81", b"A", b"a", b"..."]
    names += [b"rtnfs.dir", b"rtnfs.volume", b" ", b"\n"]
    target = every_byte * 16 + b"/" * 31

    def write():
        for name in names:
            with open(name, "wb") as file:
                file.write(name)
        os.symlink(target, "link")
        assert error_of(open, b"x" * 256, "w") == "ENAMETOOLONG"
        assert error_of(os.rename, "link", b"x" * 256) == "ENAMETOOLONG"
        assert error_of(os.symlink, target + b"x", "longer") == "ENAMETOOLONG"

    def read():
        assert sorted(os.listdir(b".")) == sorted([*names, b"link"])
        for name in names:
            with open(name, "rb") as file:
                assert file.read() == name
        assert os.readlink(b"link") == target
        assert os.lstat("link").st_size == 4095
        assert os.statvfs(".").f_namemax == 255

    as_user(write, read)


def test_modes_bind_the_owner_but_never_the_bookkeeping(as_user):
    def write():
        with open(os.open("born read-only", os.O_RDWR | os.O_CREAT, 0o444), "wb") as file:
            file.write(b"x" * 10000)
            file.truncate(5000)
        os.close(os.open("write-only", os.O_WRONLY | os.O_CREAT, 0o200))
        os.close(os.open("no bits", os.O_WRONLY | os.O_CREAT, 0))
        for name in ("read-only", "search-only", "drop box", "empty"):
            os.mkdir(name)
        for name, mode in (("read-only", 0o555), ("search-only", 0o100), ("drop box", 0o300)):
            Path(name, "child").write_text("inside")
            os.chmod(name, mode)
        os.chmod("empty", 0)

    def use():
        assert Path("born read-only").read_bytes() == b"x" * 5000
        assert error_of(open, "born read-only", "a") == "EACCES"
        assert error_of(os.truncate, "born read-only", 0) == "EACCES"
        assert error_of(os.setxattr, "born read-only", "user.a", b"") == "EACCES"
        assert not os.access("born read-only", os.W_OK)
        for text in ("part of a block, ", "and more"):
            with open("write-only", "a") as file:
                file.write(text)
        assert error_of(open, "write-only") == "EACCES"
        os.chmod("write-only", 0o600)
        assert Path("write-only").read_text() == "part of a block, and more"
        os.link("no bits", "other name")
        os.rename("no bits", "drop box/moved")
        os.unlink("other name")

        Path("read-only/child").write_text("changed")
        os.chmod("read-only/child", 0o400)
        assert error_of(os.mkdir, "read-only/new") == "EACCES"
        assert error_of(os.unlink, "read-only/child") == "EACCES"
        assert error_of(os.rename, "read-only", "drop box/moved too") == "EACCES"
        os.rename("read-only", "renamed")
        assert Path("search-only/child").read_text() == "inside"
        assert error_of(os.listdir, "search-only") == "EACCES"
        assert error_of(os.stat, "empty/anything") == "EACCES"
        os.rmdir("empty")

    as_user(write, use)


@pytest.mark.parametrize("fate", ["renamed", "replaced", "truncated", "unlinked"])
def test_a_descriptor_outlives_what_happens_to_its_file(as_user, fate):
    def step():
        os.mkdir("folder")
        fd = os.open("folder/file", os.O_RDWR | os.O_CREAT)
        os.write(fd, b"a" * 200_000)
        if fate == "renamed":
            os.rename("folder/file", "elsewhere")
        elif fate == "replaced":
            Path("new").write_text("new")
            os.rename("new", "folder/file")
            assert Path("folder/file").read_text() == "new"
        elif fate == "truncated":
            os.truncate("folder/file", 100_000)
        if fate != "renamed":
            os.unlink("folder/file")
        os.rmdir("folder")

        os.pwrite(fd, b"b" * 10, 99_995)
        os.fsync(fd)
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(fd, 20, 99_985) == b"a" * 10 + b"b" * 10
        os.ftruncate(fd, 5000)
        os.posix_fallocate(fd, 0, 8192)
        os.fchmod(fd, 0o640)
        os.fchown(fd, -1, os.getgid())
        os.setxattr(fd, "user.large", b"x" * 9000)
        os.utime(fd, ns=(1, 2))
        os.lockf(fd, os.F_LOCK, 0)
        assert os.getxattr(fd, "user.large") == b"x" * 9000
        assert os.lseek(fd, 0, os.SEEK_DATA) == 0
        assert mmap.mmap(fd, 0)[4999:5001] == b"a\0"
        assert Path(f"/proc/self/fd/{fd}").read_bytes() == b"a" * 5000 + bytes(3192)
        status = os.fstat(fd)
        assert (status.st_size, status.st_mtime_ns, status.st_mode) == (8192, 2, 0o100640)
        assert status.st_nlink == (fate == "renamed")
        assert os.listdir() == ["elsewhere"] * (fate == "renamed")

    as_user(step)


def test_a_removed_directory_that_is_still_open_is_empty(as_user):
    def step():
        os.mkdir("folder")
        fd = os.open("folder", os.O_RDONLY)
        os.rmdir("folder")
        assert os.fstat(fd).st_nlink == 0
        assert os.listdir(fd) == []
        assert error_of(os.mkdir, "child", dir_fd=fd) == "ENOENT"

    as_user(step)


def test_buffered_data_never_lands_late(as_user):
    def write():
        with open("by descriptor", "wb", buffering=0) as file:
            file.write(b"data")
            os.utime(file.fileno(), ns=(5, LONG_AGO_NS))
        with open("by name", "wb", buffering=0) as file:
            file.write(b"data" * 2**20)
            os.utime("by name", ns=(5, LONG_AGO_NS))
            assert os.stat("by name").st_mtime_ns == LONG_AGO_NS
        with open("mapped", "w+b", buffering=0) as file:
            file.write(b"....")
            with mmap.mmap(file.fileno(), 4) as view:
                view[:] = b"data"
                os.utime("mapped", ns=(5, LONG_AGO_NS))
        with open("replaced", "wb", buffering=0) as file:
            file.write(b"old, and still buffered")
            Path("new").write_text("data")
            os.utime("new", ns=(5, LONG_AGO_NS))
            os.rename("new", "replaced")
            file.write(b"more")

    def read():
        for name in ("by descriptor", "by name", "mapped", "replaced"):
            assert Path(name).read_bytes()[:4] == b"data"
            assert (os.stat(name).st_atime_ns, os.stat(name).st_mtime_ns) == (5, LONG_AGO_NS), name

    as_user(write, read)


def test_a_mapped_write_after_a_time_was_set_moves_it(as_user):
    def step():
        with open("file", "w+b", buffering=0) as file:
            file.write(b"....")
            with mmap.mmap(file.fileno(), 4) as view:
                view[:2] = b"ab"
                os.utime("file", ns=(1, 1))
                view[2:] = b"cd"
                view.flush()
        assert os.stat("file").st_mtime_ns > LONG_AGO_NS

    as_user(step)


@pytest.mark.parametrize("how", ["a", "r+"])
def test_writing_takes_away_capabilities(mounted, how):
    (mounted / "program").touch()
    os.setxattr(mounted / "program", "security.capability", struct.pack("<5I", 2 << 24, 1, 0, 0, 0))
    with open(mounted / "program", how) as file:
        file.write("changed")
    assert os.listxattr(mounted / "program") == []


def test_times_never_move_on_their_own(as_user, users_mount):
    note = users_mount.account.home / "times"

    def times():
        status = os.stat("file")
        return repr((status.st_atime_ns, status.st_mtime_ns, status.st_ctime_ns))

    def write():
        with open("file", "wb", buffering=0) as file:
            file.write(b"data")
            note.write_text(times())
            os.fsync(file.fileno())
        read()

    def read():
        assert Path("file").read_bytes() == b"data"
        open("file", "r+").close()
        assert times() == note.read_text()

    as_user(write, read)


def test_a_listing_stays_correct_while_its_directory_changes(as_user):
    def step():
        lasting = {f"lasting {i:0200}" for i in range(150)}
        for name in lasting:
            os.mknod(name)
        seen = []
        for entry in os.scandir():
            seen.append(entry.name)
            if entry.name in lasting:  # enough new names to split every bucket
                os.mknod(f"new {len(seen):0200}")
                os.link(entry.name, f"link {len(seen):0200}")
                os.unlink(entry.name)
        assert len(seen) == len(set(seen))
        assert lasting <= set(seen)
        assert len(os.listdir()) == 2 * len(lasting)

    as_user(step)


def test_links_special_files_and_inode_numbers_last(as_user, users_mount):
    note = users_mount.account.home / "inodes"

    def inodes():
        found = {entry.name: entry.inode() for entry in os.scandir()}
        assert found == {name: os.lstat(name).st_ino for name in found}
        return found

    def write():
        Path("file").write_text("one")
        os.link("file", "twin")
        Path("twin").write_text("two")
        os.mkfifo("fifo")
        os.mkdir("folder")
        os.chmod("folder", 0o3775)
        os.chmod("file", 0o6755)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind("socket")
            listener.listen()
            socket.socket(socket.AF_UNIX).connect("socket")
        os.utime("fifo", ns=(-LONG_AGO_NS, 7 * LONG_AGO_NS))
        assert error_of(os.link, "folder", "alias") == "EPERM"
        assert error_of(os.open, "file", os.O_CREAT | os.O_EXCL) == "EEXIST"
        assert error_of(rename_with, RENAME_NOREPLACE, "fifo", "file") == "EEXIST"
        assert error_of(rename_with, RENAME_WHITEOUT, "fifo", "file") == "EINVAL"
        rename_with(RENAME_NOREPLACE, "fifo", "pipe")
        note.write_text(repr(sorted(inodes().items())))

    def read():
        assert repr(sorted(inodes().items())) == note.read_text()
        assert len(set(inodes().values())) == 4
        assert (Path("file").read_text(), os.stat("file").st_nlink) == ("two", 2)
        assert stat.S_ISSOCK(os.stat("socket").st_mode)
        pipe = os.stat("pipe")
        assert (pipe.st_atime_ns, pipe.st_mtime_ns) == (-LONG_AGO_NS, 7 * LONG_AGO_NS)
        ends = os.open("pipe", os.O_RDWR)
        os.write(ends, b"through")
        assert os.read(ends, 10) == b"through"
        os.mkdir("folder/child")
        assert (mode_of("folder"), mode_of("folder/child")) == (0o3775, 0o2755)
        assert os.stat("folder").st_nlink == 3
        for how in ("a", "r+"):
            os.chmod("file", 0o6755)
            with open("file", how) as file:
                file.write("x")
            assert mode_of("twin") == 0o755

    as_user(write, read)


def test_xattrs_of_every_size_stay_with_a_file_that_grows_and_shrinks(as_user, volume):
    values = {f"user.{size}": os.urandom(size) for size in (0, 1, 3000, 65536)}
    values["user." + "n" * 250] = b"the longest name"

    def check():
        for path in ("file", "folder"):
            assert {name: os.getxattr(path, name) for name in os.listxattr(path)} == values

    def write():
        Path("file").touch()
        os.mkdir("folder")
        for name, value in values.items():
            os.setxattr("file", name, value, os.XATTR_CREATE)
            os.setxattr("folder", name, value)
        assert error_of(os.setxattr, "file", "user.1", b"", os.XATTR_CREATE) == "EEXIST"
        assert error_of(os.setxattr, "file", "user.new", b"", os.XATTR_REPLACE) == "ENODATA"
        assert error_of(os.removexattr, "file", "user.new") == "ENODATA"
        assert error_of(os.setxattr, "file", "user.new", bytes(65537)) == "E2BIG"
        assert error_of(os.setxattr, "file", "other.name", b"") == "ENOTSUP"
        for name in ("user.a", "user.b"):
            os.setxattr("file", name, bytes(65536))
        assert error_of(os.setxattr, "file", "user.c", bytes(65536)) == "ENOSPC"
        for name in ("user.a", "user.b"):
            os.removexattr("file", name)

    def grow():
        Path("file").write_bytes(b"d" * 600_000)
        os.truncate("file", 5000)
        os.truncate("file", 30_000)
        for i in range(40):
            os.mknod(f"folder/{i:0250}")

    def read():
        check()
        assert Path("file").read_bytes() == b"d" * 5000 + bytes(25_000)
        assert len(os.listdir("folder")) == 40

    as_user(write, grow, read)
    assert (stored_root(volume) / "file").xattrs() == values


def exercise_acls():
    os.mkdir("shared")
    os.setxattr("shared", DEFAULT_ACL, acl(7, 7, 5, (4242, 6)))
    os.umask(0o077)
    Path("shared/inherits").touch()
    os.mkdir("shared/nested")
    os.symlink("x", "shared/link")
    Path("shared/narrowed").touch()
    os.chmod("shared/narrowed", 0o640)
    for name, value in (("set", acl(6, 5, 0, (4242, 4))), ("minimal", acl(7, 4, 1))):
        Path(name).touch()
        os.setxattr(name, ACCESS_ACL, value)
    os.mkdir("removed")
    os.setxattr("removed", DEFAULT_ACL, acl(7, 5, 0))
    Path("removed/file").touch()
    os.removexattr("removed", DEFAULT_ACL)


def test_acls_behave_as_on_a_local_disk(as_user, users_mount):
    local = users_mount.account.home / "local"

    def write():
        exercise_acls()
        os.umask(0o022)
        local.mkdir()
        os.chdir(local)
        exercise_acls()

    def read():
        assert ACCESS_ACL in os.listxattr("shared/inherits")
        assert snapshot(".", times=False) == snapshot(local, times=False)

    as_user(write, read)


@pytest.mark.parametrize(
    "command",
    [
        "fallocate -l 9000 file",
        "fallocate --punch-hole -l 100 file",
        "truncate -s 5 file",
        "echo 1<>file",
        "echo >>file",
        "echo >file",
    ],
)
def test_every_change_of_contents_drops_set_id_bits_as_on_a_local_disk(
    volume, mount, scratch, command
):
    shared = mount(volume, options="allow_other,suid")
    for mode, group in itertools.product((0o6666, 0o2666, 0o2676, 0o6777), (0, 61001)):
        modes = []
        for folder in (scratch, shared.path):
            (folder / "file").write_bytes(b"x" * 5000)
            os.chown(folder / "file", 0, group)
            (folder / "file").chmod(mode)
            run("sh", "-c", command, cwd=folder, user=61001, group=61001, extra_groups=[])
            modes.append(oct(mode_of(folder / "file")))
        assert modes[1] == modes[0], (oct(mode), group)


def test_allow_other_keeps_local_users_apart(volume, mount, make_account):
    account = make_account()
    shared = mount(volume, options="allow_other")
    for name in ("private", "granted"):
        (shared / name).write_text("secret")
        (shared / name).chmod(0o600)
    os.setxattr(shared / "granted", ACCESS_ACL, acl(6, 4, 0, (account.uid, 4)))

    def as_other(*command):
        options = {"user": account.uid, "group": account.gid, "extra_groups": []}
        return subprocess.run(command, cwd=shared, timeout=30, check=False, **options).returncode

    assert as_other("cat", "granted") == 0
    assert as_other("cat", "private") == as_other("touch", "new") == 1
    shared.path.chmod(0o1777)
    assert as_other("touch", "new") == 0
    assert (shared / "new").stat().st_uid == account.uid
    assert as_other("rm", "-f", "private") == 1


def test_owners_are_numbers_to_root_and_their_own_to_users(volume, mount, users_mount, as_user):
    uid = users_mount.account.uid
    rtnfs("key", "role", volume.share, "alice", "member", *volume.quick_access())
    roots, bobs = mount(volume), mount(volume, "bob")
    roots.path.chmod(0o777)
    (roots / "kept").write_text("")
    os.chown(roots / "kept", 1234, 5678)
    os.mknod(roots / "device", stat.S_IFCHR | 0o600, os.makedev(1, 300))
    (bobs / "bobs").write_text("bob's")
    os.chown(bobs / "bobs", uid, uid)
    roots.remount()
    assert (os.stat(roots / "kept").st_uid, os.stat(roots / "kept").st_gid) == (1234, 5678)
    assert os.stat(roots / "device").st_rdev == os.makedev(1, 300)

    def step():
        assert (os.stat("kept").st_uid, os.stat("kept").st_gid) == (uid, uid)
        assert error_of(os.chown, "kept", 0, -1) == error_of(os.chown, "kept", -1, 0) == "EPERM"
        assert os.stat("bobs").st_uid != uid
        assert Path("bobs").read_text() == "bob's"
        assert error_of(open, "bobs", "a") == "EACCES"
        assert error_of(os.chmod, "bobs", 0o666) == "EPERM"
        assert (os.access("bobs", os.R_OK), os.access("bobs", os.W_OK)) == (True, False)
        os.rename("bobs", "moved")

    as_user(lambda: None, step)


def test_the_server_keeps_principals_apart(volume, mount):
    alices, bobs = mount(volume), mount(volume, "bob", options="actimeo=0")
    (alices / "private").mkdir(0o700)
    (alices / "private/file").write_text("secret")
    (alices / "sticky").mkdir()
    (alices / "sticky").chmod(0o1777)
    (alices / "sticky/file").write_text("secret")
    (alices / "sticky/file").chmod(0o600)
    assert error_of(os.listdir, bobs / "private") == "EACCES"
    assert error_of(open, bobs / "private/file") == error_of(open, bobs / "sticky/file") == "EACCES"
    assert error_of(os.mkdir, bobs / "new") == "EACCES"
    assert error_of(os.unlink, bobs / "sticky/file") == "EPERM"
    (alices / "sticky/file").chmod(0o666)
    (bobs / "sticky/file").write_text("bob was here")
    assert (alices / "sticky/file").read_text() == "bob was here"


def test_a_read_only_mount_changes_nothing(volume, mount, mounted):
    (mounted / "file").write_text("data")
    before = snapshot(volume.stored)
    frozen = mount(volume, options="ro")
    assert (frozen / "file").read_text() == "data"
    assert error_of(open, frozen / "file", "a") == error_of(os.mkdir, frozen / "new") == "EROFS"
    assert error_of(os.chmod, frozen / "file", 0) == "EROFS"
    assert snapshot(volume.stored) == before


@pytest.mark.unsanitized
def test_a_tree_a_thousand_levels_deep(as_user, server):
    depth = 100 if server.file_system else 1000  # the MDS takes longer with each level

    def descend():
        for _ in range(depth):
            os.mkdir("d")
            os.chdir("d")
        Path("bottom").write_text("deep")

    def climb():
        assert Path("d/" * depth + "bottom").read_text() == "deep"
        subprocess.run(["rm", "-r", "d"], check=True, timeout=100)
        assert os.listdir() == []

    as_user(descend, climb)


@pytest.mark.parametrize("call", ["write", "fsync", "close"])
def test_a_failed_write_behind_is_reported_by_the_next_call(mounted, call):
    fd = os.open(mounted / "file", os.O_WRONLY | os.O_CREAT)
    os.write(fd, b"kept")
    os.fsync(fd)
    # Past what ext4 can hold, in a write large enough to be buffered all the same.
    os.pwrite(fd, mmap.mmap(-1, 2**20), 2**50)
    wait_until(lambda: "buffered write failed" in mounted.log())
    arguments = (fd, b"x") if call == "write" else (fd,)
    assert error_of(getattr(os, call), *arguments) == "EFBIG"
    if call != "close":  # the kernel may have made a short count of what it told a write
        assert error_of(os.close, fd) == ("EFBIG" if call == "write" else None)
    assert (mounted / "file").read_bytes() == b"kept"


def test_what_is_queued_behind_a_failed_write_fails_too(server, volume, mount, make_proxy):
    proxy = make_proxy(server)
    mounted = mount(volume, via=proxy, options="actimeo=60")
    fd = os.open(mounted / "file", os.O_WRONLY | os.O_CREAT)
    (mounted / "widens the window").write_bytes(os.urandom(8 << 20))
    proxy.pause()
    os.pwrite(fd, mmap.mmap(-1, 2**20), 2**50)
    os.pwrite(fd, b"behind", 0)
    proxy.resume()
    wait_until(lambda: "buffered write failed" in mounted.log())
    assert error_of(os.close, fd) == "EFBIG"
    assert (mounted / "file").read_bytes() == b""
