"""rtnfs decrypt on copies that are damaged, or have things planted in them."""

import os
import random
import shutil

import pytest

from support.commands import RTNFS, refusal, run
from support.copies import decrypt, sample_volume, second_reader
from support.stored import BLOCK, HEADER_XATTR, StoredObject, place, stored_root

NOISE = random.Random(1).randbytes(400 * BLOCK - 7)
LONG = "n" * 255
FILES = {
    "bystander": b"unharmed",
    "large": NOISE,
    "small": b"small",
    "small.damaged": b"a name that is taken",
    "spilled": b"spilled",
    f"folder/{LONG}": b"long",
    "folder/inner/leaf": b"leaf",
    **{f"many/{number:0250}": b"%d" % number for number in range(32)},
}


@pytest.fixture(scope="module")
def sample(session_server, scratch_root):
    with sample_volume(session_server, scratch_root) as (volume, mount, _):
        for name, data in FILES.items():
            (mount / name).parent.mkdir(parents=True, exist_ok=True)
            (mount / name).write_bytes(data)
        os.setxattr(mount / "spilled", "user.long", bytes(3500))
    return volume


class Scene:
    """A copy to damage, through its `root`."""

    def __init__(self, volume, scratch):
        self.key, self.out = volume.recovery_file, scratch / "out"
        run("cp", "-a", volume.stored, scratch / "copy")
        self.root = StoredObject(stored_root(volume).keys, scratch / "copy")

    def decrypt(self, *options, code=6):
        """Give the findings, the names that are missing, and the files that have other names."""
        findings = decrypt(self.root.path, self.out, self.key, *options, code=code)
        paths = [path for path in self.out.rglob("*") if not path.is_dir()]
        files = {str(path.relative_to(self.out)): path.read_bytes() for path in paths}
        assert all(files[name] == FILES[name] for name in files.keys() & FILES)
        others = {name: data for name, data in files.items() if name not in FILES}
        return findings, FILES.keys() - files, others


@pytest.fixture
def scene(sample, scratch):
    return Scene(sample, scratch)


def flip(stored, at):
    stored.overwrite(at * BLOCK, bytes([stored.stored(at)[0] ^ 1]))


def decrypt_failing(stored, out, key, path, call, when="", options=()):
    """Give the findings of a run in which a system call on one path fails with EIO."""
    strace = [
        "strace",
        "-o",
        os.devnull,
        f"-P{path}",
        f"--trace={call}",
        f"--inject={call}:error=EIO{when}",
    ]
    # LeakSanitizer cannot work under strace.
    env = {"ASAN_OPTIONS": os.environ["ASAN_OPTIONS"] + ":detect_leaks=0"}
    said = run(*strace, RTNFS, "decrypt", stored, out, "--passfile", key, *options, env=env, code=1)
    assert "damaged" not in said.stdout + said.stderr
    return [line for line in said.stdout.splitlines() if not line.startswith("Wrote ")]


def test_lost_ranges_are_listed_and_the_rest_is_kept_under_another_name(scene, scratch):
    large = scene.root / "large"
    for at in (place(0, 15), place(0, 16), place(0, 40), place(1, 1), place(0, 256)):
        flip(large, at)
    os.truncate(large.body, place(0, 398) * BLOCK + 1)
    for stored in (scene.root / "small", scene.root / "folder" / LONG):
        flip(stored, 0)
    flip(scene.root / "spilled", 1)
    findings, missing, others = scene.decrypt()

    ranges = [(15, 17), (40, 41), (128, 257), (398, 400)]
    ranges = [(first * BLOCK, min(end * BLOCK, len(NOISE))) for first, end in ranges]
    assert set(findings) == {
        *(f"damaged: /large: bytes {first}-{end - 1} are lost" for first, end in ranges),
        "damaged: /small: bytes 0-4 are lost",
        f"damaged: /folder/{LONG}: bytes 0-3 are lost",
        "damaged: /spilled: its list of xattrs and link target fails verification",
    }
    saved = bytearray(NOISE)
    for first, end in ranges:
        saved[first:end] = bytes(end - first)
    assert missing == {"large", "small", "spilled", f"folder/{LONG}"}
    assert others == {
        "large.damaged": saved,
        "small.damaged1": bytes(5),
        "spilled.damaged": b"spilled",
        f"folder/{LONG[:223]}.damaged": bytes(4),
    }
    second_reader(scene.root.path, scratch / "second", "--passfile", scene.key, code=6)


