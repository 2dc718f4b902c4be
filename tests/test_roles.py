"""Roles, `who` and `adopt`, as their users meet them (docs/reference/roles.md)."""

import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import wire
from support.acl import DENIED, audit_lines, pattern
from support.commands import refusal, rtnfs, run
from support.forgery import Forgery
from support.stored import BLOCK, open_root, stored_root
from support.team import Team, await_stop
from support.trees import error_of
from support.waiting import wait_until
from support.wire import Status

pytest_plugins = ["support.team_fixtures"]


def mode_of(path):
    return stat.S_IMODE(os.lstat(path).st_mode)


def who(path):
    """Give the maker, the owner and the last writer, without their realm."""
    shown = json.loads(rtnfs("who", path, "--json").stdout)
    return [shown[key] and shown[key].split("@")[0] for key in ("maker", "owner", "last_writer")]


def in_shell(mounted, script):
    return mounted.account.run("sh", "-ec", f"cd {mounted}; {script}").stdout


def test_editors_work_on_each_others_trees(crew, mount_person, make_account):
    bob = crew.add("bob", "--role", "editor")
    hers = mount_person(crew.admin, account=make_account(61001))
    his = mount_person(bob, "writebehind", account=make_account(61002))
    in_shell(
        hers,
        """umask 077; mkdir -p tree/sub ~/packed/sub; echo one > tree/sub/a; echo two > tree/run
        echo old > ~/packed/sub/b; chmod -R go+rX ~/packed; cp -a ~/packed .; ln -s a tree/sub/link
        mkdir -m 700 tree/own; echo hers > tree/own/note; install -m 600 /dev/null tree/secret
        mkdir -m 1777 box; echo dropped > box/c; git init -q repo""",
    )
    in_shell(
        his,
        """echo more >> tree/sub/a; sed -i s/one/ONE/ tree/sub/a; chmod +x tree/run
        touch -d 2020-01-01 tree/run; test -w tree/run; mv tree/sub/link tree; ln tree/run tree/ln
        mkdir -p ~/new/sub; echo newer > ~/new/sub/b; chmod 775 ~/new/sub; rsync -a ~/new/ packed/
        rm box/c; rmdir box; cd repo
        git -c user.name=bob -c user.email=bob commit -qm first --allow-empty""",
    )
    shown = in_shell(hers, "cat tree/sub/a packed/sub/b; stat -c %a tree/run packed/sub; ls")
    assert shown.split() == ["ONE", "more", "newer", "755", "775", "packed", "repo", "tree"]

    def overstep():
        os.chdir(his / "tree")
        return [
            error_of(Path("own/note").read_text),
            error_of(Path("secret").read_text),
            error_of(os.unlink, "secret"),
            error_of(os.rename, "own", "moved"),
            error_of(os.rename, "run", "secret"),
            error_of(os.chmod, "run", 0o700),
            error_of(os.chmod, "sub", 0o777),
        ]

    assert his.account.call(overstep) == ["EACCES"] * 5 + ["EPERM"] * 2
    # Long enough for a burst.
    in_shell(hers, "mkdir many; cd many; for n in $(seq 40); do mkdir $n; echo $n > $n/f; done")
    in_shell(his, "chmod -R g+w many; for f in many/*/f; do echo x >> $f; done; rm -r many/1?")
    assert his.status()["write_behind"] == "running"
    assert in_shell(hers, "ls many | wc -l; cat many/40/f").split() == ["30", "40", "x"]
    for mounted in (hers, his):
        assert (mounted.status()["conflict_count"], mounted.status()["role"]) == (0, "editor")


