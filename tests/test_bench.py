"""./bench/run at a tiny size: that it works and cleans up, not how fast anything is."""

import signal
import subprocess
from types import SimpleNamespace

import pytest

from bench import report, sharing, targets
from bench.__main__ import installed
from bench.processes import BenchError
from bench.results import Point, Results, Sample, half_interval
from bench.sources import Tree
from bench.streams import FAR_STREAM_S
from bench.systems import NEEDS
from bench.workloads import BLOCK, MIB, WRITING, fio, read_back
from support.account import fuse_mounts
from support.benchmark import BENCH, TINY, processes_in
from support.commands import CHECKOUT, run
from support.waiting import wait_until

pytestmark = [pytest.mark.unsanitized, pytest.mark.local_disk]


def test_interrupted_run_keeps_its_results_and_leaves_nothing(scratch):
    saved = scratch / "results.json"
    command = [*BENCH, *TINY, "--runs", "1000", "--dir", scratch, "--json", saved]
    command += ["--parts", "far-postmark", "--systems", "rtnfs,krb5p", "--delay", "5"]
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
    assert results.samples[:2] == early.samples[:2]
    assert {sample.system for sample in results.samples} == {"rtnfs", "krb5p"}
    for sample in results.samples:
        assert sample.point.link == "5 ms"
        assert sample.figures["delays"] == pytest.approx(sample.figures["seconds"] / 0.005)
        assert sample.figures["delays"] >= sample.figures["round_trips"] >= 1


def test_work_on_small_files_is_measured(scratch, long):
    """The far parts wait for time-outs, compile, or install pip, so they are for --long."""
    works = {"sharing": 4}
    works |= {"far-tree": 7, "far-project": 4, "far-recall": 6, "far-venv": 1} if long else {}
    parts = [*works, "far-editor"] if long else works
    saved = scratch / "results.json"
    chosen = ["--parts", ",".join(parts), "--systems", "rtnfs", "--delay", 1, "--clients", 3]
    run(*BENCH, *TINY, *chosen, "--runs", 1, "--dir", scratch, "--json", saved, timeout=600)
    results = Results.load(saved)
    assert {part: len(results.points(part)) for part in works} == works
    assert [point.clients for point in results.points("sharing")] == [3, 3, 2, 2]
    for work in ("tree", "project", "venv", "recall") if long else ():
        part, count = f"far-editor-{work}", works[f"far-{work}"]
        systems = [sample.system for sample in results.samples if sample.point.part == part]
        assert systems == ["rtnfs"] * count + ["rtnfs-editor"] * count


def test_streams_are_measured_and_can_be_shown_again(scratch):
    saved = scratch / "results.json"
    chosen = ["--parts", "stream", "--systems", "rtnfs", "--runs", 1]
    shown = run(*BENCH, *TINY, *chosen, "--dir", scratch, "--json", saved).stdout
    write, read = (sample.figures for sample in Results.load(saved).samples)
    assert write["bytes"] == read["bytes"] == 4 * MIB
    assert min(write["disk_bytes"], write["wire_bytes"], read["wire_bytes"]) > 4 * MIB
    assert run(*BENCH, "--render", saved, "--plots", scratch / "plots").stdout == shown
    assert ">rtnfs<" in (scratch / "plots/stream.svg").read_text()


@pytest.mark.long
def test_the_published_ledger_is_measured(scratch):
    common = [*BENCH, "--files", 3, "--runs", 1, "--delay", 1, "--dir", scratch, "--side"]
    assert "after 9 updates to 3 files" in run(*common, "published_size").stdout
    rows = run(*common, "published_read", timeout=300).stdout.splitlines()[1:]
    assert [row.split()[0] for row in rows] == ["1,000", "1,000", "10,000"]


@pytest.mark.long
def test_snapshots_are_measured(scratch):
    command = [*BENCH, "--quick", *TINY, "--runs", 1, "--dir", scratch, "--side", "snapshots"]
    assert "Taking one, with 1,000 files" in run(*command, timeout=300).stdout


