"""The life of the Debian packages on one machine, in order. ./ci/check-packages runs this."""

import fcntl
import json
import os
import re
import shutil
from pathlib import Path

import pytest

from support.commands import BUILD, CHECKOUT, run
from support.container import Container, make_bare_root
from support.trees import differences, random_tree, snapshot
from support.waiting import wait_until

pytestmark = pytest.mark.time_limit(3600)

PACKAGES = BUILD / "packages"
CLIENT_DEB, SERVER_DEB = "/opt/rtnfs.deb", "/opt/rtnfs-server.deb"
FOLDER, INSTANCE = "/srv/my data", r"srv-my\x20data"
SERVER = f"rtnfs-server@{INSTANCE}.service"
SHARE, MNT, MOUNT = "127.0.0.1:/photos", "/mnt/photos", "mnt-photos.mount"
PROFILE = "/etc/alice.profile"
PASSPHRASE = "a passphrase for the packages\n"
DEBIANS_OWN = ["nfs-ganesha", "krb5-kdc", "krb5-admin-server", "rpcbind", "rpcbind.socket"]


def built(pattern):
    [path] = PACKAGES.glob(pattern)
    return path


@pytest.fixture(scope="module")
def machine(scratch_root):
    bare = Path(os.environ.get("RTNFS_BARE_ROOT") or scratch_root / "bare")
    if not bare.exists():
        make_bare_root(bare)
    run("cp", "-a", bare, scratch_root / "machine", timeout=None)
    machine = Container(scratch_root / "machine")
    shutil.copy(built("rtnfs_*.deb"), machine.path(CLIENT_DEB))
    shutil.copy(built("rtnfs-server_*.deb"), machine.path(SERVER_DEB))
    machine.download(CLIENT_DEB, SERVER_DEB)
    try:
        machine.boot()
        yield machine
    finally:
        machine.power_off()
        print(run("journalctl", "--root", machine.root, "-n", "80", code=None).stdout)


@pytest.fixture(scope="module")
def tree(machine):
    folder = machine.path("/root/tree")
    folder.mkdir()
    random_tree(folder, seed=1, count=80)
    (folder / "large").write_bytes(os.urandom(5_000_000))
    (folder / "large").chmod(0o6755)
    return snapshot(folder)


def assert_whole(machine, tree):
    assert differences(snapshot(machine.live(f"{MNT}/tree")), tree) == []


def set_fstab(machine, options):
    machine.write("/etc/fstab", f"{SHARE} {MNT} rtnfs _netdev,profile={PROFILE},{options} 0 0\n")
    machine.run("systemctl", "daemon-reload")


def daemon_of_mount(machine):
    return json.loads(machine.run("rtnfs", "status", MNT, "--json").stdout)["pid"]


def daemons_of_server(machine):
    return json.loads(machine.run("rtnfs", "server", "status", FOLDER, "--json").stdout)["pids"]


def test_lintian_reports_no_error():
    print(run("lintian", "--fail-on=error", built("*.changes"), timeout=None).stdout)


def test_a_prefix_gets_the_same_files(scratch):
    def listing(root):
        return {
            str(path.relative_to(root))
            .removesuffix(".gz")
            .replace("site-functions", "vendor-completions")
            for path in root.rglob("*")
            if not path.is_dir()
        }

    for package in PACKAGES.glob("*.deb"):
        run("dpkg-deb", "--extract", package, scratch)
    run(CHECKOUT / "ci" / "build", "--prefix", scratch / "prefix", timeout=None)
    packaged, installed = listing(scratch / "usr"), listing(scratch / "prefix")
    debians = ("/changelog", "/copyright", "/lintian/overrides/rtnfs-server")
    assert sorted(installed) == sorted(name for name in packaged if not name.endswith(debians))