def test_the_umask_hides_nothing_from_fellow_editors_unless_asked(crew, mount_person):
    def modes(mounted, name):
        run("sh", "-c", f"umask 077; cd {mounted}; mkdir -p {name}; echo > {name}/file")
        return mode_of(mounted / name), mode_of(mounted / name / "file")

    crew.add("carol", "--role", "reader")
    assert modes(mount_person(crew.admin), "alone") == (0o700, 0o600)
    bob = crew.add("bob", "--role", "editor")
    assert modes(mount_person(bob, "keepumask"), "kept") == (0o700, 0o600)
    hers = mount_person(crew.admin)
    assert modes(hers, "shared") == (0o755, 0o644)
    run("sh", "-c", f"umask 077; mkdir -m 700 {hers}/own; mktemp -p {hers}")
    assert [mode_of(path) for path in (hers / "own", *hers.path.glob("tmp.*"))] == [0o700, 0o600]


def test_a_new_role_is_in_force_when_the_command_returns(crew, mount_person):
    bob = crew.add("bob", "--role", "editor")
    hers, his = mount_person(crew.admin), mount_person(bob, "writebehind")
    (hers / "plan").write_text("hers")
    his.begin_burst()
    for number in range(20):
        (his / f"file{number}").write_text("his")
    crew.key(crew.admin, "role", "bob", "reader")
    assert error_of((his / "file0").write_text, "changed") == "EACCES"
    assert error_of(os.unlink, his / "file1") == error_of(os.mkdir, his / "new") == "EACCES"
    wait_until(lambda: his.status()["role"] == "reader")
    assert not os.access(his / "file2", os.W_OK)
    assert [(hers / f"file{number}").read_text() for number in range(20)] == ["his"] * 20
    assert his.status()["spooled_operations"] == 0
    assert "by their role as reader" in rtnfs("acl", "explain", his / "file0", "bob").stdout

    crew.key(crew.admin, "role", "bob", "member")
    (his / "file0").write_text("changed")
    assert error_of((his / "plan").write_text, "his") == "EACCES"
    crew.key(crew.admin, "role", "bob", "editor")
    (his / "plan").write_text("his")
    assert "write, by their role as editor" in rtnfs("acl", "explain", hers / "plan", "bob").stdout
    assert "as an editor" in refusal("acl", "revoke", hers / "plan", "bob:write")
    rtnfs("acl", "set", hers / "plan", "bob:read")
    assert error_of((his / "plan").write_text, "again") == "EACCES"


def test_shutting_a_folder_first_lets_a_colleagues_burst_in_it_land(crew, mount_person):
    bob = crew.add("bob", "--role", "editor")
    hers, his = mount_person(crew.admin), mount_person(bob, "writebehind")
    (hers / "top/inner").mkdir(parents=True)
    his.begin_burst(his / "top/inner")
    (his / "top/inner/last").write_text("accepted")
    (hers / "top").chmod(0o700)
    assert error_of((his / "top/inner/late").touch) == "EACCES"
    his.sync()
    assert (hers / "top/inner/last").read_text() == "accepted"


def test_two_editors_shut_folders_in_mid_burst(crew, mount_person):
    def work(mounted, name):
        for number in range(12):
            (folder := mounted / name / str(number)).mkdir(parents=True)
            for file in "abcdefgh":
                (folder / file).write_text(name)
            folder.chmod(0o700)
        mounted.sync()
        return mounted.log()

    people = crew.admin, crew.add("bob", "--role", "editor")
    mounts = [mount_person(each, "writebehind") for each in people]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(work, mounts, ("hers", "his"))) == ["", ""]
    assert [error_of(os.listdir, each / "his/11") for each in mounts] == ["EACCES", None]


@pytest.mark.parametrize("options", ["actimeo=0", "hard"])
def test_a_colleague_reads_on_when_a_files_first_names_have_gone(crew, mount_person, options):
    hers, his = mount_person(crew.admin), mount_person(crew.add("bob", "--role", "editor"), options)
    (hers / "0").write_bytes(pattern(0))
    for number in range(1, 7):
        os.link(hers / "0", hers / str(number))
    with open(his / "6", "rb", buffering=0) as held:
        for number in range(6):
            (hers / str(number)).unlink()
        (hers / "6").write_bytes(pattern(1))
        assert (his / "6").read_bytes() == pattern(1)
        assert held.read() == pattern(1)


