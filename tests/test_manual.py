"""The man pages, as man shows them, and the completion of each shell, as a user types it."""

import os
import pty
import re
import subprocess

import pytest

from support.commands import BUILD, refusal, rtnfs, run

pytestmark = pytest.mark.unsanitized

MADE = BUILD / "packaging"

# What is typed before Tab, and the last word afterwards.
COMPLETIONS = {
    "rtnfs unm": "unmount",
    "rtnfs --ver": "--version",
    "rtnfs server backup-p": "backup-policy",
    "rtnfs server init --pl": "--plain",
    "rtnfs server start se": "served",
    "rtnfs server add-user served se": "se",
    "rtnfs server backup-policy served secr": "secret file",
    "rtnfs key add --passfile secret --rec": "--recipient",
    "rtnfs init --suite aes1": "aes128",
    "rtnfs init --passfile=secr": "--passfile=secret file",
    "rtnfs mount --profile secr": "secret file",
    "rtnfs mount --profile x --foreground nas:/x se": "served",
    "rtnfs mount -o ro,noled": "ro,noledger",
    "rtnfs mount -o port=1,ncon": "port=1,nconnect=",
    "rtnfs verify -o tim": "timeo=",
    "rtnfs verify nas:/ph": "nas:/photos",
    "rtnfs verify nas:/od": "nas:/odd $(touch ran) name",
    "rtnfs bogus se": "se",
}


def shown(page):
    result = run("man", "--warnings", "--local-file", MADE / page, env={"MANWIDTH": 80})
    assert result.stderr == ""
    return " ".join(result.stdout.split())


def helps(*words):
    text = rtnfs(*words, "--help").stdout
    if "\nCommands:\n" not in text:
        yield words, text
        return
    for name in re.findall(r"^  (\S+)", text, re.MULTILINE):
        yield from helps(*words, name)


def test_every_word_of_every_help_is_in_a_page():
    client, server = shown("rtnfs.1"), shown("rtnfs-server.8")
    found = dict(helps())
    assert {("mount",), ("acl", "set"), ("server", "init")} <= found.keys()
    for words, text in found.items():
        bare = re.sub(r"^Usage:| \[OPTIONS\]|\nOptions:|  -h, --help.*", "", text)
        assert " ".join(bare.split()) in (server if words[0] == "server" else client), words


def test_every_mount_option_is_in_its_page():
    listed = rtnfs("mount", "--help").stdout.partition("Mount options")[2]
    names = re.findall(r"([a-z_]+)(?:=\S*)?", " ".join(re.findall(r"\n  (\S.*?)  ", listed)))
    assert "nconnect" in names
    assert set(names) <= set(re.findall(r"\w+", shown("mount.rtnfs.8")))


def test_every_setting_is_in_its_page(make_server):
    server = make_server()
    (server.dir / "server.conf").write_text("bogus = 1\n")
    names = re.split(", | or ", refusal("server", "start", server.dir).partition("; use ")[2])
    assert "lease" in names
    assert set(names) <= set(shown("rtnfs-server.conf.5").split())


@pytest.fixture
def place(scratch, monkeypatch):
    (scratch / "served").mkdir()
    (scratch / "secret file").touch()
    (scratch / "fstab").write_text(
        "nas:/photos /mnt/a rtnfs defaults\n"
        "nas:/phony /mnt/b nfs defaults\n"
        "nas:/odd\\040$(touch\\040ran)\\040name /mnt/c rtnfs defaults\n"
    )
    monkeypatch.setenv("LIBMOUNT_FSTAB", str(scratch / "fstab"))
    monkeypatch.setenv("HOME", str(scratch))
    monkeypatch.setenv("TERM", "dumb")
    monkeypatch.chdir(scratch)
    yield scratch
    assert not (scratch / "ran").exists()


@pytest.mark.parametrize(
    ("shell", "setup"),
    [
        (["bash", "--norc"], ". /usr/share/bash-completion/bash_completion; . $MADE/rtnfs"),
        (["zsh", "-f"], "fpath=($MADE $fpath); autoload compinit; compinit -u -D"),
    ],
    ids=["bash", "zsh"],
)
def test_tab_completes(place, shell, setup):
    lines = [setup, """rtnfs() { printf '%s\\n' "${@: -1}" >>words; }"""]
    lines += [f"{typed}\t" for typed in COMPLETIONS] + ["exit\n"]
    keyboard, terminal = pty.openpty()
    os.write(keyboard, "\n".join(lines).encode())
    screen = b""
    with subprocess.Popen(
        ["setsid", "--ctty", *shell, "-i"],
        env=os.environ | {"MADE": str(MADE)},
        stdin=terminal,
        stdout=terminal,
        stderr=terminal,
    ):
        os.close(terminal)
        with (
            open(keyboard, "rb", buffering=0) as output,
            pytest.raises(OSError, match="Input/output"),
        ):
            while True:
                screen += output.read(4096)
    words = [word.rstrip("/") for word in (place / "words").read_text().splitlines()]
    assert dict(zip(COMPLETIONS, words, strict=True)) == COMPLETIONS, screen


def test_fish_completes(place):
    script = "source $argv[1]; for line in $argv[2..]; echo (complete -C $line | cut -f 1); end"
    result = run("fish", "--no-config", "-c", script, MADE / "rtnfs.fish", *COMPLETIONS)
    assert result.stderr == ""
    offered = dict(zip(COMPLETIONS, result.stdout.splitlines(), strict=True))
    words = {typed: word.rstrip("/") or typed.split()[-1] for typed, word in offered.items()}
    assert words == COMPLETIONS
