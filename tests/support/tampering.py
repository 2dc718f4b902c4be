"""What a dishonest server can do to what it stores, with no key but to find its way."""

import copy
import os
import uuid

from support.commands import run
from support.stored import BLOCK, HEADER_XATTR, place


def copy_volume(volume):
    """Copy a Volume on the server's disk, to a name of which the server has nothing cached."""
    twin = copy.copy(volume)
    twin.name = f"v{uuid.uuid4().hex[:12]}"
    twin.share = f"{volume.server.host}:/{twin.name}"
    run("cp", "-a", volume.stored, twin.stored)
    return twin


def remember(stored):
    """Give a function that returns a stored object to the header and body that it has now."""
    body = stored.body.read_bytes()

    def put_back():
        stored.overwrite(0, body)
        os.setxattr(stored.body, HEADER_XATTR, stored.header)

    return put_back


class Scene:
    """A folder on the server, `home`, and the same in an earlier copy, `old_home`.

    Both hold "victim" and "other", though the victim may have been deleted since.
    """

    def __init__(self, home, old_home, foreign_header):
        self.home, self.old_home = home, old_home
        self.foreign_header = foreign_header
        self.path = home.stored_path("victim")
        self.victim = home / "victim" if self.path.exists() else None
        self.old = old_home / "victim"
        self.other = home / "other"

    def flip_a_byte(self):
        self.victim.overwrite(BLOCK + 7, bytes([self.victim.stored(1)[7] ^ 0xFF]))

    def zero_a_block(self):
        self.victim.overwrite(BLOCK, bytes(BLOCK))

    def truncate_at_a_block_boundary(self):
        os.truncate(self.victim.body, place(0, self.victim.blocks - 1) * BLOCK)

    def swap_two_blocks(self):
        self.victim.overwrite(0, self.victim.stored(1) + self.victim.stored(0))

    def restore_an_old_block(self):
        changed = (index for index, entry in self.old.leaves() if entry != self.victim.entry(index))
        at = place(0, next(changed))
        self.victim.overwrite(at * BLOCK, self.old.stored(at))

    def restore_an_old_header(self):
        os.setxattr(self.victim.body, HEADER_XATTR, self.old.header)

    def restore_an_old_file_or_directory(self):
        run("rm", "-r", self.path)
        self.put_a_deleted_one_back()

    def swap_two(self):
        aside = self.path.with_name("aside")
        self.path.rename(aside)
        self.other.path.rename(self.path)
        aside.rename(self.other.path)

    def delete_one(self):
        run("rm", "-r", self.path)

    def move_one(self):
        self.path.rename(self.home.path.parent / self.path.name)

    def change_its_mode_bits(self):
        self.path.chmod(0o777)

    def take_a_header_from_another_object(self):
        os.setxattr(self.victim.body, HEADER_XATTR, self.other.header)

    def take_a_header_from_another_volume(self):
        os.setxattr(self.victim.body, HEADER_XATTR, self.foreign_header)

    def remove_a_header(self):
        os.removexattr(self.victim.body, HEADER_XATTR)

    def put_a_deleted_one_back(self):
        run("cp", "-a", self.old.path, self.path)

    def put_a_deleted_one_back_with_its_old_directory(self):
        self.put_a_deleted_one_back()
        self.home.body.write_bytes(self.old_home.body.read_bytes())
        os.setxattr(self.home.body, HEADER_XATTR, self.old_home.header)