def test_the_client_installs_alone(machine):
    machine.apt("install", CLIENT_DEB)
    assert [name for name in machine.packages() if "ganesha" in name or "kdc" in name] == []
    assert machine.run("rtnfs", "--version").stdout.startswith("rtnfs ")
    [line] = machine.run("rtnfs", "server", "init", FOLDER, code=1).stderr.splitlines()
    assert "rtnfs-server" in line
    assert not machine.path(FOLDER).exists()


def test_the_server_installs_and_leaves_its_ports_free(machine):
    machine.apt("install", SERVER_DEB)
    assert not {"gcc", "cpp", "clang", "make", "git"} & machine.packages()
    for unit in DEBIANS_OWN:
        assert machine.show(unit, "ActiveState") == "inactive", unit
        assert machine.show(unit, "UnitFileState") == "disabled", unit
    ganesha = machine.run("dpkg-query", "-Wf", "${Version}", "nfs-ganesha").stdout
    depends = machine.run("dpkg-query", "-Wf", "${Depends}", "rtnfs-server").stdout
    bounds = re.findall(r"nfs-ganesha \((\S+) (\S+)\)", depends)

    def accepts(version):
        compare = ("dpkg", "--compare-versions", version)
        return all(machine.run(*compare, *bound, code=None).returncode == 0 for bound in bounds)

    upstream = ganesha.rpartition("-")[0]
    assert all(map(accepts, [ganesha, f"{ganesha}+deb99u1", f"{upstream}-1", f"{upstream}-99"]))
    assert not any(map(accepts, [f"{upstream}~rc1-1", f"{upstream}.1-1", "3.0-1", "99.0-1"]))
    assert "nfs-ganesha-vfs" in depends.split(", ")


def test_systemd_accepts_every_unit(machine):
    units = [path.name for path in machine.path("/usr/lib/systemd/system").glob("rtnfs*")]
    assert len(units) == 6
    instances = [unit.replace("@", f"@{INSTANCE}") for unit in units]
    assert machine.run("systemd-analyze", "verify", "--man=no", *instances).stderr == ""


def test_the_server_runs_confined(machine):
    machine.run("rtnfs", "server", "init", FOLDER)
    machine.run("systemctl", "enable", "--now", SERVER)
    machine.run("rtnfs", "server", "add-user", FOLDER, "alice", "--profile", PROFILE)
    process = f"/proc/{daemons_of_server(machine)['nfs']}"
    status = dict(
        line.split(":", 1) for line in machine.run("cat", f"{process}/status").stdout.splitlines()
    )
    sys_admin = 1 << 21
    assert not int(status["CapBnd"], 16) & sys_admin
    assert int(status["NoNewPrivs"]) == 1
    assert "Read-only" in machine.run("touch", f"{process}/root/etc/new", code=1).stderr


def test_a_volume_mounts_from_fstab_and_round_trips_a_tree(machine, tree):
    machine.write("/etc/credstore/photos", PASSPHRASE, 0o600)
    machine.run("rtnfs", "init", SHARE, "--profile", PROFILE, "--credential", "photos")
    machine.path(MNT).mkdir()
    set_fstab(machine, "credential=photos")
    machine.run("mount", MNT)
    machine.run("cp", "-a", "/root/tree", MNT)
    machine.run("umount", MNT)
    assert list(machine.live(MNT).iterdir()) == []
    machine.run("mount", "-a")
    assert_whole(machine, tree)
    machine.run("umount", MNT)


def test_a_boot_starts_the_server_and_mounts_with_an_encrypted_credential(machine, tree):
    machine.path("/etc/credstore.encrypted").mkdir(exist_ok=True)
    plain, encrypted = "/etc/credstore/photos", "/etc/credstore.encrypted/photos"
    machine.run("systemd-creds", "encrypt", "--with-key=host", plain, encrypted)
    machine.path(plain).unlink()
    set_fstab(machine, "credential=photos,nofail")
    machine.power_off()
    machine.boot()
    wait_until(lambda: machine.show(MOUNT, "ActiveState") != "activating", 120)
    assert machine.show(MOUNT, "ActiveState") == "active"
    assert_whole(machine, tree)
    wait_until(lambda: MNT in machine.run("journalctl", "-b", "-t", "rtnfs").stdout)


