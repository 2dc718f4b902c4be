"""How long `mirror` takes over a delayed link: at first, and after 100 files have changed."""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

from bench import link, scale
from bench.link import Link
from bench.options import Options
from bench.processes import BenchError, Word, run
from bench.rig import USER, Rig, Target
from bench.snapshots import CHANGED_FILES, Result, Row
from bench.workloads import MIB

KEYLESS = "vault"


def _row(title: str, far: Link, command: list[Word], least: int) -> Row:
    os.sync()
    before, began = far.bytes_carried() or 0, time.perf_counter()
    report = json.loads(run(*far.enter, *command, "--json"))
    elapsed, carried = time.perf_counter() - began, (far.bytes_carried() or 0) - before
    if report["fetched"] < least:
        raise BenchError(f"mirror has fetched only {report['fetched']} files")
    return title, f"{elapsed:7.2f} s {carried / MIB:9.2f} MiB"


def _overwrite(path: Path) -> None:
    path.write_bytes(b"changed")


def _replace(path: Path) -> None:
    _overwrite(path.with_suffix(".new"))
    path.with_suffix(".new").replace(path)


def _runs(rig: Rig, volume: Target, folders: list[str], far: Link) -> Iterator[Row]:
    share, files = f"{far.host}:/{volume.share}", len(folders) * scale.FILES_PER_FOLDER
    keyed: list[Word] = [*rig.access(USER)[:2], "--passfile", rig.folder / "mirrored.recovery"]
    run(rig.rtnfs, "key", "add", share, KEYLESS, "--role", "mirror", *keyed)
    copies: dict[str, list[Word]] = {
        "no key": [rig.rtnfs, "mirror", share, rig.folder / "keyless", *rig.access(KEYLESS)[:2]],
        "a key": [rig.rtnfs, "mirror", share, rig.folder / "keyed", *keyed],
    }

    def each(title: str, least: int, *options: Word) -> Iterator[Row]:
        for kind, command in copies.items():
            yield _row(f"{title}, with {kind}", far, [*command, *options], least)

    yield from each(f"The first copy of {files:,} files", files)
    for title, change in (("overwritten", _overwrite), ("replaced by name", _replace)):
        with rig.mounted(volume) as mount:
            for number in range(CHANGED_FILES):
                folder = folders[number * len(folders) // CHANGED_FILES]
                change(mount.path / folder / f"file-{number}")
        yield from each(f"After {CHANGED_FILES} were {title}", CHANGED_FILES)
    yield from each("After no change", 0, "--keep", "none")
    yield from each("Once its snapshot has gone", 0)
    with rig.mounted(volume) as mount, (mount.path / "large").open("wb") as file:
        file.writelines([bytes(MIB)] * 256)
    yield from each("A new file of 256 MiB", 1)


def side(rig: Rig, options: Options) -> Result:
    volume = rig.new_volume("mirrored")
    files = options.files or (10_000 if options.quick else 10**6)
    count = max(files // scale.FILES_PER_FOLDER, 1)
    folders = [f"{number // 32}/{number}" for number in range(count)]
    scale.check_space(options.dir, 3 * files)
    rig.add_user(KEYLESS)
    with rig.mounted(volume) as mount:
        for folder in folders:
            scale.fill(mount.path / folder, scale.FILES_PER_FOLDER)
    with link.delayed(rig.folder, 1, options.far) as far:
        return Result(list(_runs(rig, volume, folders, far)))
