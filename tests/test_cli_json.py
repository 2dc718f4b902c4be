"""--json on init, key recovery, identity, decrypt and ledger."""

import json
import os

import pytest

from support.commands import refusal, rtnfs
from support.damage import spoil
from support.stored import stored_root
from support.tampering import copy_volume, remember


def shown(*arguments, **options):
    return json.loads(rtnfs(*arguments, "--json", **options).stdout)


def test_recovery_keys(volume, scratch):
    share, key = f"{volume.share}-json", scratch / "key"
    access = [*volume.access()[:2], "--passfile", key]
    made = shown("init", share, *volume.access())
    key.write_text(made.pop("recovery_key"))
    replaced = shown("key", "recovery", share, *access)
    assert replaced["recovery_key"] != key.read_text()
    key.write_text(replaced.pop("recovery_key"))
    assert made == replaced == {"volume_id": shown("key", "list", share, *access)["volume_id"]}


def test_identities(scratch):
    (first,), (second,) = (shown("identity", "new", scratch / n)["public_keys"] for n in "ab")
    assert rtnfs("identity", "show", scratch / "a").stdout == f"{first}\n"
    (scratch / "both").write_text((scratch / "a").read_text() + (scratch / "b").read_text())
    assert shown("identity", "show", scratch / "both") == {"public_keys": [first, second]}


def test_decrypt(volume, mounted, scratch):
    name = os.fsdecode(b"a\xff")
    (mounted / name).write_bytes(b"x" * 20000)
    mounted.unmount()
    command = ["decrypt", volume.stored, "--passfile", volume.recovery_file]
    whole = shown(*command, scratch / "whole")
    assert whole.pop("volume_id") in volume.output
    assert whole == {"directories": 1, "files": 1, "bytes": 20000, "findings": []}

    spoil(stored_root(volume) / name, 0)
    (finding,) = shown(*command, scratch / "damaged", code=6)["findings"]
    assert "bytes 0-4095" in finding.pop("reason")
    assert finding == {"kind": "damaged", "path": r"/a\xff", "path_hex": "2f61ff"}


@pytest.mark.alarms
def test_ledger(volume, mount, scratch):
    def ledger(verb, mounted, *more, target=volume, **options):
        command = ["ledger", verb, target.share, *more, *volume.quick_access()]
        return shown(*command, env={"XDG_STATE_HOME": mounted.state}, **options)

    def paths(report):
        return [(each["kind"], each["of"], each["path"]) for each in report.pop("differences")]

    ann, ben = mount(volume), mount(volume, options="actimeo=0")
    (ann / "plan").write_text("start")
    backup, put_back = copy_volume(volume), remember(stored_root(volume) / "plan")
    (ann / "plan").write_text("ann's")
    put_back()
    (ben / "plan").write_text("ben's")
    ann.unmount()
    assert "give a FILE" in refusal("ledger", "export", volume.share, "--json", code=2)
    assert ledger("export", ben, scratch / "export") == {"objects": 2}
    report = ledger("import", ann, scratch / "export", code=6)
    assert paths(report) == [("different-history", "object", "/plan")]
    assert report == {"objects": 2, "newer": 0, "published_ledger": None}

    for more, code in ([], 1), (["--yes"], 0):
        report = ledger("accept", ann, *more, target=backup, code=code, input="y\n")
        assert paths(report) == [("went-back", "object", "/plan")]
        assert (report.pop("published_ledger"), report.pop("removed_since")) == ("went-back", [])
        assert report == {"skipped": 0, "missing": 0, "accepted": bool(more)}
    assert ledger("accept", ann, target=backup)["differences"] == []
