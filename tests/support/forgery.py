"""Updates by a client that has the volume's key and checks nothing (docs/reference/format.md)."""

import os
import struct

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from support import keys, wire
from support.stored import (
    BLOCK,
    BOUND,
    DECLARATION_TAG,
    HAS_COMPRESSED_RUNS,
    HAS_LINEAGE,
    HAS_SEAL_MARKS,
    HAS_SEALED_RANGES,
    HEADER_XATTR,
    HOLE,
    RANGE_TAG,
    Declaration,
    StoredObject,
    place,
)
from support.transactions import COMMIT, stage


def height_of(blocks):
    return next(height for height in range(6) if blocks <= 16 * 128**height)


def declare(stored, volume_keys, owner, serial, held=(), taken=(), author=None):
    """Give a declaration that the slot of `volume_keys` attests, whoever it names as its author."""

    def rows(layout, items):
        packed = b"".join(struct.pack(layout, *each) for each in items)
        return struct.pack(">I", len(packed)) + packed

    own = volume_keys.slot.public_key
    body = struct.pack(">8sI", owner, serial) + rows(">8sI", ())
    body += rows(">QQ16s8s", held) + rows(">QQ16s8s", taken)
    private, message = volume_keys.private_keys[own], stored.id + keys.sha256(body)
    tags = [
        (to[:8], keys.attestation_tag(stored.volume_id, private, (own, to), message))
        for to in (slot.public_key for slot in volume_keys.record.slots)
    ]
    return DECLARATION_TAG, body + (author or own) + rows(">8s16s", tags)


