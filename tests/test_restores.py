"""Accepting a restore: one admin does it for all, and whoever was removed stays out."""

import json
import shutil
import struct

import pytest

from support import keys
from support.bag import Bag
from support.ledgers import index_path, ledger, published, refused_mount
from support.published import MARK, pack
from support.stored import stored_root
from support.tampering import copy_volume, remember
from support.team import Team
from support.trees import error_of
from support.waiting import wait_until

pytest_plugins = ["support.team_fixtures"]


class Story:
    """Carol is removed after a backup. `hers` and `his` have seen that, and are unmounted."""

    def __init__(self, team, mount_share, *carols_options):
        self.team, self.volume, self._mount_share = team, team.volume, mount_share
        self.bob = team.add("bob", "--role", "editor")
        self.carol = team.add("carol", *carols_options)
        self.hers, self.his = self.mount(team.admin), self.mount(self.bob)
        (self.hers / "file").write_text("backed up")
        self.hers.sync()
        self.back_up()
        self.thief = Bag(identities=[self.carol.secret])
        self.thief.harvest(self.backup)
        team.key(team.admin, "remove", "carol", env={"XDG_STATE_HOME": self.hers.state})
        (self.hers / "file").write_text("lost")
        assert (self.his / "file").read_text() == "lost"
        self.hers.unmount()
        self.his.unmount()

    def mount(self, person, **options):
        return self._mount_share(self.team.share, person.access, "actimeo=0", **options)

    def back_up(self):
        self.backup = copy_volume(self.volume).stored

    def accept(self, state, *more, **options):
        return ledger("accept", self.volume, state, "--yes", *more, **options)

    def restore(self):
        server = self.volume.server
        server.stop()
        shutil.rmtree(self.volume.stored)
        self.backup.rename(self.volume.stored)
        server.start()

    def loot(self):
        return self.thief.loot(self.volume.stored)


@pytest.fixture
def story(private_server, make_volume, new_folder, mount_share):
    def make(*options):
        team = Team(make_volume(server=private_server), new_folder("team"))
        return Story(team, mount_share, *options)

    return make


@pytest.mark.parametrize("options", [(), ("--admin",)], ids=["member", "admin"])
def test_an_admins_acceptance_serves_every_machine_and_removes_again(story, options, scratch):
    story = story(*options)
    volume, hers, his = story.volume, story.hers, story.his
    head = ledger("head", volume, hers.state).stdout.strip()
    ledger("export", volume, his.state, scratch / "before", access=story.bob.access)
    story.restore()
    assert "is older than" in refused_mount(volume, his.state, his.path, access=story.bob.access)

    shown = json.loads(ledger("accept", volume, hers.state, "--json", code=1).stdout)
    assert (shown["removed_since"], shown["published_ledger"]) == (["carol"], "went-back")
    assert "Removed 'carol' again" in ledger("accept", volume, hers.state, "--yes").stdout
    assert "carol" not in story.team.names()
    his.start()
    assert (his / "file").read_text() == "backed up"
    (his / "new").write_text("for those who stay")
    hers.start()
    assert (hers / "new").read_text() == "for those who stay"
    assert b"backed up" in story.loot() and b"for those who stay" not in story.loot()
    ledger("head", volume, scratch / "new", "--head", head)
    assert (
        "before a restore"
        in ledger("import", volume, hers.state, scratch / "before", code=6).stderr
    )


@pytest.mark.parametrize("accepts", ["a member", "an admin who never knew"])
def test_nobody_writes_until_an_admin_has_removed_them_again(story, accepts, scratch):
    story = story()
    volume, his = story.volume, story.his
    story.restore()
    if accepts == "a member":
        result = ledger("accept", volume, his.state, "--yes", access=story.bob.access)
        assert "takes no writes" in result.stderr
    else:
        assert ledger("accept", volume, scratch / "unaware").stdout == "Nothing has gone back.\n"
        ledger("accept", volume, scratch / "unaware", "--yes", "--anyway")
    his.start()
    his.sync()
    fresh = story.mount(story.team.admin)
    for each, witness in ((his, "this machine"), (fresh, "bob")):
        assert (each / "file").read_text() == "backed up"
        assert error_of((each / "new").write_text, "secret") == "EROFS"
        assert f"'carol' back, which {witness} has seen" in each.status()["ledger_error"]

    story.team.key(story.team.admin, "remove", "carol", env={"XDG_STATE_HOME": fresh.state})
    for each in (his, fresh):
        wait_until(lambda each=each: each.status()["ledger_error"] is None)
        (each / "new").write_text("secret")
    assert b"secret" not in story.loot()


