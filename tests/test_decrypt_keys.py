"""rtnfs decrypt and the second reader, with identities, mixed epochs and sealed ranges."""

import os

from support.acl import BLOCK, pattern
from support.commands import refusal, rtnfs, run
from support.copies import decrypt, second_reader
from support.slots import Slots
from support.stored import entry_key

BLOCKS = 20
RECORD = "rtnfs.volume"
CONTENTS = b"".join(map(pattern, range(BLOCKS)))


def test_each_key_opens_all_epochs_and_its_own_ranges(volume, mounted, scratch):
    slots, path = Slots(volume, scratch), mounted / "file"
    path.write_bytes(CONTENTS)
    os.setxattr(path, "user.long", bytes(3500))
    for user in ("bob", "carol"):
        slots.add(user)
    rtnfs("acl", "set", path, "--sealed", "--blocks", "6-9", "bob:read")
    for block in range(7):
        slots.rotate()
        with path.open("r+b") as file:
            os.pwrite(file.fileno(), pattern(block), block * BLOCK)
    mounted.unmount()
    _, step, range_number = entry_key(slots.stored("file").entry(6))
    assert step and range_number
    # Its range key is now wrapped to a former key, which the slot inherits.
    new = ["--rotate", "--new-passfile", volume.passfile]
    rtnfs("key", "passwd", volume.share, *new, *volume.access())

    # Two keys, of which the first has no slot, as Windows would save them.
    texts = [slots.identities[user].read_text() for user in ("visitor", "bob")]
    slots.identities["bob"].write_text("".join(texts), "utf-8-sig", newline="\r\n")

    for user, key in [
        ("alice", ["--passfile", volume.passfile]),
        ("bob", ["--identity", slots.identities["bob"], "--volume-id", slots.volume_id]),
    ]:
        rtnfs("decrypt", volume.stored, scratch / user, *key)
        second_reader(volume.stored, scratch / f"{user}2", *key)
        for out in (user, f"{user}2"):
            assert (scratch / out / "file").read_bytes() == CONTENTS
            assert os.getxattr(scratch / out / "file", "user.long") == bytes(3500)

    key = ["--identity", slots.identities["carol"]]
    for unpinned in (key, ["--extpass", f"cat {key[1]}"]):
        line = refusal("decrypt", volume.stored, scratch / "carol", *unpinned, code=2)
        assert "needs --volume-id" in line
    second_reader(volume.stored, scratch / "carol", *key, code=2)
    assert not (scratch / "carol").exists()
    key += ["--volume-id", slots.volume_id]
    said = rtnfs("decrypt", volume.stored, scratch / "carol", *key, code=7)
    assert said.stdout.splitlines()[:-1] == [
        "sealed: /file: bytes 24576-40959 (blocks 6-9) are sealed to other people"
    ]
    assert os.listdir(scratch / "carol") == ["file.partial"]
    second_reader(volume.stored, scratch / "carol2", *key, code=7)
    for out in ("carol/file.partial", "carol2/file"):
        expected = CONTENTS[: 6 * BLOCK] + bytes(4 * BLOCK) + CONTENTS[10 * BLOCK :]
        assert (scratch / out).read_bytes() == expected

    key = ["--identity", slots.identities["visitor"], "--volume-id", slots.volume_id]
    refusal("decrypt", volume.stored, scratch / "removed", *key, code=3)
    second_reader(volume.stored, scratch / "removed", *key, code=3)
    assert not (scratch / "removed").exists()


def test_a_file_under_a_retired_epoch_is_not_passed_off_as_good(volume, mounted, scratch):
    slots = Slots(volume, scratch)
    (mounted / "file").write_bytes(CONTENTS)
    stored = slots.stored("file").path.name
    run("cp", "-a", volume.stored / stored, scratch)
    slots.rotate()
    rtnfs("rekey", mounted)
    mounted.unmount()
    run("cp", "-a", volume.stored, scratch / "copy")
    (scratch / stored).replace(scratch / "copy" / stored)
    outdated, finding = decrypt(scratch / "copy", scratch / "out", volume.recovery_file, code=6)
    assert outdated.startswith("outdated: /file")
    assert finding.startswith("damaged: /file: it is sealed under a retired key epoch")
    assert os.listdir(scratch / "out") == ["file.damaged"]
    assert (scratch / "out/file.damaged").read_bytes() == CONTENTS


def test_a_retired_ancestor_and_an_old_record_are_named(volume, mount, scratch):
    mounted = mount(volume, options="noledger")
    slots, key, old = Slots(volume, scratch), volume.recovery_file, scratch / "old"
    (mounted / "folder").mkdir()
    (mounted / "folder/file").write_bytes(b"contents")
    folder = slots.stored("folder").path.name
    run("cp", "-a", volume.stored, old)
    slots.rotate()
    rtnfs("rekey", mounted)
    mounted.unmount()
    run("cp", "-a", volume.stored, new := scratch / "new")
    for one, other in [(old, scratch), (new, old), (scratch, new)]:
        (one / RECORD).rename(other / RECORD)

    said = rtnfs("decrypt", new, scratch / "first", "--passfile", key, code=6)
    assert "damaged: /: its header names a later key epoch" in said.stdout
    assert "replace it with the newest" in said.stderr

    # The file is sound, but nothing sound gives it this name.
    (file,) = (path for path in (old / folder).iterdir() if path.name != "rtnfs.dir")
    (sound,) = (path for path in new.glob("*/*") if path.name != "rtnfs.dir")
    sound.replace(file)
    findings = decrypt(old, scratch / "second", key, "--path", "folder/file", code=6)
    assert [line.split(": ")[1] for line in findings] == ["/", "/folder"]
    assert all("retired key epoch" in line for line in findings)
    refusal("decrypt", old, scratch / "third", "--passfile", key, "--path", "gone", code=6)
