"""Batches and reports about leases, built by hand (docs/reference/batches.md and leases.md)."""

import hashlib
import os
import struct

from support import wire
from support.transactions import BLOCK, CREATE, SET_MODE, Header, blocks_of, new_name
from support.wire import getxattr, putfh, setxattr

NOBODY = 0xFFFF
RENEW, LISTEN, JOIN, START_WRITING, STOP_WRITING, LEAVE = range(6)
HELD, WRITE = 1, 2


def number(mount_id, first, last=None, slot=0):
    return struct.pack(">QBQQ", mount_id, slot, first, last or first)


def _field(data):
    return len(data).to_bytes(4) + data


class Batch:
    """Starts with `top`, which the caller may write. old() and new() give an object's place."""

    def __init__(self, writer, top):
        self.writer, self.top = writer, top
        self.objects, self.names, self.body = [], [], b""
        self.number = number(0, 0)
        self.old(top)

    def _add(self, is_directory, handle, stage, header, letters):
        writes = [struct.pack(">QI", 0, len(letters) * BLOCK)] if letters else []
        self.objects.append(
            bytes([is_directory])
            + _field(handle)
            + _field(stage + _field(bytes(header)))
            + bytes([len(writes)])
            + b"".join(writes)
        )
        self.body += blocks_of(letters)
        return len(self.objects) - 1

    def old(self, node, letters="", flags=0, mode=0, expected=None, **changes):
        header = node.header
        stage = struct.pack(">II", flags, mode) + hashlib.sha256(bytes(expected or header)).digest()
        changes = ({"blocks": len(letters)} if letters else {}) | changes
        return self._add(node.path.is_dir(), node.handle, stage, header.next(**changes), letters)

    def new(self, letters="", directory=False, header=None, **changes):
        fields = {"volume": self.top.header.volume, "principal": self.writer.user.principal}
        header = header or Header(**{"blocks": len(letters)} | fields | changes)
        return self._add(directory, b"", struct.pack(">II32x", CREATE, 0o777), header, letters)

    def name(self, directory, name, before=NOBODY, after=NOBODY):
        self.names.append(struct.pack(">H16sHH", directory, bytes.fromhex(name), before, after))

    def manifest(self):
        lists = [len(items).to_bytes(2) + b"".join(items) for items in (self.objects, self.names)]
        return self.number + b"".join(lists)

    def ops(self, manifest=None):
        manifest = manifest or self.manifest()
        pieces = [manifest[at : at + 8000] for at in range(0, len(manifest), 8000)]
        size = 1 << 20
        return [
            putfh(self.top.body),
            *(setxattr("rtnfs.manifest", piece) for piece in pieces),
            *(wire.write(at, self.body[at : at + size]) for at in range(0, len(self.body), size)),
            setxattr("rtnfs.batch"),
        ]


def busy_batch(alice, top):
    """Give one that has every kind of change, and a check of what it leaves."""
    first, second = alice.make_file(top, "a"), alice.make_file(top, "bb")
    gone, emptied = alice.make_file(top), alice.make_directory(top)
    moved = alice.make_directory(emptied)
    batch, fresh, inner, twin = Batch(alice, top), new_name(), new_name(), new_name()
    one, two = batch.old(first, "xy", SET_MODE, 0o640), batch.old(second, blocks=1)
    folder, file, old = batch.new(directory=True), batch.new("n"), batch.old(emptied)
    deep = batch.old(moved)
    batch.name(0, first.name, one, two)
    batch.name(0, second.name, two, one)
    batch.name(0, gone.name, batch.old(gone), file)
    batch.name(0, fresh, after=folder)
    batch.name(folder, inner, after=deep)
    batch.name(folder, twin, after=file)
    batch.name(old, moved.name, deep)
    batch.name(0, emptied.name, old)

    def check():
        assert first.path.read_bytes() == blocks_of("b")
        assert second.path.read_bytes() == blocks_of("xy")
        assert second.path.stat().st_mode & 0o777 == 0o640
        assert gone.path.read_bytes() == blocks_of("n")
        assert gone.path.samefile(top.path / fresh / twin)
        assert gone.path.stat().st_nlink == 2
        assert (top.path / fresh / inner / "rtnfs.dir").exists()
        assert not emptied.path.exists()

    return batch, check


class Holder:
    """A mount's part in the talk about leases, which does only what it is told to."""

    def __init__(self, client, root):
        self.client, self.root = client, root
        self.id, self.token = int.from_bytes(os.urandom(8)), 0
        self.report(JOIN)

    def report(self, kind):
        """Give the state, and the ids that are recalled."""
        value = struct.pack(">BQQQH", kind, self.id, self.token, 0, 0)
        ops = putfh(self.root), setxattr("rtnfs.report", value), getxattr("rtnfs.recalls")
        answer = self.client.run(*ops)[-1]
        self.token, state = struct.unpack_from(">QB", answer)
        return state, [answer[at : at + 16] for at in range(21, len(answer), 24)]

    def take(self, handle, key="rtnfs.lease.read"):
        """Give the rights that are granted."""
        return self.client.run(putfh(handle), getxattr(key))[-1][0]
