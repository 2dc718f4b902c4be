"""Bursts of changes run behind, and everybody sees what they would have seen otherwise."""

import errno
import fcntl
import mmap
import os
import subprocess
import time

import pytest

from support.bursts import Burst
from support.commands import RTNFS, rtnfs, run
from support.trees import RENAME_EXCHANGE, error_of, rename_with
from support.waiting import wait_until, within

pytest_plugins = ["support.disk_fixtures"]


@pytest.fixture
def link(make_proxy, volume):
    return make_proxy(volume.server)


@pytest.fixture
def writer(mount, volume, link):
    return mount(volume, via=link)


def calls_of(mount):
    return mount.status()["calls"]


@pytest.mark.tsan
@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.long)])
def test_a_burst_leaves_what_its_steps_say(mounted, mount, volume, seed, long):
    burst = Burst(seed, mounted / "burst")
    other = mount(volume, options="actimeo=0")
    for _ in range(20 if long else 2):
        for _ in range(250):
            burst.step()
        burst.check(root=other / "burst")
        burst.check()
    mounted.unmount()
    rtnfs("verify", volume.share, *volume.quick_access())
    assert not os.listdir(mounted.state / "rtnfs/spool")


def test_a_burst_needs_no_answer_from_the_server(writer, link):
    script = """mkdir "$1"; cd "$1"; echo one >a; chmod 600 a; ln a b; ln -s a c; mv b d
        cat a d c; rm a; mkdir e; rmdir e; touch -d @5 d; ls -l"""

    def attempt():
        writer.begin_burst()
        with link.paused(at_most=2.5):
            run("sh", "-ec", script, "sh", writer / str(time.monotonic_ns()))
            assert writer.status()["spooled_operations"] >= 10

    within(2, attempt)
    writer.sync()
    assert writer.status()["spooled_operations"] == 0


def test_many_files_share_a_few_calls(writer):
    writer.begin_burst()
    before = calls_of(writer)
    for n in range(500):
        (writer / str(n)).write_bytes(b"small")
    writer.sync()
    assert calls_of(writer) - before < 100


def test_rewriting_what_was_looked_at_shares_a_few_calls(writer):
    paths = [writer / str(n) for n in range(300)]
    for path in paths:
        path.write_bytes(b"old")
    writer.remount()
    assert all(path.stat().st_size == 3 for path in paths)
    writer.begin_burst()
    before = calls_of(writer)
    for path in paths:
        path.unlink()
        path.write_bytes(b"new")
    writer.sync()
    assert calls_of(writer) - before < 150


def test_a_distant_burst_reads_its_large_file_back_with_no_call(volume, mount, make_proxy):
    link, data = make_proxy(volume.server, delay=0.02), os.urandom(3 << 20)
    mounted = mount(volume, via=link)

    def attempt():
        mounted.begin_burst()
        (mounted / "pack").write_bytes(data)
        link.clear()
        assert (mounted / "pack").read_bytes() == data
        assert len(link.received) < 100_000

    within(2, attempt)


@pytest.mark.parametrize("options", ["", "nowritebehind"])
def test_a_lone_change_waits_for_the_server(mount, volume, options):
    mounted = mount(volume, options=options)
    for n in range(30 if options else 1):
        (mounted / str(n)).write_text("lone")
    assert mounted.status()["write_behind"] == ("off" if options else "ready")
    mounted.kill()
    assert not os.listdir(mounted.state / "rtnfs/spool")
    assert len(os.listdir(mount(volume))) == (30 if options else 1)


def test_nothing_runs_behind_if_the_spool_would_not_outlive_the_machine(
    mount, volume, new_folder, cleanup
):
    state = new_folder("memory")
    run("mount", "-t", "tmpfs", "none", state)
    cleanup.callback(run, "umount", "--lazy", state)
    assert mount(volume, state=state).status()["write_behind"] == "off"


def test_an_idle_mount_ends_its_burst(mounted, volume):
    mounted.begin_burst()
    (mounted / "file").touch()
    wait_until(lambda: not os.listdir(mounted.state / "rtnfs/spool"))
    assert mounted.status()["write_behind"] == "ready"


def test_a_file_that_is_made_and_removed_is_never_sent(writer, link):
    def attempt():
        writer.begin_burst()
        writer.sync()
        link.clear()
        with link.paused(at_most=2.5):
            os.utime(writer.path)
            wait_until(lambda: link.sent)  # so that what follows is all in the next batch
            (writer / "brief").write_bytes(os.urandom(200_000))
            (writer / "brief").unlink()
        writer.sync()
        assert len(link.sent) < 50_000

    within(2, attempt)


