"""Compare rtnfs with NFS over krb5p and sys, on a private server on loopback."""

import argparse
import json
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from bench import acl, report, scale
from bench.processes import BenchError
from bench.rig import TARGETS, Rig
from bench.workloads import MIB, Sample, sequential

QUICK_RUNS, FULL_RUNS = 3, 7
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above zero")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./bench/run", description=__doc__)
    add = parser.add_argument
    add("--quick", action="store_true", help=f"{QUICK_RUNS} runs of each, not {FULL_RUNS}")
    add("--json", type=Path, metavar="F", help="write every sample and the medians there")
    add("--runs", type=positive, metavar="N", help="this many runs of each")
    add("--size", type=positive, metavar="MIB", default=1024, help="of the file (default 1024)")
    add("--dir", type=Path, default=Path("/var/tmp"), help="the disk to use (default /var/tmp)")
    add(
        "--scale",
        type=positive,
        nargs="?",
        const=1_000_000,
        metavar="FILES",
        help="instead, time large directories and walk this many files (default a million)",
    )
    add("--acl", action="store_true", help="instead, measure what block ACLs cost")
    return parser.parse_args()


def runs_of(arguments: argparse.Namespace) -> int:
    return int(arguments.runs or (QUICK_RUNS if arguments.quick else FULL_RUNS))


def check_space(folder: Path, size: int) -> None:
    """Allow for two files, since a deleted one may not be freed before the next is written."""
    needed, free = 2 * size + 256 * MIB, shutil.disk_usage(folder).free
    if free < needed:
        raise BenchError(
            f"{folder} has {free // MIB} MiB free and {needed // MIB} are needed; "
            "use --dir or a smaller --size"
        )


def interrupt(*_: object) -> None:
    """Unwind once. A second signal must not cut the cleaning short."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)
    raise BenchError("interrupted")


@contextmanager
def serving(parent: Path) -> Iterator[Rig]:
    with tempfile.TemporaryDirectory(prefix="rtnfs-bench-", dir=parent.resolve()) as folder:
        rig = Rig(Path(os.environ["RTNFS_BUILD"], "cli", "rtnfs"), Path(folder))
        with rig.serving():
            yield rig


def measure(parent: Path, size: int, runs: int, samples: list[Sample]) -> None:
    """Add to samples. Each round starts with another target, so none always goes first."""
    with serving(parent) as rig:
        for number in range(runs):
            first = number % len(TARGETS)
            for target in TARGETS[first:] + TARGETS[:first]:
                for sample in sequential(rig, target, size):
                    samples.append(sample)
                    speed = f"{sample.work} on {target.name}: {sample.mb_per_s:.0f} MB/s"
                    print(f"run {number + 1} of {runs}, {speed}", file=sys.stderr)


def benchmark_scale(arguments: argparse.Namespace) -> None:
    scale.check_space(arguments.dir, arguments.scale)
    with serving(arguments.dir) as rig:
        result = scale.measure(rig, arguments.scale)
        print(result.table(), flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(asdict(result), indent=2) + "\n")


def benchmark_acl(arguments: argparse.Namespace) -> None:
    size = arguments.size * MIB
    check_space(arguments.dir, size)
    with serving(arguments.dir) as rig:
        result = acl.measure(rig, size, runs_of(arguments))
        print(result.table(), flush=True)
    if arguments.json:
        arguments.json.write_text(json.dumps(asdict(result), indent=2) + "\n")


def benchmark(arguments: argparse.Namespace) -> None:
    size = arguments.size * MIB
    runs = runs_of(arguments)
    samples: list[Sample] = []
    complete = False
    check_space(arguments.dir, size)
    try:
        measure(arguments.dir, size, runs, samples)
        complete = True
    finally:
        if arguments.json:
            report.save(arguments.json, samples, size, complete=complete)
        if samples:
            print(report.table(samples))


def main() -> int:
    for number in STOP_SIGNALS:
        signal.signal(number, interrupt)
    try:
        arguments = parse_arguments()
        if arguments.json:
            arguments.json.open("a").close()  # a bad path should fail now, not after the work
        if arguments.acl:
            benchmark_acl(arguments)
        else:
            (benchmark_scale if arguments.scale else benchmark)(arguments)
    except (BenchError, OSError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
