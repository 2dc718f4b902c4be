"""Makes each change in docs/reference/ledger.md, and holds four clients to their columns."""

import errno
import hashlib
import os
import random
import re
import shutil
import struct
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from support import keys
from support.commands import CHECKOUT, rtnfs
from support.ledgers import ledger
from support.published import FOLDER
from support.stored import BLOCK, HEADER_XATTR, stored_root
from support.tampering import Scene, copy_volume

pytestmark = pytest.mark.alarms

CLIENTS = ("ledger", "none", "head", "imported")
KINDS = {"small": 3, "large": 130, "directory": None}  # in blocks
BYSTANDER = b"untouched" * 1000


def documented(heading):
    """Map each change in a table, as a name, to what each client makes of it."""
    page = (CHECKOUT / "docs/reference/ledger.md").read_text()
    table = page[page.index(f"| {heading} |") :].partition("\n\n")[0]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]
    return {
        re.sub(r"\W+", "_", change.lower()): dict(zip(CLIENTS, outcomes, strict=True))
        for change, *outcomes in rows
    }


def make(path, kind, seed):
    if blocks := KINDS[kind]:
        path.write_bytes(random.Random(seed).randbytes(blocks * BLOCK))
        return
    path.mkdir()
    (path / "0").write_text(seed)
    for number in range(15 if path.name == "victim" else 0):  # too many for one bucket
        os.link(path / "0", path / f"{number:0255}")


def update(path):
    if path.is_dir():
        (path / "later").touch()
    else:
        with open(path, "r+b") as file:
            file.write(b"later")
    path.chmod(0o700)


def metadata(path):
    status = os.lstat(path)
    return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ino


def contents(path):
    if path.is_dir():
        return {name: metadata(path / name) for name in os.listdir(path)}
    return hashlib.sha256(path.read_bytes()).digest()


def look(path):
    """Give what stat and reading each say."""
    answers = []
    for ask in (metadata, contents):
        try:
            answers.append(ask(path))
        except OSError as error:
            answers.append(errno.errorcode[error.errno])
    return answers


def judge(seen, new, old):
    for answer, *truths in zip(seen, new, old, strict=True):
        if answer not in ("EIO", *truths):
            return f"WRONG: {answer}"
    if any(answer not in ("EIO", truth) for answer, truth in zip(seen, new, strict=True)):
        return "Old metadata, then EIO" if "EIO" in seen else "Old state"
    return "EIO" if "EIO" in seen else "No effect"


@pytest.fixture
def states_for(new_folder, scratch):
    """states_for(writer, volume, tampered) gives each client's XDG_STATE_HOME and mount options."""

    def states(writer, volume, tampered):
        file, imported = scratch / "exported", new_folder("state")
        writer.rtnfs("ledger", "export", volume.share, file, *volume.quick_access())
        arguments = [tampered.share, file, *volume.quick_access()]
        shown = rtnfs("ledger", "import", *arguments, env={"XDG_STATE_HOME": imported}, code=None)
        assert shown.returncode == (6 if ": the published ledger" in shown.stdout else 0)
        head = ledger("head", volume, writer.state).stdout.strip()
        return {
            "ledger": (writer.state, "rw"),
            "none": (new_folder("state"), "rw"),
            "head": (new_folder("state"), f"head={head}"),
            "imported": (imported, "rw"),
        }

    return states


