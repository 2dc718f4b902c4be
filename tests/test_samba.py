"""Follows docs/guide/samba.md with a real smbd, and drives that with smbclient.

The gateway is a mount namespace with a copy of /etc, so the page's commands run as written.
smbd and its clients have a network of their own.
"""

import fcntl
import os
import random
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress

import pytest

from support.commands import CHECKOUT, rtnfs, run
from support.network import Host
from support.waiting import wait_until

pytestmark = pytest.mark.samba

PAGE = CHECKOUT / "docs/guide/samba.md"
PASSWORD = "only for this test"
MIB = 1 << 20


def blocks(kind):
    return re.findall(rf"(?ms)^```{kind}\n(.*?)^```", PAGE.read_text())


def steps(block):
    return [line.split("$ ", 1) for line in block.splitlines()]


class Gateway:
    """The trusted machine, set up as the page says. `local` is smbclient's working directory."""

    def __init__(self, account, volume, folder, cleanup):
        for program in ("smbd", "smbpasswd", "smbclient"):
            assert shutil.which(program), f"{program} is missing; run ./ci/test --samba"
        self._account, self._volume, self._cleanup = account, volume, cleanup
        self._network, self._smbd = Host(cleanup), None
        self.local, self._logs = folder, folder / "logs"
        self._logs.mkdir()
        (folder / "homes").mkdir()
        (folder / "note").write_text("over SMB\n")
        furnish = f"""
            for each in /run /var/log /var/cache/samba /var/lib/samba; do
                mount -t tmpfs -o mode=755 tmpfs $each
            done
            mkdir /run/samba /var/log/samba /var/lib/samba/private
            mount --bind {self._logs} /var/log/samba
            cp -a /etc /run/etc
            mount --bind /run/etc /etc
            echo HOME={folder}/homes > /etc/default/useradd
            : > /etc/fuse.conf
            cat > /etc/samba/smb.conf
        """
        [configuration] = blocks("ini")
        self.run("root", furnish, input=configuration)
        setting_up, self._adding_a_person = map(steps, blocks("console"))
        for who, line in setting_up:
            if line == "systemctl restart smbd":
                self._start_smbd()
            else:
                self.run(who, line)

    def _command(self, user, line):
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        environment = ["env", "-u", "XDG_STATE_HOME", "-u", "XDG_CONFIG_HOME"]
        start = f"export HOME=~{user} PATH={self._account.rtnfs.parent}:$PATH"
        script = f"{start}; {line}"
        return self._account.command(*become, *environment, "bash", "-ec", script, root=True)

    def run(self, user, line, **options):
        return run(*self._command(user, line), **options)

    def admit(self, user, role="editor"):
        """Invite someone, and take the page's steps with them in place of bob."""
        volume, invitation = self._volume, self.local / f"{user}.invitation"
        options = ["--role", role, "--their-profile", volume.server.users[user].profile]
        rtnfs(
            "invite", volume.share, user, *options, "--output", invitation, *volume.quick_access()
        )
        for step in self._adding_a_person:
            who, line = (part.replace("bob", user) for part in step)
            if line.startswith("rtnfs join"):
                self.run("root", f"install -o {user} -m 600 {invitation} ~{user}")
                line += " --name team"
            self.run(who, line, input=f"{PASSWORD}\n" * 2)
            if "rtnfs mount" in line:
                self._cleanup.callback(self._unmount, user)

    def _unmount(self, user):
        self._stop_smbd()
        self.run(user, '! grep -qF " $HOME/team " /proc/mounts || rtnfs unmount --force ~/team')

    def _start_smbd(self):
        command = self._command("root", "exec smbd --foreground --no-process-group")
        with self._network.entered():
            smbd = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
        self._smbd = smbd
        self._cleanup.callback(self._stop_smbd)
        wait_until(lambda: smbd.poll() is not None or ":445" in self._network.run("ss", "-Hltn"))
        assert smbd.poll() is None, "smbd did not start"

    def _stop_smbd(self):
        smbd, self._smbd = self._smbd, None
        if smbd:
            with suppress(ProcessLookupError):
                os.killpg(smbd.pid, signal.SIGKILL)
            smbd.wait(20)
            for log in self._logs.glob("log.*"):
                print(f"{log.name}:\n{log.read_text(errors='backslashreplace')[-4000:]}")

    def _client(self, user, *options):
        client = ["env", f"--chdir={self.local}", "stdbuf", "-oL", "smbclient", "-s", "/dev/null"]
        client += ["//127.0.0.1/team", "-U", f"{user}%{PASSWORD}"]
        return self._account.command(*client, *options, root=True)

    def attempt(self, user, commands, *options):
        """Give all that smbclient prints. Its exit code misses some failures."""
        with self._network.entered():
            result = run(*self._client(user, *options, "-c", commands), code=None)
        return result.stdout + result.stderr

    def smb(self, user, commands):
        output = self.attempt(user, commands)
        assert "NT_STATUS" not in output, output
        return output

    def fetch(self, user, name):
        (self.local / "fetched").unlink(missing_ok=True)
        self.smb(user, f"get {name} fetched")
        return (self.local / "fetched").read_bytes()

    @contextmanager
    def holding_open(self, user, name, *options):
        """Stay connected, with a file open that others may write but not rename or delete."""
        command, output = self._client(user, *options), self.local / "holder"
        with self._network.entered(), output.open("w") as file:
            client = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=file, stderr=file)
        with client:
            try:
                os.write(client.stdin.fileno(), f"open {name}\n".encode())
                wait_until(lambda: re.search("fnum|NT_STATUS", output.read_text()))
                assert "fnum" in output.read_text()
                yield
            finally:
                client.kill()


