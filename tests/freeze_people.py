"""The volume `crew` of a frozen set: roles, guests, the server's notes and a published ledger."""

import json
import os

from freeze_maker import FAR_OFF, put
from support import keys
from support.commands import rtnfs
from support.frozen import describe_tree, json_of
from support.published import Published
from support.usage import listing

MANY = 260  # more than an index holds, and than a directory has room for in one block


def add_people(maker):
    for name in ("reader", "vault", "leaver", "ended", "deputy", "guest", "dismissed"):
        maker.add_user(name)
    for name in ("reader", "leaver", "ended", "guest", "dismissed"):
        maker.add_identity(name)
    for name in ("joined", "invited"):
        maker.add_user(name)
    maker.add_slot("crew", "bob", "--role", "member", "--may-invite")
    maker.add_slot("crew", "carol", "--role", "contributor")
    maker.add_slot("crew", "reader", "--role", "reader")
    maker.add_slot("crew", "leaver")
    maker.on("crew", "key", "add", more=["vault", "--role", "mirror"])
    maker.add_slot("crew", "ended", "--until", "1972-01-01T00:00Z", env=maker.machine.in_year(1971))
    rtnfs("server", "admit", maker.server.dir, "crew", "deputy", "--as", "bob")
    rtnfs("server", "quota", maker.server.dir, "crew", "3M")


def add_files(maker):
    alice = maker.mount("crew")
    tree = alice / "tree"
    for folder in (tree, alice / "many"):
        folder.mkdir()
    tree.chmod(0o1777)
    for name in ("bob", "carol", "leaver"):
        theirs = maker.mount("crew", name, f"{name}.key", state=maker.work / f"{name}'s machine")
        (theirs / "tree" / name).mkdir(0o700 if name == "leaver" else 0o755)
        put(theirs / "tree" / name / "file", f"by {name}".encode())
        if name == "bob":
            (theirs / "tree/bob/private").touch(0o600)
        theirs.unmount()
    put(tree / "bob/file", b"by alice")
    maker.on("crew", "key", "remove", more=["leaver"])
    rtnfs("adopt", alice, "leaver")
    alice.unmount()
    maker.on("crew", "ledger", "accept", more=["--anyway", "--yes"])
    alice.start()
    for number in range(MANY):
        (alice / f"many/{number}").touch()
    alice.sync()
    put(tree / "late", b"is in the index, and in no segment")
    (tree / "open").mkdir()
    (tree / "open").chmod(0o777)
    names = ("bob/file", "carol/file", "leaver/file")
    maker.manifest["who"] = {name: json_of("who", tree / name) for name in names}
    alice.unmount()


def invite(maker, name, **options):
    path = maker.out / f"{name}.invitation"
    more = [name, "--output", path, "--their-profile", maker.out / f"{name}.profile"]
    maker.on("crew", "invite", more=more, **options)
    return path


def add_amendments(maker):
    """No admin may open the volume afterwards, since that would take them up."""
    # An invitation lapses a week after it is made. This command would also end any earlier one.
    invite(maker, "invited", env=maker.machine.in_year(8000))
    used = invite(maker, "joined")
    as_bob = {"user": "bob", "key": "bob.key"}
    maker.add_slot("crew", "guest", "--role", "reader", "--until", FAR_OFF, **as_bob)
    maker.add_slot("crew", "dismissed", **as_bob)
    maker.on("crew", "key", "remove", more=["dismissed"], **as_bob)
    rtnfs("join", used, "--name", "saved")
    listed = maker.on("crew", "key", "list", more=["--json"], **as_bob)
    maker.manifest["crew keys"] = json.loads(listed)
    maker.manifest["head"] = maker.on("crew", "ledger", "head", **as_bob).strip()
    maker.manifest["users"] = json_of("server", "list-users", maker.server.dir)


def check(maker):
    root = maker.stored("crew")
    record = root.keys.record
    slots = {slot.name: slot for slot in record.slots}
    assert {slot.role for slot in record.slots} == set(keys.ROLES[1:]), "a role is missing"
    assert record.fixed_size > record.signed_size + 64, "no amendments"
    assert slots["guest"].host == "bob" and slots["guest"].until > 2**37, "no guest with an end"
    assert slots["dismissed"].until == 1 and slots["joined"].heir, "no dismissal, or no heir"
    assert not slots["ended"].has_key, "no slot has lapsed"
    assert keys.Invitation((maker.out / "invited.invitation").read_text()).lapses > 2**37
    assert slots["invited"].kind == 4 and not slots["invited"].heir, "no unused invitation"
    assert record.adopters and record.head[0], "no adoption, or no head"
    assert maker.manifest["users"]["admissions"], "no admission"
    assert (maker.work / "config/rtnfs/shares/saved/identity").exists(), "no saved share"
    assert listing(maker.server.dir)["crew"]["quota"], "no quota"
    notes = {name for path in root.path.rglob("*") for name in os.listxattr(path)}
    assert notes >= {f"user.rtnfs.{name}" for name in ("places", "writer", "making", "size")}, notes
    index = Published(root.keys, root.path).index
    assert index.runs and index.entries and index.era, "the published ledger lacks a part"


def make_crew(maker):
    maker.init("crew")
    add_people(maker)
    add_files(maker)
    add_amendments(maker)
    bob = maker.mount("crew", "bob", "bob.key")
    maker.manifest["crew"] = describe_tree(bob / "tree/bob")
    maker.manifest["many"] = MANY
    bob.unmount()
    check(maker)