@pytest.mark.long
def test_mirrors_are_measured(scratch):
    command = [*BENCH, "--quick", *TINY, "--dir", scratch, "--side", "mirror"]
    assert "After 100 were overwritten, with no key" in run(*command, timeout=300).stdout


@pytest.mark.long
def test_the_disk_cache_is_measured(scratch):
    command = [*BENCH, "--quick", *TINY, "--dir", scratch, "--side", "cache"]
    assert "again after a remount" in run(*command, timeout=300).stdout


@pytest.mark.long
def test_compression_is_measured(scratch):
    command = [*BENCH, "--quick", *TINY, "--runs", 1, "--dir", scratch, "--side", "compress"]
    assert "on the server's disk" in run(*command, timeout=300).stdout


def test_an_existing_share_is_left_as_it_was(scratch, volume, mount):
    chosen = ["--share", volume.share, *volume.quick_access(), "--parts", "tree", "--runs", 1]
    chosen += ["--quick"]  # a generated tree
    assert "git status" in run(*BENCH, *chosen, "--files", 2, "--dir", scratch).stdout
    assert list(mount(volume).path.iterdir()) == []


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


def test_a_real_tree_is_taken_a_directory_at_a_time(scratch):
    origin = scratch / "origin"
    for name in ("z", ".git/config", "a/1", "a/2", "a/deep/3", "b/4"):
        (origin / name).parent.mkdir(parents=True, exist_ok=True)
        (origin / name).write_text(name)
    (origin / "link").symlink_to("z")
    tree = Tree(scratch, 4, origin)
    assert list(map(str, tree.names)) == ["z", "a/1", "a/2", "a/deep/3"]
    tree.check(origin)
    assert Tree(scratch, 100, origin).files == 5
    (scratch / "empty").mkdir()
    with pytest.raises(BenchError, match="no files"):
        Tree(scratch, 4, scratch / "empty")


def test_a_lost_or_doubled_append_is_a_failure(scratch):
    first, second = sharing.content("0-0"), sharing.content("1-0")
    (scratch / "log").write_bytes(second + first)
    sharing.check(scratch, clients=2, each=1)
    for spoilt in (first, first + second + second):
        (scratch / "log").write_bytes(spoilt)
        with pytest.raises(BenchError, match="lost or doubled"):
            sharing.check(scratch, clients=2, each=1)


@pytest.mark.parametrize(
    ("link", "expected"),
    [("40 ms", [["0.050", "yes"], ["0.25", "NO"]]), ("5 ms", [None, None])],
)
def test_small_files_are_judged_by_elapsed_time_at_40_ms(link, expected):
    point = Point("far-tree", "untar", link, 2000)
    ours = {"operations": 2000, "delays": 100, "round_trips": 10, "per_s": 500}
    samples = [Sample(point, "rtnfs", ours), Sample(point, "gocryptfs-local", {"per_s": 2000})]
    verdicts = {work: rest for work, _, *rest in targets.judge(Results([], {}, samples=samples))}
    rows = ("delays per file over 2,000 files", "times the pace of gocryptfs-local")
    assert [verdicts.get(f"untar at 40 ms, {row}") for row in rows] == expected


def test_targets_come_from_medians_and_a_missing_peer_is_not_zero():
    point = Point("stream", "sequential write", "loopback", MIB)
    speeds = {"rtnfs": (100, 500, 510), "krb5p": (100,), "sys": (1000,), "gocryptfs-krb5p": (50,)}
    results = Results([], {}, not_run={"rclone": "install rclone"})
    for system, values in speeds.items():
        results.samples += [Sample(point, system, {"mb_per_s": v, "bytes": MIB}) for v in values]
    verdicts = {work: rest for work, _, *rest in targets.judge(results)}
    assert verdicts["Sequential write, times krb5p"] == ["5.00", "NO"]
    assert verdicts["Sequential write, times sys"] == ["0.50", "NO"]
    assert verdicts["Sequential write, times the best other encrypted peer"] == ["not run", ""]
    assert "| rclone |  | not run |" in report.render(results, markdown=True)


