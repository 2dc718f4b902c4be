"""Making a server, its settings and its users."""

import base64
import os
import re
import shlex
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.commands import RTNFS, refusal, rtnfs, run

COMMANDS = ["init", "start", "stop", "status", "run", "add-user"]


def init_after_mounting(setup, folder, cwd):
    """Run init in a mount namespace of its own. Return its complaint and what is left in `cwd`."""
    init = shlex.join([str(RTNFS), "server", "init", folder])
    result = run("unshare", "--mount", "sh", "-c", f"{setup} && ! {init} && find .", cwd=cwd)
    return result.stderr, result.stdout


@pytest.mark.parametrize("command", COMMANDS)
def test_help(command):
    assert f"rtnfs server {command}" in rtnfs("server", command, "--help").stdout


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--port", "0"),
        ("--port", "65534"),
        ("--port", "12x"),
        ("--listen", "nowhere"),
        ("--listen", "127.0.0.1; }"),
    ],
)
def test_bad_option_makes_nothing(scratch, option, value):
    assert value in refusal("server", "init", scratch / "s", option, value, code=2)
    assert not (scratch / "s").exists()


def test_init_keeps_what_is_there(scratch, server):
    (scratch / "export").write_text("mine")
    assert "not empty" in refusal("server", "init", scratch)
    assert "Not a directory" in refusal("server", "init", scratch / "export")
    assert (scratch / "export").read_text() == "mine"
    assert scratch.stat().st_mode & 0o777 == 0o755
    assert "already holds a server" in refusal("server", "init", server.dir)


def test_control_character_in_the_path(scratch):
    assert "control character" in refusal("server", "init", scratch / "a" / "b\nc", code=2)
    assert not (scratch / "a").exists()


@pytest.mark.parametrize("command", ["start", "stop", "status", "run"])
def test_not_a_server(scratch, command):
    assert "is not a server" in refusal("server", command, scratch)
    assert "rtnfs server init" in refusal("server", command, scratch / "missing")


def test_overlayfs_is_refused(scratch):
    options = "lowerdir=low,upperdir=up,workdir=work,nfs_export=off"
    setup = f"mkdir low up work top && mount -t overlay -o {options} none top"
    complaint, left = init_after_mounting(setup, "top/new/server", scratch)
    assert "cannot be exported" in complaint
    assert "new" not in left


def test_export_too_small_for_a_header_is_refused(scratch):
    setup = "mkdir top && mkfs.ext4 -q -b 1024 -O ^ea_inode image 2M && mount -o loop image top"
    complaint, left = init_after_mounting(setup, "top", scratch)
    assert "cannot hold a user xattr of 3584 bytes" in complaint
    assert [name for name in left.split() if "top/" in name] == ["./top/lost+found"]


@pytest.mark.parametrize(
    ("program", "package"),
    [
        ("/usr/bin/ganesha.nfsd", "nfs-ganesha"),
        ("/usr/sbin/kdb5_util", "krb5-kdc"),
        ("/usr/sbin/kadmin.local", "krb5-admin-server"),
    ],
)
def test_missing_package_leaves_the_folder_as_it_was(scratch, program, package):
    (scratch / "empty").mkdir(0o750)
    os.chown(scratch / "empty", 1234, 1234)
    complaint, left = init_after_mounting(f"mount --bind /dev/null {program}", "empty", scratch)
    assert f"apt-get install {package}" in complaint
    assert "empty/" not in left
    status = (scratch / "empty").stat()
    assert (status.st_uid, status.st_mode & 0o777) == (1234, 0o750)


def test_local_users_are_kept_out(make_server, make_account):
    server, account = make_server(), make_account()
    assert "sudo" in account.run(account.rtnfs, "server", "start", server.dir, code=7).stderr
    for path in (server.dir / "export", server.plain, server.dir / "kdc"):
        with pytest.raises(PermissionError):
            account.call(os.listdir, path)
    server.dir.chmod(0o755)
    assert "chmod 700" in refusal("server", "start", server.dir)
    server.dir.chmod(0o700)


