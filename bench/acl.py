"""What block ACLs cost: streaming through a file with rules, and one decision among many."""

import json
import os
import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from bench.options import Options
from bench.processes import BenchError, run
from bench.rig import RTNFS, USER, Rig
from bench.workloads import MIB

BLOCK = 4096
STREAM_RULES = 1000
DECISION_RULES = (100, 100_000)
GUEST = "guest"


@dataclass(frozen=True)
class Result:
    """Every sample: streams in MB/s, and decisions as decision_bench gives them."""

    streams: dict[str, dict[str, list[float]]]
    decisions: dict[int, list[dict[str, float]]]

    def table(self) -> str:
        lines = [f"{'stream':<24}{'MB/s':>10}{'x no rules':>12}"]
        for direction, cases in self.streams.items():
            baseline = median(cases["no rules"])
            for case, speeds in cases.items():
                name, speed = f"{direction}, {case}", median(speeds)
                lines.append(f"{name:<24}{speed:>10.0f}{speed / baseline:>12.3f}")
        lines.append(f"\n{'decision among':<24}{'ns':>10}{'x fewest':>12}{'first, ms':>12}")
        costs = {
            rules: median(s["each_ns"] for s in runs) for rules, runs in self.decisions.items()
        }
        for rules, cost in costs.items():
            first = median(sample["first_ns"] for sample in self.decisions[rules]) / 1e6
            ratio = cost / costs[min(costs)]
            lines.append(f"{f'{rules} rules':<24}{cost:>10.0f}{ratio:>12.3f}{first:>12.1f}")
        return "\n".join(lines)


def _make_rules(rig: Rig, path: Path, acls: list[str | None], width: int) -> dict[str, str]:
    """Give a new file one range for each ACL, and return its identity.

    They go straight into the database, since 100,000 commands would take half an hour.
    """
    path.touch(0o600)
    run(rig.rtnfs, "acl", "set", path)
    with closing(sqlite3.connect(rig.server / "policy/state/rules.db")) as database, database:
        ((file,),) = database.execute("SELECT max(id) FROM files")
        rows = ((file, number * width, acl) for number, acl in enumerate([*acls, None]))
        database.executemany("REPLACE INTO ranges (file, first, acl) VALUES (?, ?, ?)", rows)
        database.execute("UPDATE files SET ranges = ? WHERE id = ?", (len(acls) + 1, file))
    run(rig.rtnfs, "acl", "give", path, "--blocks", "0-0", USER)  # only to tell the guard
    shown = json.loads(run(rig.rtnfs, "acl", "show", path, "--json"))
    if len(shown["rules"]) != len(acls):
        raise BenchError(f"the file has {len(shown['rules'])} rules, not {len(acls)}")
    return dict(shown["file"])


def _grant(principal: str, number: int) -> str:
    """Each has its own expiry, so that no two merge."""
    return json.dumps([[principal, "write", 2**32 + number]], separators=(",", ":"))


def _write(path: Path, size: int, piece: bytes) -> None:
    with open(os.open(path, os.O_WRONLY), "wb", buffering=0) as file:
        for _ in range(size // MIB):
            file.write(piece)
        os.fsync(file.fileno())


def _read(path: Path, size: int, piece: bytes) -> None:
    with path.open("rb", buffering=0) as file:
        if not all(file.read(MIB) == piece for _ in range(size // MIB)):
            raise BenchError("the data does not read back")


def _streams(rig: Rig, guest: str, size: int, runs: int) -> dict[str, dict[str, list[float]]]:
    """The guest may write only within the rules, so the guard compares trees for each update."""
    cases = [("no rules", "free", USER), ("owner", "ruled", USER), ("guest", "ruled", GUEST)]
    speeds: dict[str, dict[str, list[float]]] = {"write": {}, "read": {}}
    width = max(size // BLOCK // STREAM_RULES, 1) + 1
    with rig.mounted(RTNFS) as mount:
        (mount.path / "free").touch()
        _make_rules(
            rig, mount.path / "ruled", [_grant(guest, n) for n in range(STREAM_RULES)], width
        )
    for number in range(runs):
        first = number % len(cases)
        for case, name, user in cases[first:] + cases[:first]:
            piece = os.urandom(MIB)
            for direction, work in (("write", _write), ("read", _read)):
                rig.drop_server_cache(RTNFS)
                with rig.mounted(RTNFS, user) as mount:
                    began = time.perf_counter()
                    work(mount.path / name, size, piece)
                    speed = size / (time.perf_counter() - began) / 1e6
                speeds[direction].setdefault(case, []).append(speed)
            with rig.mounted(RTNFS) as mount:
                os.truncate(mount.path / name, 0)
    return speeds


def _decisions(rig: Rig, guest: str, runs: int) -> dict[int, list[dict[str, float]]]:
    """Every other rule lets the guest in, so that the guard can merge none of them."""
    program = rig.rtnfs.parents[1] / "policy/decision_bench"
    samples: dict[int, list[dict[str, float]]] = {rules: [] for rules in DECISION_RULES}
    files = {}
    with rig.mounted(RTNFS) as mount:
        for rules in DECISION_RULES:
            acls: list[str | None] = ["[]" if n % 2 else _grant(guest, n) for n in range(rules)]
            files[rules] = _make_rules(rig, mount.path / f"{rules}", acls, 1)
    for _ in range(runs):
        for rules, file in files.items():
            identity = (file["volume"], file["object"], file["creator"])
            output = run("env", "-C", rig.server, program, "policy", *identity, guest, rules)
            samples[rules].append(json.loads(output))
            if not 0.45 < samples[rules][-1]["allowed"] < 0.55:
                raise BenchError(f"half of the decisions should allow, but: {output}")
    return samples


def side(rig: Rig, options: Options) -> Result:
    guest, size, runs = rig.add_user(GUEST), options.size, options.runs
    return Result(_streams(rig, guest, size, runs), _decisions(rig, guest, runs))