@pytest.mark.parametrize(
    ("tcp", "loopback", "expected"),
    [(50, 1000, ["1.20", "yes"]), (100, 200, ["1.12", "yes"]), (100, 1000, ["0.60", "NO"])],
)
def test_a_far_stream_may_meet_either_of_its_targets(tcp, loopback, expected):
    near = Point("stream", "sequential read", "loopback", MIB)
    far = Point("far-stream", "sequential read", "40 ms", MIB)
    speeds = [(near, "rtnfs", loopback), (far, "rtnfs", 180), (far, "bare TCP", tcp)]
    speeds += [(Point("references", "cat", "loopback", MIB), "libnfs", loopback / 0.8)]
    samples = [Sample(point, system, {"mb_per_s": speed}) for point, system, speed in speeds]
    verdicts = {work: rest for work, _, *rest in targets.judge(Results([], {}, samples=samples))}
    [far_row] = (work for work in verdicts if work.startswith("Sequential read at 40 ms"))
    assert verdicts[far_row] == expected
    assert verdicts["Sequential read, times libnfs with no security"] == ["0.80", "NO"]


@pytest.mark.long
def test_a_far_stream_ends_with_its_time(scratch):
    saved = scratch / "results.json"
    chosen = ["--parts", "far-stream", "--systems", "rtnfs", "--size", 128, "--rate", 5]
    run(*BENCH, *chosen, "--runs", 1, "--dir", scratch, "--json", saved, timeout=300)
    samples = Results.load(saved).samples
    assert [sample.system for sample in samples] == 2 * ["bare TCP"] + 2 * ["rtnfs"]
    for sample in samples:
        assert sample.figures["bytes"] < sample.point.amount == 128 * MIB
        assert sample.figures["seconds"] >= FAR_STREAM_S


def test_a_peer_that_is_not_installed_is_named(monkeypatch, scratch):
    monkeypatch.setenv("PATH", "/nonexistent")
    results = Results([], {})
    names = ["rtnfs", "gocryptfs-krb5p", "gocryptfs-krb5p-conda"]
    assert installed(SimpleNamespace(systems=names, conda=scratch), results) == ["rtnfs"]
    create = f"run micromamba create -p {scratch} -c conda-forge gocryptfs rclone"
    assert results.not_run == {
        "gocryptfs-krb5p": "install gocryptfs",
        "gocryptfs-krb5p-conda": create,
    }


@pytest.mark.long
def test_peers_from_conda_run_beside_debians(scratch):
    """The prefix is laid out as conda's, but leads to Debian's programs, which need no download."""
    conda, saved = scratch / "conda", scratch / "results.json"
    for folder in ("bin", "conda-meta"):
        (conda / folder).mkdir(parents=True)
    for program in ("gocryptfs", "rclone"):
        script = f'#!/bin/sh\necho >>"$0.runs"\nexec /usr/bin/{program} "$@"\n'
        (conda / "bin" / program).touch(0o755)
        (conda / "bin" / program).write_text(script)
        (conda / "conda-meta" / f"{program}-9.1-0.json").touch()
    chosen = ["--parts", "stream,tree", "--quick", "--conda", conda, "--plots", scratch / "plots"]
    shown = run(*BENCH, *TINY, *chosen, "--runs", 1, "--dir", scratch, "--json", saved, timeout=600)
    assert {sample.system for sample in Results.load(saved).samples} == set(NEEDS)
    assert len(list(conda.glob("bin/*.runs"))) == 2
    assert "rclone-conda used rclone-9.1-0." in shown.stdout
    assert "gocryptfs-local used gocryptfs 2." in shown.stdout
    assert ">gocryptfs-sshfs-conda<" in (scratch / "plots/stream.svg").read_text()


def test_confidence_interval():
    assert half_interval([5]) is None
    assert half_interval([9, 10, 11]) == pytest.approx(2.484, abs=0.001)
