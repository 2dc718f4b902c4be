"""Work on small files: a generated source tree, and PostMark."""

import os
import random
import re
import time
from collections.abc import Callable
from pathlib import Path

from bench.link import Link
from bench.mounts import Mount, stored_files
from bench.processes import BenchError, Word, run
from bench.results import Figures, Point
from bench.session import Measured, Session, metered, new_name
from bench.systems import System

SEED = 1
FILES_PER_FOLDER, FOLDERS_PER_FOLDER = 15, 8
MEDIAN_BYTES, SPREAD, FILE_BYTES_MAX = 4096, 1.3, 256 << 10
MODIFIED = 1_700_000_000
TRANSACTIONS_PER_FILE = 2
POSTMARK_FILES_MIN = 5  # it divides by zero with fewer than ten transactions


class Tree:
    """The same files every time, with sizes spread as in source code, in a tar file and in git.

    The repository stays on the local disk, and compares only size and time, as it must on a file
    system whose inode numbers change from mount to mount.
    """

    def __init__(self, parent: Path, files: int) -> None:
        self.files = files
        self._home = parent / new_name()
        self.source, self.archive = self._home / "source", self._home / "source.tar"
        chance, folders = random.Random(SEED), [self.source]
        for number in range(files):
            index = number // FILES_PER_FOLDER
            if index == len(folders):
                folders.append(folders[(index - 1) // FOLDERS_PER_FOLDER] / f"module_{index}")
            folders[index].mkdir(parents=True, exist_ok=True)
            size = min(int(MEDIAN_BYTES * chance.lognormvariate(0, SPREAD)), FILE_BYTES_MAX)
            path = folders[index] / f"source_{number}.c"
            path.write_text(chance.randbytes(size // 2).hex("\n", 32))
            os.utime(path, (MODIFIED, MODIFIED))
        run("tar", "--sort=name", "-cf", self.archive, "-C", self._home, self.source.name)
        (self._home / "config").write_text(
            "[user]\nname = bench\nemail = bench@example.invalid\n[safe]\ndirectory = *\n"
            "[core]\ncheckStat = minimal\ntrustctime = false\nfileMode = false\ncompression = 0\n"
            "[gc]\nauto = 0\n"
        )
        for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "Source"]):
            run(*self.git(self.source), *step)

    def git(self, tree: Path) -> list[Word]:
        env = ["env", "GIT_CONFIG_NOSYSTEM=1", f"GIT_CONFIG_GLOBAL={self._home}/config"]
        places = [f"--git-dir={self._home}/git", f"--work-tree={tree}"]
        return [*env, "git", "--no-optional-locks", "-C", tree, *places]

    def check(self, copy: Path) -> None:
        for path in stored_files(self.source):
            twin = copy / path.relative_to(self.source)
            if not twin.is_file() or twin.read_bytes() != path.read_bytes():
                raise BenchError(f"the data does not read back: {twin.name} differs")


def _timed(
    system: System, link: Link, mount: Mount, operations: int, *command: Word
) -> tuple[Figures, str]:
    with metered(system, link, [mount]) as figures:
        began = time.perf_counter()
        output = run(*command, cwd=mount.path.parent)
        mount.finish()
        figures["seconds"] = time.perf_counter() - began
    return figures | {"operations": operations, "per_s": operations / figures["seconds"]}, output


def source_tree(session: Session, system: System, link: Link, part: str, tree: Tree) -> Measured:
    """Each step has a new mount. All but the first find the server's page cache empty."""
    name = new_name()

    def step(
        work: str, command: Callable[[Path], list[Word]], right: Callable[[str], bool]
    ) -> tuple[Point, Figures]:
        system.drop_server_cache()
        with system.mounted(link) as mount:
            figures, output = _timed(system, link, mount, tree.files, *command(mount.path / name))
        if not right(output):
            raise BenchError(f"the data does not read back: {work} printed {output[:80]!r}")
        return Point(part, work, link.name, tree.files), figures

    def untar(top: Path) -> list[Word]:
        top.mkdir()
        return ["tar", "--no-same-owner", "-xf", tree.archive, "-C", top]

    def lists_all(output: str) -> bool:
        return len(re.findall(r"^-.* source_\d+\.c$", output, re.MULTILINE)) == tree.files

    def silent(output: str) -> bool:
        return not output

    yield step("untar", untar, silent)
    yield step("ls -lR", lambda top: ["ls", "-lR", top / "source"], lists_all)
    yield step("git status", lambda top: [*tree.git(top / "source"), "status", "-s"], silent)
    with system.mounted(session.near) as mount:
        tree.check(mount.path / name / "source")
    yield step("rm -r", lambda top: ["rm", "-r", top / "source"], silent)
    with system.mounted(session.near) as mount:
        (mount.path / name).rmdir()


def postmark(session: Session, system: System, link: Link, part: str, files: int) -> Measured:
    """Its own clock counts whole seconds, so ours is used, over all three of its phases."""
    files = max(files, POSTMARK_FILES_MIN)
    name, transactions = new_name(), files * TRANSACTIONS_PER_FILE
    with system.mounted(link) as mount:
        (mount.path / name).mkdir()
        script = session.folder / f"{name}.postmark"
        script.write_text(
            f"set location {mount.path.name}/{name}\nset number {files}\n"
            f"set transactions {transactions}\nrun\nquit\n"
        )
        figures, output = _timed(system, link, mount, transactions, "postmark", script)
        if errors := re.findall(r"Error.*", output):
            raise BenchError(f"postmark failed: {errors[0]}")
        if "Deleting files...Done" not in output:
            raise BenchError("postmark did not finish")
    with system.mounted(session.near) as mount:  # rclone may have uploaded what was deleted
        run("rm", "-r", mount.path / name)
    yield Point(part, "PostMark", link.name, files), figures
