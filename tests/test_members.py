"""The server lets only a volume's members reach it, by name or by handle."""

import json
import os
import re

import pytest

from support import wire
from support.acl import PolicyClient
from support.commands import refusal, rtnfs, run
from support.metrics import of_server
from support.stored import stored_root
from support.team import Team
from support.trees import error_of
from support.waiting import wait_until
from support.wire import Client, Status, putfh, walk

TAG_BYTES = 48


@pytest.fixture
def team(volume, new_folder):
    return Team(volume, new_folder("team"))


def stored_path(volume, *names):
    found = stored_root(volume)
    for name in names:
        found /= name
    return f"/rtnfs/{found.path.relative_to(volume.server.export)}"


def with_body(handle, body):
    """Ganesha's handles have a version, flags, the export's id 2, and a length."""
    return handle[:4] + bytes([len(body)]) + body


def body_of(handle):
    return handle[5 : 5 + handle[4]]


def test_a_stranger_gets_no_bytes_even_with_a_members_handles(server, team, mounted, scratch):
    volume = team.volume
    (mounted / "file").write_text("text")
    bob = [*team.profile("bob"), "--passfile", volume.passfile]
    before = of_server(server)
    for command in (
        ["mount", team.share, scratch],
        ["verify", team.share],
        ["key", "list", team.share],
    ):
        assert "no key slot" in refusal(*command, *bob, code=7)
    assert of_server(server).since(before)("server_denials_total", reason="membership") == 3
    assert "already exists" in refusal("init", team.share, *bob)

    paths = [
        stored_path(volume),
        stored_path(volume, "file"),
        f"{stored_path(volume)}/rtnfs.volume",
    ]
    with Client(server, "alice") as alice, Client(server, "bob") as stranger:
        handles = [alice.handle(path) for path in paths]

        def statuses():
            ops = (wire.getattrs(), wire.getxattr("rtnfs"), wire.read(0, 100), wire.readdir())
            return {stranger.status(putfh(handle), op) for handle in handles for op in ops}

        def is_listed(client):
            return volume.name in client.run(*walk("/rtnfs"), wire.readdir())[-1]

        assert (statuses(), is_listed(stranger), is_listed(alice)) == ({Status.ACCESS}, False, True)
        team.add("bob")
        assert Status.ACCESS not in statuses()
        assert is_listed(stranger)
        team.key(team.admin, "remove", "bob")
        assert statuses() == {Status.ACCESS}


def test_a_removed_member_changes_no_rules_and_can_give_up_locks(
    server, team, mounted, mount_share
):
    mounted.path.chmod(0o777)
    leaver = mount_share(team.share, team.add("bob").access)
    (leaver / "file").touch()
    (leaver / "file").chmod(0o666)
    identity = json.loads(rtnfs("acl", "show", leaver / "file", "--json").stdout)["file"]
    held = os.open(leaver / "file", os.O_WRONLY)
    try:
        os.lockf(held, os.F_LOCK, 0)
        team.key(team.admin, "remove", "bob")
    finally:
        error_of(os.close, held)
    with PolicyClient(server, "bob") as policy:
        assert "no key slot" in policy.ask("set", file=identity, entries=[])["error"]
    with (mounted / "file").open("wb") as file:
        wait_until(lambda: error_of(os.lockf, file.fileno(), os.F_TLOCK, 0) is None)


@pytest.mark.local_disk
def test_no_handle_leads_out_of_the_export(server, volume, mounted, cleanup):
    """/plain lies on the same file system, and so tells what a guess would have to be."""
    (mounted / "file").write_text("text")
    inside = stored_path(volume, "file")
    run("cp", "-a", volume.stored, server.plain)
    cleanup.callback(run, "rm", "-r", server.plain / volume.name)
    with Client(server, "alice") as alice:
        own = alice.handle(inside)
        copy = inside.replace("/rtnfs", "/plain")
        for path in ("/plain", f"/plain/{volume.name}", copy):
            body = body_of(alice.handle(path))
            for guess in (body, body + body_of(own)[-TAG_BYTES:]):
                assert alice.status(putfh(with_body(own, guess))) == Status.STALE, path


def test_a_client_can_go_up_from_a_directory(server, volume, mounted):
    (mounted / "a/b").mkdir(parents=True)
    with Client(server, "alice") as alice:
        down = walk(stored_path(volume, "a", "b"))
        assert alice.run(*down, wire.lookupp(), wire.getfh())[-1] == alice.handle(
            stored_path(volume, "a")
        )


