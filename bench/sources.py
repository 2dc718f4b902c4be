"""The source tree that the work on small files starts from: a real one, or a generated one."""

import os
import random
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

from bench.processes import BenchError, Word, run
from bench.session import new_name

SEED = 1
FILES_PER_FOLDER, FOLDERS_PER_FOLDER = 15, 8
MEDIAN_BYTES, SPREAD, FILE_BYTES_MAX = 4096, 1.3, 256 << 10
MODIFIED = 1_700_000_000

Files = Iterator[tuple[Path, bytes]]


def _generated() -> Files:
    """The same files every time, with sizes spread as in source code."""
    chance, folders = random.Random(SEED), [Path()]
    for number in count():
        index = number // FILES_PER_FOLDER
        if index == len(folders):
            folders.append(folders[(index - 1) // FOLDERS_PER_FOLDER] / f"module_{index}")
        size = min(int(MEDIAN_BYTES * chance.lognormvariate(0, SPREAD)), FILE_BYTES_MAX)
        text = chance.randbytes(size // 2).hex("\n", 32)
        yield folders[index] / f"source_{number}.c", text.encode()


def real_files(origin: Path) -> Files:
    """One whole directory after another, so that the first files keep the shape of the tree.

    rclone has no symlinks, and git cannot add another repository.
    """
    for parent, folders, names in os.walk(origin):
        folders[:] = sorted(set(folders) - {".git"})
        for path in (Path(parent, name) for name in sorted(set(names) - {".git"})):
            if path.is_file() and not path.is_symlink():
                yield path.relative_to(origin), path.read_bytes()


class Tree:
    """Up to so many files, in a folder, in a tar file, and on the branch `main` in git.

    git compares only size and time, as it must on a file system whose inode numbers change from
    mount to mount.
    """

    def __init__(self, parent: Path, files: int, origin: Path | None = None) -> None:
        home = parent / new_name()
        self.source, self.archive = home / "source", home / "source.tar"
        self.repository = home / "git"
        self.names: list[Path] = []
        for name, content in islice(real_files(origin) if origin else _generated(), files):
            path = self.source / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
            os.utime(path, (MODIFIED, MODIFIED))
            self.names.append(name)
        self.files = len(self.names)
        if not self.files:
            raise BenchError(f"there are no files in {origin}; give another --tree")
        run("tar", "--sort=name", "-cf", self.archive, "-C", home, self.source.name)
        (home / "config").write_text(
            "[user]\nname = bench\nemail = bench@example.invalid\n[safe]\ndirectory = *\n"
            "[core]\ncheckStat = minimal\ntrustctime = false\nfileMode = false\n[gc]\nauto = 0\n"
        )
        self.git = ["env", "GIT_CONFIG_NOSYSTEM=1", f"GIT_CONFIG_GLOBAL={home}/config", "git"]
        for step in (["init", "-qb", "main"], ["add", "-f", "."], ["commit", "-qm", "Source"]):
            run(*self.git_in(self.source), *step)

    def git_in(self, copy: Path) -> list[Word]:
        """Give git for a copy of the files. The repository stays on the local disk."""
        places = [f"--git-dir={self.repository}", f"--work-tree={copy}"]
        return [*self.git, "--no-optional-locks", "-C", copy, *places]

    def check(self, copy: Path, original: Path | None = None) -> None:
        for name in self.names:
            expected = ((original or self.source) / name).read_bytes()
            if not (copy / name).is_file() or (copy / name).read_bytes() != expected:
                raise BenchError(f"the data does not read back: {name} differs")
