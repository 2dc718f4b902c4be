"""What only the frozen sets after the first have still opens whole, and can be changed.

No test goes by the date. Guests and the invitation last for millennia, and `set_age` gives the
snapshots their age.
"""

import json
import os
import re
import stat

import pytest

from support import keys
from support.commands import rtnfs, run
from support.conflicts import SUFFIX
from support.copies import decrypt, second_reader
from support.frozen import LATER_SETS, SMALL, TEAM, describe_tree, holds, json_of
from support.mount import Mount
from support.published import GONE, Published
from support.server import Server
from support.snapshots import listed, take
from support.stored import BLOCK, count_compressed_runs, open_root
from support.trees import differences, error_of
from support.usage import listing, recount, reported
from support.waiting import wait_until

pytest_plugins = ["support.frozen_fixtures"]
pytestmark = [
    pytest.mark.unsanitized,
    pytest.mark.local_disk,
    pytest.mark.parametrize("frozen", LATER_SETS),
]

DAY, YEAR = 86400, 365 * 86400


def mount(thawed, volume, user="alice", **options):
    return thawed.mount(f"127.0.0.1:/{volume}", user, f"{user}.key", **options)


def on(thawed, volume, *command, more=(), user="alice", **options):
    key = f"{volume}.recovery" if user == "alice" else f"{user}.key"
    return thawed.rtnfs(*command, f"127.0.0.1:/{volume}", *more, user=user, key=key, **options)


def slots_of(thawed, user):
    return json.loads(on(thawed, "crew", "key", "list", more=["--json"], user=user).stdout)


def snapshots_of(thawed):
    """Map the name of each snapshot that a user can see to its part of the manifest."""
    return {key.split()[-1]: key for key in thawed.manifest if key.startswith("past at ")}


def decrypted(thawed, stored, volume, destination, *options):
    assert decrypt(stored, destination, thawed.dir / f"{volume}.recovery", *options) == []
    return destination / "tree"


def run_mirror(thawed, *options):
    command = ["mirror", "127.0.0.1:/past", thawed.dir / "mirror", *options]
    env = {"XDG_STATE_HOME": thawed.dir / "vault"}
    return json_of(*command, "--profile", thawed.dir / "vault.profile", env=env)


def mount_laptop(thawed):
    return mount(thawed, "away", state=thawed.dir / "laptop", keeps_cache=True)


def mount_desk(thawed):
    """It was made through a proxy, so an identity would not know the volume at this port."""
    return thawed.mount("127.0.0.1:/burst", key="burst.recovery", state=thawed.dir / "desk")


def compare_replayed(tree, expected):
    """A directory whose names a spool changes gets the time of the replay."""

    def untimed(facts):
        folders = (path for path, each in facts.items() if stat.S_ISDIR(int(each["mode"], 8)))
        return facts | {path: facts[path] | {"mtime": None} for path in folders}

    assert not differences(untimed(describe_tree(tree)), untimed(expected))


def deliver(mounted):
    wait_until(lambda: not mounted.status()["offline"], 60, "the backlog to be delivered")
    mounted.sync()
    assert not mounted.status()["spooled_operations"]


