"""What a programmer runs in a project: git clone, git checkout, make and python3 -m venv."""

import shutil
import sys
import time
from pathlib import Path

from bench.link import Link
from bench.mounts import stored_files
from bench.processes import BenchError, Word, run
from bench.results import Point
from bench.session import EXPIRY_S, Measured, Session, new_name, pace, timed
from bench.sources import Tree
from bench.systems import System

EDITED_ONE_IN = 3
C_FILES_MAX = 36
MAKEFILE = "CFLAGS = -O2 -MMD\nmain: $(patsubst %.c,%.o,$(wildcard *.c))\n"


def _publish(tree: Tree, origin: Path) -> int:
    """Make a packed repository with a second branch, and count the files that it changes."""
    run(*tree.git, "clone", "-q", tree.repository, origin)
    edited = tree.names[::EDITED_ONE_IN]
    for name in edited:
        with (origin / name).open("a") as file:
            file.write("/* edited */\n")
    for step in (["checkout", "-qb", "edited"], ["commit", "-qam", "Edit"], ["repack", "-qad"]):
        run(*tree.git, "-C", origin, *step)
    return len(edited)


def _write_program(folder: Path, files: int) -> None:
    """It has so many C files, and prints a number from each but the one with main."""
    folder.mkdir()
    numbers = range(1, files)
    declarations = "".join(f"void part_{n}(void);\n" for n in numbers)
    calls = "".join(f"part_{n}(); " for n in numbers)
    (folder / "Makefile").write_text(MAKEFILE)
    (folder / "parts.h").write_text(f"#include <stdio.h>\n{declarations}")
    (folder / "main.c").write_text(f'#include "parts.h"\nint main(void) {{ {calls}}}\n')
    for n in numbers:
        text = f'#include "parts.h"\nvoid part_{n}(void) {{ puts("{n}"); }}\n'
        (folder / f"part_{n}.c").write_text(text)


def _check_program(built: Path, copy: Path, files: int) -> None:
    """Run a copy, since not every system keeps modes."""
    shutil.copyfile(built, copy)
    copy.chmod(0o700)
    if run(copy).split() != [str(n) for n in range(1, files)]:
        raise BenchError("the data does not read back: the program that make built is wrong")


def git_and_make(
    session: Session, system: System, link: Link, part: str, tree: Tree, maker: System | None = None
) -> Measured:
    """Each step has a new mount and a cold server, and is checked through another mount.

    A `maker` makes the folder that is cloned into, and the clone and program for the later steps.
    """
    name, c_files = new_name(), min(tree.files, C_FILES_MAX)
    origin, clone, program = session.folder / name, f"{name}/clone", f"{name}/program"
    edited = _publish(tree, origin)

    def step(work: str, operations: int, *command: str) -> Measured:
        system.drop_server_cache()
        with system.mounted(link) as mount, timed(system, link, [mount], operations) as figures:
            run(*command, cwd=mount.path)
        yield Point(part, work, link.name, tree.files), figures

    cloning = ("clone", "-qb", "main", origin.as_uri(), clone)
    if maker:
        with maker.mounted(session.near) as mount:
            (mount.path / name).mkdir()
    yield from step("git clone", tree.files, *tree.git, *cloning)
    with (maker or system).mounted(session.near) as mount:
        tree.check(mount.path / clone)
        if maker:
            run("rm", "-rf", mount.path / clone)
            run(*tree.git, *cloning, cwd=mount.path)
        _write_program(mount.path / program, c_files)
        mount.finish()
    with system.mounted(link) as mount:
        status: list[Word] = [*tree.git, "-C", mount.path / clone, "status", "-s"]
        run(*status)
        time.sleep(EXPIRY_S)
        with timed(system, link, [mount], tree.files) as figures:
            if changes := run(*status):
                raise BenchError(f"the data does not read back: git status has {changes[:80]!r}")
    yield Point(part, "warm git status", link.name, tree.files), figures
    yield from step("git checkout", edited, *tree.git, "-C", clone, "checkout", "-q", "edited")
    yield from step("make", c_files, "make", "-sC", program)
    with system.mounted(session.near) as mount:
        tree.check(mount.path / clone, origin)
        _check_program(mount.path / program / "main", origin / ".git" / "main", c_files)
        run("rm", "-rf", mount.path / name, origin)


def venv(
    session: Session, system: System, link: Link, part: str, maker: System | None = None
) -> Measured:
    """A `maker` makes the folder that it fills."""
    name = new_name()
    if maker:
        with maker.mounted(session.near) as mount:
            (mount.path / name).mkdir()
    with system.mounted(link) as mount, timed(system, link, [mount], 1) as figures:
        run(sys.executable, "-m", "venv", mount.path / name)
    with system.mounted(session.near) as mount:
        run(mount.path / name / "bin/python", "-Bm", "pip", "--version")
        files = len(list(stored_files(mount.path / name)))
        run("rm", "-r", mount.path / name)
    figures |= pace(link, files, figures["seconds"])
    yield Point(part, "python3 -m venv", link.name, 1), figures
