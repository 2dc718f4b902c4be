"""A reader of stored volumes, written from docs/format.md. It shares no code with the product."""

import io
import os
import stat
import struct
from collections import namedtuple

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from support import keys
from support.mount import PASSPHRASE

BLOCK = 4096
HOLE = bytes(32)
HEADER_XATTR = "user.rtnfs"

DataKey = namedtuple("DataKey", "epoch uses live wrapped")


def anchor(level, index):
    return index * 128**level if index else 16 * 128 ** (level - 1)


def place(level, index):
    """Give the position in a body, in units of 4,096 bytes, of a block (level 0) or a page."""
    block = anchor(level, index) if level else index
    return block + sum(block // 128**n + (block >= anchor(n, 0)) for n in range(1, 6)) - level


class _Fields(io.BytesIO):
    def take(self, layout):
        values = struct.unpack(f">{layout}", self.read(struct.calcsize(f">{layout}")))
        return values if len(values) > 1 else values[0]

    def name(self):
        return self.read(self.take("B"))


class StoredObject:
    """One object, at `path` on the server. Its header is on the file `body`."""

    def __init__(self, volume_keys, path):
        self.keys = volume_keys
        self.path = path
        self.body = path / "rtnfs.dir" if path.is_dir() else path
        self.header = os.getxattr(self.body, HEADER_XATTR)
        fields = _Fields(self.header)
        self._read_clear(fields)
        self._sealed_at = fields.tell()
        clear = self.header[: self._sealed_at]
        era = self.generation >> 28
        self._plain = self.keys.open_seal(self.epoch, self.id, era, clear, fields.read())
        self._read_sealed(self._plain)

    def _read_clear(self, fields):
        assert fields.take("4sHII") == (b"RTNO", 1, 0, BLOCK)
        self.suite, self.epoch, self.volume_id, self.id = fields.take("BI32s16s")
        self.principal = fields.name().decode()
        self.generation, self.blocks, self.spill_size = fields.take("QQI")
        self.spill_digest = fields.read(32 if self.spill_size else 0)
        self.data_keys = {}
        for _ in range(fields.take("B")):
            index, *key = fields.take("BIQQ40s")
            self.data_keys[index] = DataKey(*key)
        self.writers = [fields.take("QQ") for _ in range(fields.take("B"))]
        self.height = next(h for h in range(6) if self.blocks <= 16 * 128**h)
        self.top = [fields.read(32) for _ in range(-(-self.blocks // 128**self.height))]

    def _read_sealed(self, plain):
        fields = _Fields(plain)
        self.mode, self.uid, self.gid, self.links, *self.device, self.size = fields.take("6IQ")
        times = [fields.take("qI") for _ in range(3)]
        self.atime_ns, self.mtime_ns, self.ctime_ns = (s * 10**9 + ns for s, ns in times)
        if stat.S_ISDIR(self.mode):
            self.name_key = self.keys.unwrap(self.epoch, fields.read(40))
        self._padded = fields.read()

    def with_uses(self, uses):
        """Give this header sealed again, as if its first data key had been used so often."""
        wrapped_at = self.header.index(next(iter(self.data_keys.values())).wrapped)
        clear = bytearray(self.header[: self._sealed_at])
        clear[wrapped_at - 16 : wrapped_at - 8] = uses.to_bytes(8)
        key = keys.derive(
            self.volume_id, self.keys.epoch_keys[self.epoch], "rtnfs header", self.id + bytes(4)
        )
        nonce = os.urandom(12)
        return bytes(clear) + nonce + AESGCM(key).encrypt(nonce, self._plain, bytes(clear))

    def stored(self, at, size=BLOCK):
        with self.body.open("rb") as body:
            return os.pread(body.fileno(), size, at * BLOCK)

    def overwrite(self, offset, data):
        """Change the body behind the server's back."""
        with self.body.open("r+b") as body:
            os.pwrite(body.fileno(), data, offset)

    def entry(self, index, level=0):
        """Give an item's entry, verifying the pages above it."""
        if level == self.height:
            return self.top[index]
        digest = self.entry(index // 128, level + 1)
        if digest == HOLE:
            return HOLE
        page = self.stored(place(level + 1, index // 128))
        assert keys.sha256(page) == digest
        return page[index % 128 * 32 :][:32]

    def data_key(self, entry):
        key = self.data_keys[entry[28]]
        return self.keys.unwrap(key.epoch, key.wrapped)

    def block(self, index):
        entry = self.entry(index)
        if entry == HOLE:
            return bytes(BLOCK)
        stored = self.stored(place(0, index))
        return keys.open_block(self.suite, self.data_key(entry), index, entry, stored)

    def contents(self):
        return b"".join(map(self.block, range(self.blocks)))[: self.size]

    def _extensions(self):
        padded = self._padded
        if self.spill_size:
            spill = self.stored(
                place(0, self.blocks - 1) + 1 if self.blocks else 0, self.spill_size
            )
            assert keys.sha256(spill) == self.spill_digest
            epoch, era = struct.unpack(">II", spill[:8])
            padded = self.keys.open_seal(epoch, self.id, era, spill[:8], spill[8:], "spill")
        fields = _Fields(padded)
        end = 4 + fields.take("I") if padded else 0
        while fields.tell() < end:
            tag, size = fields.take("HI")
            yield tag, _Fields(fields.read(size))

    def target(self):
        return next(value.read() for tag, value in self._extensions() if tag == 0x8001)

    def xattrs(self):
        return {v.name().decode(): v.read() for tag, v in self._extensions() if tag == 0x8002}

    def entries(self):
        """Map each name in a directory, as bytes, to its object id."""
        found = {}
        for index in range(self.blocks):
            bucket = _Fields(self.block(index))
            depth, count = bucket.take("BH")
            for _ in range(count):
                position, object_id, _type = bucket.take("Q16sB")
                assert int(f"0{position:064b}"[1 : depth + 1][::-1] or "0", 2) == index
                found[bucket.name()] = object_id
        assert len(found) == self.size
        return found

    def stored_path(self, name):
        return self.path / keys.hash_name(self.name_key, os.fsencode(name)).hex()

    def __truediv__(self, name):
        child = StoredObject(self.keys, self.stored_path(name))
        assert child.id == self.entries()[os.fsencode(name)]
        return child


def stored_root(volume):
    """Give the root StoredObject of a Volume, as it is on the server's disk now."""
    if not hasattr(volume, "keys"):
        volume.keys = keys.unlock((volume.stored / "rtnfs.volume").read_bytes(), PASSPHRASE)
    return StoredObject(volume.keys, volume.stored)
