"""./quickstart and ./ci/build --prefix, as a newcomer runs them."""

import json
import os
import re
import shutil
import socket
from pathlib import Path

import pytest

from support import keys
from support.account import fuse_mounts
from support.commands import BUILD, CHECKOUT, rtnfs, run
from support.server import kill_and_wait
from support.terminal import Terminal

QUICKSTART = CHECKOUT / "quickstart"

pytestmark = pytest.mark.local_disk


def server_pids(folder):
    return json.loads(rtnfs("server", "status", folder / "server", "--json").stdout)["pids"]


@pytest.fixture
def place(scratch, cleanup):
    """A folder for quickstart, and the arguments that name it and a passphrase."""
    folder = scratch / "my files"
    (scratch / "pass").write_text("a passphrase for the quickstart\n")
    cleanup.callback(rtnfs, "server", "stop", folder / "server", code=None)
    cleanup.callback(rtnfs, "unmount", folder / "mnt", code=None)
    return folder, [folder, "--passfile", scratch / "pass"]


@pytest.mark.unsanitized
def test_first_run_second_run_and_stop(place):
    folder, arguments = place
    output = run(QUICKSTART, *arguments).stdout
    [stored] = map(Path, re.findall(r"The server stores (.*):", output))
    assert "Only you can read this." in output
    assert stored.read_bytes()[:16].hex(" ") in output
    assert b"Only you" not in stored.read_bytes()
    (folder / "mnt" / "kept").write_text("still here")

    pids = server_pids(folder)
    assert str(stored) in run(QUICKSTART, *arguments).stdout
    assert server_pids(folder) == pids
    assert fuse_mounts().count(folder / "mnt") == 1

    for _ in range(2):
        run(QUICKSTART, "--stop", folder)
    assert folder / "mnt" not in fuse_mounts()
    assert set(server_pids(folder).values()) == {None}

    [port] = re.findall(r"port = (\d+)", (folder / "server" / "server.conf").read_text())
    with socket.create_server(("127.0.0.1", int(port))):
        run(QUICKSTART, *arguments)
    assert (folder / "mnt" / "kept").read_text() == "still here"

    kill_and_wait(json.loads(rtnfs("status", folder / "mnt", "--json").stdout)["pid"])
    run(QUICKSTART, *arguments)
    assert (folder / "mnt" / "kept").read_text() == "still here"


@pytest.mark.unsanitized
def test_with_nobody_to_ask_it_makes_a_passphrase_and_uses_it_again(place):
    folder, _ = place
    saved = folder / "passphrase"
    result = run(QUICKSTART, folder)
    passphrase = saved.read_text()
    assert f"saved it in {saved}" in result.stdout
    assert passphrase.strip() not in result.stdout + result.stderr
    assert saved.stat().st_mode & 0o777 == 0o600
    (folder / "mnt" / "kept").write_text("still here")

    rtnfs("unmount", folder / "mnt")
    saved.write_text("since changed\n")
    assert "delete it to be asked" in run(QUICKSTART, folder, code=3).stderr
    saved.unlink()
    assert "no terminal" in run(QUICKSTART, folder, code=2).stderr
    assert not saved.exists()
    saved.write_text(passphrase)
    run(QUICKSTART, "--stop", folder)
    assert f"The passphrase is in {saved}" in run(QUICKSTART, folder).stdout
    assert (folder / "mnt" / "kept").read_text() == "still here"