def test_everything_opens(thawed, scratch):
    manifest, export = thawed.manifest, thawed.server / "export"
    laptop = mount_laptop(thawed)
    assert laptop.status()["offline"] and holds(laptop.status(), manifest["laptop"])
    compare_replayed(laptop / "tree", manifest["away"])
    laptop.unmount()
    thawed.compare_tree(decrypted(thawed, thawed.dir / "mirror", "past", scratch / "m"), "mirror")

    shift = thawed.set_age(60)
    thawed.start(thawed.server)
    log = (thawed.server / "log/nfs.log").read_text()
    assert re.findall(r"recovered (\d+) transactions", log) == [str(manifest["logged"])]
    team = thawed.mount()
    thawed.compare(team, "team")
    assert (team / "tree/reserved").stat().st_blocks == manifest["reserved_blocks"]
    for name, rules in manifest["rules"].items():
        assert holds(json_of("acl", "show", team / name), rules)
    thawed.rtnfs("ledger", "import", TEAM, thawed.dir / "team.ledger")
    thawed.compare(thawed.mount(SMALL, "bob", "bob.key"), "small")
    thawed.compare_tree(mount(thawed, "packed") / "tree", "packed")

    assert holds(slots_of(thawed, "bob"), manifest["crew keys"])
    assert holds(json_of("server", "list-users", thawed.server), manifest["users"])
    on(thawed, "crew", "ledger", "head", more=["--head", manifest["head"]], user="bob")
    rtnfs("join", thawed.dir / "invited.invitation", env=thawed.env)
    assert len(os.listdir(thawed.mount("saved", None) / "many")) == manifest["many"]
    thawed.compare_tree(mount(thawed, "crew", "bob") / "tree/bob", "crew")
    assert listing(thawed.server)["crew"]["quota"] == 3 << 20

    past = mount(thawed, "past")
    thawed.compare_tree(past / "tree", "past")
    for name, part in snapshots_of(thawed).items():
        thawed.compare_tree(past / ".snapshots" / name / "tree", part)
    found = listed(past)
    for each in manifest["snapshots"]:
        times = {key: each[key] and each[key] + shift for key in ("time", "ends", "keep_until")}
        assert holds(found[each["name"]], {"kind": each["kind"], "readable": True} | times)
    assert not run_mirror(thawed)["compared_all"]

    laptop.start()
    deliver(laptop)
    compare_replayed(mount(thawed, "away") / "tree", manifest["away"])
    desk = mount_desk(thawed)
    deliver(desk)
    compare_replayed(desk / "tree", manifest["burst"])
    for name in ("crew", "burst"):
        assert reported(thawed.server, name) == recount(export / name)


@pytest.mark.long
def test_both_readers_agree_with_no_server(thawed, scratch):
    export = thawed.server / "export"
    for stored, volume, part in (
        (export / "packed", "packed", "packed"),
        (export / "past", "past", "past"),
        (thawed.dir / "mirror", "past", "mirror"),
    ):
        thawed.compare_tree(decrypted(thawed, stored, volume, scratch / part), part)
        key = thawed.dir / f"{volume}.recovery"
        second_reader(stored, scratch / f"{part} again", "--passfile", key)
        thawed.compare_tree(scratch / f"{part} again/tree", part)
    for name, part in snapshots_of(thawed).items():
        tree = decrypted(thawed, export / "past", "past", scratch / name, "--snapshot", name)
        thawed.compare_tree(tree, part)
    head = ["--head", thawed.manifest["head"]]
    thawed.compare_tree(
        decrypted(thawed, export / "crew", "crew", scratch / "c", *head) / "bob", "crew"
    )
    second_reader(export / "crew", scratch / "d", "--passfile", thawed.dir / "crew.recovery")
    thawed.compare_tree(scratch / "d/tree/bob", "crew")


@pytest.mark.long
def test_compressed_files_can_be_changed(thawed):
    thawed.start(thawed.server)
    packed = mount(thawed, "packed")
    assert packed.status()["compression"]
    tree, stored = packed / "tree", thawed.server / "export/packed"
    before, kept = count_compressed_runs(stored), {}
    for path in list(tree.iterdir()):
        old = path.read_bytes()
        with path.open("r+b") as file:
            os.pwrite(file.fileno(), b"new", BLOCK)
            file.truncate(len(old) - 5)
        kept[path.name] = old[:BLOCK] + b"new" + old[BLOCK + 3 : -5]
    (tree / "more").write_bytes(b"text " * 50_000)
    packed.remount()
    assert count_compressed_runs(stored) > before
    rtnfs("acl", "set", tree / "runs", "--blocks", "1-1")
    packed.remount()
    assert {name: (tree / name).read_bytes() for name in kept} == kept
    on(thawed, "packed", "verify")