@pytest.fixture
def shared(mounted):
    """The folder that Samba serves, in alice's mount on another machine. She has a file there."""
    (mounted / "shared").mkdir()
    (mounted / "shared/plan").write_text("by alice\n")
    mounted.sync()
    return mounted / "shared"


@pytest.fixture
def gateway(shared, make_account, volume, new_folder, cleanup):
    gateway = Gateway(make_account(), volume, new_folder("gateway"), cleanup)
    gateway.admit("bob")
    return gateway


def await_names(folder, *names):
    wait_until(lambda: set(os.listdir(folder)) == set(names), what=f"the names {names}")


def test_upload_download_rename_and_delete(gateway, shared):
    data = random.randbytes(5 * MIB + 1)
    (gateway.local / "data").write_bytes(data)
    gateway.smb("bob", "mkdir folder; put data folder/first")
    assert gateway.fetch("bob", "folder/first") == data
    gateway.smb("bob", "rename folder/first second; rmdir folder")
    await_names(shared, "plan", "second")
    assert (shared / "second").read_bytes() == data
    assert (shared / "second").stat().st_mode & 0o777 == 0o644
    gateway.smb("bob", "del second; del plan")
    await_names(shared)


def test_another_mounts_changes_are_seen(gateway, shared, mounted):
    assert gateway.fetch("bob", "plan") == b"by alice\n"
    with gateway.holding_open("bob", "plan"):
        (shared / "plan").write_text("BY ALICE\n")
        mounted.sync()
        assert gateway.fetch("bob", "plan") == b"BY ALICE\n"
    (shared / "plan").rename(shared / "moved")
    wait_until(lambda: "moved" in gateway.smb("bob", "ls"))


def test_people_stay_themselves(gateway, shared, mounted):
    gateway.admit("carol")
    gateway.smb("bob", "put note report")
    gateway.smb("carol", "put note report")
    await_names(shared, "plan", "report")
    who = mounted.rtnfs("who", shared / "report").stdout
    assert re.search(r"(?s)Made by +bob@.*Last written by +carol@", who), who
    (shared / "private").touch(0o600)
    wait_until(lambda: "private" in gateway.smb("bob", "ls"))
    assert "NT_STATUS_ACCESS_DENIED" in gateway.attempt("bob", "get private")
    assert "Permission denied" in gateway.run("carol", "ls ~bob/team", code=2).stderr


def test_a_reader_changes_nothing(gateway, shared):
    gateway.admit("carol", "reader")
    for change in ("put note plan", "put note new", "del plan", "rename plan new", "mkdir new"):
        assert "NT_STATUS_ACCESS_DENIED" in gateway.attempt("carol", change), change
    assert gateway.fetch("carol", "plan") == b"by alice\n"


