"""rtnfs sandbox: a program changes a view of the volume, and the volume stays as it was."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from support.commands import RTNFS, refusal, run
from support.snapshots import listed, take
from support.terminal import Terminal
from support.trees import random_tree, snapshot
from support.waiting import wait_until

pytest_plugins = ["support.team_fixtures"]

FURNISH = """
mkdir -p doomed/deep moved/deep again kept
for name in doomed/deep/file moved/deep/file again/old again/same kept/file edited same mode \
    touched retyped; do echo then > $name; done
ln -s kept link
"""
CHANGE = r"""
rm -r doomed
mv moved kept/there
cp -p again/same spare && rm -r again && mkdir again && mv spare again/same
echo THEN > edited
: >> same
chmod 600 mode
touch -d 2001-01-01 touched
rm retyped && mkdir retyped
ln -sfn again link
echo new > "$(printf 'odd\n\033\377')"
echo brief > brief && rm brief
cat edited kept/there/deep/file
"""
CHANGES = r"""removed    /again/old
removed    /doomed/
removed    /doomed/deep/
removed    /doomed/deep/file
modified   /edited
added      /kept/there/
added      /kept/there/deep/
added      /kept/there/deep/file
modified   /link
attributes /mode
removed    /moved/
removed    /moved/deep/
removed    /moved/deep/file
added      /odd\x0a\x1b\xff
removed    /retyped
added      /retyped/
attributes /touched
"""
GIT = "git -c user.name=A -c user.email=a@example.com"


@pytest.fixture(params=["root", "user"])
def account(request, make_account):
    return make_account() if request.param == "user" else None


def outside(mounted, script, *arguments, **options):
    """Run a script in the real mount, as its owner."""
    runner = mounted.account.run if mounted.account else run
    return runner("env", "-C", mounted, "sh", "-ec", script, "sh", *arguments, **options)


def inside(mounted, script, *flags, folder=".", **options):
    """Run a script in a sandbox, from a working directory in the mount."""
    program = mounted.account.rtnfs if mounted.account else RTNFS
    command = [program, "sandbox", mounted, *flags, "--", "sh", "-ec", script]
    return outside(mounted, 'cd "$1"; shift; exec "$@"', folder, *command, **options)


def tree(mounted):
    return mounted.account.call(snapshot, mounted) if mounted.account else snapshot(mounted)


def test_changes_are_listed_and_thrown_away(volume, mount, account):
    mounted = mount(volume, account=account)
    outside(mounted, FURNISH)
    before = tree(mounted)
    for _ in range(2):
        result = inside(mounted, f"{CHANGE} exit 42", code=42)
        assert (result.stdout, result.stderr) == ("THEN\nthen\n", CHANGES)
        assert not listed(mounted)

    result = inside(mounted, f"rm file; cat > {mounted}/typed", "--json", folder="kept", input="x")
    assert json.loads(result.stderr)["changes"] == [
        {"kind": "removed", "directory": False, "path": "/kept/file"},
        {"kind": "added", "directory": False, "path": "/typed"},
    ]
    result = inside(mounted, "id -u; stat -c %a .; ls -A | wc -l")
    assert result.stdout == outside(mounted, "id -u; stat -c %a .; ls -A | wc -l").stdout
    assert result.stderr == ""
    mounted.remount()
    assert tree(mounted) == before


def test_a_reader_changes_the_view_and_reads_no_more(crew, mount_person, account):
    hers = mount_person(crew.admin)
    outside(hers, f"{FURNISH} echo secret > private; chmod 600 private")
    outside(hers, "chown -R 1234:99 .; chown 0:0 again")
    before = snapshot(hers)
    take(hers, "lasting")
    reader = mount_person(crew.add("carol", "--role", "reader"), account=account)
    assert inside(reader, CHANGE).stderr == CHANGES
    assert "Permission denied" in inside(reader, "cat private", code=1).stderr
    assert [*listed(reader)] == ["lasting"]
    assert outside(reader, "stat -c %u:%g same .snapshots/lasting/same").stdout == "1234:99\n" * 2
    assert snapshot(hers) == before


def test_git_works_in_the_view(volume, mount, account):
    mounted = mount(volume, account=account)
    outside(mounted, "git init -q --template= repo; cd repo; mkdir src; echo 1 > src/a; git add .")
    outside(mounted, f"cd repo; {GIT} commit -qm first")
    before = tree(mounted)
    script = f"""git status --short; git checkout -qb other; mv src lib; git add -A
        {GIT} commit -qm second; git gc -q; git fsck; git log --format=%s; git ls-files"""
    result = inside(mounted, script, folder="repo")
    assert result.stdout == "second\nfirst\nlib/a\n"
    assert {"added      /repo/lib/a", "modified   /repo/.git/HEAD"} < {*result.stderr.splitlines()}
    result = inside(mounted, "git mv src lib", folder="repo", code=128 if account else 0)
    assert ("cross-device" if account else "removed    /repo/src/a") in result.stderr
    assert tree(mounted) == before


def test_git_distrusts_other_peoples_repositories(crew, mount_person, make_account):
    hers = mount_person(crew.admin)
    outside(hers, "git init -q --template= repo; git init -q --template= --bare bare; chmod 777 .")
    outside(hers, "mkdir linked; echo gitdir: ../bare > linked/.git; ln linked/.git linked/other")
    his = mount_person(crew.add("bob", "--role", "member"), account=make_account())
    outside(his, "git init -q --template= own")
    script = """ls -l linked > /dev/null; : > repo/file
        for each in repo bare linked own; do git -C $each branch && echo $each; done"""
    result = inside(his, script)
    assert result.stdout == "own\n"
    assert result.stderr.count("dubious ownership") == 2 and "safe.bareRepository" in result.stderr


def test_the_view_is_private_in_memory_and_the_only_way_to_write(
    volume, mounted, mount_share, scratch
):
    second = mount_share(f"{volume.share}/", volume.quick_access())
    (mounted / "file").write_text("then")
    script = f"""echo now > file; ! touch {second}/real; ! umount -l {mounted}
        grep ' {mounted} ' /proc/self/mounts | cut -d ' ' -f 3
        echo ready; read line; cat file; ls"""
    command = [RTNFS, "sandbox", mounted, "--output", scratch / "list", "--", "sh", "-c", script]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, cwd=mounted, text=True, **pipes) as process:
        layers = [process.stdout.readline().strip() for _ in range(4)]
        assert layers == ["fuse.rtnfs", "tmpfs", "overlay", "ready"]
        assert [item["kind"] for item in listed(mounted).values()] == ["temporary"]
        assert (mounted / "file").read_text() == "then"
        (mounted / "later").touch()
        output, errors = process.communicate("\n", timeout=60)
    assert (process.returncode, output) == (0, "now\nfile\n")
    assert "Read-only file system" in errors
    assert sorted(os.listdir(mounted)) == ["file", "later"]
    assert (scratch / "list").read_text() == "modified   /file\n"
    assert (scratch / "list").stat().st_mode & 0o777 == 0o600


def test_the_snapshot_and_all_processes_go_on_a_signal(mounted, cleanup):
    script = f"touch {mounted}/new; setsid sleep 600 & echo $$ $! ready; exec sleep 600"
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGKILL):
        terminal = Terminal(cleanup, "sandbox", mounted, "--", "sh", "-c", script)
        terminal.expect("ready")
        if number == signal.SIGINT:
            terminal.answer("ready", "\x03")
        else:
            terminal.process.send_signal(number)
        if number == signal.SIGKILL:
            wait_until(lambda: not listed(mounted))
        else:
            assert terminal.process.wait(60) == 128 + number
            terminal.expect("added      /new")
        assert not listed(mounted)
        assert not any(Path("/proc", pid).exists() for pid in terminal.shown.split()[:2])
    assert not os.listdir(mounted)


def test_versions_names_a_snapshot_that_outlasts_the_sandbox(volume, mounted, mount):
    (mounted / "file").touch()
    take(mounted, "lasting")
    result = inside(mounted, f"{RTNFS} versions --json {mount(volume)}/file")
    (version,) = json.loads(result.stdout)["versions"]
    assert (version["snapshot"], len(version["snapshots"])) == ("lasting", 2)


def test_what_the_program_leaves_running_is_ended(mounted):
    result = inside(mounted, "sleep 600 & echo $!")
    assert "ended 1 process" in result.stderr
    assert not Path("/proc", result.stdout.strip()).exists()


def test_what_cannot_run_is_refused_and_leaves_no_snapshot(volume, mounted, mount, scratch):
    def refused(path, *words, code=1):
        return refusal("sandbox", path, *words, code=code)

    touch = ["--", "touch", scratch / "ran"]
    assert "-- COMMAND" in refused(mounted, code=2)
    assert "-- COMMAND" in refused(mounted, "--", code=2)
    assert "missing '--' before 'ls'" in refused(mounted, "ls", code=2)
    assert "cannot run 'no-such-program'" in refused(mounted, "--", "no-such-program", code=127)
    assert "Permission denied" in refused(mounted, "--", scratch, code=126)
    assert str(scratch) in refused(scratch, *touch)
    assert "another --output" in refused(mounted, "--output", scratch / "no/list", *touch)
    line = refused(mounted, "--json", "--output", "/dev/full", "--", "true")
    assert "exited with 0, but the list of its changes cannot be written" in line
    without = mount(volume, options="snapdir=")
    assert "snapdir" in refused(without, *touch)
    (without / ".snapshots").mkdir()
    mounted.remount()
    assert "a '.snapshots' of its own" in refused(mounted, *touch)
    assert not (scratch / "ran").exists()
    assert not listed(mounted)


def test_a_plain_mount_is_refused(mount_plain):
    assert "is a plain mount" in refusal("sandbox", mount_plain(), "--", "true")


@pytest.mark.long
def test_any_tree_is_seen_whole_and_listed_whole(mounted):
    (mounted / "top").mkdir()
    random_tree(mounted / "top", 1, 400)
    before = snapshot(mounted)

    def changes(script):
        found = json.loads(inside(mounted, script, "--json").stderr)["changes"]
        return {
            (item["kind"], bytes.fromhex(item.get("path_hex", "")) or item["path"].encode())
            for item in found
        }

    assert changes("find . -type f -exec sh -c 'for f; do : >> \"$f\"; done' sh {} +") == set()
    removed = {("removed", path) for path in before}
    assert changes("rm -r top") == removed
    assert changes("mv top new") == removed | {("added", b"/new" + path[4:]) for path in before}
    assert snapshot(mounted) == before
