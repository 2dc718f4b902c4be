"""./bench/run --hosts, against real sshds that let an ordinary user in with a key made here."""

import os
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from bench import hosts, hosts_file
from bench.hosts_file import Host
from bench.processes import BenchError, with_descendants
from bench.results import Point, Results
from bench.ssh import SILENCE_S
from bench.workloads import MIB
from support.benchmark import BENCH, TINY, processes_in
from support.commands import run
from support.server import reserve_ports
from support.waiting import wait_until

SSHD = "/usr/sbin/sshd"

pytestmark = [pytest.mark.unsanitized, pytest.mark.local_disk]


class Client:
    """A machine with its own sshd on loopback, its own mounts, and its own `work` for --dir.

    Commands there find only the programs in `bin`.
    """

    def __init__(self, lab, make_account, cleanup):
        self.port, claim = reserve_ports()
        cleanup.enter_context(claim)
        self.account = account = make_account(40_000 + self.port)  # a uid that no other test has
        self.name = f"{account.name}@127.0.0.1,{self.port}"
        self.work, self.bin = account.home / "work", account.home / "bin"
        account.run("mkdir", self.work, self.bin)
        account.run("mount", "--bind", self.work, lab.work, root=True)
        account.run("mount", "-t", "tmpfs", "tmpfs", "/run", root=True)
        account.run("mkdir", "/run/sshd", root=True)
        for program in Path("/usr/bin").iterdir():
            if program.name != "rtnfs":
                (self.bin / program.name).symlink_to(program)
        (self.bin / "rtnfs").symlink_to(account.rtnfs)
        config, log = lab.folder / f"{self.port}.conf", lab.folder / f"{self.port}.log"
        config.write_text(
            f"ListenAddress 127.0.0.1:{self.port}\nHostKey {lab.folder}/host\nPidFile none\n"
            f"AuthorizedKeysFile {lab.folder}/user.pub\nAuthenticationMethods publickey\n"
            f"StrictModes no\nUsePAM no\nPermitUserRC no\nSetEnv PATH={self.bin}\n"
        )
        log.touch()
        self.sshd = subprocess.Popen(account.command(SSHD, "-Df", config, "-E", log, root=True))
        cleanup.enter_context(self.sshd)
        cleanup.callback(self.signal, signal.SIGKILL)
        wait_until(lambda: "listening" in log.read_text(), what=f"{SSHD} of openssh-server")

    def processes(self, name=None):
        """List what its sessions run."""
        found = []
        for pid in with_descendants([self.sshd.pid])[1:]:
            with suppress(OSError):
                if name in (None, Path(f"/proc/{pid}/comm").read_text().strip()):
                    found.append(pid)
        return found

    def signal(self, number, name=None):
        for pid in self.processes(name) + ([] if name else [self.sshd.pid]):
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def has_mount(self):
        return " fuse.rtnfs " in Path(f"/proc/{self.sshd.pid}/mounts").read_text()

    def is_clean(self):
        left = run("ps", "-o", "stat=", "-u", self.account.uid, code=None).stdout.split()
        running = [state for state in left if not state.startswith("Z")]
        return not (self.has_mount() or running or list(self.work.iterdir()))


class Lab:
    def __init__(self, folder, make_account, cleanup):
        self.folder, self.work, self.saved = folder, folder / "work dir", folder / "results.json"
        self.work.mkdir()
        for key in ("host", "user"):
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key)
        (folder / "known").write_text("lab " + (folder / "host.pub").read_text())
        (folder / "ssh_config").write_text(
            f"IdentityFile {folder}/user\nIdentitiesOnly yes\nIdentityAgent none\n"
            f"HostKeyAlias lab\nUserKnownHostsFile {folder}/known\nUpdateHostKeys no\n"
        )
        self.clients = [Client(self, make_account, cleanup) for _ in range(2)]
        self.list_hosts(*(client.name for client in self.clients))

    def list_hosts(self, *names):
        (self.folder / "hosts").write_text("\n".join(names))

    def command(self, *options):
        places = ["--hosts", self.folder / "hosts", "--ssh-config", self.folder / "ssh_config"]
        places += ["--dir", self.work, "--json", self.saved]
        return [*BENCH, *TINY, "--runs", "1", "--counts", "2", *map(str, [*places, *options])]

    def refusal(self, *options):
        last = run(*self.command(*options), code=1).stderr.splitlines()[-1]
        self.wait_until_clean(timeout=2)
        return last

    def wait_until_clean(self, timeout):
        wait_until(lambda: all(client.is_clean() for client in self.clients), timeout)
        assert not processes_in(self.folder / "ssh_config")

    @contextmanager
    def at_work(self, *options):
        """Give a benchmark whose hosts have mounted, and have far more files to make."""
        command = self.command(*options, "--parts", "sharing", "--files", 50_000)
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert "run 1 of 1\n" in process.stderr
                wait_until(lambda: all(client.has_mount() for client in self.clients))
                yield process
            finally:
                process.send_signal(signal.SIGINT)


