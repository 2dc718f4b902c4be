"""Make a frozen set with the rtnfs that is built: one of each thing that a release stores.

Run it as root, once for each release that changes a format (docs/reference/compatibility.md):

    RTNFS_BUILD=build /usr/bin/python3 tests/freeze.py [--again] tests/fixtures/vN

Each volume is made by one of the modules freeze_*.py, which asserts that it has what it should.
"""

import argparse
import os
import shutil
import sqlite3
import struct
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import freeze_clients
import freeze_objects
from freeze_maker import Maker
from freeze_people import make_crew
from freeze_snapshots import make_past
from support.commands import rtnfs
from support.frozen import pack
from support.keys import Fields
from support.network import Host
from support.stored import BLOCK

# Add each set here when its release is made.
RELEASED = ("v1",)
SIZE_MAX = 1_500_000


def crash(maker):
    """Leave saved counts and numbers, and then a power cut with a log to replay."""
    server = maker.server
    server.stop()
    (server.dir / "journal/log").unlink()  # its old frames would only take room
    server.start()
    freeze_clients.begin_burst(maker)
    rtnfs("server", "volumes", server.dir)
    maker.restart()
    mount = freeze_objects.prepare_transactions(maker)
    server.sync()
    freeze_clients.cut_burst_short(maker)
    freeze_objects.log_transactions(maker, mount)
    server.cut_power()
    mount.kill()


def logged_records(log):
    """Yield the records since the last checkpoint, as docs/reference/crashes.md has them."""
    salt = log[10:18]
    for offset in range(BLOCK, len(log), BLOCK):
        if log[offset : offset + 16] == salt + offset.to_bytes(8):
            (size,) = struct.unpack_from(">I", log, offset + 24)
            frame = Fields(log[offset + 28 : offset + 28 + size])
            while frame.tell() < size:
                yield frame.counted("I")


def check_journal(maker):
    journal = maker.server.dir / "journal"
    log = (journal / "log").read_bytes()
    assert log.startswith(b"RTNFSLOG\0\2")
    records = list(logged_records(log))
    uid = maker.server.users["alice"].uid.to_bytes(4)
    numbered = [record for record in records if record[-13:-9] == uid]
    assert {record[0] == 0 for record in numbered} == {True, False}, "no batch, or no number"
    assert any(any(record[-37:-21]) for record in numbered), "no charge"
    assert uid in (journal / "numbers").read_bytes(), "no saved numbers"
    crew = bytes.fromhex(maker.manifest["ids"]["crew"])
    assert crew in (journal / "usage").read_bytes(), "no saved count"


def check_ledger(maker):
    folder = maker.state / "rtnfs/ledgers" / maker.manifest["ids"]["team"]
    assert any((folder / "recent").read_bytes()), "the ledger has nothing recent"
    assert any((folder / "mark").read_bytes()), "the ledger has no mark"
    with closing(sqlite3.connect(f"file:{folder}/ledger.db?immutable=1", uri=True)) as ledger:
        assert ledger.execute("PRAGMA user_version").fetchone() == (2,)
    assert (maker.out / "team.ledger").read_bytes().startswith(b"RTNFSLGR\0\2")


def pack_all(maker):
    server = maker.server
    pack(server.dir, maker.out / "server.tar.gz", "run", "log", "recovery", "journal/spare")
    for name in ("backup", "state", "config", "laptop", "desk", "mirror"):
        pack(maker.work / name, maker.out / f"{name}.tar.gz", "run")
    server.forget_clients()
    server.start()
    maker.manifest["logged"] = server.recovered()[-1]
    maker.write_manifest()
    maker.machine.check_absent_from(maker.out)
    size = sum(path.stat().st_size for path in maker.out.iterdir())
    assert size < SIZE_MAX, f"the set has {size} bytes, which every clone would keep for ever"


def make(maker):
    freeze_objects.make_small(maker)
    freeze_objects.make_team(maker)
    freeze_objects.make_packed(maker)
    make_crew(maker)
    make_past(maker)
    freeze_clients.make_away(maker)
    crash(maker)
    check_journal(maker)
    check_ledger(maker)
    pack_all(maker)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("destination", type=Path, help="a folder to make")
    parser.add_argument("--again", action="store_true", help="replace a set that is not released")
    arguments = parser.parse_args()
    destination = arguments.destination.resolve()
    if os.path.lexists(destination):
        if destination.name in RELEASED:
            sys.exit(f"freeze: {destination} is released, and so never changes; name a new set")
        if not (destination / "manifest.json").exists():
            sys.exit(f"freeze: {destination} exists, and is no frozen set; name a new folder")
        if not arguments.again:
            sys.exit(f"freeze: {destination} exists; give --again if no release has it yet")
    with ExitStack() as cleanup:
        work = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        cleanup.enter_context(Host(cleanup).entered())
        maker = Maker(work, cleanup)
        make(maker)
        if destination.exists():
            shutil.rmtree(destination)
        shutil.copytree(maker.out, destination, copy_function=shutil.copyfile)


if __name__ == "__main__":
    main()