@pytest.mark.unsanitized
@pytest.mark.parametrize(
    "answer", [pytest.param("", marks=pytest.mark.long), " typed by a newcomer \\"]
)
def test_at_a_terminal_it_asks_until_the_answer_is_strong_or_empty(place, cleanup, answer):
    folder, _ = place
    terminal = Terminal(cleanup, folder, program=QUICKSTART)
    for first, second, words in [("a", "b", "differ"), ("a", "a", "too weak")]:
        terminal.answer("New passphrase: ", f"{first}\n")
        terminal.answer("Repeat the passphrase: ", f"{second}\n")
        terminal.expect(words)
    terminal.answer("New passphrase: ", f"{answer}\n")
    if answer:
        terminal.answer("Repeat the passphrase: ", f"{answer}\n")
    terminal.expect("To serve other machines")
    assert terminal.process.wait(30) == 0
    assert folder / "mnt" in fuse_mounts()
    assert "newcomer" not in terminal.shown
    assert (folder / "passphrase").exists() == (not answer)
    record = (folder / "server/export/quickstart/rtnfs.volume").read_bytes()
    assert keys.unlock(record, answer or (folder / "passphrase").read_text().strip()).admin_key


@pytest.mark.unsanitized
def test_ordinary_user_owns_the_mount(make_account, place, scratch):
    folder, _ = place
    account = make_account()
    account.allow_sudo()
    folder.mkdir()
    os.chown(folder, account.uid, account.gid)
    # This user cannot build in root's checkout, so they get a copy that takes the build as done.
    copy = scratch / "checkout"
    shutil.copytree(CHECKOUT / "ci", copy / "ci")
    shutil.copy(QUICKSTART, copy)
    (copy / "ci" / "build").write_text("#!/bin/sh\n")
    env = {"RTNFS_BUILD": account.rtnfs.parents[1], "XDG_STATE_HOME": ""}

    assert "Using sudo" in account.run(copy / "quickstart", folder, env=env).stderr
    assert (folder / "passphrase").stat().st_uid == account.uid
    assert account.call(os.stat, folder / "mnt" / "hello.txt").st_uid == account.uid
    assert (folder / "profile").stat().st_uid == account.uid
    with pytest.raises(PermissionError):
        account.call(os.listdir, folder / "server")
    account.run(copy / "quickstart", "--stop", folder, env=env)
    assert set(server_pids(folder).values()) == {None}


@pytest.mark.parametrize(
    ("arguments", "code", "complaint"),
    [
        (["--bogus"], 2, "unknown option"),
        (["--passfile"], 2, "needs a value"),
        (["--passfile", "/no/such/file"], 2, "cannot read"),
        (["another"], 2, "one folder"),
        (["--stop"], 1, "has no server"),
    ],
)
def test_mistakes_make_nothing(scratch, arguments, code, complaint):
    [line] = run(QUICKSTART, scratch / "new", *arguments, code=code).stderr.splitlines()
    assert complaint in line
    assert not (scratch / "new").exists()


@pytest.mark.unsanitized
def test_install_stands_alone_and_may_move(scratch, make_server):
    run(CHECKOUT / "ci" / "build", "--prefix", scratch / "first")
    prefix = (scratch / "first").rename(scratch / "moved: here")
    server = make_server()
    run("env", "-i", prefix / "bin" / "rtnfs", "server", "start", server.dir)
    loaded = Path(f"/proc/{server.pids()['nfs']}/maps").read_text()
    for name in ("libfsalrtp.so", "librtnfs-hook.so"):
        assert str(prefix / "lib" / "rtnfs" / name) in loaded
    assert str(BUILD) not in loaded


@pytest.mark.unsanitized
def test_install_has_working_helpers_and_units(scratch):
    prefix = scratch / "100% & more"
    for _ in range(2):
        run(CHECKOUT / "ci" / "build", "--prefix", prefix)
    assert (prefix / "sbin" / "mount.rtnfs").resolve() == prefix / "bin" / "rtnfs"
    units = list((prefix / "lib" / "systemd" / "system").iterdir())
    assert not any("/usr/local" in unit.read_text() for unit in units)
    # It fails unless each ExecStart exists, and each page under Documentation.
    ours = [unit for unit in units if "logrotate" not in unit.name]
    assert ours
    checked = run("systemd-analyze", "verify", *ours, env={"MANPATH": prefix / "share" / "man"})
    assert "rtnfs" not in checked.stderr
