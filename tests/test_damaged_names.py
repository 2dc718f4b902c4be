"""The name of something damaged gives EIO, but can be removed or replaced."""

import os
import shutil

import pytest

from support.commands import run
from support.stored import HEADER_XATTR, stored_root
from support.trees import error_of

pytestmark = pytest.mark.alarms


def flip_header(stored, _):
    os.setxattr(stored.body, HEADER_XATTR, stored.header[:-1] + bytes([stored.header[-1] ^ 1]))


DAMAGE = {
    "flipped": flip_header,
    "garbage": lambda stored, _: os.setxattr(stored.body, HEADER_XATTR, b"garbage"),
    "headless": lambda stored, _: os.removexattr(stored.body, HEADER_XATTR),
    "foreign": lambda stored, other: os.setxattr(stored.body, HEADER_XATTR, other.header),
    "missing": lambda stored, _: run("rm", "-r", stored.path),
}


def damage_all(volume):
    root = stored_root(volume)
    for name, damage in DAMAGE.items():
        damage(root / "folder" / name, root / "bystander")


@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize("make", [lambda path: path.write_bytes(b"x" * 9000), os.mkdir, os.mkfifo])
def test_it_can_be_deleted(volume, mount, make, is_cached):
    mounted = mount(volume, options="actimeo=3600")
    (mounted / "bystander").write_text("sound")
    (mounted / "folder").mkdir()
    for name in DAMAGE:
        make(mounted / "folder" / name)
    damage_all(volume)
    if not is_cached:
        mounted.remount()
        for name in DAMAGE:
            assert error_of(os.stat, mounted / "folder" / name) == "EIO"
            assert error_of(os.open, mounted / "folder" / name, os.O_RDONLY) == "EIO"
            assert error_of(os.rename, mounted / "folder" / name, mounted / "moved") == "EIO"

    for name in DAMAGE:
        (os.rmdir if make is os.mkdir else os.unlink)(mounted / "folder" / name)
        (mounted / "folder" / name).write_text("anew")
    shutil.rmtree(mounted / "folder")
    assert (mounted / "bystander").read_text() == "sound"
    mounted.rtnfs("verify", volume.share, *volume.quick_access())


def test_rm_deletes_it_and_mv_replaces_it(volume, mounted):
    (mounted / "bystander").write_text("sound")
    (mounted / "folder").mkdir()
    for name in DAMAGE:
        (mounted / "folder" / name).write_text("old")
    damage_all(volume)
    mounted.remount()

    for name in ("flipped", "missing"):
        (mounted / "restored").write_text(name)
        os.rename(mounted / "restored", mounted / "folder" / name)
        assert (mounted / "folder" / name).read_text() == name
    run("rm", mounted / "folder/garbage")
    run("rm", "-r", mounted / "folder")
    mounted.rtnfs("verify", volume.share, *volume.quick_access())


def test_a_damaged_directory_keeps_what_is_in_it(volume, mounted):
    (mounted / "folder").mkdir()
    (mounted / "folder/precious").write_text("for repair to find")
    stored = stored_root(volume) / "folder"
    precious = stored / "precious"
    flip_header(stored, None)
    mounted.remount()

    assert error_of(os.rmdir, mounted / "folder") == "ENOTEMPTY"
    assert precious.contents() == b"for repair to find"
