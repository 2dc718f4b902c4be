"""Random commands, compared with a plain table of blocks: in the service, and at the guard."""

import itertools
import random
import time
from dataclasses import dataclass, field

import pytest

from support import wire
from support.acl import BLOCK, USERS, identity
from support.transactions import COMMIT, new_name
from support.wire import Status, putfh

pytest_plugins = ["support.acl_fixtures", "support.transaction_fixtures"]

LENGTH = 8
TAIL = LENGTH + 2  # this row stands for itself and every later block
LEVELS = ("none", "read", "write")


@dataclass
class Row:
    owner: str = "alice"
    offer: str | None = None
    acl: dict | None = None  # (who, right) -> until


@dataclass
class Table:
    rows: list = field(default_factory=lambda: [Row() for _ in range(TAIL + 1)])
    members: set = field(default_factory=set)

    def run(self, user, op, blocks, who, right, until):
        """Return whether the command is allowed."""
        rows = self.rows[blocks[0] : blocks[1] + 1] if blocks else self.rows
        if op == "accept":
            offered = [row for row in rows if row.offer == user]
            if not offered or (blocks and len(offered) < len(rows)):
                return False
            for row in offered:
                row.owner, row.offer = user, None
            return True
        if any(row.owner != user for row in (rows if blocks else rows[:LENGTH])):
            return False
        for row in rows:
            if row.owner == user:
                self.change(row, op, who, right, until)
        return True

    @staticmethod
    def change(row, op, who, right, until):
        if op == "give":
            row.offer = None if who == row.owner else who
        elif op == "clear":
            row.acl = None
        elif op != "revoke":
            row.acl = ((row.acl or {}) if op == "grant" else {}) | {(who, right): until}
        elif row.acl:
            ends = [row.acl.pop((who, each)) for each in LEVELS if (who, each) in row.acl]
            if ends and right == "write":
                row.acl[who, "read"] = None if None in ends else max(ends)

    def right(self, user, row, by_mode):
        if row.owner == user:
            return "write"
        if row.acl is None:
            return by_mode
        held = [
            right
            for who, right in row.acl
            if who == user or (who[0] == "@" and user in self.members)
        ]
        return max(held, key=LEVELS.index, default="none")

    def rules(self):
        for row, run in itertools.groupby(enumerate(self.rows), key=lambda pair: pair[1]):
            numbers = [number for number, _ in run]
            if row != Row():
                yield numbers[0], None if numbers[-1] == TAIL else numbers[-1], row


def shown_rules(items, moments):
    def short(name):
        return name and name[0] + name[1:].split("@")[0]

    for item in items:
        acl = item["acl"] and {
            (short(e["who"]), e["right"]): moments[e["until"]] for e in item["acl"]
        }
        row = Row(short(item["owner"]), short(item["offered_to"]), {} if acl == [] else acl)
        yield item["first"], item["last"], row


def at_the_guard(client, node, block):
    read = client.status(putfh(node.body), wire.read(block * BLOCK, BLOCK))
    write = client.status(*node.update(), wire.write(block * BLOCK, bytes(BLOCK)), COMMIT)
    no, yes = Status.ACCESS, Status.OK
    return {(no, no): "none", (yes, no): "read", (yes, yes): "write"}[read, write]


@pytest.mark.parametrize(
    ("seed", "others"), [(1, 0), pytest.param(2, 4, marks=pytest.mark.long), (3, 6)]
)
def test_random_commands(seed, others, connect, top, policy, long):
    chance, table, group = random.Random(seed), Table(), new_name()
    nfs, service = {u: connect(u) for u in USERS}, {u: policy(u) for u in USERS}
    node = nfs["alice"].make_file(top, "x" * LENGTH, mode=0o600 | others)
    by_mode = dict.fromkeys(USERS, {0: "none", 4: "read", 6: "write"}[others]) | {"alice": "write"}
    moments = {time.strftime("%FT%TZ", time.gmtime(s)): s for s in (2**32, 2**33)} | {None: None}
    service["carol"].must("group-create", group=group, members=[])
    file, allowed = identity(node), []

    for _ in range(3000 if long else 150):
        op = chance.choice(["set", "grant", "grant", "revoke", "clear", "give", "accept", "accept"])
        first = chance.randrange(TAIL)
        blocks = chance.choice(
            [None, *([first, min(first + n, TAIL - 1)] for n in (0, 0, 1, 2, 5))]
        )
        user = chance.choice(
            [*USERS, *[table.rows[first].owner] * 4, table.rows[first].offer or "bob"]
        )
        who = chance.choice(USERS if op == "give" else [*USERS, f"@{group}"])
        right, until = chance.choice(LEVELS[1:]), chance.choice(list(moments.values()))
        fields = {"blocks": blocks, "until": until, "who": who, "entries": [[who, right]]}
        reply = service[user].ask(
            op, file=file, length=LENGTH, **{k: v for k, v in fields.items() if v}
        )
        allowed.append((op, table.run(user, op, blocks, who, right, until)))
        assert reply.get("exit") == (None if allowed[-1][1] else 7), reply
        assert list(shown_rules(service[user].items("show", file=file), moments)) == list(
            table.rules()
        )

        if chance.random() < 0.1:
            table.members ^= {user}
            verb = "group-add" if user in table.members else "group-remove"
            service["carol"].must(verb, group=group, members=[user])
        for user in USERS:
            block = chance.choice([min(first, LENGTH - 1), chance.randrange(LENGTH)])
            row = table.rows[block]
            (decision,) = service[user].items("explain", file=file, blocks=[block, block], who=user)
            assert decision["right"] == table.right(user, row, "none")
            assert at_the_guard(nfs[user], node, block) == table.right(user, row, by_mode[user])
    assert {("accept", True), ("accept", False), ("set", True), ("set", False)} <= set(allowed)