@pytest.mark.local_disk
def test_settings_as_people_save_them(make_server):
    server = make_server(options=[])
    text = f"\ufeff[Server]\r\n  Plain = 'YES' # x\r\r\tport=\xa0{server.port}  \r\n  lease : 7"
    (server.dir / "server.conf").write_bytes(text.encode())
    server.start()
    generated = (server.dir / "run" / "ganesha.conf").read_text()
    for line in ("Pseudo = /plain;", f"NFS_Port = {server.port};", "Lease_Lifetime = 7;"):
        assert line in generated


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (b"", "is empty"),
        (b"\r\nprot = 1\n", "line 2: unknown setting 'prot'"),
        (b"plain = perhaps", "line 1: plain cannot be 'perhaps'"),
        (b"port\n", "line 1: not a setting"),
        (b"lease = 1" + b"0" * 300, "line 1: not a setting"),
        ("port = 1".encode("utf-16"), "save it as UTF-8"),
        (b"#" * 70000, "File too large"),
    ],
    ids=["empty", "name", "value", "syntax", "long line", "utf-16", "large"],
)
def test_bad_settings_are_named_and_do_not_hinder_stop(make_server, text, complaint):
    server = make_server()
    (server.dir / "server.conf").write_bytes(text)
    assert complaint in refusal("server", "start", server.dir)
    server.stop()


def log_in(server, user, code=0):
    """Get a ticket for the NFS service with MIT's own tools, and list it."""
    fields = defaultdict(str)
    for name, value in re.findall(r"(?m)^(\w+) = (.*)$", user.profile.read_text()):
        fields[name] += value
    keytab, config = server.home / "keytab", server.home / "krb5.conf"
    keytab.write_bytes(base64.b64decode(fields["keytab"]))
    kdc = f"{server.host}:{fields['kdc_port']}"
    config.write_text(f"[realms]\n{fields['realm']} = {{\nkdc = {kdc}\n}}\n")
    env = {"KRB5_CONFIG": f"{config}:{os.environ['KRB5_CONFIG']}", "KRB5CCNAME": f"{keytab}.cc"}
    run("kinit", "-kt", keytab, "-S", fields["service"], user.principal, env=env, code=code)
    return run("klist", "-e", env=env, code=None).stdout


def test_users_added_at_once_all_get_their_own_ids(private_server):
    names = ["al", "alice.b", "Alice", "root", "7", "x" * 64]
    with ThreadPoolExecutor(len(names)) as pool:
        list(pool.map(private_server.add_user, names))
    users = private_server.users.values()
    assert len((private_server.dir / "users").read_text().splitlines()) == len(users) == 9
    assert len({user.uid for user in users}) == len({user.gid for user in users}) == 9
    for user in users:
        assert 1 << 30 < user.uid < 1 << 31
        assert user.profile.stat().st_mode & 0o777 == 0o600
        assert log_in(private_server, user).count("aes128-cts-hmac-sha1-96") == 2


@pytest.mark.parametrize(
    "name", ["", "-randkey", ".", "a b", "a\nb 0 0", "host/x", "a@B", 'a"', "a*", "é", "x" * 65]
)
def test_bad_user_name(server, scratch, name):
    line = refusal("server", "add-user", "--profile", scratch / "p", "--", server.dir, name, code=2)
    assert "cannot be a user name" in line
    assert not (scratch / "p").exists()


def test_failed_add_user_can_be_repeated(make_server, scratch):
    server = make_server()
    add = ["server", "add-user", server.dir, "dave"]
    (scratch / "taken").write_text("mine")
    assert "--profile" in refusal(*add, code=2)
    assert "already exists" in refusal(*add, "--profile", scratch / "taken")
    assert "cannot write" in refusal(*add, "--profile", scratch / "missing" / "p")
    assert "no user dave" in refusal(*add, "--profile", scratch / "p", "--reissue")
    refusal(*add, "--profile", scratch / ("p" * 300))
    assert (scratch / "taken").read_text() == "mine"
    rtnfs(*add, "--profile", "relative", cwd=scratch)
    assert "dave@" in (scratch / "relative").read_text()


def test_lost_profile_is_issued_again(private_server, scratch):
    alice = private_server.users["alice"]
    table = (private_server.dir / "users").read_text()
    add = ["server", "add-user", private_server.dir, "alice", "--profile", scratch / "new"]
    assert "--reissue" in refusal(*add)
    log_in(private_server, alice)
    rtnfs(*add, "--reissue")
    log_in(private_server, alice, code=1)
    (scratch / "new").replace(alice.profile)
    log_in(private_server, alice)
    assert (private_server.dir / "users").read_text() == table
