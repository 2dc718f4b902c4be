"""Usage: ci/tidy.py [--long] BUILD FILE...

Runs clang-tidy on C files of a finished build. It is slow, so a file that has passed is skipped
until it changes, or a header that it includes, its compiler command, the settings or the tool.
Nearly all its time goes to the analyzer, which follows fewer paths in each function without --long.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
FEWER_PATHS = [
    f"--extra-arg={word}" for word in ("-Xclang", "-analyzer-config", "-Xclang", "max-nodes=22500")
]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@cache
def digest_of(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def inputs_by_source(build: Path) -> dict[Path, list[str]]:
    """Map each compiled source to its commands, and to a digest of every file that they read."""
    included = {}
    for record in output_of("ninja", "-C", build, "-t", "deps").split("\n\n"):
        head, *paths = record.split("\n    ")
        if head.endswith("(VALID)"):
            included[head.rpartition(": #deps")[0]] = paths
    inputs: dict[Path, list[str]] = defaultdict(list)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if paths := included.get(entry["output"], []):
            digests = [digest_of(os.path.join(build, path)) for path in paths]
            inputs[(build / entry["file"]).resolve()] += [entry["command"], *digests]
    return inputs


def passes(build: Path, source: Path, stamp: Path | None, options: list[str]) -> bool:
    command = ["clang-tidy", "--quiet", *options, "-p", str(build), str(source)]
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    print(re.sub(r"(?m)^\d+ warnings? generated\.\n", "", result.stdout), end="", flush=True)
    if result.returncode == 0 and stamp:
        stamp.touch()
    return result.returncode == 0


def main(build: Path, sources: list[Path], options: list[str]) -> int:
    shared = [output_of("clang-tidy", "--version"), (CHECKOUT / ".clang-tidy").read_text()]
    inputs = inputs_by_source(build)
    (build / "tidy").mkdir(exist_ok=True)

    def check(source: Path) -> bool:
        if source not in inputs:  # not in this build, so nothing says what it includes
            return passes(build, source, None, options)
        name = hashlib.sha256(json.dumps([*shared, *options, *inputs[source]]).encode()).hexdigest()
        stamp = build / "tidy" / name
        return stamp.exists() or passes(build, source, stamp, options)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return 0 if all(list(pool.map(check, sources))) else 1


if __name__ == "__main__":
    is_long = sys.argv[1:2] == ["--long"]
    names = sys.argv[1 + is_long :]
    if len(names) < 2 or names[0].startswith("-"):
        sys.exit(__doc__)
    paths = [Path(name).resolve() for name in names]
    sys.exit(main(paths[0], paths[1:], [] if is_long else FEWER_PATHS))
