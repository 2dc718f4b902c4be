"""rtnfs lock, unlock and -o idle."""

import fcntl
import os
import random
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from support import keys
from support.commands import refusal
from support.mount import PASSPHRASE
from support.stored import stored_root
from support.trees import error_of
from support.waiting import wait_until

DATA = random.Random(8).randbytes(3 << 20)


def lock(mounted, **options):
    return mounted.rtnfs("lock", mounted.path, **options)


def unlock(mounted, volume):
    mounted.rtnfs("unlock", mounted.path, "--passfile", volume.recovery_file)


def state_of(mounted):
    return mounted.status()["lock_state"]


@pytest.fixture
def helper(cleanup):
    """helper(script, *arguments) starts Python, and gives a function that has it take one step."""

    def start(script, *arguments):
        command = [sys.executable, "-uc", script, *arguments]
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        cleanup.enter_context(process)
        cleanup.callback(process.kill)

        def step():
            process.stdin.write("\n")
            process.stdin.flush()
            return process.stdout.readline().strip() or process.wait(30)

        return step

    return start


@pytest.mark.tsan
def test_calls_fail_until_unlock_and_descriptors_then_work_again(volume, mount, cleanup):
    mounted = mount(volume, options="actimeo=3600")
    (mounted / "folder").mkdir()
    (mounted / "folder/read").write_bytes(DATA)
    reader = os.open(mounted / "folder/read", os.O_RDONLY)
    writer = os.open(mounted / "folder/written", os.O_RDWR | os.O_CREAT)
    removed = os.open(mounted / "removed", os.O_RDWR | os.O_CREAT)
    folder = os.open(mounted / "folder", os.O_RDONLY)
    for fd in (reader, writer, removed, folder):
        cleanup.callback(os.close, fd)
    os.write(removed, b"nameless")
    os.unlink(mounted / "removed")
    fcntl.flock(writer, fcntl.LOCK_EX)
    assert os.read(reader, 300_000) == DATA[:300_000]
    assert len(os.listdir(folder)) == 2
    os.write(writer, b"before")

    lock(mounted)
    lock(mounted)
    assert state_of(mounted) == "locked"
    for call in (
        (os.pread, reader, 10, 0),
        (os.write, writer, b"refused"),
        (os.fstat, reader),
        (os.listdir, folder),
        (os.stat, mounted / "folder/read"),
        (os.mkdir, mounted / "new"),
    ):
        assert error_of(*call) == "ENOKEY", call
    other = mount(volume)
    with open(other / "folder/written", "r+b") as file:
        assert file.read() == b"before"
        assert error_of(fcntl.flock, file, fcntl.LOCK_EX | fcntl.LOCK_NB) == "EAGAIN"

    unlock(mounted, volume)
    assert state_of(mounted) == "unlocked"
    assert os.read(reader, len(DATA)) == DATA[300_000:]
    assert os.pread(removed, 100, 0) == b"nameless"
    assert sorted(os.listdir(folder)) == ["read", "written"]
    os.write(writer, b" and after")
    os.fsync(writer)
    assert (other / "folder/written").read_bytes() == b"before and after"


def test_a_mapping_is_written_out_and_then_gives_sigbus(volume, mounted, helper):
    (mounted / "file").write_bytes(bytes(8192))
    step = helper(
        "import mmap, os, sys\n"
        "mapped = mmap.mmap(os.open(sys.argv[1], os.O_RDWR), 0)\n"
        "input(); mapped[4096:4101] = b'dirty'; print('written')\n"
        "input(); print(mapped[4096:4101])",
        mounted / "file",
    )
    assert step() == "written"
    lock(mounted)
    assert (stored_root(volume) / "file").contents()[4096:4101] == b"dirty"
    assert step() == -signal.SIGBUS


def test_a_working_directory_survives(volume, mounted, helper):
    (mounted / "a/b").mkdir(parents=True)
    step = helper(
        "import os, sys\n"
        "os.chdir(sys.argv[1])\n"
        "while True: input(); print(os.getcwd(), os.listdir())",
        mounted / "a/b",
    )
    before = step()
    lock(mounted)
    unlock(mounted, volume)
    assert os.listdir(mounted / "a/b") == []
    assert step() == before == f"{mounted}/a/b []"


