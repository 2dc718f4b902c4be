"""Servers that would protect less than they seem to, and so do not start."""

import shutil

import pytest

from support.commands import BUILD, refusal, run

pytestmark = pytest.mark.local_disk


def test_volumes_are_not_served_without_their_rules(closed_server, make_volume, scratch):
    server, policy = closed_server, closed_server.dir / "policy"
    make_volume(server=server)
    server.stop()
    for lost in (policy / "state", policy):
        shutil.rmtree(lost)
        for command in (["start"], ["run"], ["add-user", "bob", "--profile", scratch / "bob"]):
            line = refusal("server", command[0], server.dir, *command[1:], timeout=20)
            assert "every block ACL would be lifted" in line
        assert not any(server.pids().values())
    (policy / "state/guarded").mkdir(parents=True)  # as the message says
    server.start()


def test_the_services_do_not_start_with_one_key(make_server):
    server = make_server(options=())
    server.add_user("alice")
    shutil.copy(server.dir / "kdc/nfs.keytab", server.dir / "policy/keytab")
    assert "share a key" in refusal("server", "start", server.dir, code=4)
    assert not any(server.pids().values())


def test_cephs_admin_must_be_chosen(make_server):
    """The first release wrote these settings when no user was named."""
    server = make_server(options=())
    (server.dir / "export").rmdir()
    (server.dir / "export").symlink_to("shared/export")
    with (server.dir / "server.conf").open("a", buffering=1) as settings:
        settings.write("ceph = /a\nceph_config = /none\nceph_user = admin\n")
        for command in ("start", "run"):
            assert "as Ceph's admin" in refusal("server", command, server.dir, timeout=20)
        settings.write("ceph_unconfined = yes\n")
    assert "cannot read /none" in refusal("server", "start", server.dir)


def test_a_ganesha_needs_the_table_of_users_and_the_policy_folder(closed_server):
    server = closed_server
    server.stop()
    command = ["ganesha.nfsd", "-F", "-f", "run/ganesha.conf", "-L", "STDERR", "-p", "run/test.pid"]
    preload = ["run/plugins/librtnfs-hook.so", "run/plugins/librtnfs-bind.so"]
    if (shim := BUILD / "ganesha-fsal/hook/librtnfs-dlopen.so").exists():
        preload[:0] = [str(shim), run("cc", "-print-file-name=libasan.so").stdout.strip()]
    common = {
        "LD_PRELOAD": " ".join(preload),
        "ASAN_OPTIONS": "verify_asan_link_order=0:detect_leaks=0",
        "DBUS_SYSTEM_BUS_ADDRESS": "unix:path=run/no-bus",
        "BLKID_FILE": "run/blkid.tab",
    }
    for settings, message in [
        ({"RTNFS_POLICY": "policy"}, "name it in RTNFS_USERS"),
        ({"RTNFS_USERS": "users"}, "name it in RTNFS_POLICY"),
        ({"RTNFS_USERS": "user", "RTNFS_POLICY": "policy"}, "RTNFS_USERS names user, which"),
        ({"RTNFS_USERS": "users", "RTNFS_POLICY": "kdc"}, "RTNFS_POLICY names kdc, which"),
    ]:
        result = run(*command, cwd=server.dir, env=common | settings, code=2, timeout=20)
        assert message in result.stderr
