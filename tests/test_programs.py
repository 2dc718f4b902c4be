"""Real programs on a mount, checked against a local disk."""

import json
import os
import random
import sqlite3
import stat
import sys
from contextlib import closing

import pytest

from support.commands import BUILD, CHECKOUT, run
from support.trees import differences, snapshot

GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]


@pytest.fixture
def git_config(scratch):
    (scratch / "gitconfig").write_text("[safe]\ndirectory = *\n")
    return {"GIT_CONFIG_GLOBAL": scratch / "gitconfig"}


def test_a_copy_survives_stopping_everything(private_server, make_volume, mount, scratch, long):
    source = "/usr/include" if long else "/usr/include/linux/netfilter"
    (scratch / "local").mkdir()
    run("cp", "-a", source, scratch / "local/include")
    (scratch / "local/link").symlink_to("include/nowhere")
    with open(scratch / "local/random", "wb") as file:
        file.writelines(os.urandom(2**20) for _ in range(1024 if long else 20))

    mounted = mount(make_volume(server=private_server))
    run("cp", "-aT", scratch / "local", mounted, timeout=900)
    mounted.unmount()
    private_server.restart()
    mounted.remount(forget=True)
    assert differences(snapshot(mounted), snapshot(scratch / "local")) == []


def test_git_clones_collects_and_checks(mounted, scratch, git_config):
    origin = scratch / "origin"
    run("git", "init", "-q", origin)
    for folder in ("common", "format", "docs"):
        run("cp", "-a", CHECKOUT / folder, origin)
        run(*GIT, "add", ".", cwd=origin)
        run(*GIT, "commit", "-qm", f"Add {folder}", cwd=origin)

    for clone in (scratch / "clone", mounted / "clone"):
        run("git", "clone", "-q", "--no-local", origin, clone, env=git_config)
        (clone / "docs").rename(clone / "manual")
        run(*GIT, "add", "-A", cwd=clone)
        run(*GIT, "commit", "-qm", "Move the docs", cwd=clone)
        run(*GIT, "gc", "-q", "--prune=now", cwd=clone)
    mounted.remount()
    assert run("git", "fsck", "--full", "--strict", cwd=mounted / "clone").stdout == ""
    assert run("git", "status", "--porcelain", cwd=mounted / "clone").stdout == ""
    run("diff", "-r", "--exclude=.git", scratch / "clone", mounted / "clone")


@pytest.mark.unsanitized
@pytest.mark.time_limit(400)
@pytest.mark.long
def test_this_project_builds(mounted, scratch, long):
    """The short form builds and runs one unit test. The long one builds it all."""
    options = json.loads((BUILD / "meson-info/intro-buildoptions.json").read_text())
    ganesha = next(option["value"] for option in options if option["name"] == "ganesha_source")
    targets = [] if long else ["format/format_test"]
    for tree in (scratch / "project", mounted / "project"):
        run("rsync", "-a", "--exclude=/.*", "--exclude=/build*", f"{CHECKOUT}/", tree, timeout=300)
        run("meson", "setup", "out", f"-Dganesha_source={ganesha}", "-Ddebug=false", cwd=tree)
        run("ninja", "-C", tree / "out", *targets, timeout=900)
    mounted.remount()
    assert "no work to do" in run("ninja", "-C", mounted / "project/out", *targets).stdout
    run(mounted / "project/out/format/format_test")
    for product in targets or ["cli/rtnfs", "ganesha-fsal/libfsalrtp.so"]:
        run("cmp", scratch / "project/out" / product, mounted / "project/out" / product)


def test_rsync_keeps_everything_in_and_out(mounted, scratch):
    source = scratch / "source"
    (source / "folder/empty").mkdir(parents=True)
    (source / "folder/data").write_bytes(random.Random(8).randbytes(3_000_000))
    os.link(source / "folder/data", source / "hard")
    with open(source / "sparse", "wb") as file:
        file.seek(50 * 2**20)
        file.write(b"end")
    os.symlink("folder/data", source / "soft")
    os.mkfifo(source / "fifo")
    os.mknod(source / "device", stat.S_IFBLK | 0o640, os.makedev(7, 200))
    os.setxattr(source / "hard", "user.note", b"n" * 2000)
    os.setxattr(source / "soft", "trusted.note", b"on a link", follow_symlinks=False)
    os.chown(source / "sparse", 1234, 5678)
    os.chmod(source / "sparse", 0o6750)
    run("setfacl", "-m", "u:4242:rw,d:g:4343:rx", source / "folder")
    for path in source.rglob("*"):  # rsync leaves a time alone if it is within the same second
        os.utime(path, ns=(0, 1_234_567_890_123_456_789), follow_symlinks=False)

    run("rsync", "-aHAXS", f"{source}/", mounted / "copy")
    mounted.remount()
    assert run("rsync", "-aHAXSni", f"{source}/", mounted / "copy").stdout == ""
    run("rsync", "-aHAXS", f"{mounted}/copy/", scratch / "back")
    for copy in (mounted / "copy", scratch / "back"):
        assert differences(snapshot(copy), snapshot(source)) == []
        assert (copy / "sparse").stat().st_blocks * 512 < 2**20


@pytest.mark.parametrize(
    "engine",
    ["psync", pytest.param("mmap", marks=pytest.mark.long), "libaio --direct=1 --iodepth=8"],
)
@pytest.mark.unsanitized
def test_fio_verifies_writes_of_random_sizes(mounted, scratch, engine, long):
    job = f"--name=verify --directory={mounted} --ioengine={engine} --rw=randwrite --numjobs=2"
    job += f" --size={256 if long else 12}m --bsrange=512-300k --verify=crc32c --randseed=9"
    run("fio", *job.split(), cwd=scratch, timeout=900)
    mounted.remount()
    report = run("fio", *job.split(), "--verify_only", "--output-format=json", cwd=scratch).stdout
    assert [each["read"]["io_bytes"] > 10**7 for each in json.loads(report)["jobs"]] == [True, True]


WAL_WRITER = """
import sqlite3, sys
database = sqlite3.connect(sys.argv[1], timeout=60)
for i in range(100):
    with database:
        database.execute("insert into rows values (?, zeroblob(?))", (i, 100 * i))
"""


def test_sqlite_in_wal_mode_with_two_processes(mounted):
    with closing(sqlite3.connect(mounted / "db")) as database:
        assert database.execute("pragma journal_mode = wal").fetchone() == ("wal",)
        database.execute("create table rows (number, filler)")
        both = '"$@" & first=$!; "$@" && wait $first'
        run("sh", "-c", both, "sh", sys.executable, "-c", WAL_WRITER, mounted / "db")
        assert database.execute("select count(*) from rows").fetchone() == (200,)
    mounted.remount()
    with closing(sqlite3.connect(mounted / "db")) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert database.execute("select count(*), sum(number) from rows").fetchone() == (200, 9900)
