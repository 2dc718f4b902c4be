"""Random operations on mounts and on a local directory must give the same results."""

import random

import pytest

from support.filling import note_runs
from support.operations import LocalSide, Side, play
from support.trees import differences, snapshot


@pytest.fixture
def local(scratch):
    (scratch / "local").mkdir()
    return LocalSide(scratch / "local")


@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.long)])
@pytest.mark.compresses
def test_one_mount_matches_a_local_directory(volume, mounted, local, seed, long):
    chance = random.Random(seed)
    for _ in range(20 if long else 2):
        assert play(chance, local, Side(mounted), 1500, lambda: note_runs(volume)) > 300
        mounted.remount(forget=True)
        assert differences(snapshot(mounted, times=False), snapshot(local.root, times=False)) == []


@pytest.mark.tsan
@pytest.mark.parametrize("seed", [3, pytest.param(4, marks=pytest.mark.long)])
@pytest.mark.compresses
def test_two_mounts_taking_turns_match_a_local_directory(volume, mount, local, seed, long):
    chance = random.Random(seed)
    mounts = [mount(volume, options="actimeo=0") for _ in range(2)]
    turns = 2000 if long else 100
    sides = [Side(mounts[turn % 2]) for turn in range(turns)]
    assert (
        sum(play(chance, local, side, 15, lambda: note_runs(volume)) for side in sides) > 2 * turns
    )
    for each in mounts:
        each.remount(forget=True)
        assert differences(snapshot(each, times=False), snapshot(local.root, times=False)) == []
