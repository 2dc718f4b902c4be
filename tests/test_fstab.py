"""mount(8), umount(8) and fstab; systemd's credentials; syslog."""

import json
import os
import re
import signal
import socket
import subprocess
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest

from support.commands import RTNFS, refusal, rtnfs, run
from support.damage import spoil_header
from support.machine import Machine
from support.server import kill_and_wait, reserve_ports
from support.stored import stored_root
from support.team import Team
from support.terminal import Terminal
from support.trees import error_of
from support.waiting import has_ended, wait_until

SHARE = "127.0.0.1:/v"


@pytest.fixture
def machine(make_account, new_folder, cleanup):
    made = Machine(make_account(), new_folder("machine"))
    cleanup.callback(made.close)
    return made


@pytest.fixture
def profile(server):
    return f"profile={server.users['alice'].profile}"


@pytest.fixture
def access(profile, volume):
    return f"{profile},passfile={volume.recovery_file}"


def test_a_line_of_fstab_mounts_once_and_keeps_what_was_written(machine, volume, access):
    others = "defaults,_netdev,nofail,relatime,x-systemd.automount,X-a.b=c,comment=d,noexec"
    machine.list_in_fstab(volume.share, f"{others},{access}")
    for _ in range(2):
        assert machine.root("mount", "-a").stderr == ""
        assert machine.mounts() == 1
    assert "already mounted" in machine.refusal("mount", machine.point, code=32)
    assert machine.account.call(os.statvfs, machine.point, uid=0).f_flag & os.ST_NOEXEC
    machine.root("tee", machine.point / "file", input="kept")
    pid = machine.status()["pid"]
    assert machine.root("umount", machine.point).stderr == ""
    assert has_ended(pid)
    assert machine.mounts() == 0

    said = machine.root("mount", "-vnt", "rtnfs", volume.share, machine.point, "-ro", access)
    assert f"mounted {volume.share} at {machine.point}" in said.stderr
    assert machine.root("cat", machine.point / "file").stdout == "kept"
    assert "Read-only" in machine.refusal("touch", machine.point / "new", code=1)
    remount = ["mount", "-o", "remount,rw", machine.point]
    assert "unmount it, and mount it again" in machine.refusal(*remount, code=32)
    machine.fstab.write_text("")
    assert "unmount it, and mount it again" in machine.refusal(*remount, code=32)
    machine.root("umount", "-c", machine.point)


def test_root_has_one_ledger_however_it_is_run(machine, volume, access):
    machine.list_in_fstab(volume.share, access)
    machine.root("mount", "-a")
    assert machine.status()["ledger"].startswith("/root/.local/state/rtnfs/")
    machine.root("touch", machine.point / "file")
    machine.root("umount", "-c", machine.point)
    export = [machine.account.rtnfs, "ledger", "export", volume.share, "/dev/null", "--json"]
    for home in ("/root", machine.account.home):
        shown = machine.root(f"HOME={home}", *export, *volume.quick_access()).stdout
        assert json.loads(shown) == {"objects": 2}


def test_an_identity_in_a_path_with_a_space_and_a_comma(machine, volume, server, scratch):
    team = Team(volume, scratch)
    key = team.add("bob").secret.rename(scratch / "a b,c")
    quoted = f'identity="{key}"'.replace(" ", r"\040")
    options = f"profile={server.users['bob'].profile},{quoted}"
    machine.list_in_fstab(volume.share, f"{options},volume_id={'0' * 64}")
    assert "/etc/fstab:3: " in machine.refusal("mount", machine.point, code=32)
    machine.list_in_fstab(volume.share, f"{options},volume_id={team.id}")
    machine.fstab.write_bytes(machine.fstab.read_bytes().replace(b"\n", b"\r\n"))
    machine.root("mount", machine.point)
    assert machine.status()["principal"] == server.users["bob"].principal
    machine.root("umount", "-c", machine.point)