def test_whoever_came_and_went_after_the_backup_stays_out(story, scratch):
    story = story()
    team, volume, his = story.team, story.volume, story.his
    story.restore()
    story.accept(story.hers.state)
    story.back_up()
    story.thief = Bag(identities=[team.add("dave", "--admin", user="carol").secret])
    story.thief.harvest(volume.stored)
    known = published(volume).index.record.admin_key
    team.key(team.admin, "remove", "dave")
    head = ledger("head", volume, his.state, access=story.bob.access).stdout.strip()
    story.restore()

    assert "takes no writes" in story.accept(his.state, access=story.bob.access).stderr
    his.start()
    assert error_of((his / "new").write_text, "secret") == "EROFS"
    assert "run 'rtnfs ledger accept'" in wait_until(lambda: his.status()["ledger_error"])
    story.accept(scratch / "unaware")
    wait_until(lambda: his.status()["ledger_error"] is None)
    (his / "new").write_text("secret")
    assert b"backed up" in story.loot() and b"secret" not in story.loot()
    assert published(volume).index.record.admin_key != known
    ledger("head", volume, scratch / "new", "--head", head, code=6)
    story.accept(scratch / "unaware", "--anyway")
    ledger("head", volume, scratch / "new", "--head", head)
    (his / "new").write_text("a running mount goes on")


def test_an_admin_who_never_knew_replaces_the_keys_all_the_same(story, scratch):
    story = story()
    story.restore()
    before = published(story.volume).index.record
    story.accept(scratch / "unaware", "--anyway")
    after = published(story.volume).index.record
    assert (after.epoch, after.admins) == (before.epoch + 1, before.admins + 1)


def test_an_acceptance_that_others_would_not_follow_is_refused(story, scratch):
    story = story()
    team, volume, his = story.team, story.volume, story.his
    dave, daves = team.add("dave", "--admin", user="carol"), scratch / "daves"
    story.back_up()
    team.key(dave, "passwd", "--new-identity", scratch / "new", env={"XDG_STATE_HOME": daves})
    ledger("head", volume, his.state, access=story.bob.access)
    story.restore()
    assert "recovery key" in story.accept(daves, access=dave.access, code=7).stderr
    assert "for every machine" in story.accept(daves).stdout
    his.start()


def test_an_admin_who_was_removed_cannot_accept_a_restore(story, scratch):
    story = story("--admin")
    volume, his = story.volume, story.his
    story.restore()
    ledger("accept", volume, scratch / "carols", "--yes", "--anyway", access=story.carol.access)
    assert published(volume).index.era
    assert "(a rollback)" in refused_mount(volume, his.state, his.path, access=story.bob.access)


def test_an_era_that_no_admin_has_signed_voids_nothing(crew, mounted):
    (mounted / "file").touch()
    mounted.unmount()
    index, stranger = published(crew.volume).index, keys.Ed25519PrivateKey.generate()
    index.era_start = index.advance(7, crew.principal("bob")).position
    mark = index.record._replace(admin_key=keys.public_key(stranger))
    statement = struct.pack(">3Q", *[index.era_start] * 3) + pack(MARK, [mark]) + mark.admin_key
    index.era = statement + 2 * stranger.sign(b"rtnfs era\0" + index.volume_id + statement)
    index_path(crew.volume).write_bytes(index.sealed(crew.volume.keys))
    assert "is damaged" in refused_mount(crew.volume, mounted.state, mounted.path)


@pytest.mark.alarms
@pytest.mark.parametrize("is_admin", [True, False])
def test_one_file_is_restored_while_others_have_the_volume_mounted(
    crew, mount_person, scratch, is_admin
):
    volume, bob = crew.volume, crew.add("bob", "--role", "editor")
    running = mount_person(crew.admin)
    (running / "file").write_text("backed up")
    put_back = remember(stored_root(volume) / "file")
    (running / "file").write_text("lost")
    running.sync()
    put_back()
    assert error_of((running / "file").read_text) == "EIO"

    access = (crew.admin if is_admin else bob).access
    shown = ledger("accept", volume, scratch / "new", "--yes", access=access).stdout
    assert shown.splitlines()[0] == "went back: /file"
    if is_admin:
        wait_until(lambda: error_of((running / "file").read_text) is None)
        (running / "file").write_text("backed up")
    else:
        running.remount()
        assert error_of((running / "file").read_text) == "EIO"
    assert (mount_person(bob) / "file").read_text() == "backed up"
