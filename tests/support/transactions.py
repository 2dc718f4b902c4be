"""Transactions built by hand (docs/reference/transactions.md). The server needs no valid seals."""

import hashlib
import os
import struct
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from support import keys, wire
from support.wire import Client, Status, putfh, setxattr

BLOCK = 4096
CREATE, SET_MODE, PIPELINED, RESERVE, LEAP = 1, 2, 4, 8, 16
CONFLICT = Status.BAD_RANGE
WRONG_EPOCH, EPOCH_IN_USE = Status.NXIO, Status.FILE_OPEN
COMMIT = setxattr("rtnfs.commit")
HINTS = ("user.rtnfs.places", "user.rtnfs.name")


def new_name():
    return os.urandom(16).hex()


def blocks_of(letters):
    """One block for each letter, with "." for zeros."""
    return b"".join(bytes([letter]) * BLOCK for letter in letters.replace(".", "\0").encode())


@dataclass(frozen=True)
class Header:
    volume: bytes
    principal: str
    object_id: bytes = field(default_factory=lambda: os.urandom(16))
    generation: int = 1
    blocks: int = 0
    writer: int = 1
    version: int = 1
    sealed: bytes = field(default_factory=lambda: os.urandom(28))
    epoch: int = 1
    key_epoch: int = 1

    def __bytes__(self):
        top = self.blocks
        while top > 16:
            top = -(-top // 128)
        return b"".join(
            [
                struct.pack(">4sHIIBI", b"RTNO", self.version, 0, BLOCK, 1, self.epoch),
                self.volume + self.object_id,
                bytes([len(self.principal)]) + self.principal.encode(),
                struct.pack(">QQI", self.generation, self.blocks, 0),
                struct.pack(">BBIQQ40x", 1, 0, self.key_epoch, 0, 0),
                struct.pack(">BQQ", 1, self.writer, self.generation),
                bytes(32 * top) + self.sealed,
            ]
        )

    def next(self, **changes):
        return replace(
            self, **{"generation": self.generation + 1, "sealed": os.urandom(28)} | changes
        )


def stage(old, new, flags=0, mode=0):
    """Replace one header with another, or with old=None create an object."""
    expected = hashlib.sha256(bytes(old)).digest() if old else bytes(32)
    prefix = struct.pack(">II32sI", flags | (0 if old else CREATE), mode, expected, len(bytes(new)))
    return setxattr("rtnfs.stage", prefix + bytes(new))


def renewal(node, old, new):
    expected = hashlib.sha256(bytes(old)).digest() if old else bytes(32)
    value = struct.pack(">II32sI", 0, 0, expected, len(bytes(new))) + bytes(new)
    return putfh(node.handle), setxattr("rtnfs.renew", value)


def public_key(key):
    return key.public_key().public_bytes(Encoding.Raw, PublicFormat.Raw)


@dataclass(frozen=True)
class Record:
    """A signed record whose slots hold no real keys. A slot is a principal and a protected key.

    With `roles`, which is by principal, it is a record that has them.
    """

    root_id: bytes = field(default_factory=lambda: os.urandom(16))
    admins: tuple = field(default_factory=lambda: (Ed25519PrivateKey.generate(),))
    slots: tuple = (("", b""),)
    serial: int = 1
    epoch: int = 1
    min_epoch: int = 1
    slot_key: bytes = bytes(32)
    roles: dict | None = None

    def _terms(self, principal):
        if not self.roles:
            return b""
        return struct.pack(">B40x", keys.ROLES.index(self.roles.get(principal, "member")))

    @property
    def volume(self):
        return hashlib.sha256(public_key(self.admins[0])).digest()

    def __bytes__(self):
        signed = struct.pack(">8sHI", b"RTNFSVOL", 1, bool(self.roles))
        signed += struct.pack(">IBQ16s", 0, 1, self.serial, self.root_id)
        signed += struct.pack(">IIH", self.epoch, self.min_epoch, len(self.admins))
        signed += public_key(self.admins[0])
        for position, (old, new) in enumerate(pairwise(self.admins), 1):
            message = b"rtnfs admin successor\0" + self.volume + position.to_bytes(2)
            signed += public_key(new) + old.sign(message + public_key(new))
        signed += bytes(40 + 2 + 32 + 1) * (self.epoch - 1) + len(self.slots).to_bytes(2)
        signed += b"".join(
            struct.pack(
                f"2sB{len(principal)}s2s8x32s72x",
                b"\1s",
                len(principal),
                principal.encode(),
                b"\1\0",
                self.slot_key,
            )
            + self._terms(principal)
            for principal, _ in self.slots
        )
        protected = b"".join(len(key).to_bytes(4) + key for _, key in self.slots)
        if self.roles:  # and so no adoptions, and no amendments
            signed, protected = signed + bytes(2), bytes(1) + protected
        return signed + self.admins[-1].sign(signed) + protected

    def next(self, **changes):
        return replace(self, **{"serial": self.serial + 1} | changes)


def make_record(root_id, members, serial=1, slots=0):
    """Return a volume id and the bytes of its Record."""
    record = Record(root_id, slots=members + (("", b""),) * (slots - len(members)), serial=serial)
    return record.volume, bytes(record)


def record_pieces(record):
    return [setxattr("rtnfs.record", record[at : at + 8000]) for at in range(0, len(record), 8000)]


def replacing(root, old, new, proof=b""):
    """The operations that replace one record, or its bytes, with another."""
    commit = setxattr("rtnfs.replace", hashlib.sha256(bytes(old)).digest() + proof)
    return [putfh(root.handle), *record_pieces(bytes(new)), commit]


def volume_ops(name, header, record, mode=0o777):
    return [
        *wire.walk("/rtnfs"),
        stage(None, header, mode=mode),
        *record_pieces(record),
        wire.create(name),
    ]


@dataclass
class Node:
    """An object on the server. `body` is the handle that takes its READs and WRITEs."""

    path: Path
    handle: bytes
    body: bytes

    @property
    def name(self):
        return self.path.name

    @property
    def body_path(self):
        return self.path if self.handle == self.body else self.path / "rtnfs.dir"

    @property
    def header(self):
        return parse_header(os.getxattr(self.body_path, "user.rtnfs"))

    def update(self, flags=0, mode=0, **changes):
        """The operations that stage the stored header's successor, leaving the body current."""
        header = self.header
        return [putfh(self.body), stage(header, header.next(**changes), flags, mode)]

    def stale_update(self, flags=0, **changes):
        """Like update, but expecting a header that a rival has replaced."""
        header = replace(self.header, sealed=os.urandom(28))
        return [putfh(self.body), stage(header, header.next(**changes), flags)]


def parse_header(stored):
    end = 68 + stored[67]
    generation, blocks = struct.unpack_from(">QQ", stored, end)
    (writer,) = struct.unpack_from(">Q", stored, end + 83)
    header = Header(
        stored[19:51], stored[68:end].decode(), stored[51:67], generation, blocks, writer, 1, b""
    )
    epoch, key_epoch = (int.from_bytes(stored[at : at + 4]) for at in (15, end + 22))
    return replace(header, sealed=stored[len(bytes(header)) :], epoch=epoch, key_epoch=key_epoch)


def stored_state(path):
    """Everything below a folder that a refused transaction must leave as it is.

    That leaves out the hints of where a file or directory lies, which are checked at each use.
    """
    return {
        each: (
            each.stat().st_ino,
            each.stat().st_mode,
            {key: os.getxattr(each, key) for key in os.listxattr(each) if key not in HINTS},
            each.is_file() and each.read_bytes(),
        )
        for each in [path, *path.rglob("*")]
    }


class Writer(Client):
    """A Client that also knows the usual transactions."""

    def __init__(self, server, user="alice"):
        super().__init__(server, user)
        self.export = server.export
        self.everyone = tuple((each.principal, b"") for each in server.users.values())

    def node(self, path):
        handle = self.handle(f"/rtnfs/{path.relative_to(self.export)}")
        if not path.is_dir():
            return Node(path, handle, handle)
        return Node(
            path, handle, self.run(putfh(handle), wire.lookup("rtnfs.dir"), wire.getfh())[-1]
        )

    def new_root(self, **options):
        """Return the header and the record for a new volume."""
        root_id = os.urandom(16)
        volume, record = make_record(root_id, self.everyone, **options)
        return Header(volume, self.user.principal, root_id), record

    def make_volume(self, mode=0o777):
        name = f"volume-{os.urandom(4).hex()}"
        self.run(*volume_ops(name, *self.new_root(), mode))
        return self.node(self.export / name)

    def creation(self, parent, name, data=b"", mode=0o666, directory=False, **changes):
        """The operations that create an object, and close it again if it is a file."""
        header = Header(parent.header.volume, self.user.principal, blocks=len(data) // BLOCK)
        return [
            *parent.update(),
            stage(None, replace(header, **changes), mode=mode),
            *([wire.write(0, data)] if data else []),
            putfh(parent.handle),
            *(
                [wire.create(name)]
                if directory
                else [wire.open_file(name, wire.GUARDED), wire.close()]
            ),
        ]

    def make_file(self, parent, letters="", mode=0o666, **changes):
        name = new_name()
        self.run(*self.creation(parent, name, blocks_of(letters), mode, **changes))
        return self.node(parent.path / name)

    def make_directory(self, parent, letters="", mode=0o777):
        name = new_name()
        self.run(*self.creation(parent, name, blocks_of(letters), mode, directory=True))
        return self.node(parent.path / name)

    def refusal(self, node, *ops):
        """Run a COMPOUND that must change nothing in the node's volume, and return its status."""
        volume = self.export / node.path.relative_to(self.export).parts[0]
        before = stored_state(volume)
        status = self.status(*ops)
        assert stored_state(volume) == before
        return status


def removal(parent, name, *also_staged):
    return [*parent.update(), *also_staged, putfh(parent.handle), wire.remove(name)]


def linking(node, parent, name, *also_staged):
    staged = [*parent.update(), *also_staged]
    return [*staged, putfh(node.body), wire.savefh(), putfh(parent.handle), wire.link(name)]


def bare_rename(source, old, target, new):
    return [putfh(source.handle), wire.savefh(), putfh(target.handle), wire.rename(old, new)]


def renaming(source, old, target, new, *also_staged):
    parents = source.update() + ([] if source is target else target.update())
    return [*parents, *also_staged, *bare_rename(source, old, target, new)]
