"""A server that changes what it stores is caught, and only the changed object suffers."""

import os
import random
import shutil
import subprocess

import pytest

from support.stored import BLOCK, HEADER_XATTR, place, stored_root
from support.trees import error_of

pytestmark = pytest.mark.alarms

DATA = random.Random(3).randbytes(300 * BLOCK)


@pytest.fixture
def furnished(mounted):
    (mounted / "folder").mkdir()
    for name in ("victim", "bystander"):
        (mounted / "folder" / name).write_bytes(DATA)
    return mounted


def rewrite_block(path, index):
    with open(path, "r+b") as file:
        file.seek(index * BLOCK)
        file.write(b"n" * BLOCK)


def assert_caught(mounted, reason):
    assert error_of((mounted / "folder/victim").read_bytes) == "EIO"
    assert (mounted / "folder/bystander").read_bytes() == DATA
    assert any("/folder/victim" in line and reason in line for line in mounted.log().splitlines())


@pytest.mark.parametrize("blocks", [4, 300])
def test_an_old_block_put_back_with_its_tree_entry_gives_eio(volume, furnished, blocks):
    os.truncate(furnished / "folder/victim", blocks * BLOCK)
    old = stored_root(volume) / "folder" / "victim"
    old_block, old_entry = old.stored(place(0, 2)), old.entry(2)
    rewrite_block(furnished / "folder/victim", 2)
    furnished.unmount()

    new = stored_root(volume) / "folder" / "victim"
    new.overwrite(place(0, 2) * BLOCK, old_block)
    if new.height:
        new.overwrite(place(1, 0) * BLOCK + 2 * 32, old_entry)
    else:
        os.setxattr(new.body, HEADER_XATTR, new.header.replace(new.entry(2), old_entry))
    furnished.remount(forget=True)
    assert_caught(furnished, "tree" if new.height else "header")


def flip_a_bit(victim, _):
    victim.overwrite(place(0, 200) * BLOCK, bytes([victim.stored(place(0, 200))[0] ^ 1]))


def zero_a_block(victim, _):
    victim.overwrite(place(0, 5) * BLOCK, bytes(BLOCK))


def zero_a_page(victim, _):
    victim.overwrite(place(1, 1) * BLOCK, bytes(BLOCK))


def swap_blocks(victim, _):
    first, second = victim.stored(0), victim.stored(1)
    victim.overwrite(0, second + first)


def cut_short(victim, _):
    os.truncate(victim.body, place(0, 299) * BLOCK)


def put_another_in_its_place(victim, other):
    shutil.copyfile(other.body, victim.body)
    os.setxattr(victim.body, HEADER_XATTR, other.header)


def remove_the_header(victim, _):
    os.removexattr(victim.body, HEADER_XATTR)


def remove_the_file(victim, _):
    victim.body.unlink()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (flip_a_bit, "data is damaged"),
        (zero_a_block, "data is damaged"),
        (zero_a_page, "tree is damaged"),
        (swap_blocks, "data is damaged"),
        (cut_short, "data is damaged"),
        (put_another_in_its_place, "another object"),
        (remove_the_header, "header is missing"),
        (remove_the_file, "missing from the server"),
    ],
)
def test_a_change_on_the_server_gives_eio(volume, furnished, change, reason):
    furnished.unmount()
    folder = stored_root(volume) / "folder"
    change(folder / "victim", folder / "bystander")
    furnished.remount(forget=True)
    assert_caught(furnished, reason)


def test_a_running_mount_catches_a_file_that_goes_back(volume, furnished):
    old = stored_root(volume) / "folder" / "victim"
    old_body = old.body.read_bytes()
    rewrite_block(furnished / "folder/victim", 0)
    old.overwrite(0, old_body)
    os.setxattr(old.body, HEADER_XATTR, old.header)
    assert_caught(furnished, "rollback")


def test_blocks_beside_a_damaged_one_still_read(volume, furnished):
    flip_a_bit(stored_root(volume) / "folder" / "victim", None)
    furnished.remount()
    with open(furnished / "folder/victim", "rb", buffering=0) as file:
        assert b"".join(file.read(BLOCK) for _ in range(200)) == DATA[: 200 * BLOCK]
        assert error_of(file.read, BLOCK) == "EIO"
        assert os.pread(file.fileno(), 99 * BLOCK, 201 * BLOCK) == DATA[201 * BLOCK :]


def test_a_damaged_directory_is_not_shown_as_empty(volume, furnished):
    (stored_root(volume) / "folder").overwrite(0, bytes(BLOCK))
    furnished.remount()
    assert error_of(os.listdir, furnished / "folder") == "EIO"
    assert error_of(os.stat, furnished / "folder/absent") == "EIO"
    assert os.listdir(furnished) == ["folder"]


def test_files_dropped_into_the_stored_tree_are_hidden_and_logged(volume, furnished, mount):
    folder = stored_root(volume) / "folder"
    strays = ["notes\nforged line", "0123456789abcdef0123456789abcdef"]
    for name in strays:
        (folder.path / name).write_text("not ours")
    lister = mount(volume, options="actimeo=0")  # a listing from the cache looks for none
    assert sorted(os.listdir(lister / "folder")) == ["bystander", "victim"]
    complaints = [line for line in lister.log().splitlines() if "not part of the volume" in line]
    assert len(complaints) == 2
    assert any("notes\\x0aforged line" in line for line in complaints)
    assert any(strays[1] in line for line in complaints)


@pytest.mark.local_disk
def test_a_server_cannot_make_names_look_absent_by_its_choice_of_error(
    private_server, make_volume, mount
):
    mounted = mount(make_volume(server=private_server))
    (mounted / "present").touch()
    mounted.remount()
    command = ["strace", "-fo", os.devnull, "-e", "trace=preadv"]
    command += ["-e", "inject=preadv:error=ENOTDIR", "-p", str(private_server.pids()["nfs"])]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as tracer:
        assert "attached" in tracer.stderr.readline()
        outcome = error_of(os.stat, mounted / "present")
        tracer.terminate()
    assert outcome == "EIO"
    assert (mounted / "present").exists()
