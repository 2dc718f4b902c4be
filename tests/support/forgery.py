"""Updates by a client that has the volume's key and checks nothing (docs/reference/format.md)."""

import os
import struct

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from support import keys, wire
from support.stored import BLOCK, BOUND, HAS_LINEAGE, HEADER_XATTR, HOLE, StoredObject, place
from support.transactions import COMMIT, stage


def height_of(blocks):
    return next(height for height in range(6) if blocks <= 16 * 128**height)


class Forgery(StoredObject):
    """The next generation of a stored file. Left alone, each change is what an honest client sends.

    `edits` are sent before the pages, and `late_edits` after them.
    """

    def __init__(self, stored, handle):
        super().__init__(stored.keys, stored.path)
        self.old = stored
        self.handle = handle
        self.leaves = {}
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

    def change(self, **fields):
        vars(self).update(fields)
        return self

    def resize(self, blocks):
        return self.change(blocks=blocks, size=blocks * BLOCK)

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
        clear = self.header[:14] + struct.pack(">BI", self.suite, self.epoch)
        clear += self.volume_id + self.id + bytes([len(principal)]) + principal
        clear += struct.pack(">QQIB", generation, self.blocks, 0, len(self.data_keys))
        for index, key in self.data_keys.items():
            clear += struct.pack(">BIQQ40s", index % 256 | BOUND * key.bound, *key[:4])
        writers = [(1, generation), *(each for each in self.writers if each[0] != 1)][:8]
        clear += bytes([len(writers)]) + b"".join(struct.pack(">QQ", *each) for each in writers)
        if self.features & HAS_LINEAGE:
            horizon = writers[-1][1] - 1 if len(writers) == 8 else 0
            clear += struct.pack(">BQQQQH", 0, horizon, horizon, *self.head)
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
        os.setxattr(self.body, HEADER_XATTR, self._header(b"".join(self.top)))

    def ops(self, **options):
        return [*self.staging(**options), COMMIT]