@pytest.mark.long
def test_roles_guests_and_admissions_still_decide(thawed):
    thawed.start(thawed.server)
    people = {name: mount(thawed, "crew", name) for name in ("bob", "carol", "reader", "guest")}
    people["joined"] = thawed.mount("saved", None)
    people["deputy"] = thawed.mount("127.0.0.1:/crew", "deputy", "bob.key")
    found = {
        name: [
            not error_of((each / "tree/bob/file").read_bytes),
            not error_of((each / "tree/open" / name).touch),
            not error_of((each / "tree/bob/file").write_text, name),
            not error_of((each / "tree/bob/private").read_bytes),
        ].count(True)
        for name, each in people.items()
    }
    assert found == {"guest": 1, "reader": 1, "carol": 2, "joined": 3, "bob": 4, "deputy": 4}
    assert error_of((people["carol"] / "tree/carol/file").write_text, "again")
    assert error_of(os.listdir, people["bob"] / "tree/leaver") == "EACCES"
    assert people["guest"].status()["role_until"] > 2**37
    for name in ("ended", "dismissed", "leaver"):
        on(thawed, "crew", "key", "list", user=name, code=7)
    rtnfs("server", "admit", thawed.server, "crew", "deputy", "--withdraw")
    assert not json_of("server", "list-users", thawed.server)["admissions"]
    thawed.rtnfs("key", "list", "127.0.0.1:/crew", user="deputy", key="bob.key", code=7)
    people["deputy"].kill()


@pytest.mark.long
def test_an_admin_takes_up_the_amendments_and_changes_the_rest(thawed):
    thawed.start(thawed.server)
    alice = mount(thawed, "crew")
    for name, who in thawed.manifest["who"].items():
        assert holds(json_of("who", alice / "tree" / name), who)
    after = slots_of(thawed, "alice")
    assert after["epoch"] > thawed.manifest["crew keys"]["epoch"]
    assert not any(slot["awaits_admin"] for slot in after["slots"])
    (alice / "tree/leaver/file").write_text("adopted")
    rtnfs("join", thawed.dir / "joined.invitation", "--name", "again", env=thawed.env, code=7)
    rtnfs("join", thawed.dir / "invited.invitation", "--name", "new", env=thawed.env)
    on(thawed, "crew", "key", "role", more=["ended", "member", "--until", "never"])
    for each in (
        thawed.mount("saved", None),
        thawed.mount("new", None),
        mount(thawed, "crew", "ended"),
    ):
        assert (each / "tree/bob/file").read_text() == "by alice"
    on(thawed, "crew", "key", "remove", more=["bob"])
    on(thawed, "crew", "key", "list", user="guest", code=7)
    rtnfs("adopt", alice, "bob")
    rtnfs("rekey", alice)
    on(thawed, "crew", "verify")


@pytest.mark.long
def test_the_quota_holds_and_the_counts_follow(thawed):
    thawed.start(thawed.server)
    alice, stored = mount(thawed, "crew"), thawed.server / "export/crew"
    assert error_of((alice / "large").write_bytes, bytes(3 << 20)) == "EDQUOT"
    for path in list((alice / "many").iterdir()):
        path.unlink()
    rtnfs("server", "quota", thawed.server, "crew", "none")
    (alice / "large").write_bytes(bytes(3 << 20))
    alice.unmount()
    assert reported(thawed.server, "crew") == recount(stored)


@pytest.mark.long
def test_each_ledger_catches_a_rollback(thawed, new_folder):
    def refused(state):
        mounted = thawed.mount(state=state, may_alarm=True)
        names = [x for x in ("exported", "recent") if error_of((mounted / "tree" / x).read_bytes)]
        mounted.unmount()
        return names

    thawed.start(thawed.server)
    for stored in thawed.manifest["stored"].values():
        run("cp", "-a", thawed.backup / stored, thawed.server / stored)
    elsewhere = new_folder("state")
    imported = on(
        thawed,
        "team",
        "ledger",
        "import",
        more=[thawed.dir / "team.ledger", "--json"],
        state=elsewhere,
    )
    assert json.loads(imported.stdout)["newer"]
    assert "exported" in refused(new_folder("state"))
    assert refused(thawed.state) == ["exported", "recent"]
    on(thawed, "team", "ledger", "accept", more=["--yes"])
    assert refused(thawed.state) == refused(elsewhere) == []


