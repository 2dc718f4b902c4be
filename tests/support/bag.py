"""What someone can decrypt of a stored volume with every key that they have ever held.

    bag = Bag(identities=[bobs_file])
    bag.harvest(volume.stored)           # while he is a member
    ...
    assert b"written since" not in bag.loot(volume.stored)

It trusts no label: each key is tried on each slot, header, spill, range key and block.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from pathlib import Path

from cryptography.hazmat.primitives.keywrap import aes_key_unwrap

from support import keys
from support.stored import ClearObject, Meta, entry_key, extension_list, range_keys

_object_kek = cache(keys.object_kek)
_later_key = cache(keys.later_key)
_sealed_block_key = cache(keys.sealed_block_key)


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
    return [
        ClearObject(path) for path in paths if path.is_file() and path.parent.name != "rtnfs.ledger"
    ]


class Bag:
    """`keys` is a set of raw keys of any kind. A passphrase may be a recovery key."""

    def __init__(self, passphrases=(), identities=(), known=()):
        self.passphrases = list(passphrases)
        self.keys = set(known)
        self._roles = {}
        for each in identities:
            found = keys.identity_keys(each.read_text() if isinstance(each, Path) else each)
            assert found, "an identity holds no key"
            for key in found:
                self._add("private", key)

    def _add(self, role, key):
        if key:
            self.keys.add(key)
            self._roles[key] = role

    def _possible(self, role):
        """The keys that were found in this role, or were given with none."""
        return [key for key in self.keys if self._roles.get(key, role) == role]

    def _try_on_record(self, key, record):
        volume_id = record.volume_id
        for slot in record.slots:
            for role in ["epoch", "admin"][: 1 + slot.admin]:
                self._add(role, _attempt(keys.granted_key, volume_id, slot, key, role))
        for past in record.past:
            self._add("epoch", _attempt(keys.older_epoch_key, volume_id, key, past.wrapped_key))
            if past.heir:
                self._add("private", _attempt(keys.former_key, volume_id, key, past))

    def _try_on_object(self, key, stored, loot):
        def opened(purpose, era, associated, sealed):
            seal_key = keys.seal_key(stored.volume_id, key, purpose, stored.id, era)
            return _attempt(keys.open_seal, seal_key, associated, sealed)

        wrapped = [each.wrapped for each in stored.data_keys.values()]
        if plain := opened("header", stored.generation >> 28, stored.clear, stored.sealed):
            loot.headers[stored.body] = plain
            wrapped += filter(None, [Meta(plain).wrapped_name_key])
        if stored.spill_size and (plain := opened("spill", *stored.spill()[1:])):
            loot.spills[stored.body] = plain
        for each, binding in product(wrapped, (b"", stored.id)):
            kek = _object_kek(stored.volume_id, key, binding)
            self._add("object", _attempt(aes_key_unwrap, kek, each))

    def _open_range_keys(self, stored, loot):
        header = loot.headers.get(stored.body)
        padded = loot.spills.get(stored.body) or (header and Meta(header).padded)
        for each in range_keys(stored.id, extension_list(padded)):
            for private, receiver in product(self._possible("private"), each.wraps):
                self._add("range", _attempt(each.unwrap, stored.volume_id, private, receiver))

    def harvest(self, stored):
        """Add every key that these lead to in a copy of a volume. Give a Loot with no blocks."""
        record = keys.Record((stored / "rtnfs.volume").read_bytes())
        objects, loot, tried = _objects(stored), Loot(), set()
        for typed in self.passphrases:
            for key in keys.private_keys(record, typed):
                self._add("private", key)
        while untried := self.keys - tried:
            tried |= untried
            for key in untried:
                self._try_on_record(key, record)
                for each in objects:
                    self._try_on_object(key, each, loot)
            for each in objects:
                self._open_range_keys(each, loot)
        return loot

    def _block_keys(self, volume_id, stepped_in, sealed):
        """Each key as it is, and after each derivation that an entry calls for.

        `stepped_in` is the object's id, if the entry has a step.
        """
        found = list(self.keys)
        if stepped_in:
            choices = product(self._possible("epoch"), found, (b"", stepped_in))
            found += [_later_key(volume_id, *each) for each in choices]
        if sealed:
            pairs = product(self._possible("range"), found)
            found += [_sealed_block_key(volume_id, *two) for two in pairs]
        return found

    def loot(self, stored):
        """Harvest, and then decrypt all that can be."""
        loot, candidates = self.harvest(stored), cache(self._block_keys)
        for each in _objects(stored):
            opened, missed = loot.blocks[each.body], loot.missed[each.body] = {}, []
            for index, entry in each.leaves():
                block = each.stored_run(index, entry)
                _, step, number = entry_key(entry)
                order = candidates(each.volume_id, step and each.id, bool(number))
                for at, key in enumerate(order):
                    if plain := _attempt(keys.open_block, each.suite, key, index, entry, block):
                        opened[index] = plain
                        order.insert(0, order.pop(at))
                        break
                else:
                    missed.append(index)
        return loot