def test_a_contributor_adds_and_never_changes(crew, mount_person, scratch):
    hers, his = mount_person(crew.admin), mount_person(crew.add("bob", "--role", "contributor"))
    (hers / "drop").mkdir()
    assert error_of((his / "drop/early").touch) == "EACCES"
    (hers / "drop").chmod(0o777)
    (hers / "drop/hers").write_text("hers")
    (hers / "drop/hers").chmod(0o666)
    (scratch / "tree/sub").mkdir(parents=True)
    (scratch / "tree/sub/large").write_bytes(data := os.urandom(3 << 20))
    (scratch / "tree/link").symlink_to("sub/large")
    for number in range(12):
        (scratch / f"tree/{number}").write_text("small")
    run("cp", "-a", scratch / "tree", his / "drop/copied")
    run("sh", "-c", f"tar -C {scratch} -c tree | tar -C {his}/drop -x")

    for path in (his / "drop/hers", his / "drop/new"):
        if not path.exists():
            path.write_text("his")
        assert {
            error_of(os.truncate, path, 0),
            error_of(os.utime, path),
            error_of(open, path, "a"),
            error_of(os.unlink, path),
            error_of(os.rename, path, his / "drop/moved"),
            error_of(os.link, path, his / "drop/linked"),
        } == {"EACCES"}
    assert (hers / "drop/new").read_text() == "his"
    for name in ("copied", "tree"):
        assert (hers / "drop" / name / "link").read_bytes() == data
    run("rm", "-r", hers / "drop")


def test_a_client_with_the_key_gets_no_further_than_its_role(crew, mount_person, server):
    def forge(*names, look=None):
        stored = open_root(crew.keys_of(bob), crew.volume.stored)
        for name in names:
            stored /= name
        with wire.Client(server, "alice") as owner, wire.Client(server, "bob") as client:
            handle = owner.handle(f"/rtnfs/{stored.path.relative_to(server.export)}")
            reading = client.status(wire.putfh(handle), wire.read(0, BLOCK))
            forgery = Forgery(stored, handle).put(0, pattern(9))
            if look:
                forgery.change(_plain=look.to_bytes(4) + forgery._plain[4:])
            return reading, client.status(*forgery.ops())

    bob, hers = crew.add("bob", "--role", "contributor"), mount_person(crew.admin)
    (hers / "own").mkdir(0o700)
    for name in ("plan", "own/note"):
        (hers / name).write_bytes(pattern(1))
    assert forge("plan") == (Status.OK, Status.ACCESS)
    crew.key(crew.admin, "role", "bob", "editor")
    assert forge("plan") == (Status.OK, Status.OK)
    assert forge("own", "note") == (Status.PERM, Status.PERM)
    assert [(hers / name).read_bytes() for name in ("plan", "own/note")] == [pattern(9), pattern(1)]
    assert who(hers / "plan") == ["alice", "alice", "bob"]

    # He can make it look private, but not keep her from making it so.
    forge("plan", look=0o100600)
    assert mode_of(hers / "plan") == 0o600
    (hers / "plan").chmod(0o600)
    assert forge("plan") == (Status.ACCESS, Status.ACCESS)


def test_a_role_ends_by_the_servers_clock(crew, mount_person):
    bob = crew.add("bob", "--role", "editor", "--until", "1h")
    his = mount_person(bob)
    (his / "file").write_text("in time")
    crew.key(crew.admin, "role", "bob", "editor", "--until", "2s")
    await_stop(his)
    assert "no key slot" in crew.refusal(bob, "list", code=DENIED)
    assert mount_person(crew.admin).status()["health"] == "ok"
    assert (crew.slot("bob")["ended"], crew.listing()["epoch"]) == (True, 2)
    assert "--until" in crew.refusal(crew.admin, "role", "bob", "editor", code=2)
    crew.key(crew.admin, "role", "bob", "reader", "--until", "never")
    his.rtnfs("unlock", his, "--identity", bob.secret)
    assert (his / "file").read_text() == "in time"


