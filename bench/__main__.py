"""Run what the command line asks for, and report on it."""

import importlib
import json
import os
import signal
import sys
import time
from contextlib import AbstractContextManager, ExitStack
from dataclasses import asdict
from pathlib import Path

from bench import hosts, report, scale, systems
from bench.options import Options, parse
from bench.parts import PARTS, disk_needed, warm_up
from bench.processes import STOP_SIGNALS, BenchError, Word, interrupt
from bench.results import Results, this_machine
from bench.rig import Rig, check_space, new_rig
from bench.session import Session
from bench.workloads import MIB


def _rig(options: Options) -> AbstractContextManager[Rig]:
    return new_rig(Path(os.environ["RTNFS_BUILD"], "cli", "rtnfs"), options.dir)


def run_side(options: Options) -> None:
    if options.scale:
        scale.check_space(options.dir, options.scale)
    else:
        check_space(options.dir, 2 * options.size + 256 * MIB)
    with _rig(options) as rig, rig.serving(isolated=options.side != "ceph"):
        if options.scale:
            result = scale.measure(rig, options.scale)
        else:
            result = importlib.import_module(f"bench.{options.side}").side(rig, options)
        print(result.table(), flush=True)
    if options.json:
        options.json.write_text(json.dumps(asdict(result), indent=2) + "\n")


def existing_share(session: Session, share: str) -> systems.System:
    options = session.options

    arguments: list[Word] = ["-o", options.mount_options] if options.mount_options else []
    for name, path in options.access().items():
        arguments += [name, path]
    system = systems.Share(session.rig, share, arguments)
    with system.mounted(session.near) as mount:
        check_space(mount.path, disk_needed(options))
    return system


def installed(options: Options, results: Results) -> list[str]:
    for name in options.systems:
        if remedy := systems.remedy(name, options.conda):
            results.not_run[name] = remedy
            print(f"{name} is not run: {remedy}", file=sys.stderr)
        elif name.removesuffix(systems.CONDA) in systems.PROGRAMS:
            results.versions[name] = systems.version(name, options.conda)
    return [name for name in options.systems if name not in results.not_run]


def measure(options: Options, results: Results) -> None:
    if options.hosts:
        hosts.measure(options, results, options.hosts)
        return
    if not options.share:
        check_space(options.dir, disk_needed(options))
    with _rig(options) as rig, ExitStack() as stack:
        session = Session(rig, options, results, stack)
        if options.share:
            session.systems = [existing_share(session, options.share)]
        else:
            stack.enter_context(rig.serving())
            names = installed(options, results)
            session.systems = systems.start(rig, names, options.mount_options, options.conda, stack)
        warm_up(session)
        everyone = session.systems
        for number, name in enumerate(options.parts, 1):
            print(f"part {number} of {len(options.parts)}: {name}", file=sys.stderr)
            began = time.monotonic()
            session.systems = [s for s in everyone if s.name not in PARTS[name].without]
            PARTS[name].measure(session, name)
            results.part_seconds[name] = round(time.monotonic() - began, 1)


def show(options: Options, results: Results) -> None:
    print(report.render(results, markdown=options.markdown), flush=True)
    if options.plots:
        importlib.import_module("bench.plots").draw(results, options.plots)  # slow to load


def compare(options: Options) -> None:
    results = Results(sys.argv[1:], this_machine())
    try:
        measure(options, results)
        results.complete = True
    finally:
        if options.json and (results.samples or results.complete):
            results.save(options.json)
        if results.samples or results.complete:
            show(options, results)
    if results.failures:
        raise BenchError(f"failures: {len(results.failures)}; the first: {results.failures[0]}")


def main() -> int:
    options = parse(
        {name: part.summary for name, part in PARTS.items()},
        quick=[name for name, part in PARTS.items() if part.quick],
        local=[name for name, part in PARTS.items() if part.private],
        remote=list(hosts.PARTS),
    )
    for number in STOP_SIGNALS:
        signal.signal(number, interrupt)
    try:
        # A bad path should fail now, not after the work.
        if options.json:
            options.json.open("a").close()
        if options.plots:
            options.plots.mkdir(parents=True, exist_ok=True)
        if options.render:
            show(options, Results.load(options.render))
        elif options.side or options.scale:
            run_side(options)
        else:
            compare(options)
    except (BenchError, OSError, KeyboardInterrupt) as error:
        print(f"bench: {str(error) or 'interrupted'}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
