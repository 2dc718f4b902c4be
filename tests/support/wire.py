"""A raw NFSv4.2 client, for tests that must choose every operation.

with Client(server, "alice") as client:
    *_, data = client.run(*walk("/plain/file"), read(0, 4096))
    assert client.status(putfh(handle), remove("name")) == Status.ACCESS
"""

import itertools
import os
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum

from support.rpc import RPCSEC_GSS, Connection, Payload, Reader, opaque, u32, u64
from support.waiting import wait_until

SLOTS = 64
ANONYMOUS = bytes(16)
CURRENT = u32(1) + bytes(12)
UNCHECKED, GUARDED = 0, 1
FOR_READING, FOR_WRITING = 1, 2
UNSTABLE, FILE_SYNC = 0, 2
REGULAR, DIRECTORY, SYMLINK, FIFO = 1, 2, 5, 7


class Status(IntEnum):
    OK = 0
    PERM = 1
    NOENT = 2
    IO = 5
    NXIO = 6
    ACCESS = 13
    EXIST = 17
    XDEV = 18
    NOTDIR = 20
    ISDIR = 21
    INVAL = 22
    FBIG = 27
    NOSPC = 28
    ROFS = 30
    MLINK = 31
    NAMETOOLONG = 63
    NOTEMPTY = 66
    DQUOT = 69
    STALE = 70
    BADHANDLE = 10001
    BAD_COOKIE = 10003
    NOTSUPP = 10004
    TOOSMALL = 10005
    SERVERFAULT = 10006
    BADTYPE = 10007
    DELAY = 10008
    GRACE = 10013
    WRONGSEC = 10016
    RESOURCE = 10018
    NOFILEHANDLE = 10020
    BAD_STATEID = 10025
    ATTRNOTSUPP = 10032
    BADXDR = 10036
    BADNAME = 10041
    BAD_RANGE = 10042
    FILE_OPEN = 10046
    BADSESSION = 10052
    SEQ_MISORDERED = 10063
    REP_TOO_BIG = 10066
    RETRY_UNCACHED_REP = 10068
    NOXATTR = 10095
    XATTR2BIG = 10096


@dataclass
class Op:
    """An opcode, its arguments as XDR and Payloads, and how to read a successful result."""

    code: int
    parts: tuple = ()
    decode: Callable = lambda _: None


def _text(reader):
    return reader.opaque().decode()


def _bitmap(reader):
    return sum(word << 32 * index for index, word in enumerate(reader.array(reader.u32)))


def _change_info(reader):
    reader.take(20)


# By attribute number.
_ATTRIBUTES = {
    1: ("type", Reader.u32),
    3: ("change", Reader.u64),
    4: ("size", Reader.u64),
    20: ("fileid", Reader.u64),
    33: ("mode", Reader.u32),
    35: ("links", Reader.u32),
    36: ("owner", _text),
    37: ("group", _text),
    45: ("space_used", Reader.u64),
}


def _mask(numbers):
    bits = sum(1 << number for number in numbers)
    return u32(2, bits & 0xFFFFFFFF, bits >> 32)


def _read_attributes(reader):
    bits, values = _bitmap(reader), Reader(reader.opaque())
    return {name: get(values) for number, (name, get) in _ATTRIBUTES.items() if bits >> number & 1}


def _attributes(size=None, mode=None, owner=None):
    given = {4: (size, u64), 33: (mode, u32), 36: (owner, opaque)}
    encoded = {number: put(value) for number, (value, put) in given.items() if value is not None}
    return _mask(encoded) + opaque(b"".join(encoded.values()))


def putrootfh():
    return Op(24)


def putfh(handle):
    return Op(22, (opaque(handle),))


def lookupp():
    return Op(16)


def getfh():
    return Op(10, (), Reader.opaque)


def savefh():
    return Op(32)


def restorefh():
    return Op(31)


def lookup(name):
    return Op(15, (opaque(name),))


def walk(path):
    """The operations that make an absolute path the current file."""
    return [putrootfh(), *(lookup(name) for name in path.split("/") if name)]


def _read_flavors(reader):
    def flavor():
        number = reader.u32()
        if number != RPCSEC_GSS:
            return number
        mechanism, _, service = reader.opaque(), reader.u32(), reader.u32()
        return number, mechanism, service

    return reader.array(flavor)


