"""The command line: help, usage mistakes, and what is refused before any passphrase is read."""

import base64
import os
import re
import struct

import pytest

from support.commands import RTNFS, refusal, rtnfs, run
from support.server import reserve_ports
from support.waiting import wait_until

SHARE = "127.0.0.1:/v"


@pytest.mark.parametrize("command", ["init", "mount", "unmount", "status"])
def test_every_command_has_help(command):
    assert f"\n  {command} " in rtnfs("--help").stdout
    assert rtnfs(command, "--help").stdout.startswith(f"Usage: rtnfs {command} ")


def test_version():
    assert re.fullmatch(r"rtnfs \d+\.\d+\.\d+\n", rtnfs("--version").stdout)


def test_output_that_cannot_be_written_is_a_failure():
    result = run("sh", "-c", '"$0" --help >/dev/full', RTNFS, code=1)
    assert "standard output" in result.stderr


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "missing command"),
        ("frobnicate", "unknown command 'frobnicate'"),
        ("--frob", "unknown option '--frob'"),
        ("status", "use 'rtnfs status MNT'"),
        ("status a b", "unexpected argument 'b'"),
        ("unmount a -- --force", "unexpected argument '--force'"),
        ("unmount a --frob", "unknown option '--frob'"),
        (f"init {SHARE} --profile", "missing value for option '--profile'"),
        (f"init {SHARE} --profile=", "empty value"),
        (f"init {SHARE} --passfile a --passfile b", "repeated option"),
        (f"init {SHARE} --passfile a --extpass b", "choose one"),
        (f"init {SHARE} --suite des", "unknown suite 'des'"),
        (f"init {SHARE} -o ro", "only -o port=N"),
        ("init volume", "not a share"),
        ("init :/v", "not a share"),
        ("init 127.0.0.1:2049:/v", "-o port=N"),
        ("init ::1:/v", "[IPV6]:/NAME"),
        ("init 127.0.0.1:/", "does not name a volume"),
        ("init 127.0.0.1:/..", "does not name a volume"),
        (f"init {SHARE}/sub", "does not name a volume"),
        pytest.param(f"init {SHARE}{'v' * 255}", "1 to 255 bytes", id="long name"),
        (f"mount {SHARE}", "use 'rtnfs mount SHARE MNT'"),
        (f"mount {SHARE} m -o ro,frob", "unknown mount option 'frob'"),
        (f"mount {SHARE} m -o ro=1", "unknown mount option 'ro=1'"),
        (f"mount {SHARE} m -o sec=sys", "add 'plain'"),
        (f"mount {SHARE} m -o plain", "add sec=krb5p or sec=sys"),
        (f"mount {SHARE} m -o plain,sec=sys -o sec=krb5rt", "add sec=krb5p or sec=sys"),
    ],
)
def test_usage_mistakes_are_named(line, words):
    assert words in refusal(*line.split(), code=2)


def test_bad_values_of_mount_options_are_named():
    values = "port port= port=0 port=65536 port=-1 sec=krb5 nconnect=0 nconnect=17 actimeo=-1"
    values += " actimeo=nan actimeo=. actimeo=1.2.3 actimeo=86401 cache= cache=M cache=7M cache=2T"
    values += " bwlimit= bwlimit=31K bwlimit=2T bwlimit=1.5M"
    for option in values.split():
        line = refusal("mount", SHARE, "m", "-o", option, code=2)
        assert f"bad value in option '{option}'" in line


def test_a_name_cannot_forge_a_line():
    assert r"'a\x0artnfs: b\x1b'" in refusal("status", "a\nrtnfs: b\x1b")


@pytest.fixture
def refuse_early(scratch):
    """Like refusal(), and checks that no passphrase was asked for."""

    def refuse(*arguments, **options):
        line = refusal(*arguments, "--extpass", f"touch {scratch}/asked", **options)
        assert not (scratch / "asked").exists()
        return line

    return refuse


def test_bad_mount_points(mounted, volume, scratch, refuse_early):
    (scratch / "file").touch()
    (scratch / "loop").symlink_to("loop")
    (scratch / "link").symlink_to(mounted.path)
    for point, words in [
        ("missing", "does not exist; create it"),
        ("file", "not a directory"),
        ("loop", "Too many levels of symbolic links"),
        ("link/", "already mounted there; run 'rtnfs unmount'"),
    ]:
        assert words in refuse_early(
            "mount", volume.share, point, *volume.access()[:2], cwd=scratch
        )


