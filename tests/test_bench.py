"""./bench/run at a tiny size: that it works and cleans up, not how fast anything is."""

import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from bench import hosts, report, targets
from bench.__main__ import installed
from bench.processes import BenchError
from bench.results import Point, Results, Sample, half_interval
from bench.trees import Tree
from bench.workloads import BLOCK, MIB, WRITING, fio, read_back
from support.account import fuse_mounts
from support.commands import BUILD, CHECKOUT, run
from support.network import Host
from support.waiting import wait_until

BENCH = ["env", f"PYTHONPATH={CHECKOUT}", f"RTNFS_BUILD={BUILD}", sys.executable, "-BPm", "bench"]
TINY = ["--size", "4", "--files", "2"]

pytestmark = [pytest.mark.unsanitized, pytest.mark.local_disk]


def processes_in(folder):
    """List the processes that run in the folder or have it among their arguments."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if str(folder) in f"{(process / 'cwd').readlink()}{(process / 'cmdline').read_bytes()}":
                found.append(process.name)
    return found


def test_interrupted_run_keeps_its_results_and_leaves_nothing(scratch):
    saved = scratch / "results.json"
    command = [*BENCH, *TINY, "--runs", "1000", "--dir", scratch, "--json", saved]
    command += ["--parts", "far-tree", "--systems", "rtnfs,krb5p"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any(line == "run 2 of 1000\n" or "FAILED" in line for line in process.stderr)
            early = Results.load(saved)
            wait_until(lambda: any(point.is_relative_to(scratch) for point in fuse_mounts()))
        finally:
            process.send_signal(signal.SIGINT)
        assert process.stderr.read().endswith("bench: interrupted\n")
    assert process.returncode == 1
    assert list(scratch.iterdir()) == [saved]
    wait_until(lambda: not processes_in(scratch))
    assert not any(point.is_relative_to(scratch) for point in fuse_mounts())

    results = Results.load(saved)
    assert (results.complete, results.failures) == (False, [])
    assert results.samples[:8] == early.samples[:8]
    assert len({(sample.point.work, sample.system) for sample in results.samples}) == 8
    for sample in results.samples:
        if sample.point.work in ("untar", "rm -r"):
            assert sample.figures["round_trips"] >= 1
            assert sample.figures["seconds"] >= 0.04


def test_streams_are_measured_and_can_be_shown_again(scratch):
    saved = scratch / "results.json"
    chosen = ["--parts", "stream", "--systems", "rtnfs", "--runs", 1]
    shown = run(*BENCH, *TINY, *chosen, "--dir", scratch, "--json", saved).stdout
    write, read = (sample.figures for sample in Results.load(saved).samples)
    assert write["bytes"] == read["bytes"] == 4 * MIB
    assert min(write["disk_bytes"], write["wire_bytes"], read["wire_bytes"]) > 4 * MIB
    assert run(*BENCH, "--render", saved, "--plots", scratch / "plots").stdout == shown
    assert ">rtnfs<" in (scratch / "plots/stream.svg").read_text()


def test_an_existing_share_is_left_as_it_was(scratch, volume, mount):
    chosen = ["--share", volume.share, *volume.quick_access(), "--parts", "tree", "--runs", 1]
    assert "git status" in run(*BENCH, *chosen, "--files", 2, "--dir", scratch).stdout
    assert list(mount(volume).path.iterdir()) == []


def test_fio_servers_share_the_work(scratch, cleanup, long):
    ports = (8765, 8766) if long else (8765,)
    host, saved = Host(cleanup), scratch / "results.json"
    (scratch / "data").mkdir()
    with host.entered():
        for port in ports:
            command = ["fio", f"--server=ip:127.0.0.1,{port}"]
            server = cleanup.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
            cleanup.callback(server.kill)
    wait_until(lambda: len(host.run("ss", "-Hltn").splitlines()) == len(ports))
    (scratch / "hosts").write_text("".join(f"127.0.0.1,{port}\n" for port in ports))
    chosen = ["--hosts", scratch / "hosts", "--at", scratch / "data", "--counts", 2]
    host.run(*BENCH, *TINY, *chosen, "--runs", 1, "--dir", scratch, "--json", saved)
    samples = Results.load(saved).samples
    assert len(samples) == 4 * len(ports)
    assert all(sample.figures["bytes"] == sample.point.clients * 4 * MIB for sample in samples)
    assert list((scratch / "data").iterdir()) == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_hosts_file_as_people_save_it(scratch, encoding):
    (scratch / "hosts").write_text("# ours\r\n one \r\n\r\ntwo,8766 # new", encoding)
    assert hosts.read(scratch / "hosts") == ["one", "two,8766"]
    for text in ("", "--server", "one two"):
        (scratch / "hosts").write_text(text, encoding)
        with pytest.raises(BenchError):
            hosts.read(scratch / "hosts")


def test_too_little_disk_is_refused_first(scratch):
    refused = run(CHECKOUT / "bench/run", "--size", 1 << 40, "--dir", scratch, code=1)
    assert "smaller --size" in refused.stderr
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize("text", ["", "[]", '{"version": 2}', '{"version": 1, "samples": [1]}'])
def test_other_files_are_not_taken_for_results(scratch, text):
    (scratch / "other").write_text(text)
    with pytest.raises(BenchError, match="does not hold results"):
        Results.load(scratch / "other")


def test_data_that_does_not_read_back_is_a_failure(scratch):
    file = scratch / "data"
    fio(scratch, [file], {**WRITING, "rw": "write", "size": 2 * MIB})
    data = file.read_bytes()
    read_back(scratch, [file], 2 * MIB)
    changed = data[:-1] + bytes([data[-1] ^ 1])
    swapped = data[BLOCK : 2 * BLOCK] + data[:BLOCK] + data[2 * BLOCK :]
    for spoilt in (changed, swapped, data[:MIB]):
        file.write_bytes(spoilt)
        with pytest.raises(BenchError, match="does not read back"):
            read_back(scratch, [file], 2 * MIB)


def test_a_tree_that_does_not_read_back_is_a_failure(scratch):
    tree = Tree(scratch, 20)
    run("tar", "-xf", tree.archive, cwd=scratch)
    tree.check(scratch / "source")
    (scratch / "source/module_1/source_19.c").write_text("other")
    with pytest.raises(BenchError, match="does not read back"):
        tree.check(scratch / "source")


def test_targets_come_from_medians_and_a_missing_peer_is_not_zero():
    point = Point("stream", "sequential write", "loopback", MIB)
    speeds = {"rtnfs": (100, 500, 510), "krb5p": (100,), "sys": (1000,), "gocryptfs-krb5p": (50,)}
    results = Results([], {}, not_run={"rclone": "install rclone"})
    for system, values in speeds.items():
        results.samples += [Sample(point, system, {"mb_per_s": v, "bytes": MIB}) for v in values]
    verdicts = {work: rest for work, _, *rest in targets.judge(results)}
    assert verdicts["Sequential write, times krb5p"] == ["5.00", "yes"]
    assert verdicts["Sequential write, times sys"] == ["0.50", "NO"]
    assert verdicts["Sequential write, times the best other encrypted peer"] == ["not run", ""]
    assert "| rclone |  | not run |" in report.render(results, markdown=True)


def test_a_peer_that_is_not_installed_is_named(monkeypatch):
    monkeypatch.setenv("PATH", "/nonexistent")
    results = Results([], {})
    assert installed(SimpleNamespace(systems=["rtnfs", "gocryptfs-krb5p"]), results) == ["rtnfs"]
    assert results.not_run == {"gocryptfs-krb5p": "install gocryptfs"}


def test_confidence_interval():
    assert half_interval([5]) is None
    assert half_interval([9, 10, 11]) == pytest.approx(2.484, abs=0.001)