def test_bad_headers(scene):
    victims = [scene.root / "many" / f"{number:0250}" for number in range(6)]
    header = victims[0].header
    length_at = 68 + header[67] + 8
    os.removexattr(victims[0].body, HEADER_XATTR)
    for victim, forged in [
        (victims[1], header[:-1] + bytes([header[-1] ^ 1])),
        (victims[2], header[:length_at] + (2**39).to_bytes(8) + header[length_at + 8 :]),
        (victims[3], header[:4] + b"\0\2" + header[6:]),
        (victims[4], header + bytes(3700 - len(header))),
    ]:
        os.setxattr(victim.body, HEADER_XATTR, forged)
    victims[5].body.unlink()
    findings, missing, others = scene.decrypt()
    assert [line.rsplit(": ", 1)[1] for line in sorted(findings)] == [
        "its header is missing",
        "its header fails verification",
        "its header fails verification",
        "its header has a newer format than this rtnfs can read",
        "its header fails verification",
        "its body is missing",
    ]
    assert (len(missing), others) == (6, {})


def test_swapped_objects_are_rescued_but_never_under_the_wrong_name(scene, scratch):
    one, two = (scene.root / "small").path, (scene.root / "folder").path
    for old, new in [(one, scratch / "held"), (two, one), (scratch / "held", two)]:
        old.rename(new)
    findings, missing, others = scene.decrypt()
    assert "damaged: /small: another object is stored in its place" in findings
    assert missing == {"small", f"folder/{LONG}", "folder/inner/leaf"}
    assert others == {
        f"lost+found.{two.name}": b"small",
        f"lost+found.{one.name}/{LONG}": b"long",
        f"lost+found.{one.name}/inner/leaf": b"leaf",
    }


def test_what_lies_under_a_damaged_directory_is_saved(scene):
    many, folder = scene.root / "many", scene.root / "folder"
    inner, long = (folder / "inner").path.name, (folder / LONG).path.name
    stored_as = {os.fsdecode(name): many.stored_path(name).name for name in many.entries()}
    fullest = max(range(many.blocks), key=lambda index: many.block(index)[1:3])
    flip(many, place(0, fullest))
    folder.body.unlink()
    findings, missing, others = scene.decrypt()
    assert "damaged: /many: some of the names in it are lost" in findings
    assert sum(line.startswith("rescued: ") for line in findings) == len(others)
    assert others.pop(f"folder/lost+found.{inner}/leaf") == b"leaf"
    assert others.pop(f"folder/lost+found.{long}") == b"long"
    lost = [name for name in missing if name.startswith("many/")]
    assert 0 < len(lost) < 32
    assert others == {f"many/lost+found.{stored_as[name[5:]]}": FILES[name] for name in lost}
    arguments = [scene.root.path, scene.out / "more", "--passfile", scene.key, "--path", lost[0]]
    assert "/many is damaged" in refusal("decrypt", *arguments, code=6)


def test_a_root_with_no_header_loses_only_its_own_names(scene):
    os.removexattr(scene.root.body, HEADER_XATTR)
    findings, missing, others = scene.decrypt()
    assert findings[0] == "damaged: /: its header is missing"
    assert missing == set(FILES)
    assert sorted(others.values()) == sorted(FILES.values())


def test_planted_links_and_fifos_are_not_followed(scene, scratch):
    root, moved = scene.root, scratch / "moved"
    small, large, spilled, folder, many = (
        root / name for name in ("small", "large", "spilled", "folder", "many")
    )
    moved.mkdir()
    for stored in (small, folder):
        stored.path.symlink_to(stored.path.rename(moved / stored.path.name))
    large.path.unlink()
    large.path.symlink_to(".")
    for path in (spilled.body, many.body):
        path.unlink()
        os.mkfifo(path)
    (many.path / ("ab" * 16)).symlink_to("..")
    (many.path / "forged\ndamaged: line").touch()
    findings, missing, others = scene.decrypt()
    assert sum("of another type" in line for line in findings) == 6
    assert "ignored: /many: the copy also has forged\\x0adamaged: line there" in findings
    assert set(FILES) - missing == {"bystander", "small.damaged"}
    assert sorted(map(int, others.values())) == list(range(32))
    assert sorted(os.listdir(scratch)) == ["copy", "moved", "out"]


def test_an_object_that_no_intact_directory_lists_is_taken_only_on_request(scene):
    stray = "ab" * 16
    shutil.copy2((scene.root / "small").path, scene.root.path / stray)
    assert scene.decrypt(code=0) == ([f"ignored: /: the copy also has {stray} there"], set(), {})
    shutil.rmtree(scene.out)
    assert scene.decrypt("--strays", code=0)[2] == {f"lost+found.{stray}": b"small"}