def secinfo(name):
    """Gives a list of flavour numbers, or for RPCSEC_GSS (6, mechanism, service)."""
    return Op(33, (opaque(name),), _read_flavors)


def secinfo_no_name():
    return Op(52, (u32(0),), _read_flavors)


def getattrs():
    """Gives a dict of type, change, size, fileid, mode, links, owner, group and space_used."""
    return Op(9, (_mask(_ATTRIBUTES),), _read_attributes)


def setattrs(**attributes):
    """Takes size, mode and owner."""
    return Op(34, (ANONYMOUS, _attributes(**attributes)), _bitmap)


def getxattr(key):
    return Op(72, (opaque(key),), Reader.opaque)


def setxattr(key, value=b"", option=0):
    return Op(73, (u32(option), opaque(key), opaque(value)), _change_info)


def listxattrs():
    def decode(reader):
        _, names, _ = reader.u64(), reader.array(lambda: _text(reader)), reader.u32()
        return names

    return Op(74, (u64(0), u32(8192)), decode)


def removexattr(key):
    return Op(75, (opaque(key),), _change_info)


def read(offset, count):
    return Op(25, (ANONYMOUS, u64(offset), u32(count)), lambda r: (r.u32(), r.opaque())[1])


def write(offset, data, stable=UNSTABLE):
    """Gives the number of bytes written."""
    parts = (ANONYMOUS, u64(offset), u32(stable), Payload(data))
    return Op(38, parts, lambda reader: (reader.u32(), reader.take(12))[0])


def allocate(offset, length):
    return Op(59, (ANONYMOUS, u64(offset, length)))


def deallocate(offset, length):
    return Op(62, (ANONYMOUS, u64(offset, length)))


def commit():
    """Gives the write verifier."""
    return Op(5, (u64(0), u32(0)), lambda reader: reader.take(8))


def open_file(name=None, how=None, access=FOR_READING | FOR_WRITING, **attributes):
    """Open for `access`; create if `how` is GUARDED or UNCHECKED. Gives the stateid.

    With no name it opens the current file.
    """

    def decode(reader):
        stateid = reader.take(16)
        reader.take(24)
        _bitmap(reader)
        delegation = reader.u32()
        if delegation == 3 and reader.u32() in (1, 2):  # none, with a reason and maybe a promise
            reader.u32()
        assert delegation in (0, 3)
        return stateid

    creation = u32(0) if how is None else u32(1, how) + _attributes(**attributes)
    owner = u64(0) + opaque(os.urandom(8))
    claim = u32(4) if name is None else u32(0) + opaque(name)
    return Op(18, (u32(0, access, 0), owner, creation, claim), decode)


def lock(kind, stateid=CURRENT):
    """Lock byte 0 through an open, FOR_READING or FOR_WRITING. Gives the lock's stateid."""
    owner = u32(1, 0), stateid, u32(0), u64(0), opaque(os.urandom(8))
    return Op(12, (u32(kind, 0), u64(0, 1), *owner), lambda reader: reader.take(16))


def unlock():
    return Op(14, (u32(FOR_WRITING, 0), CURRENT, u64(0, 1)), lambda reader: reader.take(16))


def close(stateid=CURRENT):
    return Op(4, (u32(0), stateid), lambda reader: reader.take(16))


def create(name, kind=DIRECTORY, target="", **attributes):
    parts = (u32(kind), opaque(target) if kind == SYMLINK else b"", opaque(name))
    return Op(6, (*parts, _attributes(**attributes)), lambda r: (_change_info(r), _bitmap(r))[0])


def remove(name):
    return Op(28, (opaque(name),), _change_info)


def rename(old, new):
    """From the saved directory to the current one."""
    return Op(29, (opaque(old), opaque(new)), lambda r: _change_info(r) or _change_info(r))


def link(name):
    """The saved file, into the current directory."""
    return Op(11, (opaque(name),), _change_info)


def readdir():
    """Gives the sorted names, which must fit in one reply."""

    def decode(reader):
        reader.take(8)
        names = []
        while reader.u32():
            _, name, _ = reader.u64(), _text(reader), _read_attributes(reader)
            names.append(name)
        assert reader.u32(), "the directory goes on"
        return sorted(names)

    return Op(26, (u64(0, 0), u32(1 << 18, 1 << 18), _mask([1])), decode)


@dataclass
class Reply:
    """`results` has one value for each operation that succeeded, leaving out SEQUENCE."""

    status: int
    results: list


