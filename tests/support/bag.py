"""What someone can decrypt of a stored volume with every key that they have ever held.

    bag = Bag(identities=[bobs_file])
    bag.harvest(volume.stored)           # while he is a member
    ...
    assert b"written since" not in bag.loot(volume.stored)

It trusts no label: each key is tried in each role, on each slot, header, spill and block.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from cryptography.hazmat.primitives.keywrap import aes_key_unwrap

from support import keys
from support.stored import ClearObject, Meta, place

_object_kek = cache(keys.object_kek)


@dataclass
class Loot:
    """Each map is by the stored path of a body. `text in loot` searches all of the plaintext."""

    blocks: dict = field(default_factory=dict)  # {index: plaintext} of what opened
    missed: dict = field(default_factory=dict)  # the indexes of the blocks that did not
    headers: dict = field(default_factory=dict)  # the sealed part, where it opened
    spills: dict = field(default_factory=dict)

    def __contains__(self, text):
        bodies = (b"".join(blocks.values()) for blocks in self.blocks.values())
        return any(
            text in each for each in (*bodies, *self.headers.values(), *self.spills.values())
        )


def _attempt(function, *arguments):
    with suppress(*keys.NOT_AUTHENTIC):
        return function(*arguments)
    return None


def _objects(stored):
    paths = (path for path in sorted(stored.rglob("*")) if path.name != "rtnfs.volume")
    return [ClearObject(path) for path in paths if path.is_file()]


class Bag:
    """`keys` is a set of raw keys of any kind. A passphrase may be a recovery key."""

    def __init__(self, passphrases=(), identities=(), known=()):
        self.passphrases = list(passphrases)
        texts = (each.read_text() if isinstance(each, Path) else each for each in identities)
        self.keys = {*known, *map(keys.identity_bytes, texts)}
        assert None not in self.keys, "an identity holds no key"

    def _from_record(self, record, key):
        for slot in record.slots:
            for what in ["epoch", "admin"][: 1 + slot.admin]:
                yield _attempt(keys.granted_key, record.volume_id, slot, key, what)
        for wrapped in record.older_keys:
            yield _attempt(keys.older_epoch_key, record.volume_id, key, wrapped)

    def _from_object(self, stored, key, loot):
        def opened(purpose, era, associated, sealed):
            seal_key = keys.seal_key(stored.volume_id, key, purpose, stored.id, era)
            return _attempt(keys.open_seal, seal_key, associated, sealed)

        wrapped = [each.wrapped for each in stored.data_keys.values()]
        if plain := opened("header", stored.generation >> 28, stored.clear, stored.sealed):
            loot.headers[stored.body] = plain
            wrapped += filter(None, [Meta(plain).wrapped_name_key])
        if stored.spill_size and (plain := opened("spill", *stored.spill()[1:])):
            loot.spills[stored.body] = plain
        for each in wrapped:
            yield _attempt(aes_key_unwrap, _object_kek(stored.volume_id, key), each)

    def harvest(self, stored):
        """Add every key that these lead to in a copy of a volume. Give a Loot with no blocks."""
        record = keys.Record((stored / "rtnfs.volume").read_bytes())
        objects, loot, tried = _objects(stored), Loot(), set()
        for typed in self.passphrases:
            self.keys.update(keys.private_keys(record, typed))
        while untried := self.keys - tried:
            tried |= untried
            for key in untried:
                self.keys.update(filter(None, self._from_record(record, key)))
                for each in objects:
                    self.keys.update(filter(None, self._from_object(each, key, loot)))
        return loot

    def loot(self, stored):
        """Harvest, and then decrypt all that can be."""
        loot = self.harvest(stored)
        order = list(self.keys)
        for each in _objects(stored):
            opened, missed = loot.blocks[each.body], loot.missed[each.body] = {}, []
            for index, entry in each.leaves():
                block = each.stored(place(0, index))
                for at, key in enumerate(order):
                    if plain := _attempt(keys.open_block, each.suite, key, index, entry, block):
                        opened[index] = plain
                        order.insert(0, order.pop(at))
                        break
                else:
                    missed.append(index)
        return loot