def test_bad_roles_change_nothing(crew):
    crew.add("bob")
    for arguments, code, words in [
        (("role", "bob", "owner"), 2, "editor, member, contributor, reader or mirror"),
        (("role", "dave", "editor"), 1, "no key slot named 'dave'"),
        (("role", "alice", "reader"), 1, "last admin"),
        (("role", "alice", "editor", "--no-admin"), 1, "last admin"),
        (("role", "alice", "editor", "--until", "1h"), 2, "has no end"),
        (("role", "bob", "reader", "--admin"), 2, "an admin is a member or an editor"),
        (("role", "bob", "editor", "--until", "2020-01-01T00:00Z"), 2, "past"),
        (("add", "carol", "--role", "Editor ", "--new-extpass", "true"), 2, "unknown role"),
    ]:
        assert words in crew.refusal(crew.admin, *arguments, code=code)
    crew.key(crew.admin, "add", "carol", "--role", "mirror")
    assert (crew.slot("carol")["kind"], crew.slot("alice")["role"]) == ("none", "editor")


def test_who_names_the_maker_and_the_last_writer(crew, mount_person, scratch):
    hers = mount_person(crew.admin)
    (hers / "folder").mkdir()
    (hers / "folder/file").write_text("hers")
    (hers / "link").symlink_to("nowhere")
    his = mount_person(crew.add("bob", "--role", "editor"), "writebehind")
    assert who(his / "folder/file") == who(his / "link") == ["alice"] * 3
    (his / "folder/file").rename(his / "folder/moved")
    assert [who(hers / name)[2] for name in ("folder", "folder/moved")] == ["bob", "alice"]
    his.begin_burst()
    (his / "folder/moved").chmod(0o755)
    (his / "folder/moved").rename(his / "folder/run")
    os.link(his / "link", his / "folder/link", follow_symlinks=False)
    assert [who(his / name)[2] for name in ("folder/run", "link")] == ["bob", "alice"]
    (his / "folder/run").rename(his / "folder/moved")
    (his / "folder/moved").write_text("his")
    assert who(hers / "folder/moved") == ["alice", "alice", "bob"]
    crew.key(crew.admin, "remove", "bob")
    assert f"Last written by  {crew.principal('bob')}" in rtnfs("who", hers / "folder").stdout
    (hers / "folder/moved").write_text("hers again")
    assert who(hers / "folder/moved") == ["alice"] * 3
    assert "not in a mounted volume" in refusal("who", scratch)
    assert "No such file" in refusal("who", hers / "absent")


