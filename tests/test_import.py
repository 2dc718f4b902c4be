"""rtnfs server import: the same rights on another server, and copies that cannot be trusted."""

import json
import os
import shutil

import pytest

from support.commands import refusal, rtnfs, run
from support.mirrors import OWN, Mirror
from support.trees import error_of, snapshot
from test_teams_manual import match, steps

pytest_plugins = ["support.team_fixtures"]


def server_with(make_server, *names):
    server = make_server(options=())
    for name in names:
        server.add_user(name)
    server.start()
    return server


TEAM = """
alice: rtnfs init nas:/team --name team --profile ~/alice.profile --passfile ~/passphrase
alice: for who in bob carol; do rtnfs invite team $who --output {shared}/$who; done
alice: chmod 644 {shared}/*; rtnfs mount team ~/team && mkdir ~/team/plans
bob: rtnfs join {shared}/bob --profile ~/bob.profile && rtnfs mount team ~/team
carol: rtnfs join {shared}/carol --profile ~/carol.profile && rtnfs mount team ~/team
alice: rtnfs key list team
alice: cd team; echo "ship in May" > plans/launch; echo pay > pay; echo key > sealed
alice: cd team; rtnfs group create . heads bob; rtnfs acl set pay @heads:read
alice: cd team; rtnfs acl set sealed bob:read --sealed; rtnfs sync .
carol: cd team; mkdir -m 700 carol; echo mine > carol/notes; rtnfs sync .
"""
RIGHTS = """for file in plans/launch pay sealed carol/notes; do
    echo $file $(cat $file 2>/dev/null) $(true 2>/dev/null >>$file && echo +w)
done"""


def test_the_manual_works_as_written(make_server, make_account, new_folder):
    old = server_with(make_server, "alice", "bob", "carol", "vault")
    new = server_with(make_server, "bob", "carol", "robert", "alice")  # another bob, and other uids
    people = {name: make_account(61001 + number) for number, name in enumerate(old.users)}
    shared = new_folder("shared")
    shared.chmod(0o777)
    for name, account in people.items():
        for folder in ("team", "team2", "bin", "new"):
            (account.home / folder).mkdir()
        (account.home / "passphrase").write_text("the words that alice keeps at home\n")
        (account.home / "bin/rtnfs").symlink_to(account.rtnfs)
        account.own_copy(old.users[name].profile)
        if user := new.users.get("robert" if name == "bob" else name):
            shutil.copy(user.profile, account.home / f"new/{name}.profile")
        run("chown", "-hR", f"{account.uid}:{account.gid}", account.home)

    def shell(name, line):
        line = line.replace("nas:/", f"{old.host}:/").replace("nas2:/", f"{new.host}:/")
        line = line.replace("/srv/rtnfs", str(new.dir))
        line = line.replace("/home/vault", str(people["vault"].home))
        if name == "root":
            return rtnfs(*line.split()[1:]).stdout
        start = "set -e; unset XDG_STATE_HOME XDG_CONFIG_HOME; PATH=~/bin:$PATH; cd"
        return people[name].run("sh", "-c", f"{start}; {line}").stdout

    def rights(folder):
        return {name: shell(name, f"cd {folder}; {RIGHTS}") for name in ("alice", "bob", "carol")}

    for line in TEAM.format(shared=shared).strip().splitlines():
        shell(*line.split(": ", 1))
    for name, command, expected in steps("mirror"):
        if "server import" in command:
            before = rights("team")
            for member in before:
                shell(member, "rtnfs unmount team")
            old.stop()
        if "mirror nas" in command:  # so that nobody's machine has seen more than the copy
            shell("alice", "rtnfs sync team")
        output = shell(name, command)
        for each in expected:
            match(each, output, {})
    assert "pay pay\nsealed key\ncarol/notes\n" in before["bob"]
    assert "July +w\npay\nsealed\ncarol/notes mine +w\n" in before["carol"]

    shell("alice", "rtnfs ledger accept team2; rtnfs mount team2 team2")
    for name in ("bob", "carol"):
        access = f"--profile new/{name}.profile --identity .config/rtnfs/*/team/identity"
        known = "$(grep -oh '[0-9a-f]\\{64\\}' .config/rtnfs/*/team/share.json)"
        shell(name, f"rtnfs mount nas2:/team team2 {access} --volume-id {known}")
    assert rights("team2") == before
    namesake = ["--profile", new.users["bob"].profile, "--passfile", "/dev/null"]
    refusal("key", "list", f"{new.host}:/team", *namesake, code=7)

    shell("alice", "cd team2; rtnfs group add . heads carol; rtnfs group remove . heads robert")
    shell("alice", "cd team2; rtnfs acl grant sealed carol; rtnfs acl revoke sealed bob")
    after = rights("team2")
    assert "pay\nsealed\n" in after["bob"] and "pay pay\nsealed key\n" in after["carol"]
    for name in before:
        shell(name, "rtnfs unmount team2")


