"""rtnfs doctor names each fault that is set up for it, and no other."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from support import rpc
from support.commands import RTNFS, refusal, rtnfs, run
from support.mount import Volume
from support.network import Host
from support.server import Server
from support.terminal import Terminal
from support.trees import differences, snapshot
from support.waiting import wait_until

CHECKS = ["fuse", "name", "ports", "clock", "ticket"]
CHECKS += ["rt-privacy", "xattrs", "volume", "key", "policy"]
OTHER, USAGE, WRONG_KEY, KERBEROS, UNREACHABLE, INTEGRITY, DENIED = range(1, 8)

pytestmark = pytest.mark.unsanitized


@pytest.fixture(scope="module")
def own_server(scratch_root):
    home = scratch_root / "doctor"
    home.mkdir()
    server = Server(home, options=())
    server.configure(lease=4)
    for name in ("alice", "bob"):
        server.add_user(name)
    server.start()
    yield server
    server.close()


@pytest.fixture
def server(own_server):
    """A test may stop its daemons."""
    yield own_server
    own_server.check()
    if None in own_server.pids().values():
        own_server.start()


@pytest.fixture(scope="module")
def sound(own_server):
    """A volume that no test changes."""
    return Volume(own_server, own_server.home, "alice", ())


class Diagnosis:
    """Runs the doctor, after `prefix`. A busy machine must not pass for a silent server."""

    def __init__(self, *arguments, prefix=(RTNFS,), timeout_s=60, **options):
        command = [*prefix, "doctor", *arguments, "--json", "--timeout", timeout_s]
        self.result = run(*command, code=None, timeout=100, **options)
        assert self.result.stdout, self.result.stderr
        self.report = json.loads(self.result.stdout)
        self.rows = {row["name"]: row for row in self.report["checks"]}
        assert list(self.rows) == CHECKS

    def having(self, status):
        return [name for name, row in self.rows.items() if row["status"] == status]

    def is_well(self, unchecked=()):
        assert (self.result.returncode, self.result.stderr) == (0, ""), self.result
        assert self.report["first_failure"] is None
        assert self.having("ok") == [name for name in CHECKS if name not in unchecked]

    def names(self, check, code, cause, remedy, also=()):
        """Only that check fails, and those in `also` if they must."""
        assert (self.report["first_failure"], self.result.returncode) == (check, code), self.result
        assert set(self.having("failed")) <= {check, *also}, self.result
        row = self.rows[check]
        assert cause in row["detail"] and remedy in row["remedy"], row
        assert self.result.stderr == f"rtnfs: {check}: {row['detail']}; {row['remedy']}\n"
        return self


def examine(volume, *more, **options):
    return Diagnosis(volume.share, *volume.quick_access(), *more, **options)


def names_silence(diagnose, check, code, who):
    """A short time-out may run out early on a busy machine, so a longer one gets the last word."""
    for timeout_s in (1, 4, 9):
        began = time.monotonic()
        found = diagnose(timeout_s)
        failed = [found.rows[name]["detail"] for name in found.having("failed")]
        if len(failed) == 1 and who in failed[0]:
            break
    found.names(check, code, f"{who} gives no answer in {timeout_s} s", "--timeout")
    assert time.monotonic() - began < 2 * timeout_s + 20


def profile_with(server, scratch, **settings):
    text = server.users["alice"].profile.read_text()
    for name, value in settings.items():
        text = re.sub(rf"(?m)^{name} = .*$", f"{name} = {value}", text)
    (scratch / "edited.profile").write_text(text)
    return ["--profile", scratch / "edited.profile"]


def kadmin(server, request):
    own = {"KRB5_CONFIG": "run/krb5.conf", "KRB5_KDC_PROFILE": "run/krb5.conf"}
    run("kadmin.local", *request.split(), env=own, cwd=server.dir)


def replace_daemon(server, name, cleanup, **changes):
    """Run the daemon as the server did, but with these changes to its environment."""
    process = Path(f"/proc/{server.pids()[name]}")
    arguments, settings = (
        os.fsdecode((process / part).read_bytes()).split("\0")[:-1]
        for part in ("cmdline", "environ")
    )
    env = dict(setting.split("=", 1) for setting in settings)
    env |= {key: change(env.get(key, "")) for key, change in changes.items()}
    program = (process / "exe").resolve()
    server.kill(name)
    log = cleanup.enter_context((server.dir / "log" / f"{name}.log").open("ab"))
    port = server.port + (name == "kdc")

    def is_open():
        with socket.socket() as probe:
            return probe.connect_ex((server.host, port)) == 0

    wait_until(lambda: not is_open(), what="the port to be free")
    daemon = subprocess.Popen(
        arguments, executable=program, cwd=server.dir, env=env, stdout=log, stderr=log
    )
    cleanup.callback(daemon.wait)
    cleanup.callback(daemon.kill)
    wait_until(is_open, 60, f"the {name} daemon")


def test_all_is_well_and_nothing_changes(server, sound):
    watched = [sound.stored, server.dir / "policy/state/guarded"]
    before = [snapshot(folder) for folder in watched]
    audit = server.dir / "policy/state/audit.log"
    audited = audit.exists() and audit.read_bytes()

    lines = rtnfs("doctor", sound.share, *sound.access(), "--timeout", 60).stdout.splitlines()
    assert [line.split()[:2] for line in lines] == [[name, "ok"] for name in CHECKS]
    assert re.search(r"Volume id: (\w+)", sound.output)[1] in lines[CHECKS.index("volume")]
    # A profile that can be read only once, and no key.
    profile = server.users["alice"].profile.read_text()
    Diagnosis(sound.share, "--profile", "/dev/stdin", input=profile).is_well(unchecked=["key"])

    assert not Path(os.environ["XDG_STATE_HOME"]).exists()
    assert not any(map(differences, map(snapshot, watched), before))
    assert audited == (audit.exists() and audit.read_bytes())


def test_mistakes_on_the_command_line(scratch):
    assert "not a share" in refusal("doctor", "nas", code=USAGE)
    assert "--timeout" in refusal("doctor", "127.0.0.1:/v", "--timeout", "0", code=USAGE)
    assert "profile" in refusal("doctor", "127.0.0.1:/v", "--profile", scratch / "no", code=USAGE)


def test_fuse(sound, make_account):
    account = make_account()
    access = [account.own_copy(x) if isinstance(x, Path) else x for x in sound.quick_access()]
    helper = Path(shutil.which("fusermount3")).resolve()

    def diagnose(*wrapper, root=False):
        state = f"XDG_STATE_HOME={account.home}/state"
        prefix = account.command(*wrapper, "env", state, account.rtnfs, root=root)
        return Diagnosis(sound.share, *access, prefix=prefix)

    diagnose().is_well()
    found = diagnose("setpriv", "--no-new-privs").names("fuse", DENIED, "cannot become", "as root")
    assert found.having("ok") == CHECKS[1:]
    without = ["setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin"]
    diagnose(*without, root=True).names("fuse", DENIED, "CAP_SYS_ADMIN", "container")

    # The account has a mount namespace of its own, and its own node at /dev/fuse.
    stand_in = Path(shutil.copyfile(helper, account.home / "stand-in"))
    account.run("mount", "--bind", stand_in, helper, root=True)
    stand_in.chmod(0o755)
    diagnose().names("fuse", DENIED, "not set-uid root", "fuse3")
    stand_in.chmod(0o644)
    diagnose().names("fuse", OTHER, "fusermount3 is missing", "fuse3")
    account.run("chmod", "600", "/dev/fuse", root=True)
    diagnose().names("fuse", DENIED, "/dev/fuse: Permission denied", "chmod")
    account.run("mount", "-t", "tmpfs", "none", "/dev", root=True)
    diagnose().names("fuse", OTHER, "/dev/fuse: No such file", "modprobe")


def test_name(sound, make_account, cleanup):
    """In a network that leads nowhere, and whose name server is on loopback."""
    account = make_account()
    for name, text in (
        ("resolv.conf", "nameserver 127.0.0.1\noptions timeout:30\n"),
        ("nsswitch.conf", "hosts: files dns\n"),
    ):
        (account.home / name).write_text(text)
        account.run("mount", "--bind", account.home / name, f"/etc/{name}", root=True)
    if os.path.isdir("/run/nscd"):  # which would ask for us, from outside
        account.run("mount", "-t", "tmpfs", "none", "/run/nscd", root=True)
    prefix = account.command(RTNFS, root=True)

    def diagnose(timeout_s=60):
        share = "nas.invalid:/photos"
        return Diagnosis(share, *sound.quick_access(), prefix=prefix, timeout_s=timeout_s)

    with Host(cleanup).entered():
        found = diagnose().names("name", UNREACHABLE, "nas.invalid does not resolve", "/etc/hosts")
        assert found.having("not checked") == CHECKS[2:]
        assert found.rows["policy"]["detail"] == "mend name first"
        cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", 53))
        names_silence(diagnose, "name", UNREACHABLE, "asked for nas.invalid,")


@pytest.mark.parametrize(
    ("setting", "check", "code", "who"),
    [
        ("nfs_port", "ports", UNREACHABLE, "NFS"),
        ("kdc_port", "ports", KERBEROS, "KDC"),
        ("policy_port", "policy", UNREACHABLE, "policy service"),
    ],
)
def test_a_port_that_is_closed_or_silent(
    server, sound, scratch, cleanup, setting, check, code, who
):
    holder = cleanup.enter_context(socket.socket())
    holder.bind((server.host, 0))
    port = holder.getsockname()[1]
    profile = profile_with(server, scratch, **{setting: port})

    def diagnose(timeout_s=60):
        return Diagnosis(sound.share, *profile, timeout_s=timeout_s)

    found = diagnose().names(check, code, f"port {port}: Connection refused", "rtnfs server start")
    assert who in found.rows[check]["detail"]
    holder.listen(8)
    names_silence(diagnose, check, code, f"{who} at {server.host} port {port}")


def test_a_port_with_something_else_behind_it(server, sound, scratch):
    found = examine(sound, "-o", f"port={server.kdc_port}")
    found.names(
        "ports", UNREACHABLE, f"NFS: {server.host} port {server.kdc_port} does not", "check"
    )


def test_a_server_that_stalls_after_its_greeting(server, sound, make_proxy):
    proxy = make_proxy(server)

    def diagnose(timeout_s):
        first = len(proxy.connections)
        proxy.on_received = lambda data: data if len(proxy.connections) == first + 1 else b""
        return examine(sound, "-o", f"port={proxy.port}", timeout_s=timeout_s)

    names_silence(diagnose, "rt-privacy", UNREACHABLE, f"the NFS server on {server.host}")


@pytest.fixture
def kinit_env(server, scratch):
    """The environment of someone who uses kinit, and has yet to."""
    service = f"nfs/{server.host}"
    if service not in run("klist", "-k", server.dir / "kdc/nfs.keytab").stdout:
        for name, keytab in (("nfs", "kdc/nfs.keytab"), ("rtnfs-policy", "policy/keytab")):
            kadmin(server, f"addprinc -randkey {name}/{server.host}")
            kadmin(server, f"ktadd -k {keytab} {name}/{server.host}")
    config, keytab = rpc.write_kerberos_files(server.users["alice"].profile, server.host, scratch)
    return {"KRB5_CONFIG": config, "KRB5CCNAME": scratch / "cache", "KRB5_KTNAME": keytab}


def by_ticket(volume, env, **options):
    arguments = ["-o", f"port={volume.server.port}", "--passfile", volume.recovery_file]
    return Diagnosis(volume.share, *arguments, env=env, **options)


@pytest.mark.parametrize(("shift", "relation"), [("+1h", "behind"), ("-1h", "ahead of")])
def test_clock(server, sound, kinit_env, cleanup, shift, relation):
    run("kinit", "-k", "alice", env=kinit_env)
    (library,) = Path("/usr/lib").glob("*/faketime/libfaketime.so.1")
    replace_daemon(
        server, "kdc", cleanup, LD_PRELOAD=lambda _: str(library), FAKETIME=lambda _: shift
    )
    for found in (examine(sound), by_ticket(sound, kinit_env)):
        found.names("clock", KERBEROS, f"{relation} the KDC's", "ntp", also=CHECKS[4:])
        assert abs(int(re.search(r"is (\d+) s", found.rows["clock"]["detail"])[1]) - 3600) < 60


def test_a_ticket_from_kinit(server, sound, kinit_env):
    env = kinit_env
    by_ticket(sound, env).names("ticket", KERBEROS, "no Kerberos ticket", "kinit")

    # The KDC refuses a request that took a second to reach it.
    wait_until(lambda: not run("kinit", "-k", "-l", "1s", "alice", env=env, code=None).returncode)
    wait_until(lambda: run("klist", "-s", env=env, code=None).returncode)
    by_ticket(sound, env).names("ticket", KERBEROS, "expired", "kinit")

    kadmin(server, "addprinc -pw secret stranger")
    run("kinit", "stranger", env=env, input="secret\n")
    by_ticket(sound, env).names("rt-privacy", DENIED, "no user stranger@", "add-user")

    run("kinit", "-k", "alice", env=env)
    unused = Path(shutil.copy(env["KRB5CCNAME"], f"{env['KRB5CCNAME']}.unused"))
    by_ticket(sound, env).is_well()
    os.kill(server.pids()["kdc"], signal.SIGSTOP)
    try:
        names_silence(
            lambda limit: by_ticket(sound, env | {"KRB5CCNAME": unused}, timeout_s=limit),
            "ticket",
            KERBEROS,
            "the KDC",
        )
    finally:
        server.kill("kdc")
    by_ticket(sound, env).is_well(unchecked=["clock"])
    found = by_ticket(sound, env | {"KRB5CCNAME": unused})
    found.names("ticket", KERBEROS, "cannot get a Kerberos ticket", "start the KDC")


def test_a_profile_that_is_out_of_date(server, sound, scratch):
    carol = server.add_user("carol")
    rtnfs("server", "add-user", server.dir, "carol", "--profile", scratch / "new", "--reissue")
    found = Diagnosis(sound.share, "--profile", carol.profile)
    found.names("ticket", KERBEROS, carol.principal, "new profile")

    rtnfs("server", "remove-user", server.dir, "carol")
    Diagnosis(sound.share, "--profile", scratch / "new").names(
        "ticket", KERBEROS, "not found", "add-user"
    )

    realm = carol.principal.partition("@")[2]
    found = Diagnosis(
        sound.share, *profile_with(server, scratch, service=f"krbtgt/{realm}@{realm}")
    )
    found.names("rt-privacy", KERBEROS, "rejects the Kerberos ticket", "service key")


@pytest.mark.parametrize(
    ("pseudo", "hook", "check", "cause", "remedy"),
    [
        ("/rtnfs", False, "rt-privacy", "does not offer rt-privacy", "rtnfs server start"),
        ("/other", True, "rt-privacy", "no export at /rtnfs", "add one"),
        ("/rtnfs", True, "xattrs", "xattrs", "FSAL_RTP"),
    ],
)
@pytest.mark.local_disk
def test_a_ganesha_that_is_set_up_wrongly(
    server, sound, cleanup, pseudo, hook, check, cause, remedy
):
    settings = server.dir / "run/ganesha.conf"
    text, count = re.subn(r"FSAL \{ Name = RTP;.*", "FSAL { Name = VFS; }", settings.read_text())
    assert count == 1
    settings.write_text(text.replace("Pseudo = /rtnfs", f"Pseudo = {pseudo}"))
    unhook = {} if hook else {"LD_PRELOAD": lambda old: re.sub(r"\S*librtnfs-hook.so", "", old)}
    replace_daemon(server, "nfs", cleanup, **unhook)
    examine(sound).names(check, OTHER, cause, remedy)


def test_a_volume_that_is_missing_or_not_the_one(server, sound):
    found = Diagnosis(f"{server.host}:/no\x1bsuch", *sound.quick_access())
    found.names("volume", OTHER, r"no volume no\x1bsuch", "rtnfs init")
    assert found.having("not checked") == ["key"]
    examine(sound, "--volume-id", "0" * 64).names("volume", INTEGRITY, "not the volume", "admin")


def test_a_volume_that_is_damaged_or_has_gone_back(volume, mount, scratch):
    record, root = volume.stored / "rtnfs.volume", volume.stored / "rtnfs.dir"
    first_record, first_root = record.read_bytes(), os.getxattr(root, "user.rtnfs")
    public_key = rtnfs("identity", "new", scratch / "bob.key").stdout.strip()
    rtnfs("key", "add", volume.share, "bob", "--recipient", public_key, *volume.quick_access())
    mounted = mount(volume, state=Path(os.environ["XDG_STATE_HOME"]))
    os.chmod(mounted, 0o775)
    mounted.unmount()
    good_record, good_root = record.read_bytes(), os.getxattr(root, "user.rtnfs")
    fresh = {"XDG_STATE_HOME": scratch / "fresh"}

    for stored, code, cause, remedy in (
        (good_record[:30] + bytes(4) + good_record[34:], INTEGRITY, "damaged", "backup"),
        (first_record, INTEGRITY, "a rollback", "rtnfs ledger accept"),
        (b"RTNFSVOL\3\xe7".ljust(800_000), OTHER, "format", "upgrade"),
    ):
        record.write_bytes(stored)
        examine(volume).names("volume", code, cause, remedy)
    record.write_bytes(good_record)

    os.setxattr(root, "user.rtnfs", first_root)
    examine(volume).names("volume", INTEGRITY, "older than this machine", "rtnfs ledger accept")
    os.setxattr(root, "user.rtnfs", good_root[:-16] + bytes(16))
    examine(volume, env=fresh).names("key", INTEGRITY, "root of volume", "backup")
    os.removexattr(root, "user.rtnfs")
    examine(volume).names("volume", INTEGRITY, "no header", "xattrs")


def test_key(server, sound, scratch):
    profile = ["--profile", server.users["alice"].profile]
    (scratch / "wrong").write_text("not the passphrase\n")
    found = Diagnosis(sound.share, *profile, "--passfile", scratch / "wrong")
    assert (
        found.names("key", WRONG_KEY, "wrong passphrase", "recovery key").having("ok")[-1]
        == "policy"
    )
    public_key = rtnfs("identity", "new", scratch / "key").stdout.strip()
    found = Diagnosis(sound.share, *profile, "--identity", scratch / "key")
    found.names("key", WRONG_KEY, "no key slot", public_key)


def test_the_key_is_asked_for_on_a_terminal(server, sound, cleanup):
    profile = ["--profile", server.users["alice"].profile]
    terminal = Terminal(cleanup, "doctor", sound.share, *profile, "--timeout", "60")
    terminal.answer("Passphrase or recovery key: ", f"{sound.recovery_key}\n")
    terminal.expect("\npolicy ")
    assert terminal.process.wait(30) == 0
    assert re.search(r"(?m)^key +ok ", terminal.shown) and sound.recovery_key not in terminal.shown


def test_policy(server, sound):
    pid = server.pids()["policy"]
    os.kill(pid, signal.SIGSTOP)
    who = f"the policy service at {server.host} port {server.port + 2}"
    try:
        names_silence(lambda limit: examine(sound, timeout_s=limit), "policy", UNREACHABLE, who)
    finally:
        server.kill("policy")
    found = examine(sound).names("policy", UNREACHABLE, "policy service", "rtnfs server start")
    assert found.having("ok") == CHECKS[:-1]


def test_of_several_faults_the_first_is_the_one_to_mend(server, sound, scratch):
    server.kill("policy")
    result = rtnfs("doctor", f"{server.host}:/none", *sound.access(), "--timeout", 60, code=OTHER)
    assert re.findall(r"(?m)^(\S+) +FAILED", result.stdout) == ["volume", "policy"]
    assert re.fullmatch(r"rtnfs: volume: .*; .*rtnfs init\n", result.stderr)
