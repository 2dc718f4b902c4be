"""Someone who was removed, and works with the server, tries one object's keys in another."""

import os

import pytest
from cryptography.hazmat.primitives.keywrap import aes_key_wrap

from support import keys
from support.acl import BLOCK, pattern
from support.forgery import Forgery
from support.slots import Slots
from support.stored import entry_key

pytestmark = pytest.mark.alarms


@pytest.fixture
def slots(volume, scratch):
    return Slots(volume, scratch)


def transplant(source, target, data_keys):
    """Give the target the source's blocks, in a header of the epoch that it has."""
    target.body.write_bytes(source.body.read_bytes())
    forged = Forgery(target, None).resize(source.blocks)
    forged.change(top=source.top, data_keys=data_keys).plant()


def assert_unreadable(path, block):
    with pytest.raises(OSError, match="Input/output"), path.open("rb", buffering=0) as file:
        os.pread(file.fileno(), BLOCK, block * BLOCK)


def rewrapped(source, target, key, bound):
    binding = target.id if bound else b""
    kek = keys.object_kek(source.volume_id, source.keys.epoch_key(key.epoch), binding)
    plain = source.keys.unwrap(key.epoch, key.wrapped, source.id)
    return key._replace(wrapped=aes_key_wrap(kek, plain), bound=bound)


@pytest.mark.parametrize("bound", [True, False], ids=["as it is", "marked as unbound"])
def test_a_copied_data_key_opens_nothing(slots, mount, bound):
    alice = mount(slots.volume, options="actimeo=0")
    (alice / "private").write_bytes(pattern(0))
    (alice / "public").touch()
    source, target = slots.stored("private"), slots.stored("public")
    transplant(source, target, {0: source.data_keys[0]._replace(bound=bound)})
    assert_unreadable(alice / "public", 0)

    # It is the wrap that fails: whoever has the epoch's key can make another.
    key = rewrapped(source, target, source.data_keys[0], bound)
    transplant(source, slots.stored("public"), {0: key})
    assert (alice / "public").read_bytes() == pattern(0)


def test_a_copied_name_key_opens_nothing(slots, mount):
    alice = mount(slots.volume, options="actimeo=0")
    for name in ("private", "public"):
        (alice / name).mkdir()
    source, forged = slots.stored("private"), Forgery(slots.stored("public"), None)
    forged._plain = forged._plain.replace(forged.wrapped_name_key, source.wrapped_name_key)
    forged.plant()
    with pytest.raises(OSError, match="Input/output"):
        (alice / "public/file").touch()


def test_a_key_that_they_know_opens_no_later_block_in_another_file(slots, mount):
    alice = mount(slots.volume, options="actimeo=0")
    for number in range(6):
        slots.rotate()
        with (alice / "log").open("ab") as log:
            log.write(pattern(number))
    for name in ("bound", "unbound"):
        (alice / name).touch()
    alice.sync()
    slots.rotate()  # which removes them
    with (alice / "log").open("ab") as log:
        log.write(pattern(6))
    source = slots.stored("log")
    index, step, _ = entry_key(source.entry(6))
    assert step == 1

    for name in ("bound", "unbound"):
        target = slots.stored(name)
        assert target.epoch == source.epoch - 1
        table = {
            i: rewrapped(source, target, k, name == "bound") for i, k in source.data_keys.items()
        }
        assert index in table
        transplant(source, target, table)
        assert_unreadable(alice / name, 6)
        os.utime(alice / name)  # which carries the forged keys into today's epoch
        assert slots.stored(name).epoch == source.epoch
        assert_unreadable(alice / name, 6)
        assert slots.stored(name).block(5) == pattern(5)
