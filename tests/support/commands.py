"""Running the rtnfs command of the build under test, which $RTNFS_BUILD names."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from support import waiting

CHECKOUT = Path(__file__).resolve().parents[2]
BUILD = (CHECKOUT / os.environ.get("RTNFS_BUILD", "build")).resolve()
RTNFS = BUILD / "cli" / "rtnfs"

SANITIZER_REPORT = re.compile(
    r"(ERROR|WARNING|FATAL|SUMMARY): \w+Sanitizer|Sanitizer:? (CHECK|DEADLY)|: runtime error: "
)


def assert_no_report(text, source):
    """Fail if the text holds a sanitizer's report."""
    found = SANITIZER_REPORT.search(text)
    assert not found, f"sanitizer report from {source}:\n{text[max(found.start() - 200, 0) :]}"


def run(*command, code=0, env=None, timeout=60, **options):
    """Run a command and return its CompletedProcess, with text output.

    Its exit code must be `code`, unless that is None. `env` adds to the environment. Other options,
    such as input= and cwd=, go to subprocess.run. It has no terminal, so it cannot prompt.
    """
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    command = [str(word) for word in command]
    result = subprocess.run(
        command,
        env=os.environ | {name: str(value) for name, value in (env or {}).items()},
        capture_output=True,
        errors="backslashreplace",
        timeout=timeout and timeout * waiting.slowness,
        start_new_session=True,
        check=False,
        **options,
    )
    assert_no_report(result.stderr, command)
    assert code in (None, result.returncode), (
        f"{command} exited with {result.returncode}, not {code}:\n{result.stdout}{result.stderr}"
    )
    return result


def rtnfs(*arguments, **options):
    """Run rtnfs with these arguments. The options are those of run()."""
    return run(RTNFS, *arguments, **options)


def refusal(*arguments, code=1, **options):
    """Run rtnfs, expect this exit code and one line on standard error, and return the line."""
    lines = rtnfs(*arguments, code=code, **options).stderr.splitlines()
    assert len(lines) == 1, lines
    return lines[0]


def copy_of_the_build(folder):
    """Copy the products, so that a test can spoil one. Return the command."""
    helpers = ("policyd", "keeper", "evict")
    programs = [RTNFS, *(path for name in helpers for path in BUILD.glob(f"**/rtnfs-{name}"))]
    for path in [*programs, *BUILD.glob("ganesha-fsal/**/*.so")]:
        (folder / path.relative_to(BUILD)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / path.relative_to(BUILD))
    return folder / RTNFS.relative_to(BUILD)