def test_what_a_killed_repair_was_holding_is_rescued(scene):
    quarantines = [scene.root.path / ("0" * 32) / (digit * 32) for digit in "ab"]
    held = "1" * 32
    for quarantine, name in zip(quarantines, ("small", "folder"), strict=True):
        quarantine.mkdir(parents=True)
        run("cp", "-a", (scene.root / name).path, quarantine / held)
        (quarantine / ("0" * 32)).touch()
    findings, missing, others = scene.decrypt(code=0)
    assert findings == [
        f"rescued: /lost+found.{held}: an unfinished repair was holding it",
        f"rescued: /lost+found.{held}1: an unfinished repair was holding it",
        "ignored: /: the copy also has 2 damaged originals that a repair has kept",
    ]
    assert (missing, sorted(others.values())) == (set(), [b"leaf", b"long", b"small"])


def test_a_bad_log_in_its_usual_place_is_not_passed_over(sample, make_account):
    account = make_account()
    stored, log = account.home / "export/volume", account.home / "journal/log"
    stored.parent.mkdir()
    log.parent.mkdir(0o700)
    run("cp", "-a", sample.stored, stored)
    run("chown", "-R", account.uid, stored.parent)
    for why, head in [("damaged", b"RTNFSLOG\0\0"), ("later version", b"RTNFSLOG\xff\xff")]:
        log.write_bytes(head)
        (finding,) = decrypt(stored, account.home / why, sample.recovery_file, code=6)
        assert finding.startswith("damaged: /: the last writes may be missing")
        assert why in finding
        assert (account.home / why / "small").read_bytes() == b"small"
    key = account.own_copy(sample.recovery_file)
    said = account.run(account.rtnfs, "decrypt", "export/volume", "out", "--passfile", key, code=7)
    assert said.stdout.startswith("denied: /: the last writes may be missing")
    assert (account.home / "out/small").read_bytes() == b"small"
    findings = decrypt_failing(stored, account.home / "bad", key, log, "read")
    assert findings[0].startswith("unreadable: /: the last writes may be missing")


def test_what_merely_cannot_be_read_is_not_called_damaged(scene, scratch, make_account):
    def failing(name, *failure, options=()):
        shutil.rmtree(scene.out, ignore_errors=True)
        body = (scene.root / name).body
        findings = decrypt_failing(
            scene.root.path, scene.out, scene.key, body, *failure, options=options
        )
        return [
            line.removesuffix(": Input/output error")
            for line in findings
            if "rescued: " not in line
        ]

    assert failing("small", "fgetxattr") == ["unreadable: /small: its header"]
    assert failing("large", "pread64", ":when=3") == [
        f"unreadable: /large: bytes {128 * BLOCK}-{256 * BLOCK - 1}"
    ]
    assert failing("large", "pread64", ":when=2") == [f"unreadable: /large: bytes 0-{BLOCK - 1}"]
    assert (scene.out / "large.partial").read_bytes() == bytes(BLOCK) + NOISE[BLOCK:]
    assert failing("spilled", "pread64", ":when=1") == [
        "unreadable: /spilled: its list of xattrs and link target"
    ]
    assert (scene.out / "spilled.partial").read_bytes() == b"spilled"
    for options in ([], ["--path", "folder/inner"]):
        assert failing("folder", "pread64", options=options) == [
            "unreadable: /folder: some of the names in it"
        ]

    account = make_account()
    run("chown", "-R", account.uid, scene.root.path)
    (scene.root / "folder").body.chmod(0)
    command = ["decrypt", scene.root.path, "out", "--passfile", account.own_copy(scene.key)]
    said = account.run(account.rtnfs, *command, "--path", "folder/inner", code=7)
    assert "/folder cannot be read" in said.stderr


def test_the_log_of_a_crashed_server_completes_its_files(
    private_server, make_volume, mount, scratch
):
    """The export is put back in part, as a power cut leaves it."""
    server = private_server
    volume = make_volume(server=server)
    mounted = mount(volume)
    for name in ("behind", "torn"):
        (mounted / name).write_bytes(NOISE[: 20 * BLOCK])
    old = {name: stored_root(volume) / name for name in ("behind", "torn")}
    bodies = {stored.body: stored.body.read_bytes() for stored in old.values()}
    for name in old:
        with (mounted / name).open("r+b") as file:
            file.write(b"synced")
        os.setxattr(mounted / name, "user.long", bytes(3500))
    mounted.unmount()
    server.kill()
    for body, data in bodies.items():
        body.write_bytes(data)
    os.setxattr(old["behind"].body, HEADER_XATTR, old["behind"].header)

    arguments = [volume.stored, scratch / "first", volume.recovery_file]
    findings = decrypt(*arguments, code=6)
    assert "outdated: /behind: the server's log has a later state" in findings
    assert "damaged: /torn: bytes 0-81919 are lost" in findings
    arguments[1] = scratch / "out"
    assert decrypt(*arguments, "--log", server.store / "journal/log") == []
    for name in old:
        assert (scratch / "out" / name).read_bytes() == b"synced" + NOISE[6 : 20 * BLOCK]
        assert os.getxattr(scratch / "out" / name, "user.long") == bytes(3500)
