"""Work on small files: walks of a source tree, and PostMark."""

import re
import time
from collections.abc import Callable
from pathlib import Path

from bench.link import Link
from bench.mounts import Mount
from bench.processes import BenchError, Word, run
from bench.results import Figures, Point
from bench.session import EXPIRY_S, Measured, Workplace, new_name, timed
from bench.sources import Tree
from bench.systems import System

TRANSACTIONS_PER_FILE = 2
POSTMARK_FILES_MIN = 5  # it divides by zero with fewer than ten transactions


def source_tree(
    place: Workplace, system: System, link: Link, part: str, tree: Tree, maker: System | None = None
) -> Measured:
    """Each step has a new mount and a cold server, but for the warm ones, which repeat a walk.

    A `maker` makes the folder that the tree is unpacked in, and the tree for the later steps.
    """
    name = new_name()

    def step(
        work: str,
        command: Callable[[Path], list[Word]],
        right: Callable[[str], bool],
        *,
        warm_too: bool = False,
    ) -> Measured:
        def once(mount: Mount, title: str) -> tuple[Point, Figures]:
            words = command(mount.path / name)
            with timed(system, link, [mount], tree.files) as figures:
                output = run(*words)
            if not right(output):
                raise BenchError(f"the data does not read back: {title} printed {output[:80]!r}")
            return Point(part, title, link.name, tree.files), figures

        system.drop_server_cache()
        with system.mounted(link) as mount:
            yield once(mount, work)
            if warm_too and link.delay_s:
                time.sleep(EXPIRY_S)
                yield once(mount, f"warm {work}")

    def untar(top: Path) -> list[Word]:
        top.mkdir(exist_ok=True)
        return ["tar", "--no-same-owner", "-xf", tree.archive, "-C", top]

    def grep(top: Path) -> list[Word]:
        """It counts the lines without the word, since it fails if it selects none."""
        return ["grep", "-rchvF", "include", top / "source"]

    def status(top: Path) -> list[Word]:
        return [*tree.git_in(top / "source"), "status", "-s"]

    def each_file(line: str) -> Callable[[str], bool]:
        return lambda output: len(re.findall(line, output, re.MULTILINE)) == tree.files

    def silent(output: str) -> bool:
        return not output

    if maker:
        with maker.mounted(place.near) as mount:
            (mount.path / name).mkdir()
    yield from step("untar", untar, silent)
    if maker:
        with maker.mounted(place.near) as mount:
            tree.check(mount.path / name / "source")
            run("rm", "-r", mount.path / name / "source")
            run(*untar(mount.path / name))
    yield from step("ls -lR", lambda top: ["ls", "-lR", top / "source"], each_file("^-"))
    yield from step("grep -r", grep, each_file(r"^\d+$"), warm_too=True)
    yield from step("git status", status, silent, warm_too=True)
    with system.mounted(place.near) as mount:
        tree.check(mount.path / name / "source")
    yield from step("rm -r", lambda top: ["rm", "-r", top / "source"], silent)
    with system.mounted(place.near) as mount:
        (mount.path / name).rmdir()


def postmark(place: Workplace, system: System, link: Link, part: str, files: int) -> Measured:
    """Its own clock counts whole seconds, so ours is used, over all three of its phases."""
    files = max(files, POSTMARK_FILES_MIN)
    name, transactions = new_name(), files * TRANSACTIONS_PER_FILE
    with system.mounted(link) as mount:
        (mount.path / name).mkdir()
        script = place.folder / f"{name}.postmark"
        script.write_text(
            f"set location {mount.path.name}/{name}\nset number {files}\n"
            f"set transactions {transactions}\nrun\nquit\n"
        )
        with timed(system, link, [mount], transactions) as figures:
            output = run("postmark", script, cwd=mount.path.parent)
        if errors := re.findall(r"Error.*", output):
            raise BenchError(f"postmark failed: {errors[0]}")
        if "Deleting files...Done" not in output:
            raise BenchError("postmark did not finish")
    with system.mounted(place.near) as mount:  # rclone may have uploaded what was deleted
        run("rm", "-r", mount.path / name)
    yield Point(part, "PostMark", link.name, files), figures