def test_mistakes_are_named_with_their_line(machine, volume, profile, scratch):
    (scratch / "wrong").write_text("000102-030405-060708-090A0B-0C0D0E-0F1011-1213E7-AEBF57")
    for share, options, code, words in [
        (SHARE, "defaults,frob", 1, "unknown mount option 'frob'"),
        (SHARE, "port=0", 1, "bad value in option 'port=0'"),
        (SHARE, "passfile=", 1, "bad value in option 'passfile'"),
        (SHARE, "password=hunter2", 1, "give passfile=FILE"),
        (SHARE, "extpass=echo\\040hunter2,credential=a", 1, "both extpass and credential"),
        (SHARE, "credential=../a", 1, "not the name of a systemd credential"),
        (SHARE, "sec=sys", 1, "add 'plain'"),
        ("127.0.0.1/v", "defaults", 1, "not a share"),
        (SHARE, f"passfile={scratch}/absent", 32, "cannot read passfile="),
        (volume.share, profile, 1, "no terminal"),
        (volume.share, f"{profile},passfile={scratch}/wrong", 32, "recovery key"),
        (volume.share, f"{profile},credential=absent", 32, "found no systemd credential"),
    ]:
        machine.list_in_fstab(share, options)
        line = machine.refusal("mount", machine.point, code=code)
        assert line.startswith("rtnfs: /etc/fstab:3: "), line
        assert words in line
        assert "hunter2" not in line
    assert machine.mounts() == 0


def test_only_the_line_at_fault_is_blamed(machine, scratch):
    machine.list_in_fstab(SHARE, "defaults")
    line = machine.refusal("mount", "-f", machine.point, "-o", "frob", code=1)
    assert line.startswith("rtnfs: unknown mount option 'frob'")
    other = scratch / "other"
    other.write_text(f"{SHARE} /elsewhere rtnfs noauto,frob\n{SHARE} {machine.point}/ rtnfs frob")
    for way in (
        ["-aT", other],
        [f"-aT{other}"],
        ["-a", "--fstab", other],
        ["-a", f"--fstab={other}"],
    ):
        assert machine.refusal("mount", "-f", *way, code=32).startswith("rtnfs: unknown mount")
    named = machine.refusal(f"LIBMOUNT_FSTAB={other}", "mount", "-fa", code=32)
    assert f"{other}:2: unknown" in named
    assert machine.root("mount", "-fs", "-T", other, machine.point).stderr == ""
    assert machine.mounts() == 0


def test_a_line_that_would_not_wait_for_the_network_is_pointed_out(machine):
    (machine.run_folder / "systemd/system").mkdir(parents=True)
    machine.list_in_fstab(SHARE, "defaults")
    assert re.search("/etc/fstab:3: .*add _netdev", machine.root("mount", "-fa").stderr)
    machine.list_in_fstab(SHARE, "_netdev")
    assert machine.root("mount", "-fa").stderr == ""


def test_the_command_line_of_the_helper(scratch):
    helper = scratch / "mount.rtnfs"
    helper.symlink_to(RTNFS)
    assert "passfile=FILE" in run(helper, "--help").stdout
    assert run(helper, "-V").stdout == rtnfs("--version").stdout
    run(helper, SHARE, scratch, "-sfnv", "-t", "fuse.rtnfs", "-rw", "-o", " ro , comment=a b,")
    for arguments, words in [
        ([SHARE], "missing argument"),
        ([SHARE, "a", "b"], "too many"),
        ([SHARE, "a", "-x"], "unknown option"),
        ([SHARE, "a", "-o"], "missing value"),
        ([SHARE, "a", "-N", "1"], "nsenter"),
        ([SHARE, "a", "-o", 'extpass="a'], "quote is left open in option 'extpass'"),
        ([SHARE, "a", "-o", f"profile={'a' * 4096}"], "1 to 4095 bytes"),
    ]:
        assert words in run(helper, *arguments, code=1).stderr


def test_an_automounter_is_no_obstacle(machine, scratch, cleanup):
    """Not every kernel has autofs, so the mount table is a stand-in."""
    port, claim = reserve_ports()
    cleanup.callback(claim.close)
    script = 'mount --bind "$0" /proc/$$/mountinfo && exec "$@"'
    mount = ["/sbin/mount.rtnfs", SHARE, machine.point, "-o", f"plain,sec=sys,port={port}"]
    for kind, words in [("tmpfs", "is in use"), ("autofs", str(port))]:
        (scratch / "table").write_text(f"9 1 0:99 / {machine.point} rw - {kind} systemd-1 rw\n")
        assert words in machine.refusal("sh", "-c", script, scratch / "table", *mount, code=32)