def memory_of(pid):
    def is_stopped():
        threads = Path(f"/proc/{pid}/task").glob("*/stat")
        with suppress(OSError):  # one has just ended
            return all(path.read_text().rpartition(") ")[2][0] == "T" for path in threads)

    pieces = []
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(is_stopped)
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
                if found := re.match(r"(\w+)-(\w+) rw", line):
                    start, end = (int(address, 16) for address in found.groups())
                    pieces.append(os.pread(memory.fileno(), end - start, start).strip(b"\0"))
    finally:
        os.kill(pid, signal.SIGCONT)
    return b"".join(pieces)


def secrets_of(volume, path):
    ring = keys.unlock((volume.stored / "rtnfs.volume").read_bytes(), PASSPHRASE)
    root = stored_root(volume)
    folder = root / path.parent.name
    file = folder / path.name
    [epoch_key] = ring.epoch_keys.values()
    return {
        "slot key": ring.private_keys[ring.slot.public_key],
        "epoch key": epoch_key,
        "wrapping key": keys.object_kek(root.volume_id, epoch_key, file.id),
        "header key": keys.seal_key(root.volume_id, epoch_key, "header", file.id, 0),
        "name key": folder.name_key,
        "data key": file.data_key(file.entry(0)),
        "passphrase": PASSPHRASE.encode(),
    }


@pytest.mark.unsanitized
@pytest.mark.parametrize("options", ["nocompress", "compress"])
def test_memory_holds_no_key_and_no_plaintext_once_locked(volume, mount, cleanup, options):
    mounted = mount(volume, by_passphrase=True, options=options)
    known = {kind: f"<known {kind} 5b1e>".encode() for kind in ("data", "name", "xattr", "link")}
    path = mounted / known["name"].decode() / known["name"].decode()
    path.parent.mkdir()
    path.write_bytes(known["data"] * 200_000)
    (path.parent / "small").write_bytes(known["data"])
    os.setxattr(path, "user.note", known["xattr"])
    os.symlink(known["link"], path.parent / "link")
    secrets = secrets_of(volume, path)
    stored = stored_root(volume) / path.parent.name / path.name
    assert bool(stored.compressed_runs()) == (options == "compress")
    # A piece of a key is as bad. X25519 changes the first and last bytes of its own.
    wanted = known | {kind: secret[1:17] for kind, secret in secrets.items()}

    def found():
        memory = memory_of(mounted.pid)
        return {kind for kind, value in wanted.items() if value in memory}

    for _ in range(2):
        fd = os.open(path, os.O_RDWR)
        listing = cleanup.enter_context(os.scandir(path.parent))
        cleanup.callback(os.close, fd)
        next(listing)
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        assert known["data"] in os.read(fd, 1 << 20)
        os.pwrite(fd, known["data"], 12345)
        assert os.getxattr(path, "user.note") and os.readlink(path.parent / "link")
        assert {*known, "slot key", "epoch key"} - found() == set()

        lock(mounted)
        assert found() == set()
        mounted.rtnfs("unlock", mounted.path, "--passfile", volume.passfile)


@pytest.mark.tsan
def test_locking_under_a_writer_loses_nothing_that_was_accepted(volume, mounted, helper):
    step = helper(
        "import errno, os, sys\n"
        "fd = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT)\n"
        "count = 0\n"
        "def write():\n"
        "    global count\n"
        "    os.write(fd, b'%07d\\n' % count * 100); count += 1\n"
        "while True:\n"
        "    input(); write(); print('going')\n"
        "    try:\n"
        "        while True: write()\n"
        "    except OSError as error:\n"
        "        input(); print(errno.errorcode[error.errno], count)",
        mounted / "log",
    )
    for _ in range(3):
        assert step() == "going"
        lock(mounted)
        error, count = step().split()
        assert error == "ENOKEY"
        assert (stored_root(volume) / "log").size == int(count) * 800
        unlock(mounted, volume)
    assert (mounted / "log").read_bytes() == b"".join(
        b"%07d\n" % n * 100 for n in range(int(count))
    )