def test_an_admin_adopts_all_but_the_sealed_ranges(crew, mount_person, mount, make_volume, server):
    bob, carol = crew.add("bob", "--role", "editor"), crew.add("carol", "--role", "editor")
    hers, his, third = (mount_person(each) for each in (crew.admin, bob, carol))
    here, elsewhere = (f"{place}{crew.volume.name}" for place in ("here", "elsewhere"))
    (his / "own").mkdir(0o700)
    (his / "own/note").write_text("his")
    (hers / "given").write_bytes(pattern(0) * 2)
    (his / "ruled").write_bytes(pattern(0) * 2)
    rtnfs("acl", "give", hers / "given", "--blocks", "1", "bob")
    rtnfs("acl", "accept", his / "given")
    for name in (here, elsewhere):
        rtnfs("group", "create", his, name)
    rtnfs("acl", "set", his / "given", "--blocks", "1")
    rtnfs("acl", "set", his / "ruled", "--blocks", "0", f"@{here}:read")
    rtnfs("acl", "set", his / "ruled", "--blocks", "1", "--sealed")
    outside = mount(make_volume(user="bob"))
    (outside / "file").write_text("")
    rtnfs("acl", "set", outside / "file", f"@{elsewhere}:read")

    assert "still has the key slot" in refusal("adopt", hers, "bob")
    crew.key(crew.admin, "remove", "bob", "--discard-sealed")
    assert error_of(os.listdir, hers / "own") == error_of((hers / "given").read_bytes) == "EACCES"
    assert "not an admin" in refusal("adopt", third, "bob", code=DENIED)
    assert "never had a key slot" in refusal("adopt", hers, "dave")
    report = json.loads(rtnfs("adopt", hers, "bob", "--json").stdout)
    assert report["groups"] >= 1 and report["groups_left"] >= 1
    lines = [line for line in audit_lines(server) if line.get("volume") == crew.id]
    assert [(line["action"], line["who"], line["leaver"]) for line in lines] == [
        (action, crew.principal("alice"), crew.principal("bob"))
        for action in ("adopt", "adopt groups")
    ]

    assert (hers / "own/note").read_text() == "his"
    assert who(hers / "own/note") == ["bob", "alice", "bob"]
    assert error_of(os.listdir, third / "own") == "EACCES"
    (hers / "own").chmod(0o755)
    (third / "own/note").write_text("theirs")
    assert (hers / "given").read_bytes() == pattern(0) * 2
    rtnfs("acl", "clear", hers / "given")
    rtnfs("group", "add", hers, here, "carol")
    assert "is managed by" in refusal("group", "add", hers, elsewhere, "carol", code=DENIED)
    for reader in (hers, third):
        with open(reader / "ruled", "rb", buffering=0) as file:
            assert os.pread(file.fileno(), BLOCK, 0) == pattern(0)
            assert error_of(os.pread, file.fileno(), BLOCK, BLOCK) in ("EACCES", "EKEYREJECTED")
    (hers / "ruled").unlink()
    rtnfs("adopt", hers, "bob")
    rtnfs("rekey", hers)
    again = ["add", "bob", "--recipient", bob.public_key]
    assert "--give-back" in crew.refusal(crew.admin, *again)
    crew.key(crew.admin, *again, "--give-back")
    assert who(hers / "own")[:2] == ["bob", "bob"]


@pytest.mark.alarms
def test_an_adopter_repairs_a_folder_that_has_lost_its_header(crew, mount_person):
    his = mount_person(crew.add("bob", "--role", "editor"))
    (his / "own").mkdir(0o700)
    his.unmount()
    crew.key(crew.admin, "remove", "bob")
    hers = mount_person(crew.admin)
    rtnfs("adopt", hers, "bob")
    hers.unmount()
    os.removexattr((stored_root(crew.volume) / "own").body, "user.rtnfs")
    rtnfs("verify", crew.share, "--repair", *crew.admin.access, code=None)
    rtnfs("verify", crew.share, *crew.admin.access)


def test_nothing_is_adopted_without_the_audit_log(private_server, make_volume, new_folder, mount):
    crew = Team(make_volume(server=private_server), new_folder("team"))
    crew.add("bob")
    crew.key(crew.admin, "remove", "bob")
    hers = mount(crew.volume)
    private_server.kill("policy")
    assert "audit log" in refusal("adopt", hers, "bob", code=5)
    assert crew.listing()["adoptions"] == []


def test_a_colleagues_open_file_outlives_renames_and_a_restart(
    private_server, make_volume, mount, open_fd
):
    volume = make_volume(server=private_server)
    hers = mount(volume)
    (hers / "folder").mkdir()
    (hers / "file").write_bytes(pattern(0) * 64)
    his = mount(volume, "bob")
    fd = open_fd(his / "file", os.O_RDONLY | os.O_DIRECT)
    (hers / "file").rename(hers / "folder/moved")
    private_server.kill()
    with ThreadPoolExecutor() as pool:
        pool.submit(private_server.start)
        assert os.pread(fd, BLOCK, 60 * BLOCK) == pattern(0)
    wait_until(lambda: his.status()["health"] == "ok")