@pytest.fixture
def copy(crew, mount_person, scratch):
    """A keyless mirror by carol, of a volume in which bob is a member with a file and a group."""
    crew.bob = crew.add("bob")
    alice, bob = mount_person(crew.admin), mount_person(crew.bob)
    alice.path.chmod(0o1777)
    (bob / "folder").mkdir()
    (bob / "folder/file").write_text("bob's")
    os.link(bob / "folder/file", bob / "link")
    crew.group = f"g{crew.volume.name}"
    bob.rtnfs("group", "create", bob, crew.group, "alice")
    bob.rtnfs("acl", "set", bob / "link", f"@{crew.group}:read")
    for mounted in (alice, bob):
        mounted.unmount()
    mirror = Mirror(crew.volume, scratch / "copy", "carol")
    mirror.run()
    return mirror


def state_of(server):
    """All that an import changes."""
    files = [server.users_file, server.store / "policy/admissions"]
    names = [*server.export.glob("*"), *server.export.glob("rtnfs.new/removed-*")]
    names += server.store.glob("policy/state/guarded/*")
    texts = [path.read_text() if path.exists() else "" for path in files]
    return texts, {path for path in names if path.name != "rtnfs.new"}


def access(server, user, person):
    return ["--profile", server.users[user].profile, *person.access[2:]]


def test_a_bad_copy_or_bad_names_leave_the_server_as_it_was(copy, crew, make_server, scratch):
    server = make_server(options=())
    server.add_user("alice")
    server.add_user("carol")
    before, spoilt, volume = state_of(server), scratch / "spoilt", crew.volume

    def refused(*options, code=1, harm=None, name="team"):
        run("cp", "-a", copy.path, spoilt)
        if harm:
            harm(next(spoilt.glob("[0-9a-f]*/[0-9a-f]*")))
        line = refusal("server", "import", server.dir, spoilt, name, *options, code=code)
        shutil.rmtree(spoilt)
        assert state_of(server) == before
        return line

    def replace(make):
        return lambda file: (file.unlink(), make(file))

    def set_xattr(name, change):
        return lambda file: os.setxattr(file, name, change(os.getxattr(file, name)))

    def rules(old, new):
        path = spoilt / OWN / "rules.json"
        return lambda _: path.write_text(path.read_text().replace(old, new))

    def part_from_its_link(file):
        run("cp", "-a", file, scratch / "twin")
        (scratch / "twin").replace(file)

    def misname_carol(_):
        """The copy's own admin can sign a name that would be two lines in the server's files."""
        path, was = spoilt / "rtnfs.volume", crew.principal("carol").encode()
        stored, opened = path.read_bytes(), crew.keys_of(crew.admin, path.read_bytes())
        size, name = opened.record.signed_size, b"carol@X 1 1\nsecond line"
        signed = stored[:size].replace(bytes([len(was)]) + was, bytes([len(name)]) + name)
        path.write_bytes(signed + opened.admin_key.sign(signed) + stored[size + 64 :])

    assert "alice@" in refused()
    assert "nobody called 'dave'" in refused("--user", "dave=alice", code=2)
    assert "add-user" in refused("--user", "bob=bob")
    assert "both" in refused("--user", "bob=alice", "--user", "alice=alice", code=2)
    assert "OLD=NEW" in refused("--user", "bob", code=2)
    assert "name" in refused("--same-names", name="../up", code=2)
    assert "no group" in refused("--same-names", "--group", "a=b", code=2)
    for harm in (
        replace(lambda file: file.symlink_to(volume.passfile)),
        replace(os.mkfifo),
        replace(lambda file: os.link(volume.passfile, file)),
        set_xattr("user.rtnfs.mode", lambda _: (0o4755).to_bytes(2)),
        set_xattr("user.rtnfs", lambda header: header[:20] + bytes(8) + header[28:]),
        rules('"read"', '"own"'),
        rules('"volume":"', '"volume":"00'),
        lambda _: os.truncate(spoilt / "rtnfs.volume", 200),
        os.unlink,
        part_from_its_link,
        misname_carol,
    ):
        refused("--same-names", harm=harm, code=6)
    assert "--incomplete" in refused("--same-names", harm=rules('"missing":0', '"missing":1'))
    assert "not a mirror" in refused("--same-names", harm=lambda _: shutil.rmtree(spoilt / OWN))