def test_the_exporters_answer(machine):
    def scrape(port):
        script = f"exec 3<>/dev/tcp/127.0.0.1/{port}; cat >&3; cat <&3"
        request = "GET /metrics HTTP/1.0\r\n\r\n"
        return machine.run("bash", "-ec", script, input=request, code=None).stdout

    drop_in = "/etc/systemd/system/rtnfs-metrics.service.d/override.conf"
    machine.write(drop_in, f"[Service]\nEnvironment=MOUNTS={MNT}\n")
    machine.run("systemctl", "daemon-reload")
    machine.run("systemctl", "enable", "--now", "rtnfs-metrics", f"rtnfs-server-metrics@{INSTANCE}")
    for port in (9749, 9750):
        lines = wait_until(lambda port=port: scrape(port), 60).splitlines()
        assert {line.split()[-1] for line in lines if re.match(r"rtnfs_\w+_up\b", line)} == {"1"}


def test_a_large_log_is_rotated(machine):
    log = machine.path(f"{FOLDER}/log/nfs.log")
    os.truncate(log, 11 << 20)
    assert machine.show(f"rtnfs-logrotate@{INSTANCE}.timer", "ActiveState") == "active"
    machine.run("systemctl", "start", f"rtnfs-logrotate@{INSTANCE}.service")
    assert log.stat().st_size < 1 << 20
    assert [path.name for path in log.parent.glob("*.gz")] == ["nfs.log.1.gz"]


def test_an_upgrade_restarts_the_server_under_a_live_mount(machine, tree):
    daemon, before = daemon_of_mount(machine), daemons_of_server(machine)
    with machine.live(f"{MNT}/open").open("w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        file.write("before, ")
        file.flush()
        machine.apt("install", "--reinstall", CLIENT_DEB, SERVER_DEB)
        file.write("and after")
    assert daemon_of_mount(machine) == daemon
    assert not {None, *before.values()} & set(daemons_of_server(machine).values())
    assert machine.live(f"{MNT}/open").read_text() == "before, and after"
    assert_whole(machine, tree)
    machine.run("systemctl", "stop", MOUNT)
    wait_until(lambda: not machine.live(f"/proc/{daemon}").exists())


def test_systemd_asks_for_a_passphrase_that_fstab_does_not_name(machine, tree):
    set_fstab(machine, "noauto")
    machine.run("systemctl", "start", "--no-block", MOUNT)
    [question] = wait_until(lambda: list(machine.live("/run/systemd/ask-password").glob("ask.*")))
    socket = question.read_text().partition("Socket=")[2].split()[0]
    machine.run("/lib/systemd/systemd-reply-password", "1", socket, input=PASSPHRASE)
    machine.run("systemctl", "start", MOUNT)
    assert_whole(machine, tree)
    machine.run("systemctl", "stop", MOUNT)


def test_a_purge_stops_the_server_and_leaves_all_data(machine, tree):
    def stored():
        kept = [f"{FOLDER}/export", f"{FOLDER}/kdc", "/root/.local/state/rtnfs"]
        return [snapshot(machine.path(name)) for name in kept]

    before = stored()
    machine.apt("purge", "rtnfs", "rtnfs-server")
    assert machine.show(SERVER, "ActiveState") == "inactive"
    assert list(machine.path("/etc/systemd/system").glob("*.wants/rtnfs*")) == []
    assert stored() == before

    # Now Debian's services were there first, and so are left as they are.
    machine.run("systemctl", "enable", "--now", "rpcbind")
    machine.apt("install", CLIENT_DEB, SERVER_DEB)
    assert machine.show("rpcbind", "ActiveState") == "active"
    machine.run("systemctl", "start", SERVER)
    set_fstab(machine, "credential=photos")
    machine.run("mount", MNT)
    assert_whole(machine, tree)
    machine.run("rtnfs", "verify", SHARE, "--profile", PROFILE, "--credential", "photos")