@pytest.mark.parametrize("command", ["status", "unmount"])
def test_only_rtnfs_mounts_are_handled(command, scratch):
    run("mount", "-t", "tmpfs", "none", scratch)
    try:
        assert "not an rtnfs mount point" in refusal(command, scratch)
        assert "not an rtnfs mount point" in refusal(command, scratch / "missing")
        assert os.path.ismount(scratch)
    finally:
        run("umount", scratch)


def test_no_access_to_fuse(make_account):
    account = make_account()
    account.run("chmod", "600", "/dev/fuse", root=True)
    result = account.run(account.rtnfs, "mount", SHARE, account.home, code=7)
    assert re.fullmatch(r"rtnfs: no access to FUSE: .*; .*\n", result.stderr)


def test_memory_that_cannot_be_locked(make_account, server):
    account = make_account()
    command = [account.rtnfs, "init", SHARE, "-o", f"port={server.port}"]
    assert "ulimit -l" in account.run("prlimit", "--memlock=65536", *command, code=1).stderr


def test_missing_and_existing_volumes(server, volume, scratch, refuse_early):
    profile = volume.access()[:2]
    record = (volume.stored / "rtnfs.volume").read_bytes()
    assert "exists" in refuse_early("init", volume.share, *profile)
    assert (volume.stored / "rtnfs.volume").read_bytes() == record
    assert "rtnfs init" in refuse_early("mount", f"{server.host}:/absent", scratch, *profile)


def test_a_missing_ticket(server, volume, scratch, refuse_early):
    line = refuse_early("mount", volume.share, scratch, "-o", f"port={server.port}", code=4)
    assert "kinit" in line


def test_an_expired_ticket(server, volume, scratch, refuse_early):
    user = server.users["alice"]
    keytab = "".join(re.findall(r"(?m)^keytab = (.*)$", user.profile.read_text()))
    (scratch / "keytab").write_bytes(base64.b64decode(keytab))
    realm = user.principal.partition("@")[2]
    kdc = f"{server.host}:{server.kdc_port}"
    (scratch / "krb5.conf").write_text(f"[realms]\n{realm} = {{\nkdc = {kdc}\n}}\n")
    env = {
        "KRB5_CONFIG": f"{scratch}/krb5.conf:{os.environ['KRB5_CONFIG']}",
        "KRB5CCNAME": scratch / "tickets",
    }
    run("kinit", "-l", "1s", "-kt", scratch / "keytab", user.principal, env=env)
    wait_until(lambda: run("klist", "-s", env=env, code=None).returncode)
    port = ["-o", f"port={server.port}"]
    line = refuse_early("mount", volume.share, scratch, *port, env=env, code=4)
    assert "expired" in line
    assert "kinit" in line


def test_no_falling_back_from_rt_privacy(server, volume, scratch, make_proxy, refuse_early):
    # Given a service that the hook leaves alone, Ganesha answers as it would with no hook.
    proxy = make_proxy(server)
    ours, unknown = (struct.pack(">4I", 1, 1, 0, service) for service in (5, 6))
    proxy.on_sent = lambda data: data.replace(ours, unknown)
    options = [*volume.access()[:2], "-o", f"port={proxy.port}"]
    assert "does not offer rt-privacy" in refuse_early("mount", volume.share, scratch, *options)
    assert len(proxy.connections) == 1


def test_an_ipv6_address_in_brackets(make_server, scratch):
    server = make_server(options=("--plain", "--listen", "::1"))
    server.start()
    (point := scratch / "mnt").mkdir()
    rtnfs("mount", "[::1]:/plain/", point, "-o", f"plain,sec=sys,port={server.port}")
    (point / "file").write_text("over IPv6")
    rtnfs("unmount", point)
    assert (server.plain / "file").read_text() == "over IPv6"


def test_a_server_that_is_down(volume, scratch, refuse_early):
    port, claim = reserve_ports()
    with claim:
        options = [*volume.access()[:2], "-o", f"port={port}"]
        assert str(port) in refuse_early("mount", volume.share, scratch, *options, code=5)
        assert str(port) in refuse_early("init", f"{volume.share}2", *options, code=5)
