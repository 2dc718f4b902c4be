"""The second reader, as other tests use it to tell what a set of keys opens."""

import os

from support.bag import Bag
from support.mount import PASSPHRASE
from support.stored import BLOCK, stored_root


def test_a_bag_opens_what_its_keys_lead_to_and_no_more(volume, mounted):
    for name in ("one", "two"):
        (mounted / name).write_bytes(f"<{name}>".encode().ljust(20 * BLOCK))
    os.setxattr(mounted / "one", "user.long", b"<spilled>" * 500)
    mounted.unmount()
    root = stored_root(volume)
    one, two = root / "one", root / "two"

    loot = Bag([PASSPHRASE]).loot(volume.stored)
    assert all(text in loot for text in (b"<one>", b"<two>", b"<spilled>"))
    assert not any(loot.missed.values())
    assert set(loot.headers) == {root.body, one.body, two.body}

    loot = Bag(known=[one.data_key(one.entry(0))]).loot(volume.stored)
    assert b"".join(loot.blocks[one.body].values()) == one.contents()
    assert loot.missed[two.body] == list(range(20))
    assert b"<two>" not in loot
    assert not loot.headers
