"""What `-o plain` must do for Linux's nfsd, seen on the wire. test_nfsd.py has the real one."""

import fcntl
import os
import random
import re
import uuid

import pytest

from support.commands import refusal
from support.rpc import Reader, opaque, u32, u64

KIB, MIB = 1 << 10, 1 << 20
GANESHA_MAX_WRITE = 4 * MIB - 64 * KIB
LAST_FRAGMENT = 1 << 31
OP_CREATE_SESSION = 43
CURRENT_STATEID = u32(1, 0, 0, 0)
# The opcode, the anonymous stateid, an offset, UNSTABLE4, and then the length.
WRITE = re.compile(re.escape(u32(38) + bytes(16)) + b"(?s:.{8})\0{4}(?s:(.{4}))")
# These give their stateid: a SEEK for data from offset 7, and the LOCK of a new owner.
SEEK = re.compile(re.escape(u32(69)) + b"(?s:(.{16}))" + re.escape(u64(7) + u32(0)))
FIRST_WRITE_LOCK = re.compile(re.escape(u32(12, 2, 0)) + b"(?s:.{16})\0\0\0\1\0{4}(?s:(.{16}))")


def rewriting(change):
    """Make a hook for a Proxy that passes each whole record through change(), with no mark."""
    pending = bytearray()

    def hook(data):
        pending.extend(data)
        passed = b""
        while len(pending) >= (end := 4 + (int.from_bytes(pending[:4]) & ~LAST_FRAGMENT)):
            record = change(bytes(pending[4:end]))
            passed += u32(LAST_FRAGMENT | len(record)) + record
            del pending[:end]
        return passed

    return hook


def operations(call):
    """Give the number of operations in a call under sec=sys, and their bytes."""
    reader = Reader(call[28:])
    reader.opaque()
    reader.take(8)
    if not (compound := reader.rest()):
        return 0, b""
    return int.from_bytes(compound[8:12]), compound[12:]


class Narrowed:
    """Makes Ganesha, through `proxy`, state other limits or cut WRITEs short. Keeps the `calls`."""

    def __init__(self, proxy, message_bytes=None, ops=100, max_write=None, cut_at=None):
        self.proxy, self.calls = proxy, []
        self.message_bytes, self._ops = message_bytes, ops
        self._max_write, self._cut_at = max_write, cut_at
        proxy.on_sent, proxy.on_received = rewriting(self._on_call), rewriting(self._on_reply)

    def _on_call(self, call):
        self.calls.append(call)
        _, ops = operations(call)
        if ops.startswith(u32(OP_CREATE_SESSION)) and self.message_bytes:
            at = len(call) - len(ops) + 24  # Ganesha grants what it is asked for
            limits = u32(self.message_bytes, self.message_bytes, 2048, self._ops)
            return call[:at] + limits + call[at + len(limits) :]
        if self._cut_at and (write := WRITE.search(call)):
            size = int.from_bytes(write[1])
            data, after = call[write.end() :][:size], call[write.end() + size + -size % 4 :]
            return call[: write.start(1)] + opaque(data[: self._cut_at]) + after
        return call

    def _on_reply(self, reply):
        return reply.replace(u64(GANESHA_MAX_WRITE), u64(self._max_write or GANESHA_MAX_WRITE))

    def writes(self):
        """Give the sizes of the WRITEs in each call that has any."""
        found = ([int.from_bytes(size) for size in WRITE.findall(call)] for call in self.calls)
        return [sizes for sizes in found if sizes]


@pytest.fixture
def stored(server):
    """A folder of this test's own in the plain export."""
    folder = server.plain / uuid.uuid4().hex
    folder.mkdir()
    return folder


@pytest.fixture
def mount_narrowed(server, stored, make_proxy, mount_share):
    """mount_narrowed(**limits) gives a Mount of `stored`, and its Narrowed."""

    def make(below="", **limits):
        wire = Narrowed(make_proxy(server), **limits)
        share = f"{server.host}:/plain/{stored.name}{below}"
        return mount_share(share, [], "plain,sec=sys", via=wire.proxy), wire

    return make


