"""What the server lets an owner do for a repair: renew a directory, and leap a generation."""

import os
from dataclasses import replace

from support.transactions import COMMIT, CONFLICT, LEAP, Header, blocks_of, renewal
from support.wire import Status

pytest_plugins = ["support.transaction_fixtures"]


def test_only_its_owner_renews_a_directory_and_the_old_body_stays(alice, bob, top):
    folder, file = alice.make_directory(top, "ab"), alice.make_file(top)
    old, new = folder.header, Header(top.header.volume, alice.user.principal, generation=1 << 50)
    elsewhere = alice.make_volume().header.volume
    for who, node, expected, header, status in [
        (bob, folder, old, replace(new, principal=bob.user.principal), Status.PERM),
        (alice, folder, old, replace(new, principal=bob.user.principal), Status.PERM),
        (alice, file, file.header, new, Status.PERM),
        (alice, folder, old, replace(new, volume=elsewhere), Status.XDEV),
        (alice, top, top.header, replace(new, volume=elsewhere), Status.XDEV),
        (alice, folder, old, replace(new, blocks=1), Status.INVAL),
        (alice, folder, old.next(), new, CONFLICT),
        (alice, folder, None, new, CONFLICT),
    ]:
        assert who.refusal(node, *renewal(node, expected, header)) == status

    alice.run(*renewal(folder, old, new))
    (aside,) = set(folder.path.iterdir()) - {folder.body_path}
    assert (os.getxattr(aside, "user.rtnfs"), aside.read_bytes()) == (bytes(old), blocks_of("ab"))
    assert (folder.header, folder.body_path.stat().st_size) == (new, 0)
    bob.make_file(bob.node(folder.path))


def test_only_its_owner_makes_a_generation_leap_and_only_forwards(alice, bob, top):
    file = alice.make_file(top)
    assert bob.refusal(file, *file.update(LEAP, generation=99), COMMIT) == Status.PERM
    assert alice.refusal(file, *file.update(generation=99), COMMIT) == Status.INVAL
    alice.run(*file.update(LEAP, generation=99), COMMIT)
    assert file.header.generation == 99
    assert alice.refusal(file, *file.update(LEAP, generation=99), COMMIT) == Status.INVAL
