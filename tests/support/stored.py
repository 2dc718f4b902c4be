"""A reader of stored volumes, from docs/reference/format.md. It shares no code with rtnfs."""

import os
import stat
import struct
from collections import namedtuple
from contextlib import suppress
from functools import cache, cached_property

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from support import keys
from support.keys import Fields, Newer, require
from support.mount import settle_spools

BLOCK = 4096
HOLE = bytes(32)
HEADER_XATTR = "user.rtnfs"
TARGET_TAG, XATTR_TAG, RANGE_TAG, DECLARATION_TAG = KNOWN_TAGS = 0x8001, 0x8002, 0x8003, 0x8005
HAS_SEALED_RANGES, HAS_LINEAGE, HAS_SEAL_MARKS, HAS_COMPRESSED_RUNS = 1, 2, 4, 8
KNOWN_FEATURES = HAS_SEALED_RANGES | HAS_LINEAGE | HAS_SEAL_MARKS | HAS_COMPRESSED_RUNS
BOUND = 0x80

DataKey = namedtuple("DataKey", "epoch uses live wrapped bound")


def anchor(level, index):
    return index * 128**level if index else 16 * 128 ** (level - 1)


def place(level, index):
    """Give the position in a body, in units of 4,096 bytes, of a block (level 0) or a page."""
    block = anchor(level, index) if level else index
    return block + sum(block // 128**n + (block >= anchor(n, 0)) for n in range(1, 6)) - level


def extension_list(padded):
    """Give the tag and value of each of the padded extensions."""
    if not padded:
        return []
    outer = Fields(padded)
    listed = outer.counted("I")
    require(not any(outer.read()), "the extensions' padding is not zero")
    fields, found = Fields(listed), []
    while fields.tell() < len(listed):
        found.append((fields.take("H"), fields.counted("I")))
    return found


def entry_key(entry):
    """Give the key index, the step and the range key's number that a block's entry names."""
    return entry[28] % 64, entry[29], entry[28] // 64


class RangeKey:
    """One key of a sealed range. `wraps` is by the receiver's public key."""

    def __init__(self, object_id, value):
        fields = Fields(value)
        self.first, self.end, self.number, self.state = fields.take("QQBB")
        start = fields.tell()
        self.made_first, self.made_end, self.id = fields.take("QQQ")
        self.replaces = [fields.take("32s") for _ in range(fields.take("B"))]
        self.owner, self.heir = fields.text(), fields.text()
        self.readers = [fields.text() for _ in range(fields.take("B"))]
        self.statement = value[start : fields.tell()]
        self.context = object_id + bytes([self.number]) + keys.sha256(self.statement)
        self.author = fields.take("32s")
        self.wraps = dict(fields.take("32s40s") for _ in range(fields.take("H")))
        require(self.made_first <= self.first < self.end <= self.made_end, "a sealed range's ends")
        require(not fields.read(), "a range key has trailing bytes")

    def unwrap(self, volume_id, private, receiver):
        ends = self.author, receiver
        return keys.peer_key(volume_id, private, ends, self.context, self.wraps[receiver])

    def open(self, volume_keys):
        record, held = volume_keys.record, volume_keys.private_keys
        receiver = next((each for each in self.wraps if each in held), None)
        if not receiver:
            raise keys.Sealed(self.owner)
        principals = {each.public_key: each.principal for each in record.past + record.slots}
        require(principals.get(self.author) == self.owner, "a range key is not its owner's")
        return self.unwrap(record.volume_id, held[receiver], receiver)


def seal_owner(principal):
    return keys.sha256(principal.encode())[:8]


class Declaration:
    """An owner's word on their sealed ranges. `tags` is by the start of a slot's public key."""

    def __init__(self, value):
        fields = Fields(value)
        self.owner, self.serial = fields.take("8sI")
        self.seen, self.held, self.taken = (
            list(struct.iter_unpack(row, fields.counted("I")))
            for row in (">8sI", ">QQ16s8s", ">QQ16s8s")
        )
        self.body = value[: fields.tell()]
        self.mark = self.serial, keys.sha256(self.body)[:16]
        self.author = fields.take("32s")
        self.tags = dict(struct.iter_unpack(">8s16s", fields.counted("I")))
        require(not fields.read(), "a declaration has trailing bytes")


def range_keys(object_id, extensions):
    return [RangeKey(object_id, value) for tag, value in extensions if tag == RANGE_TAG]


class ClearObject:
    """What needs no key of the object at `path` on the server. Its header is on the file `body`."""

    def __init__(self, path):
        settle_spools()
        self.path = path
        self.body = path / "rtnfs.dir" if path.is_dir() else path
        self.header = os.getxattr(self.body, HEADER_XATTR)
        fields = Fields(self.header)
        self._read_clear(fields)
        self._sealed_at = fields.tell()
        self.clear, self.sealed = self.header[: self._sealed_at], fields.read()

    def _read_clear(self, fields):
        require(fields.take("4s") == b"RTNO" and len(self.header) <= 3584, "this is no header")
        version, self.features, block_size = fields.take("HII")
        if (version, block_size) != (1, BLOCK) or self.features & ~KNOWN_FEATURES:
            raise Newer("a header")
        self.suite, self.epoch, self.volume_id, self.id = fields.take("BI32s16s")
        self.principal = fields.text()
        self.generation, self.blocks, self.spill_size = fields.take("QQI")
        require(self.blocks <= 2**39 and self.spill_size <= 262144, "a length is out of range")
        self.spill_digest = fields.take("32s") if self.spill_size else b""
        self.data_keys = {}
        for _ in range(fields.take("B")):
            index, *key = fields.take("BIQQ40s")
            self.data_keys[index & ~BOUND] = DataKey(*key, bool(index & BOUND))
        require(all(key.epoch <= self.epoch for key in self.data_keys.values()), "a key's epoch")
        self.writers = [fields.take("QQ") for _ in range(fields.take("B"))]
        if self.features & HAS_LINEAGE:
            self.settled, self.horizon, self.unsettled_horizon = fields.take("BQQ")
            self.head = fields.take("QQH")
        else:
            self.settled, self.head = 0, (0, 0, 0)
            self.horizon = self.writers[-1][1] - 1 if len(self.writers) == 8 else 0
            self.unsettled_horizon = self.horizon
        self.seal_marks = {}  # the serial and digest, by owner
        for _ in range(fields.take("B") if self.features & HAS_SEAL_MARKS else 0):
            owner, *mark = fields.take("8sI16s")
            self.seal_marks[owner] = tuple(mark)
        self.height = next(h for h in range(6) if self.blocks <= 16 * 128**h)
        self.top = [fields.take("32s") for _ in range(-(-self.blocks // 128**self.height))]

    def stored(self, at, size=BLOCK):
        with self.body.open("rb") as body:
            return os.pread(body.fileno(), size, at * BLOCK)

    def overwrite(self, offset, data):
        settle_spools()
        """Change the body behind the server's back."""
        with self.body.open("r+b") as body:
            os.pwrite(body.fileno(), data, offset)

    def _page(self, level, index, digest):
        page = self.stored(place(level, index))
        require(keys.sha256(page) == digest, f"page {index} of level {level}")
        return [page[at : at + 32] for at in range(0, BLOCK, 32)]

    def entry(self, index, level=0):
        """Give an item's entry, verifying the pages above it."""
        if level == self.height:
            return self.top[index]
        digest = self.entry(index // 128, level + 1)
        return HOLE if digest == HOLE else self._page(level + 1, index // 128, digest)[index % 128]

    def _leaves(self, level, first, entries):
        for index, entry in enumerate(entries, first):
            if entry == HOLE:
                continue
            require(index * 128**level < self.blocks, "an entry lies past the end")
            if level:
                yield from self._leaves(level - 1, index * 128, self._page(level, index, entry))
            else:
                yield index, entry

    def leaves(self):
        """Yield the index and entry of each block that is not a hole."""
        return self._leaves(self.height, 0, self.top)

    def compressed_runs(self):
        """Give the first block, the blocks and the places of each."""
        return sorted({run for leaf in self.leaves() if (run := keys.run_of(*leaf))[1] > 1})

    def stored_run(self, index, entry):
        first, _, places = keys.run_of(index, entry)
        return self.stored(place(0, first), places * BLOCK)

    def spill(self):
        """Give the spill's epoch, era, associated data and seal."""
        spill = self.stored(place(0, self.blocks - 1) + 1 if self.blocks else 0, self.spill_size)
        require(keys.sha256(spill) == self.spill_digest, "the spill")
        return *Fields(spill).take("II"), spill[:8], spill[8:]


class Meta:
    """The sealed part of a header."""

    def __init__(self, plain):
        fields = Fields(plain)
        self.mode, self.uid, self.gid, self.links, *self.device, self.size = fields.take("6IQ")
        times = [fields.take("qI") for _ in range(3)]
        self.atime_ns, self.mtime_ns, self.ctime_ns = (s * 10**9 + ns for s, ns in times)
        self.wrapped_name_key = fields.take("40s") if stat.S_ISDIR(self.mode) else None
        self.padded = fields.read()


class StoredObject(ClearObject, Meta):
    """An object whose header is authentic."""

    def __init__(self, volume_keys, path):
        ClearObject.__init__(self, path)
        self.keys = volume_keys
        record = volume_keys.record
        require((self.volume_id, self.suite) == (record.volume_id, record.suite), "another volume")
        era = self.generation >> 28
        self._plain = self.keys.open_seal(self.epoch, self.id, era, self.clear, self.sealed)
        Meta.__init__(self, self._plain)
        self._unwrap = cache(self.keys.unwrap)
        if stat.S_ISDIR(self.mode):
            binding = self.id if self.features & HAS_LINEAGE else b""
            self.name_key = self._unwrap(self.epoch, self.wrapped_name_key, binding)
        if stat.S_ISREG(self.mode):
            require(self.blocks == -(-self.size // BLOCK), "the size and the length differ")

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

    def data_key(self, entry):
        """Give the key of a block with this entry, unless that is in a sealed range."""
        index, step, _ = entry_key(entry)
        require(index in self.data_keys, "a block names no key")
        row = self.data_keys[index]
        require(row.epoch + step <= self.epoch, "a block is of a later epoch than its header")
        binding = self.id if row.bound else b""
        key = self._unwrap(row.epoch, row.wrapped, binding)
        if step:
            key = keys.later_key(
                self.volume_id, self.keys.epoch_key(row.epoch + step), key, binding
            )
        return key

    @cached_property
    def range_keys(self):
        return range_keys(self.id, self.extensions())

    def block_key(self, index, entry):
        key, number = self.data_key(entry), entry_key(entry)[2]
        if not number:
            return key
        found = [r for r in self.range_keys if r.number == number and r.first <= index < r.end]
        require(found, "a block names no range key")
        return keys.sealed_block_key(self.volume_id, found[0].open(self.keys), key)

    def open_block(self, index, entry):
        """Raises keys.Sealed for a block that is sealed to others."""
        stored, (_, blocks, places) = self.stored_run(index, entry), keys.run_of(index, entry)
        require(len(stored) == places * BLOCK, f"block {index} is missing")
        require(blocks == 1 or stat.S_ISREG(self.mode), "only a regular file has runs")
        return keys.open_block(self.suite, self.block_key(index, entry), index, entry, stored)

    def block(self, index):
        entry = self.entry(index)
        return bytes(BLOCK) if entry == HOLE else self.open_block(index, entry)

    def contents(self):
        return b"".join(map(self.block, range(self.blocks)))[: self.size]

    def extensions(self):
        padded = self.padded
        if self.spill_size:
            epoch, era, associated, sealed = self.spill()
            padded = self.keys.open_seal(epoch, self.id, era, associated, sealed, "spill")
        found = extension_list(padded)
        if any(tag & 0x8000 and tag not in KNOWN_TAGS for tag, _ in found):
            raise Newer("a critical extension")
        return found

    def target(self):
        targets = [value for tag, value in self.extensions() if tag == TARGET_TAG]
        require(targets, "a link has no target")
        return targets[0]

    def xattrs(self):
        values = (Fields(value) for tag, value in self.extensions() if tag == XATTR_TAG)
        return {value.text(): value.read() for value in values}

    def listing(self):
        """Map each name in a directory, as bytes, to its object id and type."""
        found = {}
        for index, entry in self.leaves():
            bucket = Fields(self.open_block(index, entry))
            depth, count = bucket.take("BH")
            for _ in range(count):
                position, object_id, kind = bucket.take("Q16sB")
                name = bucket.name()
                require(name not in (b"", b".", b"..") and b"/" not in name, "a name is illegal")
                require(position.to_bytes(8) == keys.hash_name(self.name_key, name)[:8], "position")
                require(int(f"{position:064b}"[:depth][::-1] or "0", 2) == index, "wrong bucket")
                found[name] = object_id, kind
        require(len(found) == self.size, "a directory's size is not its number of entries")
        return found

    def entries(self):
        """Map each name in a directory, as bytes, to its object id."""
        return {name: object_id for name, (object_id, _) in self.listing().items()}

    def stored_path(self, name):
        return self.path / keys.hash_name(self.name_key, os.fsencode(name)).hex()

    def child(self, name, object_id, kind):
        child = StoredObject(self.keys, self.stored_path(name))
        require((child.id, child.mode >> 12) == (object_id, kind), "another object")
        return child

    def __truediv__(self, name):
        return self.child(name, *self.listing()[os.fsencode(name)])


def count_compressed_runs(folder):
    """Count them in all the sound files below a stored folder."""
    count = 0
    for path in folder.rglob("*"):
        with suppress(OSError, Newer, *keys.NOT_AUTHENTIC):
            count += len(ClearObject(path).compressed_runs())
    return count


def open_root(volume_keys, path):
    root = StoredObject(volume_keys, path)
    require(root.id == volume_keys.record.root_id and stat.S_ISDIR(root.mode), "another root")
    return root


def stored_root(volume):
    """Give the root StoredObject of a Volume, as it is on the server's disk now.

    It follows a changed record, and keeps the keys that it had if the record no longer opens.
    """
    stored = (volume.stored / "rtnfs.volume").read_bytes()
    try:
        volume.keys = keys.unlock(stored, volume.recovery_key)
    except (*keys.NOT_AUTHENTIC, keys.WrongKey, Newer):
        if not hasattr(volume, "keys"):
            raise
    return StoredObject(volume.keys, volume.stored)