def test_an_idle_mount_locks_itself_even_with_the_server_away(volume, mount, make_proxy):
    proxy = make_proxy(volume.server)
    mounted = mount(volume, via=proxy, options="idle=1s")
    proxy.pause()
    wait_until(lambda: state_of(mounted) == "locked")
    assert error_of(os.listdir, mounted) == "ENOKEY"
    proxy.resume()

    unlock(mounted, volume)
    wait_until(lambda: mounted.log().count("having been idle") == 2)
    mounted.unmount()


def test_use_keeps_a_mount_from_locking(volume, mount):
    mounted = mount(volume, options="idle=1")

    def attempt():
        unlock(mounted, volume)
        began = last = time.monotonic()
        while last - began < 1.5:
            error = error_of(os.listdir, mounted)
            if time.monotonic() - last > 0.9:
                return False  # the machine has stalled, so it was idle
            last = time.monotonic()
            if error:
                assert last - began < 0.9, "it locked while in use"
                return False  # it was about to, from before
        return True

    assert any(attempt() for _ in range(10))


def test_locking_waits_for_a_server_that_is_away_and_loses_nothing(
    volume, mount, make_proxy, helper
):
    proxy = make_proxy(volume.server)
    mounted = mount(volume, via=proxy, options="actimeo=600")
    step = helper(
        "import os, sys\n"
        "fd = os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT)\n"
        "input(); print('open')\n"
        "input(); os.write(fd, b'unwritten'); print('written'); input()",
        mounted / "file",
    )
    assert step() == "open"
    proxy.refusing = True
    proxy.cut()
    assert step() == "written"
    assert "9 bytes unwritten" in lock(mounted, code=5).stderr
    assert state_of(mounted) == "locking"

    proxy.refusing = False
    wait_until(lambda: state_of(mounted) == "locked")
    assert (stored_root(volume) / "file").contents() == b"unwritten"


def test_an_unlock_that_gave_up_does_not_take_effect_later(volume, mount, make_proxy):
    proxy = make_proxy(volume.server)
    mounted = mount(volume, via=proxy)
    lock(mounted)
    proxy.refusing = True
    proxy.cut()
    mounted.rtnfs("unlock", mounted.path, "--passfile", volume.recovery_file, code=5)

    proxy.refusing = False
    wait_until(lambda: mounted.status()["connected"])
    (wrong := volume.recovery_file.with_name("wrong")).write_text("not the passphrase\n")
    mounted.rtnfs("unlock", mounted.path, "--passfile", wrong, code=3)  # it queues behind the first
    assert error_of(os.listdir, mounted) == "ENOKEY"


def test_a_df_that_waits_for_the_server_holds_no_lock_up(volume, mount, make_proxy, cleanup):
    proxy = make_proxy(volume.server)
    mounted = mount(volume, via=proxy)
    os.statvfs(mounted)
    proxy.pause()
    waiting = subprocess.Popen(["stat", "-f", mounted], stdout=subprocess.DEVNULL)
    cleanup.enter_context(waiting)
    cleanup.callback(proxy.resume)
    wait_until(lambda: "request_wait_answer" in Path(f"/proc/{waiting.pid}/wchan").read_text())

    lock(mounted)
    assert waiting.poll() is None


def test_mistakes_are_refused_and_change_nothing(volume, mounted, mount_plain, scratch):
    assert "not locked" in mounted.rtnfs("unlock", mounted.path).stderr
    lock(mounted)
    (scratch / "wrong").write_text("not the passphrase\n")
    refusal("unlock", mounted.path, "--passfile", scratch / "wrong", code=3)
    refusal("unlock", mounted.path, code=2)
    assert error_of(os.listdir, mounted) == "ENOKEY"

    assert "plain export" in refusal("lock", mount_plain().path, code=2)
    refusal("lock", scratch)
    for value in ("", "soon", "-1", "1.5m", "366d"):
        line = refusal("mount", volume.share, scratch, "-o", f"idle={value}", code=2)
        assert "such as 90s" in line