def test_a_user_mounts_their_line_with_their_own_rights(machine, volume, server):
    account = machine.account
    profile, key = map(account.own_copy, (server.users["alice"].profile, volume.recovery_file))
    machine.list_in_fstab(volume.share, f"user,noauto,profile={profile},passfile={volume.passfile}")
    assert "Permission denied" in machine.user("mount", machine.point, code=32).stderr

    command = f"id -u >{account.home}/uid; cat {key}".replace(" ", r"\040")
    machine.list_in_fstab(volume.share, f"user,noauto,profile={profile},extpass={command}")
    machine.user("mount", machine.point)
    assert (account.home / "uid").read_text() == f"{account.uid}\n"
    status = machine.status()
    process = Path(f"/proc/{status['pid']}/status").read_text()
    assert re.search(rf"Uid:(\s+{account.uid}){{4}}\n", process)
    assert re.search(r"CapPrm:\s+0+\n", process)
    assert Path(status["ledger"]).is_relative_to(account.home)
    assert [message[:4] for message in wait_until(machine.logged)] == ["<14>"]
    machine.user("tee", machine.point / "file", input="mine")
    busy = machine.user("env", f"--chdir={machine.point}", "umount", machine.point, code=32)
    assert "busy" in busy.stderr
    machine.user("umount", machine.point)
    assert has_ended(status["pid"])
    assert machine.mounts() == 0
    assert (stored_root(volume) / "file").size == 4


def test_root_leaves_the_files_and_commands_of_a_user_alone(machine, volume, scratch):
    home = machine.account.home
    theirs = machine.account.own_copy(volume.recovery_file)
    (home / "link").symlink_to(volume.recovery_file)
    (scratch / "through").symlink_to(home.relative_to(scratch) / "link")
    (scratch / "safe").symlink_to(volume.recovery_file.relative_to(scratch))
    (scratch / "open").touch()
    (scratch / "open").chmod(0o666)
    for option in [
        f"user,passfile={theirs}",
        f"users,profile={theirs}",
        f"user,identity={home}/link",
        f"user,passfile={scratch}/through",
        f"user,passfile={scratch}/open",
        f"user,extpass=touch\\040{scratch}/ran",
    ]:
        machine.list_in_fstab(volume.share, option)
        assert "root will not use its" in machine.refusal("mount", machine.point, code=1)
    assert not (scratch / "ran").exists()
    for option in (f"user,passfile={scratch}/safe", f"passfile={theirs}"):
        machine.list_in_fstab(volume.share, option)
        machine.root("mount", "-f", machine.point)

    privileged = ["setpriv", f"--ruid={machine.account.uid}", "/sbin/mount.rtnfs", SHARE, home]
    assert "must not be set-user-ID" in machine.refusal(*privileged, code=1)


def test_root_mounts_for_users_only_where_they_have_no_say(machine, scratch):
    home, sticky = machine.account.home, scratch / "sticky"
    sticky.mkdir()
    sticky.chmod(0o1777)
    for folder in (home / "mnt", sticky / "theirs", sticky / "roots"):
        folder.mkdir()
    os.chown(sticky / "theirs", machine.account.uid, -1)
    (home / "link").symlink_to(machine.point)
    (scratch / "through").symlink_to(home / "mnt")
    (scratch / "safe").symlink_to(f"{machine.point}/")
    for target in (home / "mnt", home / "link", scratch / "through", sticky / "theirs"):
        machine.fstab.write_text(f"{SHARE} {target} rtnfs user\n")
        line = machine.refusal("mount", "-f", target, code=1)
        assert "fstab:1: " in line
        assert "root will not use its mount point" in line
    machine.user("mount", "-f", sticky / "theirs")
    for target in (machine.point, f"{machine.point}//", scratch / "safe", sticky / "roots"):
        machine.fstab.write_text(f"{SHARE} {target} rtnfs users\n")
        machine.root("mount", "-fa")
    unlisted = ["mount", "-ft", "rtnfs", "-o", "user", SHARE, machine.point]
    assert "only what a line of fstab names" in machine.refusal(*unlisted, code=1)
    (other := scratch / "other").write_text(f"{SHARE} {home / 'link'} rtnfs user\n")
    line = machine.refusal("mount", "-f", "-T", other, home / "link", code=1)
    assert "only what a line of fstab names" in line


def test_umount_waits_for_the_writes_of_a_killed_program(
    machine, volume, access, server, make_proxy, cleanup
):
    proxy = make_proxy(server)
    machine.list_in_fstab(volume.share, f"_netdev,{access},port={proxy.port},actimeo=600")
    machine.root("mount", "-a")
    dd = ["dd", f"of={machine.point}/file", "bs=4096", "status=none"]
    writer = subprocess.Popen(machine.account.command(*dd, root=True), stdin=subprocess.PIPE)
    cleanup.enter_context(writer)
    cleanup.callback(writer.kill)
    wait_until(lambda: "pipe_read" in Path(f"/proc/{writer.pid}/wchan").read_text())
    proxy.refusing = True
    proxy.cut()
    writer.stdin.write(b"12345")
    writer.stdin.flush()
    wait_until(lambda: machine.status()["unwritten_bytes"])
    writer.kill()
    writer.wait(30)

    assert "5 bytes unwritten" in machine.refusal("umount", "-c", machine.point, code=32)
    proxy.refusing = False
    wait_until(lambda: not machine.status()["open_files"], 60)
    assert (stored_root(volume) / "file").size == 5
    proxy.refusing = True
    proxy.cut()
    machine.root("umount", "-c", machine.point)
    assert machine.mounts() == 0


