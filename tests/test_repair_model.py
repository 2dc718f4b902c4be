"""Random damage to a random tree, and a repair that is killed at random.

The model knows which bytes each blow makes unreadable. Exactly those must be listed, all others
must come back, and no stored file may be destroyed.
"""

import os
import random
import re
import signal
import subprocess
from dataclasses import dataclass, field
from itertools import count

import pytest

from support.commands import RTNFS
from support.damage import (
    delete,
    header_of,
    repair,
    spoil,
    spoil_header,
    stored_files,
    swap,
    with_zeros,
)
from support.filling import filling
from support.keys import run_of
from support.stored import BLOCK, HEADER_XATTR, place, stored_root

pytestmark = pytest.mark.alarms


@dataclass
class File:
    path: str
    data: bytes
    stored: object = None
    lost: set = field(default_factory=set)  # blocks
    ruined: bool = False

    def ranges(self):
        starts = sorted(block for block in self.lost if block - 1 not in self.lost)
        ends = sorted(block + 1 for block in self.lost if block + 1 not in self.lost)
        return [
            (start * BLOCK, min(end * BLOCK, len(self.data)) - 1)
            for start, end in zip(starts, ends, strict=True)
        ]


def grow(rng, mounted):
    """Give the folders and the files. A file's mtime is its number, wherever it ends up."""
    folders, files = [""], []
    for number in range(6):
        folders.append(f"{rng.choice(folders)}/d{number}")
        os.mkdir(f"{mounted}{folders[-1]}")
    for number in range(20):
        size = rng.randrange(1, rng.choice([1, 16, 16, 280]) * BLOCK)
        files.append(File(f"{rng.choice(folders)}/f{number}", filling(size, rng)))
        with open(f"{mounted}{files[-1].path}", "wb") as file:
            file.write(files[-1].data)
        os.utime(f"{mounted}{files[-1].path}", (number, number))
    return folders, files


def find(root, path):
    for name in path.split("/")[1:]:
        root = root / name
    return root


def hit_file(rng, file):
    stored, everything = file.stored, range(file.stored.blocks)
    runs = [run_of(*leaf) for leaf in stored.leaves()]  # each block's
    blow = rng.choice(["blocks", "blocks", "page", "cut", "cut", "header", "bare", "gone"])
    if blow == "page" and stored.height:
        page = rng.choice(everything) // 128
        spoil(stored, place(1, page))
        file.lost = {block for block in everything if block // 128 == page}
    elif blow in ("blocks", "page"):
        for first, blocks, places in {rng.choice(runs) for _ in range(rng.randint(1, 5))}:
            spoil(stored, place(0, first + places - 1))
            file.lost.update(range(first, first + blocks))
    elif blow == "cut":
        whole = rng.randrange(stored.body.stat().st_size // BLOCK)
        os.truncate(stored.body, whole * BLOCK + rng.randrange(BLOCK // 2))
        page = (lambda block: place(1, block // 128)) if stored.height else (lambda _: 0)
        ends = [place(0, first + places - 1) for first, _, places in runs]
        file.lost = {block for block in everything if max(ends[block], page(block)) >= whole}
    else:
        file.ruined = True
        {"header": spoil_header, "bare": strip, "gone": delete}[blow](stored)


def strip(stored):
    os.removexattr(stored.body, HEADER_XATTR)


def damage(rng, root, folders, files):
    """Give the folders whose names are lost."""
    for file in files:
        file.stored = find(root, file.path)
    stored = {path: find(root, path) for path in folders}
    for file in rng.sample(files, 9):
        hit_file(rng, file)
    one, other, third = rng.sample([file.stored.path for file in files if not file.ruined], 3)
    swap(one, other)
    third.rename(rng.choice(list(stored.values())).path / rng.randbytes(16).hex())
    nameless = rng.sample([path for path in folders if stored[path].blocks], 2)
    for path in nameless:
        rng.choice([lambda each: spoil(each, 0), spoil_header, strip])(stored[path])
    return nameless


def kill_repair(volume, proxy, replies):
    """Kill a repair as the server's reply of this number reaches it. Give whether it got so far."""
    command = [RTNFS, "verify", volume.share, *volume.quick_access(), "--repair"]
    process = subprocess.Popen([*command, "-o", f"port={proxy.port}"], stdout=subprocess.DEVNULL)
    numbers = count()

    def kill_in_time(data):
        if next(numbers) == replies:
            process.kill()
        return data

    proxy.on_received = kill_in_time
    assert process.wait(100) in (0, 6, -signal.SIGKILL)
    return process.returncode == -signal.SIGKILL


def read_logs(mounted):
    """Give the ranges that are listed for each copy, and the lines of all the lists."""
    lines = [line for log in mounted.path.rglob("lost-*") for line in log.read_text().splitlines()]
    listed, ranges = {}, []
    for line in lines:
        if found := re.fullmatch(r"lost: .*: bytes (\d+)-(\d+)", line):
            ranges.append((int(found[1]), int(found[2])))
        elif not line.startswith("lost: "):
            ranges = listed[line.partition(" -> ")[2] or line] = []
    return listed, lines


@pytest.mark.parametrize("interrupted", [pytest.param(False, marks=pytest.mark.long), True])
@pytest.mark.compresses
def test_exactly_the_lost_bytes_are_listed_and_nothing_is_destroyed(
    make_volume, mount, make_proxy, server, long, interrupted
):
    for seed in range(interrupted, 20 if long else 2, 2):
        print("seed", seed)
        rng, volume = random.Random(seed), make_volume()
        mounted = mount(volume)
        folders, files = grow(rng, mounted)
        mounted.unmount()
        bodies = {header_of(path) for path in volume.stored.rglob("rtnfs.dir")}
        nameless = damage(rng, stored_root(volume), folders, files)
        originals = {each for each in stored_files(volume.stored) if each[0] not in bodies}

        if interrupted:
            proxy = make_proxy(server)
            stops = sorted(rng.randrange(60, 400) for _ in range(12 if long else 3))
            assert sum(kill_repair(volume, proxy, replies) for replies in stops)
        repair(volume)
        assert repair(volume) == []
        assert originals <= stored_files(volume.stored)

        mounted.start()
        listed, lines = read_logs(mounted)
        places = {}
        for path in mounted.path.rglob("*"):
            places.setdefault(path.stat().st_mtime, []).append(f"/{path.relative_to(mounted)}")
        for number, file in enumerate(files):
            found = places.get(number, [])
            named = not any(file.path.startswith(f"{folder}/") for folder in nameless)
            if file.ruined or len(file.lost) == file.stored.blocks:
                assert not found
                whole = "all of its contents" if file.ruined else f"bytes 0-{len(file.data) - 1}"
                assert not named or f"lost: {file.path}: {whole}" in lines
                continue
            assert len(found) == 1 or (found and interrupted and file.lost), file.path
            for path in found:
                assert listed.get(path, []) == file.ranges()
                assert (mounted / path[1:]).read_bytes() == with_zeros(file.data, file.ranges())
                in_place = named and not file.lost
                assert path == file.path if in_place else path.startswith("/lost+found/alice/")
        mounted.unmount()