def encode_compound(ops, minor_version=2):
    """The parts for Connection.encode."""
    parts = [opaque(""), u32(minor_version, len(ops))]
    for op in ops:
        parts += [u32(op.code), *op.parts]
    return parts


def decode_compound(ops, reader):
    status, _, count = reader.u32(), reader.opaque(), reader.u32()
    results = []
    for op in ops[:count]:
        code, op_status = reader.u32(), reader.u32()
        if op_status:
            break
        assert code == op.code
        results.append(op.decode(reader))
    assert status or not reader.rest()
    return Reply(next((known for known in Status if known == status), status), results)


@dataclass
class Pending:
    """A COMPOUND that holds a slot. `call` is the rpc.Call that carries it."""

    ops: list
    slot: int
    call: object


class Client:
    """A session of its own on a Server. `sec` is "krb5rt", "krb5p" or "sys". Not thread-safe."""

    def __init__(self, server, user="alice", sec="krb5rt", port=None):
        self.user = user = server.users[user]
        self.rpc = Connection(
            server.host, port or server.port, sec, user.profile, user.uid, user.gid
        )
        self._free_slots = list(range(SLOTS))
        self._sequences = [itertools.count(1) for _ in range(SLOTS)]
        self._start_session()
        self.run(Op(58, (u32(0),)))  # RECLAIM_COMPLETE

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _alone(self, op):
        return decode_compound([op], self.rpc.run(self.rpc.encode(encode_compound([op]))))

    def _start_session(self):
        owner = os.urandom(8) + opaque(os.urandom(8).hex())
        exchange_id = Op(42, (owner, u32(0, 0, 0)), lambda r: (r.take(12), r.rest())[0])
        (id_and_sequence,) = self._alone(exchange_id).results
        self._client_id = id_and_sequence[:8]
        channel = u32(0, 8 << 20, 8 << 20, 1 << 20, 100, SLOTS, 0)
        parts = (id_and_sequence, u32(0), channel, channel, u32(0x40000000, 1, 0))
        (self._session,) = self._alone(Op(43, parts, lambda r: (r.take(16), r.rest())[0])).results

    def destroy(self):
        """End the session and the client id. Return the status of each."""
        ops = (Op(44, (self._session,)), Op(57, (self._client_id,)))
        return [self._alone(op).status for op in ops]

    def close(self):
        """End the session, if the server is still there, so that no restart waits for it."""
        try:
            self.destroy()
        except OSError:
            pass
        finally:
            self.rpc.close()

    def prepare(self, *ops, cache=False, chunks=True):
        """Encode a COMPOUND on a free slot without sending it."""
        slot = self._free_slots.pop(0)
        numbers = u32(next(self._sequences[slot]), slot, SLOTS - 1, cache)
        ops = [Op(53, (self._session, numbers), lambda reader: reader.take(36)), *ops]
        return Pending(ops, slot, self.rpc.encode(encode_compound(ops), chunks=chunks))

    def send(self, *ops, **options):
        """Send a COMPOUND without waiting. Pass the result to wait()."""
        pending = self.prepare(*ops, **options)
        self.rpc.send(pending.call)
        return pending

    def resend(self, pending):
        """Retransmit as a client does: a new RPC call, on the same slot with the same number."""
        pending.call = self.rpc.encode(encode_compound(pending.ops))
        self.rpc.send(pending.call)
        return pending

    def wait(self, pending):
        reply = decode_compound(pending.ops, self.rpc.wait(pending.call))
        if pending.slot not in self._free_slots:
            self._free_slots.append(pending.slot)
        return Reply(reply.status, reply.results[1:])

    def call(self, *ops, **options):
        """Run a COMPOUND, waiting out any grace period, and return its Reply."""

        def attempt():
            reply = self.wait(self.send(*ops, **options))
            return reply.status != Status.GRACE and reply

        return wait_until(attempt, what="the grace period to end")

    def status(self, *ops, **options):
        return self.call(*ops, **options).status

    def run(self, *ops, **options):
        """Run a COMPOUND that must succeed, and return one result for each operation."""
        reply = self.call(*ops, **options)
        assert reply.status == Status.OK, f"operation {len(reply.results)}: {reply.status!r}"
        return reply.results

    def handle(self, path):
        return self.run(*walk(path), getfh())[-1]