def test_umount_keeps_its_other_meanings(machine, volume, access):
    point = machine.point
    machine.list_in_fstab(volume.share, f"users,allow_other,{access}")
    helper = ["sh", "-c", 'eval "$0" && exec /sbin/umount.fuse.rtnfs "$@"']
    hide_sockets = "mount -t tmpfs none /proc/$$/net"
    for unmount, reason in [
        (lambda: machine.user("umount", point), "another user mounted it"),
        (lambda: machine.root(*helper, ":", point, "-N", "/proc/self/ns/mnt"), "namespace"),
        (lambda: machine.root(*helper, hide_sockets, point, "-l"), "out of reach"),
    ]:
        machine.root("mount", point)
        pid = machine.status()["pid"]
        assert "cannot reach the daemon" in machine.refusal(*helper, hide_sockets, point, code=32)
        assert re.search(f"without waiting for its data, since .*{reason}", unmount().stderr)
        wait_until(partial(has_ended, pid))

    machine.root("mount", point)
    pid = machine.status()["pid"]
    machine.root("sh", "-c", 'exec 3>"$0/file" && umount -l "$0" && printf late >&3', point)
    wait_until(lambda: has_ended(pid))
    assert (stored_root(volume) / "file").size == 4

    machine.root("mount", point)
    kill_and_wait(machine.status()["pid"])
    assert "its daemon has died" in machine.root("umount", point).stderr
    assert machine.mounts() == 0


def test_a_daemon_that_does_not_answer_needs_force(machine, volume, access):
    machine.list_in_fstab(volume.share, access)
    machine.root("mount", "-a")
    pid = machine.status()["pid"]
    os.kill(pid, signal.SIGSTOP)
    try:
        assert "by force" in machine.root("umount", "-cf", machine.point).stderr
        assert machine.mounts() == 0
    finally:
        kill_and_wait(pid)


def test_retry_waits_for_a_server_that_starts_late(machine, volume, access, server, make_proxy):
    proxy = make_proxy(server)
    proxy.refusing = True
    machine.list_in_fstab(volume.share, f"{access},port={proxy.port}")
    machine.refusal("mount", machine.point, code=32)
    mount = machine.account.command("mount", machine.point, "-o", "retry=1", root=True)
    with subprocess.Popen(mount, stderr=subprocess.PIPE, text=True) as mounting:
        assert "will keep trying" in mounting.stderr.readline()
        proxy.refusing = False
        assert mounting.wait(90) == 0
    machine.root("umount", "-c", machine.point)


def test_a_service_has_its_credential(volume, scratch, new_folder):
    folder = new_folder("credentials")
    (folder / "photos").write_text(volume.recovery_key)
    command = ["key", "list", volume.share, *volume.access()[:2], "--credential", "photos"]
    assert "alice" in rtnfs(*command, env={"CREDENTIALS_DIRECTORY": folder}).stdout
    assert "choose one" in refusal(*command, "--passfile", scratch, code=2)


def test_a_mount_unit_finds_its_credential_in_the_stores(machine, volume, profile, new_folder):
    machine.list_in_fstab(volume.share, f"{profile},credential=rtnfs-test")
    mount = ["CREDENTIALS_DIRECTORY=/run/credentials/never-filled.mount", "mount", machine.point]
    machine.root("mount", "--bind", new_folder("lib"), "/var/lib")  # for the host's key
    (machine.run_folder / "credstore.encrypted").mkdir()
    sealed = "/run/credstore.encrypted/rtnfs-test"
    (machine.root_home / "machine-id").write_text(f"{'1' * 32}\n")
    machine.root("mount", "--bind", machine.root_home / "machine-id", "/etc/machine-id")
    machine.root("mkdir", "/var/lib/systemd")
    machine.root("systemd-creds", "encrypt", "--with-key=host", volume.recovery_file, sealed)
    machine.root(*mount)
    machine.root("umount", "-c", machine.point)

    (machine.run_folder / "credstore").mkdir()
    (machine.run_folder / "credstore/rtnfs-test").write_text("\n")
    assert "'/run/credstore/rtnfs-test' is empty" in machine.refusal(*mount, code=1)