@pytest.mark.long
def test_the_published_segments_are_merged_and_bind_a_new_machine(thawed, new_folder, scratch):
    stored, typed = thawed.server / "export/crew", (thawed.dir / "crew.recovery").read_text()
    root = open_root(keys.unlock((stored / "rtnfs.volume").read_bytes(), typed), stored)
    before, body = Published(root.keys, stored), (root / "many" / "0").body
    run("cp", "-a", body, scratch / "old")
    thawed.start(thawed.server)
    bob = mount(thawed, "crew", "bob")
    for number in range(thawed.manifest["many"]):
        (bob / f"tree/bob/{number}").touch()
    bob.unmount()
    after = Published(root.keys, stored)
    assert before.index.runs[0] not in after.index.runs and after.index.era == before.index.era
    assert all(key in after.entries or each.flags & GONE for key, each in before.entries.items())

    alice = mount(thawed, "crew")
    (alice / "many/0").write_text("changed")
    alice.unmount()
    run("cp", "-a", scratch / "old", body)
    head, state = ["--head", thawed.manifest["head"]], new_folder("state")
    said = on(thawed, "crew", "verify", more=head, state=state, code=6).stdout
    assert said.count("rolled-back: ") == 1


@pytest.mark.long
@pytest.mark.parametrize("age", [60, -10 * YEAR], ids=["now", "with an earlier clock"])
def test_snapshots_keep_their_holds_and_rules_through_changes(thawed, age):
    thawed.set_age(age)
    thawed.start(thawed.server)
    past, carol = mount(thawed, "past"), mount(thawed, "past", "carol")
    schedule = json_of("snapshot", "policy", past)
    assert schedule["schedule"] == thawed.manifest["schedule"]["schedule"] and schedule["ending"]
    theirs = carol / ".snapshots/held/tree"
    errors = [error_of((theirs / name).read_bytes) for name in ("saved over", "shut", "ruled")]
    assert errors == [None, "EACCES", "EACCES"]
    (past / "tree/saved over").chmod(0o600)
    carol.remount()
    assert error_of((theirs / "saved over").read_bytes) == "EACCES", "it has a successor"

    changes = json_of("snapshot", "diff", past, "held", "endless")["changes"]
    assert {each["path"].rpartition("/")[2] for each in changes} >= {"cut", "arrived", "saved over"}
    past.rtnfs("snapshot", "delete", past, "held", code=7)
    past.rtnfs("snapshot", "delete", past, "endless")
    take(past, "new")
    for path in (past / "tree").iterdir():
        path.write_text("changed")
    past.remount()
    for name, part in snapshots_of(thawed).items():
        if name != "endless":
            thawed.compare_tree(past / ".snapshots" / name / "tree", part)
    past.unmount()
    carol.unmount()
    rtnfs("server", "snapshot", "rollback", thawed.server, "past", "held", "--yes")
    on(thawed, "past", "ledger", "accept", more=["--yes"])
    past.start()
    thawed.compare_tree(past / "tree", "past at held")


@pytest.mark.long
def test_years_later_only_the_endless_snapshot_is_left_and_the_mirror_goes_on(thawed, scratch):
    thawed.set_age(10 * YEAR)
    thawed.start(thawed.server)
    past, old = mount(thawed, "past"), {each["name"] for each in thawed.manifest["snapshots"]}
    wait_until(lambda: old & set(listed(past)) == {"endless"}, 60, "the holds to end")
    thawed.compare_tree(past / ".snapshots/endless/tree", "past at endless")
    assert run_mirror(thawed)["compared_all"]
    thawed.compare_tree(decrypted(thawed, thawed.dir / "mirror", "past", scratch / "m"), "past")


@pytest.mark.long
def test_a_mirror_goes_on_from_its_snapshot(thawed, scratch):
    thawed.set_age(DAY)
    thawed.start(thawed.server)
    past = mount(thawed, "past")
    (past / "tree/same").rename(past / "tree/other")
    (past / "tree/arrived").unlink()
    past.sync()
    assert not run_mirror(thawed)["compared_all"]
    tree = decrypted(thawed, thawed.dir / "mirror", "past", scratch / "m")
    assert not differences(describe_tree(tree), describe_tree(past / "tree"))
    assert run_mirror(thawed, "--all")["findings"] == []


