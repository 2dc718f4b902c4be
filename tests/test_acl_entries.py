"""Someone who may write one block gives it the entry of a block that the owner has cached."""

import pytest

from support.acl import BLOCK, Person
from support.forgery import Forgery
from support.stored import stored_root
from support.trees import error_of

pytest_plugins = ["support.acl_fixtures", "support.transaction_fixtures"]

SECRET = b"for alice alone"


@pytest.mark.alarms
@pytest.mark.parametrize("source", [1, 2], ids=["another block", "the same block, earlier"])
def test_a_copied_entry_does_not_get_its_plaintext_written_out(team, mount, bob, source):
    def stored():
        return stored_root(team.volume) / team.folder / "file"

    team.file(blocks=4)
    owner = Person(mount(team.volume, "alice"), team.folder, "file")
    owner.write(source, SECRET)  # part of a block, so her mount keeps the plaintext
    entry = stored().entry(source)
    owner.write(2, bytes(BLOCK))
    owner.acl("set", "bob:write", blocks="2-2")

    bob.run(*Forgery(stored(), bob.node(stored().path).body).set_entry(2, entry).ops())
    assert error_of(owner.write, 2, b"f") == "EIO"
    assert stored().entry(2) == entry