def test_a_prompt_names_the_share(machine, volume, profile, cleanup):
    machine.list_in_fstab(volume.share, profile)
    program, *arguments = machine.account.command("mount", "-a", root=True)
    terminal = Terminal(cleanup, *arguments, program=program)
    terminal.answer(f"Passphrase for {volume.share}: ", f"{volume.recovery_key}\n")
    assert terminal.process.wait(60) == 0
    machine.root("umount", "-c", machine.point)


def test_with_no_terminal_the_agents_of_systemd_are_asked(machine, volume, profile, cleanup):
    (machine.run_folder / "systemd/system").mkdir(parents=True)
    machine.list_in_fstab(volume.share, f"_netdev,{profile}")
    mount = machine.account.command("mount", machine.point, root=True)
    mounting = subprocess.Popen(mount, stdin=subprocess.DEVNULL, start_new_session=True)
    cleanup.callback(mounting.kill)
    folder = machine.run_folder / "systemd/ask-password"
    question = wait_until(lambda: list(folder.glob("ask.*")))[0].read_text()
    assert f"Message=Passphrase for {volume.share}:\n" in question
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as agent:
        address = re.search("Socket=(.*)", question)[1]
        machine.account.call(agent.sendto, f"+{volume.recovery_key}".encode(), address, uid=0)
    assert mounting.wait(60) == 0
    machine.root("umount", "-c", machine.point)


@pytest.mark.alarms
def test_alarms_reach_syslog_and_the_private_log(machine, volume, access, mounted):
    (mounted / "a\nb").write_text("data")
    mounted.unmount()
    stored = stored_root(volume) / "a\nb"
    alias = f"object {stored.id.hex()}"
    spoil_header(stored)
    machine.list_in_fstab(volume.share, access)

    def provoke(*options):
        machine.root("mount", machine.point, *options)
        machine.root("cat", machine.point / "a\nb", code=1)
        status = machine.status()
        machine.root("umount", "-c", machine.point)
        log = machine.root_home / Path(status["log"]).relative_to("/root")
        assert r"error: integrity: /a\x0ab" in log.read_text()
        log.unlink()
        return status["pid"]

    start = rf"\w{{3}} [ \d]\d \d\d:\d\d:\d\d rtnfs\[{provoke()}\]: {machine.point}: "
    first, second, *_ = machine.logged()
    assert re.fullmatch(rf"<30>{start}mounted {volume.share} at {machine.point}", first)
    assert re.match(rf"<27>{start}error: integrity: {alias}: its header", second)
    assert "x0ab" not in second
    provoke("-o", "nosyslog")
    assert machine.logged() == []

    with suppress(BlockingIOError):
        while True:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                sender.sendto(b"x", socket.MSG_DONTWAIT, machine.syslog.getsockname())
    provoke()  # with a syslog daemon that has stalled
    machine.syslog.close()
    provoke()  # and with none


@pytest.mark.alarms
def test_the_journal_gets_levels_and_ids_and_a_private_log_the_names(
    volume, mount, make_proxy, server
):
    env, proxy = {"JOURNAL_STREAM": "0:0"}, make_proxy(server)
    mounted = mount(volume, options="soft,timeo=20,actimeo=0", via=proxy, env=env)
    (mounted / "secret folder").mkdir()
    for name in ("secret damaged", "secret lost"):
        (mounted / "secret folder" / name).write_text("data")
    mounted.unmount()
    folder = stored_root(volume) / "secret folder"
    damaged, lost = folder / "secret damaged", folder / "secret lost"
    spoil_header(damaged)
    (folder.path / "secret stray").touch()
    stream = (mounted.path.parent / "log").stat()
    env["JOURNAL_STREAM"] = f"{stream.st_dev}:{stream.st_ino}"
    mounted.start()

    run("cat", mounted / "secret folder/secret damaged", code=1)
    assert mounted.log().startswith(f"<3>rtnfs: error: integrity: object {damaged.id.hex()}: ")
    os.listdir(mounted / "secret folder")
    fd = os.open(mounted / "secret folder/secret lost", os.O_WRONLY)
    proxy.refusing = True
    proxy.cut()
    os.write(fd, b"more")
    assert error_of(os.close, fd) == "ETIMEDOUT"
    proxy.refusing = False
    wait_until(lambda: mounted.status()["connected"])

    assert "secret" not in mounted.log()
    private = Path(mounted.status()["log"])
    assert private.stat().st_mode & 0o777 == 0o600
    for name, stored in [("damaged", damaged), ("stray", folder), ("lost", lost)]:
        assert f"object {stored.id.hex()}: " in mounted.log()
        assert re.search(rf"secret {name}.*\(object {stored.id.hex()}\)\n", private.read_text())