def test_handles_from_before_an_upgrade_keep_working(closed_server, make_volume, mount):
    server, volume = closed_server, make_volume(server=closed_server)
    server.add_user("bob")
    mounted = mount(volume)
    (mounted / "folder").mkdir()
    (mounted / "folder/file").touch()
    mounted.unmount()
    with Client(server, "alice") as alice:
        tagged = [
            alice.handle(stored_path(volume, *path)) for path in (["folder"], ["folder", "file"])
        ]
    old = [with_body(handle, body_of(handle)[:-TAG_BYTES]) for handle in tagged]

    def after_restart(user):
        server.start()
        with Client(server, user) as client:
            return [client.status(putfh(handle)) for handle in old]

    server.stop()
    os.removexattr(server.export / "rtnfs.new", "user.rtnfs.handles")
    assert after_restart("alice") == [Status.OK, Status.OK]
    assert after_restart("bob") == [Status.ACCESS, Status.ACCESS]
    server.stop()
    assert after_restart("alice") == [Status.OK, Status.STALE]


def test_a_new_account_recovers_a_volume(private_server, make_volume, mount, mount_share, scratch):
    server, volume = private_server, make_volume(server=private_server)
    mounted = mount(volume)
    (mounted / "diary").write_text("private")
    (mounted / "diary").chmod(0o600)
    mounted.unmount()
    rtnfs("server", "remove-user", server.dir, "alice")
    access = ["--profile", server.add_user("dave").profile, "--passfile", volume.recovery_file]
    admit = ["server", "admit", server.dir, volume.name, "dave"]
    assert "server admit" in refusal("verify", volume.share, *access, code=7)

    rtnfs(*admit)
    as_himself = mount_share(volume.share, access)
    assert os.listdir(as_himself) == ["diary"]
    assert error_of((as_himself / "diary").read_text) == "EACCES"
    as_himself.unmount()

    rtnfs(*admit, "--as", "alice")
    as_alice = mount_share(volume.share, access)
    (as_alice / "new").write_text((as_alice / "diary").read_text())
    rtnfs("acl", "set", as_alice / "diary", "bob:read")
    assert (stored_root(volume) / "new").body.stat().st_uid == server.users["alice"].uid
    rtnfs("verify", volume.share, *access, "--repair")
    (listed,) = json.loads(rtnfs("server", "list-users", server.dir, "--json").stdout)["admissions"]
    assert listed == {
        "volume_id": re.search(r"Volume id: (\w+)", volume.output)[1],
        "principal": server.users["dave"].principal,
        "as": server.users["alice"].principal,
        "renamed": False,
    }

    # He is alice in that volume alone.
    own = make_volume(server=server, user="dave")
    with Client(server, "dave") as dave:
        handles = [dave.handle(stored_path(each)) for each in (own, volume)]
        for order in (handles, handles[::-1]):
            assert dave.status(*map(putfh, order)) == Status.ACCESS

    # A slot of his own changes nothing about that, so removing it would not shut him out.
    first, second = scratch / "first", scratch / "second"
    for file in (first, second):
        rtnfs("passphrase", "new", file)
    rtnfs("key", "add", volume.share, "dave", "--new-passfile", first, *access)
    rtnfs("key", "passwd", volume.share, *access[:3], first, "--new-passfile", second)
    assert "admit --withdraw" in refusal("key", "remove", volume.share, "dave", *access)

    diary = json.loads(rtnfs("acl", "show", as_alice / "diary", "--json").stdout)["file"]
    rtnfs(*admit, "--withdraw")
    with PolicyClient(server, "dave") as policy:
        assert "not yours" in policy.ask("clear", file=diary, blocks=[0, 0])["error"]
    rtnfs("key", "remove", volume.share, "dave", *access)
    assert error_of((as_alice / "newer").touch) == "EKEYREVOKED"
    refusal("verify", volume.share, *access, code=7)
    assert "was not admitted" in refusal(*admit, "--withdraw")
    assert "no volume" in refusal("server", "admit", server.dir, "../kdc", "dave")
    assert "not a user here" in refusal("server", "admit", server.dir, volume.name, "alice")
    assert "never been a user" in refusal(*admit, "--as", "nobody")


def test_an_old_copy_beside_a_volume_admits_nobody_who_has_left(
    private_server, make_volume, scratch
):
    server = private_server
    team = Team(make_volume(server=server), scratch)
    bob = team.add("bob")
    run("cp", "-a", team.volume.stored, server.export / "copy")
    team.key(team.admin, "remove", "bob")
    for _ in ("as it runs", "after a restart"):
        refusal("key", "list", f"{server.host}:/copy", *bob.access, code=7)
        team.refusal(bob, "list", code=7)
        server.stop()
        server.start()

    # With no record to go by, a new server process admits nobody.
    run("rm", "-r", server.export / "copy")
    (team.volume.stored / "rtnfs.volume").write_bytes(b"spoilt")
    assert "from a backup" in team.refusal(team.admin, "list", code=6)