@pytest.fixture
def lab(new_folder, make_account, cleanup):
    return Lab(new_folder("lab"), make_account, cleanup)


def share(volume):
    return ["--share", volume.share, *volume.quick_access()]


@pytest.mark.long
def test_hosts_mount_and_share_the_work(lab, volume, mount, scratch):
    (scratch / "tree/folder").mkdir(parents=True)
    for name in ("folder/a $(b)", os.fsdecode(b"\xff")):
        (scratch / "tree" / name).write_text("text\n")
    chosen = [*share(volume), "--tree", scratch / "tree", "--plots", scratch / "plots"]
    shown = run(*lab.command(*chosen), timeout=300).stdout
    lab.wait_until_clean(timeout=2)
    assert list(mount(volume).path.iterdir()) == []

    results = Results.load(lab.saved)
    assert (results.complete, results.failures) == (True, [])
    assert {part: [p.clients for p in results.points(part)] for part in hosts.PARTS} == {
        "one-client": [1] * 4,
        "all-clients": [2] * 4,
        "random": [2] * 2,
        "tree": [2] * 5,
        "sharing": [2] * 3,
    }
    for point in results.points("all-clients"):
        assert (point.processes, results.values(point, "share", "bytes")) == (4, [8 * MIB])
    assert results.values(results.points("tree")[0], "share", "operations") == [4]
    assert all(f"Host {client.name}: cpu" in shown for client in lab.clients)
    assert "processes on 2 clients" in (scratch / "plots/write-many-clients.svg").read_text()


@pytest.mark.long
def test_one_host_can_be_several_clients(lab, volume):
    lab.list_hosts(lab.clients[0].name)
    run(*lab.command(*share(volume), "--parts", "sharing", "--clients", 3))
    assert [point.clients for point in Results.load(lab.saved).points("sharing")] == [3, 3, 2]


@pytest.mark.long
def test_hosts_that_have_the_share_mounted_keep_it(lab, volume, mount, scratch):
    at = scratch / "it's: a $(path)"
    at.mkdir()
    assert f"no share is mounted at {at}; mount it" in lab.refusal("--at", at)
    mounts = [mount(volume, account=client.account) for client in lab.clients]
    for client, each in zip(lab.clients, mounts, strict=True):
        client.account.run("mount", "--no-canonicalize", "--bind", each.path, at, root=True)
    run(*lab.command("--at", at, "--quick"), timeout=300)
    samples = Results.load(lab.saved).samples
    assert {sample.point.part for sample in samples} == set(hosts.PARTS)
    assert not any("client_cpu_s" in sample.figures for sample in samples)
    for client in lab.clients:
        assert client.has_mount()
        assert client.account.call(os.listdir, at) == []
        client.account.run("umount", "--no-canonicalize", at, root=True)


@pytest.mark.long
def test_timed_work_waits_for_the_slowest_host(lab, volume):
    """One host takes two seconds longer to mount. Both note when fio starts."""
    for client, pause in zip(lab.clients, (0, 2), strict=True):
        scripts = {
            "rtnfs": f'[ "$1" != mount ] || sleep {pause}; exec {client.account.rtnfs} "$@"',
            "fio": '[ "$1" = --version ] || date +%s.%N >>~/starts; exec /usr/bin/fio "$@"',
        }
        for name, script in scripts.items():
            (client.bin / name).unlink()
            (client.bin / name).touch(0o755)
            (client.bin / name).write_text(f"#!/bin/sh\n{script}\n")
    run(*lab.command(*share(volume), "--parts", "all-clients"), timeout=300)
    early, late = ((client.account.home / "starts").read_text().split() for client in lab.clients)
    assert len(early) == 4
    assert list(map(float, early)) == pytest.approx(list(map(float, late)), abs=1)


@pytest.mark.long
def test_an_unreachable_host_is_named(lab, volume, cleanup):
    port, claim = reserve_ports()
    cleanup.enter_context(claim)
    lab.list_hosts(lab.clients[0].name, f"127.0.0.1,{port}")
    said = lab.refusal(*share(volume))
    assert said.startswith(f"bench: host 127.0.0.1,{port}: cannot reach it")
    assert "Connection refused; make ssh log in" in said


@pytest.mark.long
@pytest.mark.parametrize("program", ["rtnfs", "fio", "python3"])
def test_a_host_that_lacks_a_program_is_named(lab, volume, program):
    (lab.clients[1].bin / program).unlink()
    said = lab.refusal(*share(volume))
    assert said.startswith(f"bench: host {lab.clients[1].name}: ")
    assert program in said
    assert "; install " in said