def test_a_call_has_one_write(mount_narrowed, stored, open_fd):
    mounted, wire = mount_narrowed()
    fd = open_fd(mounted / "file")
    expected = bytearray(5 * 8192 + 4096)
    for offset in range(0, len(expected), 8192):
        expected[offset : offset + 4096] = block = os.urandom(4096)
        os.pwrite(fd, block, offset)
    os.utime(fd, (1000, 2000))
    os.fsync(fd)

    assert wire.writes() == [[4096]] * 6
    assert (stored / "file").read_bytes() == expected
    assert (stored / "file").stat().st_mtime == 2000


@pytest.mark.parametrize("flags", [0, os.O_APPEND], ids=["in place", "appending"])
@pytest.mark.parametrize(
    ("limits", "most"),
    [
        ({"max_write": 512 * KIB}, 512 * KIB),
        ({"message_bytes": 132 * KIB}, 128 * KIB),
        ({"cut_at": 300_001}, 2 * MIB),
    ],
    ids=["MaxWrite", "session", "short"],
)
def test_large_writes_arrive_whole(mount_narrowed, stored, open_fd, limits, most, flags):
    mounted, wire = mount_narrowed(**limits)
    data = random.Random(1).randbytes(2 * MIB + 5)
    fd = open_fd(mounted / "file", os.O_WRONLY | os.O_CREAT | flags)
    os.write(fd, data)
    os.utime(fd, (1000, 2000))
    os.fsync(fd)

    assert (stored / "file").read_bytes() == data
    assert (stored / "file").stat().st_mtime == 2000
    assert max(size for (size,) in wire.writes()) <= most


def test_a_small_session_is_enough(mount_narrowed, stored):
    deep = stored.joinpath(*"abcdefghijklmno")
    deep.mkdir(parents=True)
    names = [f"{number:0200}" for number in range(100)]
    for name in names:
        (deep / name).touch()
    (deep / names[0]).write_bytes(data := os.urandom(100 * KIB))

    mounted, wire = mount_narrowed(f"/{deep.relative_to(stored)}", message_bytes=16 * KIB, ops=10)

    assert sorted(os.listdir(mounted)) == names
    assert (mounted / names[0]).read_bytes() == data
    (mounted / "new").write_bytes(data)
    os.link(mounted / "new", mounted / "linked")
    os.rename(mounted / "linked", mounted / "renamed")
    assert (deep / "renamed").read_bytes() == data
    assert max(map(len, wire.calls)) <= 16 * KIB
    assert max(operations(call)[0] for call in wire.calls) == 10


def test_a_session_that_is_too_small_is_named(server, make_proxy, scratch):
    wire = Narrowed(make_proxy(server), message_bytes=4 * KIB)
    options = f"plain,sec=sys,port={wire.proxy.port}"

    assert "raise its limits" in refusal("mount", f"{server.host}:/plain", scratch, "-o", options)


def test_seek_and_lock_name_their_open(mount_narrowed, stored, open_fd):
    with open(stored / "file", "wb") as file:
        file.seek(MIB)
        file.write(b"data")
    mounted, wire = mount_narrowed()
    fd = open_fd(mounted / "file", os.O_RDONLY)

    assert os.lseek(fd, 7, os.SEEK_DATA) == MIB
    fcntl.flock(fd, fcntl.LOCK_EX)  # which the open must be widened for

    calls = b"".join(wire.calls)
    for operation in (SEEK, FIRST_WRITE_LOCK):
        (stateid,) = operation.findall(calls)
        assert stateid != CURRENT_STATEID


def test_only_root_calls_from_a_reserved_port(server, mount_plain, make_proxy, make_account):
    proxy = make_proxy(server)
    mount_plain(via=proxy)
    mount_plain(via=proxy, account=make_account())

    ports = [connection.sockets[0].getpeername()[1] for connection in proxy.connections]
    assert [port < 1024 for port in ports] == [True, False]
