"""./bench/run at a tiny size: that it works and cleans up, not how fast anything is."""

import json
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from bench.processes import BenchError
from bench.rig import Mount
from bench.workloads import FILE, MIB, check_contents
from support.account import fuse_mounts
from support.commands import CHECKOUT, run

BENCH = CHECKOUT / "bench" / "run"


def processes_in(folder):
    """List the processes that run in the folder or have it among their arguments."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if str(folder) in f"{(process / 'cwd').readlink()}{(process / 'cmdline').read_bytes()}":
                found.append(process.name)
    return found


def test_interrupted_run_keeps_its_results_and_leaves_nothing(scratch):
    results = scratch / "results.json"
    command = [BENCH, "--size", "4", "--runs", "1000", "--dir", scratch, "--json", results]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        progress = [next(line for line in process.stderr if "MB/s" in line) for _ in range(6)]
        assert "sequential read on sys" in progress[-1]
        assert len(processes_in(scratch)) >= 4
        process.send_signal(signal.SIGINT)
        assert "interrupted" in process.stderr.read()
    assert process.returncode == 1
    assert list(scratch.iterdir()) == [results]
    assert processes_in(scratch) == []
    assert not any(point.is_relative_to(scratch) for point in fuse_mounts())

    document = json.loads(results.read_text())
    medians = {(row["work"], row["target"]): row for row in document["medians"]}
    ours, theirs = medians["sequential read", "rtnfs"], medians["sequential read", "krb5p"]
    assert not document["complete"]
    assert len(medians) == 6
    assert ours["times_krb5p"] == pytest.approx(ours["mb_per_s"] / theirs["mb_per_s"])
    assert ours["client_peak_mib"] > 1


def test_too_little_disk_is_refused_first(scratch):
    assert "smaller --size" in run(BENCH, "--size", 1 << 40, "--dir", scratch, code=1).stderr
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: data[:-1] + bytes([data[-1] ^ 1]),
        lambda data: data[MIB:] + data[:MIB],
        lambda data: data[:MIB],
    ],
    ids=["changed", "reordered", "short"],
)
def test_data_that_does_not_read_back_is_a_failure(scratch, spoil):
    options = ["--rw=write", "--size=2m", "--bs=1m", "--verify=crc32c", "--do_verify=0"]
    run("fio", "--name=write", f"--filename={FILE}", *options, cwd=scratch)
    check_contents(Mount(scratch, 0), 2 * MIB)
    (scratch / FILE).write_bytes(spoil((scratch / FILE).read_bytes()))
    with pytest.raises(BenchError, match="does not read back"):
        check_contents(Mount(scratch, 0), 2 * MIB)