@pytest.mark.long
def test_roles_and_removals_go_on_under_new_names(copy, crew, make_server, mount_share, scratch):
    server = server_with(make_server, "ann", "bob")
    share, admin = f"{server.host}:/team", access(server, "ann", crew.admin)
    command = ["server", "import", server.dir, copy.path, "team", "--user", "alice=ann"]
    report = json.loads(rtnfs(*command, "--json").stdout)
    users = {each["principal"].split("@")[0]: each["user"] for each in report["people"]}
    assert users == {"alice": server.users["ann"].principal, "bob": None, "carol": None}
    assert "already has this volume" in refusal(*command[:4], "again", *command[5:])
    refusal("key", "list", share, *access(server, "bob", crew.bob), code=7)

    ann = mount_share(share, admin, "actimeo=0")
    assert (ann / "link").read_text() == "bob's" and (ann / "link").stat().st_nlink == 2
    assert error_of((ann / "new").write_text, "") == "EROFS"
    assert "read-only" in refusal("key", "role", share, "bob", "editor", *admin, code=7)
    rtnfs("server", "admit", server.dir, "team", "bob", "--was", crew.principal("bob"))
    bob = mount_share(share, access(server, "bob", crew.bob), "actimeo=0")
    bob.rtnfs("acl", "clear", bob / "link", code=7)
    rtnfs("mirror", share, scratch / "second", *admin)
    carried = json.loads((scratch / "second" / OWN / "rules.json").read_text())
    assert carried["groups"][crew.group]["members"] == [crew.principal("alice")]

    rtnfs("server", "writable", server.dir, "team")
    (bob / "link").write_text("still bob's")
    assert error_of((ann / "link").write_text, "") == "EACCES"
    bob.unmount()
    rotation = ["--new-identity", scratch / "bob-2.key"]
    rtnfs("key", "passwd", share, *access(server, "bob", crew.bob), *rotation)
    rtnfs("key", "list", share, *admin)
    shutil.copy(scratch / "bob-2.key", crew.bob.secret)
    rtnfs("key", "role", share, "bob", "reader", *admin)
    bob.start()
    assert error_of((bob / "link").write_text, "") == "EACCES"
    bob.unmount()
    rtnfs("key", "remove", share, "bob", *admin)
    refusal("key", "list", share, *access(server, "bob", crew.bob), code=7)
    ann.rtnfs("adopt", ann, "bob")
    (ann / "link").write_text("adopted")
    ann.unmount()
    rtnfs("verify", share, *admin)


@pytest.mark.long
def test_a_namesake_and_a_group_of_the_same_name_gain_nothing(copy, crew, mount_share, mount):
    server, volume = crew.volume.server, crew.volume
    bob = mount_share(crew.share, crew.bob.access)
    expected = snapshot(bob)
    bob.rtnfs("group", "add", bob, crew.group, "carol")
    bob.unmount()
    rtnfs("server", "remove-volume", server.dir, volume.name, "--yes")
    heir = server.add_user(f"u{volume.name}") and f"u{volume.name}"
    command = ["server", "import", server.dir, copy.path, volume.name, "--user", f"bob={heir}"]
    before = state_of(server)
    assert f"--group {crew.group}=NAME" in refusal(*command)
    assert state_of(server) == before
    rtnfs(*command, "--group", f"{crew.group}={crew.group}.2", "--writable")

    refusal("key", "list", crew.share, *crew.bob.access, code=7)
    renamed = mount_share(crew.share, access(server, heir, crew.bob))
    assert snapshot(renamed) == expected
    assert (mount(volume) / "link").read_text() == "bob's"
    shown = json.loads(renamed.rtnfs("acl", "show", renamed / "link", "--json").stdout)
    assert [entry["who"] for entry in shown["rules"][0]["acl"]] == [f"@{crew.group}.2"]
    renamed.rtnfs("group", "remove", renamed, f"{crew.group}.2", "alice")
    assert error_of((mount(volume) / "link").read_text) == "EACCES"