def test_a_file_that_is_removed_while_open_stays_usable(mounted, open_fd):
    mounted.begin_burst()
    fd = open_fd(mounted / "file", os.O_RDWR | os.O_CREAT | os.O_EXCL)
    os.write(fd, b"before ")
    (mounted / "file").unlink()
    os.write(fd, b"after")
    os.fsync(fd)
    os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
    assert os.pread(fd, 100, 0) == b"before after"


def test_giving_up_a_lock_delivers_all_that_came_before(mounted, open_fd):
    fd = open_fd(mounted / "lock")
    mounted.begin_burst()
    fcntl.lockf(fd, fcntl.LOCK_EX)
    (mounted / "under the lock").write_text("data")
    fcntl.lockf(fd, fcntl.LOCK_UN)
    assert mounted.status()["spooled_operations"] == 0


def test_a_file_that_is_made_in_a_burst_is_mapped_by_one_mount_only(
    mounted, mount, volume, open_fd
):
    other = mount(volume)
    mounted.begin_burst()
    fd = open_fd(mounted / "file")
    os.ftruncate(fd, 4096)
    with mmap.mmap(fd, 4096):
        assert error_of(mmap.mmap, open_fd(other / "file"), 4096) == "ENODEV"


def test_a_large_file_streams_past_the_spool(mounted):
    mounted.begin_burst()
    (mounted / "large").write_bytes(os.urandom(8 << 20))
    assert mounted.status()["spooled_operations"] == 0
    assert sum(path.stat().st_size for path in mounted.state.glob("rtnfs/spool/*")) < 1 << 20


def test_a_denied_right_reaches_its_program(mounted, mount, volume):
    (mounted / "open").mkdir(0o777)
    (mounted / "open").chmod(0o1777)
    (mounted / "open/alices").write_text("hers")
    (mounted / "open/alices").chmod(0o666)
    bob = mount(volume, "bob")
    (bob / "open/own").mkdir()
    bob.begin_burst(bob / "open/own")
    assert error_of(os.mkdir, bob / "closed") == "EACCES"
    assert error_of(os.unlink, bob / "open/alices") == "EPERM"
    assert error_of(os.chmod, bob / "open/alices", 0o600) == "EPERM"
    bob.sync()
    assert bob.status()["conflicts"] == []


@pytest.mark.time_limit(240)
def test_a_full_disk_reaches_its_program_and_takes_nothing_back(
    make_disk_server, make_volume, mount
):
    server = make_disk_server(size="200M")
    mounted = mount(make_volume(server=server))
    data, closed = os.urandom(200_000), []
    mounted.begin_burst()
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
        for n in range(2000):
            if n == 40:  # somebody else takes all that is free
                run("sh", "-c", 'cat /dev/zero >"$1"', "sh", server.disk / "filler", code=None)
            (mounted / str(n)).write_bytes(data)
            closed.append(n)
    mounted.sync()
    mounted.remount(forget=True)
    assert len(closed) >= 40
    assert all((mounted / str(n)).read_bytes() == data for n in closed)


def test_a_new_epoch_in_mid_burst_loses_nothing(mounted, volume, scratch):
    recipient = rtnfs("identity", "new", scratch / "identity").stdout.split()[-1]
    rtnfs(
        "key",
        "add",
        volume.share,
        "leaver",
        "--user",
        "bob",
        "--recipient",
        recipient,
        *volume.access(),
    )
    burst = Burst(3, mounted / "burst")
    mounted.begin_burst(burst.root)
    command = [RTNFS, "key", "remove", volume.share, "leaver", *volume.access()]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as rotation:
        while rotation.poll() is None:
            burst.step()
    assert rotation.returncode == 0
    for _ in range(50):
        burst.step()
    mounted.remount()
    burst.check()
    assert mounted.status()["conflicts"] == []


def test_exchanging_a_directory_in_its_parent_takes_no_right_to_it(mounted, mount, volume):
    mounted.path.chmod(0o777)
    (mounted / "hers").mkdir()
    bob = mount(volume, "bob")
    (bob / "his").touch()
    rename_with(RENAME_EXCHANGE, bob / "hers", bob / "his")
    assert (bob / "his").is_dir()


@pytest.mark.parametrize("second", ["b", "there/b"])
def test_exchanging_two_names(mounted, mount, volume, second):
    (mounted / "there").mkdir()
    (mounted / "a").write_text("file")
    (mounted / second).mkdir()
    (mounted / second / "inner").write_text("inner")
    rename_with(RENAME_EXCHANGE, mounted / "a", mounted / second)
    for each in (mounted, mount(volume)):
        assert (each / second).read_text() == "file"
        assert (each / "a/inner").read_text() == "inner"
        assert (each / "there").stat().st_nlink == 2
    assert error_of(rename_with, RENAME_EXCHANGE, mounted / "a", mounted / "absent") == "ENOENT"
    rtnfs("verify", volume.share, *volume.quick_access())
