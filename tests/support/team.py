"""People with keys of their own on one volume."""

import errno
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import keys
from support.commands import refusal, rtnfs, run
from support.waiting import wait_until


@dataclass(frozen=True)
class Person:
    """`access` is what a command on the share needs. `secret` is the file with their key."""

    name: str
    secret: Path
    access: list
    public_key: str = ""


class Team:
    """`admin` uses the recovery key of alice's volume, which takes no run of Argon2."""

    def __init__(self, volume, folder):
        self.volume, self.folder, self.share = volume, folder, volume.share
        self.id = re.search(r"Volume id: (\w+)", volume.output)[1]
        self.alice = Person("alice", volume.passfile, volume.access())
        self.admin = Person("@recovery", volume.recovery_file, volume.quick_access())

    def profile(self, user):
        return ["--profile", self.volume.server.users[user].profile]

    def stranger(self, name, user=None):
        """Someone with an identity from age-keygen, and no slot yet."""
        path = self.folder / f"{name}.key"
        run("age-keygen", "-o", path)
        access = [*self.profile(user or name), "--identity", path, "--volume-id", self.id]
        return Person(name, path, access, run("age-keygen", "-y", path).stdout.strip())

    def add(self, name, *options, user=None):
        person = self.stranger(name, user)
        options = [*options, "--user", user] if user else options
        self.key(self.admin, "add", name, "--recipient", person.public_key, *options)
        return person

    def with_passphrase(self, user, text):
        path = self.folder / f"{text}.pass"
        path.write_text(f"{text}\n")
        return Person(user, path, [*self.profile(user), "--passfile", path])

    def key(self, person, command, *arguments, **options):
        return rtnfs("key", command, self.share, *arguments, *person.access, **options)

    def refusal(self, person, command, *arguments, code=1):
        """Give the one line of a command that must leave the record as it is."""
        before = self.stored()
        line = refusal("key", command, self.share, *arguments, *person.access, code=code)
        assert self.stored() == before
        return line

    def listing(self, person=None):
        return json.loads(self.key(person or self.admin, "list", "--json").stdout)

    def slot(self, name):
        return next(slot for slot in self.listing()["slots"] if slot["name"] == name)

    def principal(self, user):
        return self.volume.server.users[user].principal

    def names(self, person=None):
        return {slot["name"] for slot in self.listing(person)["slots"]}

    def stored(self):
        return (self.volume.stored / "rtnfs.volume").read_bytes()

    def keys_of(self, person, stored=None):
        """Open the record with the second implementation."""
        return keys.unlock(stored or self.stored(), person.secret.read_text().rstrip("\n"))


def await_stop(mounted):
    wait_until(lambda: "key slot was removed" in mounted.log())
    wait_until(lambda: mounted.status()["lock_state"] == "locked")
    with pytest.raises(OSError) as caught:
        os.listdir(mounted)
    assert caught.value.errno == errno.EKEYREVOKED