def test_nothing_travels_unencrypted(gateway):
    """SMB2 cannot encrypt. With SMB3, smbclient obeys the server, even if it is set not to."""
    refused = gateway.attempt("bob", "ls", "--max-protocol=SMB2")
    assert "session setup failed: NT_STATUS_ACCESS_DENIED" in refused
    with gateway.holding_open("bob", "plan", "--client-protection=off"):
        assert re.search(
            r"(?m)^team .* AES-\d+-[GC]CM ", gateway.run("root", "smbstatus -S").stdout
        )


def test_named_streams_and_resource_forks(gateway, shared):
    largest, fork = random.randbytes(65535), random.randbytes(MIB)
    for name, data in {"largest": largest, "larger": largest + b"!", "fork": fork}.items():
        (gateway.local / name).write_bytes(data)
    gateway.smb("bob", "put largest plan:one; put fork plan:AFP_Resource; rename plan moved")
    assert gateway.fetch("bob", "moved:one") == largest
    assert gateway.fetch("bob", "moved:AFP_Resource") == fork
    await_names(shared, "moved", "._moved")
    wait_until(lambda: "user.DosStream.one:$DATA" in os.listxattr(shared / "moved"))
    assert (shared / "moved").read_text() == "by alice\n"
    assert "NT_STATUS_FILE_SYSTEM_LIMITATION" in gateway.attempt("bob", "put larger moved:two")
    gateway.smb("bob", "put largest moved:two; put largest moved:three")
    assert "NT_STATUS_DISK_FULL" in gateway.attempt("bob", "put largest moved:four")


def test_case_makes_no_difference(gateway, shared):
    gateway.smb("bob", "put note PLAN")
    wait_until(lambda: (shared / "plan").read_text() == "over SMB\n")
    assert os.listdir(shared) == ["plan"]


def test_another_mounts_lock_holds(gateway, shared):
    with (shared / "plan").open("r+") as file:
        fcntl.lockf(file, fcntl.LOCK_EX, 3)
        assert "NT_STATUS_FILE_LOCK_CONFLICT" in gateway.attempt("bob", "get plan")
    assert gateway.fetch("bob", "plan") == b"by alice\n"


def test_a_file_in_use_is_so_for_everyone_on_the_gateway(gateway):
    gateway.admit("carol")
    with gateway.holding_open("bob", "plan"):
        assert "NT_STATUS_SHARING_VIOLATION" in gateway.attempt("carol", "del plan")
    wait_until(lambda: "NT_STATUS" not in gateway.attempt("carol", "del plan"))


def test_a_quota_is_the_size_of_the_disk(gateway, volume):
    rtnfs("server", "quota", volume.server.dir, volume.name, "8M")
    wait_until(lambda: "\t8192 blocks of size 1024" in gateway.smb("bob", "ls"))
    (gateway.local / "large").write_bytes(bytes(9 * MIB))
    assert "NT_STATUS_DISK_FULL" in gateway.attempt("bob", "put large")
    gateway.smb("bob", "del large; put note")


def test_a_locked_mount_serves_nothing(gateway):
    gateway.run("bob", "rtnfs lock ~/team")
    assert "tree connect failed" in gateway.attempt("bob", "ls")
    gateway.run("bob", "rtnfs unlock ~/team")
    assert gateway.fetch("bob", "plan") == b"by alice\n"


def test_nothing_lands_on_the_gateways_disk_after_unmounting(gateway):
    [disconnect] = re.findall("`(smbcontrol .*?)`", PAGE.read_text())
    with gateway.holding_open("bob", "plan"):
        assert "is busy" in gateway.run("bob", "rtnfs unmount ~/team", code=1).stderr
        gateway.run("root", disconnect)
        wait_until(lambda: gateway.run("bob", "rtnfs unmount ~/team", code=None).returncode == 0)
    assert "tree connect failed" in gateway.attempt("bob", "put note")
    assert gateway.run("bob", "ls -A ~/team").stdout == ""