@pytest.mark.long
def test_another_server_imports_the_mirror(thawed, new_folder, cleanup):
    server = Server(new_folder("other"), options=())
    cleanup.callback(server.close)
    users = {name: server.add_user(name) for name in ("bob", "alice")}
    rtnfs(
        "server", "import", server.dir, thawed.dir / "mirror", "past", "--same-names", "--writable"
    )
    server.start()
    mounts = {}
    for name, user in users.items():
        arguments = ["--profile", user.profile, "--identity", thawed.dir / f"{name}.key"]
        arguments += ["--volume-id", thawed.manifest["ids"]["past"]]
        mounts[name] = Mount(new_folder("mount"), "127.0.0.1:/past", arguments)
        cleanup.callback(mounts[name].close)
        mounts[name].start()
    alice, bob = mounts["alice"], mounts["bob"]
    thawed.compare_tree(alice / "tree", "mirror")
    assert error_of((bob / "tree/ruled").read_bytes) == "EACCES"
    rtnfs("group", "add", alice, "auditors", "bob")
    (alice / "tree/same").write_text("imported")
    bob.remount()
    assert b"block 1" in (bob / "tree/ruled").read_bytes()
    assert (bob / "tree/same").read_text() == "imported"


@pytest.mark.long
def test_the_laptop_works_on_offline_and_then_delivers(thawed):
    laptop = mount_laptop(thawed)
    tree = laptop / "tree"
    with (tree / "log").open("a") as log:
        log.write("later\n")
    (tree / "made/file").rename(tree / "moved")
    expected = describe_tree(tree)
    laptop.unmount()
    thawed.start(thawed.server)
    laptop.start()
    deliver(laptop)
    compare_replayed(mount(thawed, "away") / "tree", expected)

    assert holds(laptop.status(), thawed.manifest["laptop"])
    (kept,) = (path for path in tree.iterdir() if SUFFIX.search(path.name))
    assert kept.read_text() == "the laptop's\n"
    laptop.rtnfs("status", laptop, "--clear-conflicts")
    laptop.rtnfs("unpin", tree)
    laptop.remount()
    assert holds(laptop.status(), {"conflicts": [], "pins": []})
    hits = laptop.status()["disk_cache"]["hit_bytes"]
    assert (laptop / "cached").read_bytes().hex().startswith(thawed.manifest["cached"])
    assert laptop.status()["disk_cache"]["hit_bytes"] >= hits + 3 * BLOCK
    on(thawed, "away", "verify")


@pytest.mark.long
def test_a_backlog_that_meets_a_moved_server_is_held_until_the_next_mount(thawed):
    laptop = mount_laptop(thawed)
    expected = describe_tree(laptop / "tree")
    thawed.start(thawed.server)
    wait_until(lambda: laptop.status()["held_operations"], 60, "the old handles to be refused")
    laptop.kill()
    laptop.start()
    deliver(laptop)
    compare_replayed(mount(thawed, "away") / "tree", expected)


@pytest.mark.long
def test_a_spool_is_listed_and_saved_with_no_server(thawed, scratch):
    for volume, machine in (("away", "laptop"), ("burst", "desk")):
        options = {"state": thawed.dir / machine}
        more = ["--volume-id", thawed.manifest["ids"][volume]]
        said = on(thawed, volume, "spool", "list", more=[*more, "--json"], **options).stdout
        (spool,) = json.loads(said)["spools"]
        assert not spool["damaged"] and len(spool["items"]) > 10
        on(thawed, volume, "spool", "save", more=[scratch / volume, *more], **options)
        assert (scratch / volume / "tree/made/file").read_text() == "new\n"


@pytest.mark.long
def test_a_logged_batch_is_not_applied_again_after_others_have_written(thawed):
    thawed.start(thawed.server)
    # The server waits for the killed mount, and for long unless a call shows that grace is over.
    mount(thawed, "packed")
    with (mount(thawed, "burst") / "tree/log").open("a") as log:
        log.write("between\n")
    desk = mount_desk(thawed)
    deliver(desk)
    assert (desk / "tree/log").read_text() == "first\nonce\nbetween\nmore\n"
    on(thawed, "burst", "verify")