class Forgery(StoredObject):
    """The next generation of a stored file. Left alone, each change is what an honest client sends.

    `edits` are sent before the pages, and `late_edits` after them.
    """

    def __init__(self, stored, handle):
        super().__init__(stored.keys, stored.path)
        self.old = stored
        self.handle = handle
        self.leaves = {}
        self.new_spill = b""
        self.edits = []
        self.late_edits = []

    def count(self, entry, change):
        if entry != HOLE and (key := self.data_keys.get(entry[28])):
            self.data_keys[entry[28]] = key._replace(
                live=key.live + change, uses=key.uses + (change > 0)
            )

    def set_entry(self, index, entry):
        self.count(self.old.entry(index) if index < self.old.blocks else HOLE, -1)
        self.count(entry, 1)
        self.leaves[index] = entry
        return self

    def put(self, index, data):
        key_index = list(self.data_keys)[-1]
        tail, nonce = struct.pack(">BBH", key_index, 0, BLOCK), os.urandom(12)
        cipher = AESGCM(keys.cipher_key(self.suite, self.data_key(bytes(28) + tail)))
        sealed = cipher.encrypt(nonce, data, index.to_bytes(8) + tail)
        self.edits.append(wire.write(place(0, index) * BLOCK, sealed[:BLOCK]))
        return self.set_entry(index, keys.block_nonce(nonce, sealed) + sealed[BLOCK:] + tail)

    def put_run(self, first, blocks, frame, places=None):
        """Seal any bytes as a run, whose entry may name another number of places."""
        frame += bytes(-len(frame) % BLOCK)
        key_index, nonce = list(self.data_keys)[-1], os.urandom(12)
        places = len(frame) // BLOCK if places is None else places
        tail = bytes([key_index, 0, 1 << 5 | blocks, places])
        cipher = AESGCM(keys.cipher_key(self.suite, self.data_key(bytes(28) + tail)))
        sealed = cipher.encrypt(nonce, frame, first.to_bytes(8) + tail)
        self.edits.append(wire.write(place(0, first) * BLOCK, sealed[:-16]))
        for index in range(first, first + min(blocks, 16)):
            self.set_entry(index, keys.block_nonce(nonce, sealed) + sealed[-16:] + tail)
        return self.change(features=self.features | HAS_COMPRESSED_RUNS)

    def change(self, **fields):
        vars(self).update(fields)
        return self

    def resize(self, blocks):
        return self.change(blocks=blocks, size=blocks * BLOCK)

    def set_extensions(self, extensions):
        """Take (tag, value) pairs, with the marks and the feature that go with them."""
        listed = b"".join(struct.pack(">HI", tag, len(value)) + value for tag, value in extensions)
        padded = struct.pack(">I", len(listed)) + listed
        self._plain = self._plain.removesuffix(self.padded)
        if len(padded) < 2048:
            self.change(padded=padded + bytes(-len(padded) % 128), spill_size=0, spill_digest=b"")
        else:
            self._set_spill(padded + bytes(-(len(padded) + 36) % BLOCK))
        self._plain += self.padded
        declarations = [Declaration(value) for tag, value in extensions if tag == DECLARATION_TAG]
        self.seal_marks = {each.owner: each.mark for each in declarations}
        has_keys = any(tag == RANGE_TAG for tag, _ in extensions)
        return self.change(features=self.features & ~HAS_SEALED_RANGES | has_keys)

    def _set_spill(self, padded):
        associated, nonce = struct.pack(">II", self.epoch, 0), os.urandom(12)
        key = keys.seal_key(self.volume_id, self.keys.epoch_key(self.epoch), "spill", self.id, 0)
        spill = associated + nonce + AESGCM(key).encrypt(nonce, padded, associated)
        self.change(padded=b"", spill_size=len(spill), spill_digest=keys.sha256(spill))
        self.new_spill = spill

    def _entry(self, level, index, writes):
        first, end = index * 128**level, (index + 1) * 128**level
        if level == 0 and index in self.leaves:
            return self.leaves[index]
        if not any(first <= leaf < end for leaf in self.leaves):
            if first >= min(self.old.blocks, self.blocks):
                return HOLE
            if level <= self.old.height:
                return self.old.entry(index, level)
        page = b"".join(self._entry(level - 1, index * 128 + i, writes) for i in range(128))
        if not any(page):
            return HOLE
        writes.append(wire.write(place(level, index) * BLOCK, page))
        return keys.sha256(page)

    def _header(self, top):
        generation, principal = self.generation + 1, self.principal.encode()
        features = self.features & ~HAS_SEAL_MARKS | HAS_SEAL_MARKS * bool(self.seal_marks)
        clear = self.header[:6] + struct.pack(">IIBI", features, BLOCK, self.suite, self.epoch)
        clear += self.volume_id + self.id + bytes([len(principal)]) + principal
        clear += struct.pack(">QQI", generation, self.blocks, self.spill_size)
        clear += self.spill_digest + bytes([len(self.data_keys)])
        for index, key in self.data_keys.items():
            clear += struct.pack(">BIQQ40s", index % 256 | BOUND * key.bound, *key[:4])
        writers = [(1, generation), *(each for each in self.writers if each[0] != 1)][:8]
        clear += bytes([len(writers)]) + b"".join(struct.pack(">QQ", *each) for each in writers)
        if self.features & HAS_LINEAGE:
            horizon = writers[-1][1] - 1 if len(writers) == 8 else 0
            clear += struct.pack(">BQQQQH", 0, horizon, horizon, *self.head)
        if self.seal_marks:
            clear += bytes([len(self.seal_marks)])
            clear += b"".join(struct.pack(">8sI16s", o, *m) for o, m in self.seal_marks.items())
        clear += top
        plain = self._plain[:24] + self.size.to_bytes(8) + self._plain[32:]
        secret = self.keys.epoch_keys[self.epoch]
        key = keys.derive(self.volume_id, secret, "rtnfs header", self.id + bytes(4))
        nonce = os.urandom(12)
        return clear + nonce + AESGCM(key).encrypt(nonce, plain, clear)

    def staging(self, flags=0, mode=0, pages=True):
        height, writes = height_of(self.blocks), []
        count = -(-self.blocks // 128**height)
        header = self._header(b"".join(self._entry(height, i, writes) for i in range(count)))
        staged = [wire.putfh(self.handle), stage(self.header, header, flags, mode)]
        return [*staged, *self.edits, *(writes if pages else []), *self.late_edits]

    def plant(self):
        """Put the header in place behind the server's back. The tree must have no new pages."""
        self.overwrite(
            (place(0, self.blocks - 1) + 1 if self.blocks else 0) * BLOCK, self.new_spill
        )
        os.setxattr(self.body, HEADER_XATTR, self._header(b"".join(self.top)))

    def ops(self, **options):
        return [*self.staging(**options), COMMIT]