@pytest.mark.long
def test_a_host_that_cannot_mount_is_named(lab, volume):
    lab.clients[1].account.run("mount", "--bind", "/dev/null", "/dev/fuse", root=True)
    said = lab.refusal(*share(volume))
    assert said.startswith(f"bench: host {lab.clients[1].name}: cannot mount the share: ")


@pytest.mark.long
def test_secrets_reach_no_arguments_environment_or_disk(lab, volume):
    with lab.at_work(*share(volume)) as process:
        pids = with_descendants([process.pid, *(client.sshd.pid for client in lab.clients)])
        seen = b""
        for pid in pids:
            with suppress(OSError):
                seen += b"".join(
                    Path(f"/proc/{pid}", f).read_bytes() for f in ("cmdline", "environ")
                )
        assert b"--passfile\0/proc/" in seen
        assert volume.recovery_key.encode() not in seen
        for client in lab.clients:
            assert [folder.stat().st_mode & 0o777 for folder in client.work.iterdir()] == [0o700]
            search = ["grep", "-rslFf", volume.recovery_file, client.account.home]
            assert run(*search, code=None).stdout == ""


@pytest.mark.long
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "killed"])
def test_a_benchmark_that_is_ended_leaves_nothing(lab, volume, number):
    with lab.at_work(*share(volume)) as process:
        process.send_signal(number)
        if number == signal.SIGINT:
            assert process.stderr.read().endswith("bench: interrupted\n")
            assert process.wait() == 1
            assert not any(client.has_mount() for client in lab.clients)
    lab.wait_until_clean(timeout=SILENCE_S / 2)


@pytest.mark.long
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["closed", "silent"])
def test_a_host_that_drops_out_is_named_and_unmounts(lab, volume, number):
    staying, leaving = lab.clients
    with lab.at_work(*share(volume)) as process:
        leaving.signal(number, "sshd")
        leaving.signal(number, "sshd-session")  # its name from OpenSSH 9.8 on
        assert f"bench: host {leaving.name}: it dropped out" in process.stderr.read()
        assert process.wait() == 1
    assert not staying.has_mount()
    wait_until(lambda: not leaving.has_mount() and not list(leaving.work.iterdir()))
    for name in ("sshd", "sshd-session"):
        leaving.signal(signal.SIGKILL, name)
    lab.wait_until_clean(timeout=20)


@pytest.mark.long
def test_hosts_unmount_though_the_server_hangs(lab, make_volume, private_server):
    volume = make_volume(server=private_server)
    with lab.at_work(*share(volume)) as process:
        wait_until(lambda: sum(1 for _ in (private_server.export / volume.name).rglob("*")) > 30)
        server = private_server.pids()["nfs"]
        os.kill(server, signal.SIGSTOP)
        try:
            process.send_signal(signal.SIGINT)
            assert process.wait(50) == 1
            lab.wait_until_clean(timeout=2)
        finally:
            os.kill(server, signal.SIGCONT)


@pytest.mark.long
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--hosts f", "needs either --share"),
        ("--hosts f --at /a --share h:/s", "needs either --share"),
        ("--hosts f --share h:/s", "needs --passfile"),
        ("--hosts f --at a", "full path"),
        ("--hosts f --at /a --parts far-tree", "far-tree does not run with --hosts"),
        ("--at /a", "need --hosts"),
        ("--parts all-clients", "all-clients needs --hosts"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, expected):
    assert expected in run(*BENCH, *options.split(), code=2).stderr


def test_hosts_file_as_people_save_it(scratch):
    text = "# ours\r\n one \r\n\r\nme@two, 2222 # new\r\nfd00::1\r\none"
    (scratch / "hosts").write_text(text, "utf-8-sig")
    assert hosts_file.read(scratch / "hosts") == [
        Host("one"),
        Host("me@two", 2222),
        Host("fd00::1"),
    ]
    for entry in ("-oProxyCommand=x", "one two", "one:22", "one,0", "one,65536", "$(id)", "a,b"):
        (scratch / "hosts").write_text(f"good\n{entry}")
        with pytest.raises(BenchError, match="line 2 of"):
            hosts_file.read(scratch / "hosts")
    (scratch / "hosts").write_text("# none")
    with pytest.raises(BenchError, match="must name 1 to"):
        hosts_file.read(scratch / "hosts")


def test_hosts_figures_are_added_over_the_slowest_time():
    point = Point("all-clients", "sequential read", "own network", MIB, 1, 2)
    runs = [{"bytes": 6e6, "seconds": s, "mb_per_s": 6 / s, "peak_mib": 10 * s} for s in (1, 3)]
    total = hosts.combine([(point, figures) for figures in runs])
    assert total.point == Point("all-clients", "sequential read", "own network", 2 * MIB, 2, 4)
    expected = {"bytes": 12e6, "seconds": 3, "mb_per_s": 4, "peak_mib": 30, "slowest_client": 0.5}
    assert total.figures == expected