@pytest.mark.time_limit(300)
def test_changes_to_objects(volume, mounted, mount, make_volume, states_for, pytestconfig):
    table = documented("Change to a file or directory")
    assert set(table) == {name for name in vars(Scene) if not name.startswith("_")}
    cases = {(change, kind): Path(f"{change}-{kind}/home") for change in table for kind in KINDS}
    for (_, kind), home in cases.items():
        (mounted / home).mkdir(parents=True)
        (mounted / home.parent / "bystander").write_bytes(BYSTANDER)
        make(mounted / home / "victim", kind, f"{home}")
        make(mounted / home / "other", "small" if KINDS[kind] else kind, "other")
    old = {case: look(mounted / home / "victim") for case, home in cases.items()}
    backup = copy_volume(volume)
    for (change, kind), home in cases.items():
        if "deleted" in change:
            (os.unlink if KINDS[kind] else shutil.rmtree)(mounted / home / "victim")
        else:
            update(mounted / home / "victim")
    new = {case: look(mounted / home / "victim") for case, home in cases.items()}
    mounted.unmount()

    foreign = os.getxattr(make_volume().stored / "rtnfs.dir", HEADER_XATTR)
    stored_root(volume)
    backup.keys = volume.keys
    tampered = copy_volume(volume)
    root, old_root = stored_root(tampered), stored_root(backup)
    for (change, _), home in cases.items():
        name = home.parent.name
        getattr(Scene(root / name / "home", old_root / name / "home", foreign), change)()

    for client, (state, options) in states_for(mounted, volume, tampered).items():
        reader = mount(tampered, state=state, options=options)
        outcomes = {
            case: judge(look(reader / home / "victim"), new[case], old[case])
            for case, home in cases.items()
        }
        expected = {case: table[case[0]][client] for case in cases}
        if pytestconfig.option.small_cache:  # it may have the true bytes of what was damaged
            expected |= {c: "No effect" for c in cases if outcomes[c] == "No effect"}
        assert outcomes == expected, client
        log = reader.log()
        for case, home in cases.items():
            assert (reader / home.parent / "bystander").read_bytes() == BYSTANDER
            assert (f"integrity: /{home}" in log) == ("EIO" in outcomes[case]), (client, case)


def signed(record, key, created):
    """Give the record with another creation time in its first slot, signed again."""
    parsed = keys.Record(record)
    body = bytearray(record[: parsed.signed_size])
    at = body.index(parsed.slots[0].public_key)
    body[at - 8 : at] = struct.pack(">Q", created)
    return bytes(body) + key.sign(bytes(body)) + record[parsed.signed_size + 64 :]


def test_changes_to_the_volume(volume, mounted, states_for, new_folder, scratch):
    (mounted / "old").touch()
    mounted.sync()
    stored_root(volume)
    admin, stranger = volume.keys.admin_key, Ed25519PrivateKey.generate()
    first = (volume.stored / "rtnfs.volume").read_bytes()
    backup = copy_volume(volume)
    (mounted / "between").touch()
    mounted.sync()
    (mounted / "new").touch()
    mounted.unmount()
    public = rtnfs("identity", "new", scratch / "identity").stdout.strip()
    mounted.rtnfs("key", "add", volume.share, "bob", "--recipient", public, *volume.quick_access())
    second = (volume.stored / "rtnfs.volume").read_bytes()
    states = states_for(mounted, volume, volume)

    def with_record(record, source=volume):
        tampered = copy_volume(source)
        (tampered.stored / "rtnfs.volume").write_bytes(record)
        return tampered

    def with_published(donor, tampered):
        shutil.rmtree(tampered.stored / FOLDER)
        if donor:
            shutil.copytree(donor.stored / FOLDER, tampered.stored / FOLDER)
        return tampered

    changes = {
        "roll_back_the_volume": backup,
        "roll_back_all_but_the_record": with_record(second, backup),
        "roll_back_all_but_the_published_ledger": with_published(
            volume, with_record(second, backup)
        ),
        "restore_an_old_published_ledger": with_published(backup, with_record(first)),
        "delete_the_published_ledger": with_published(None, with_record(first)),
        "restore_an_old_record": with_record(first),
        "sign_the_record_with_another_key": with_record(signed(second, stranger, 1)),
        "show_another_record_that_an_admin_signed": with_record(signed(second, admin, 1)),
    }
    point = new_folder("point")

    def outcome(tampered, client):
        model, options = states[client]
        state = shutil.copytree(model, new_folder("state"), dirs_exist_ok=True)
        arguments = [tampered.share, point, *volume.quick_access(), "-o", options]
        result = rtnfs("mount", *arguments, env={"XDG_STATE_HOME": state}, code=None)
        if result.returncode:
            assert len(result.stderr.splitlines()) == 1
            return f"Exit {result.returncode}"
        names = set(os.listdir(point))
        rtnfs("unmount", point)
        return {2: "Mounts", 1: "Old state"}[len(names & {"old", "new"})]

    assert documented("Change to the volume") == {
        change: {client: outcome(tampered, client) for client in CLIENTS}
        for change, tampered in changes.items()
    }
