"""Work on small files by an editor, in a colleague's tree and under a quota."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import product

from bench import projects, recalls, trees
from bench.processes import run
from bench.rig import RTNFS
from bench.session import Measured, Session
from bench.sources import Tree
from bench.systems import EDITOR, LOCALS, Nfs

VOLUME, PERSON = "team", "editor"
QUOTA = "100G"


def beside_the_owner(session: Session, part: str) -> None:
    """The owner's trees come from another client too, so that both meet files new to them."""
    if all(system.name in LOCALS for system in session.systems):
        return
    rig, options = session.rig, session.options
    team = replace(rig.new_volume(VOLUME), name=EDITOR)
    rig.add_editor(team, PERSON)
    run(rig.rtnfs, "server", "quota", rig.server, VOLUME, QUOTA)
    session.systems = [*session.systems, Nfs(rig, team, options.mount_options, PERSON)]
    makers = {each.name: Nfs(rig, each, options.mount_options, first=2) for each in (RTNFS, team)}
    link = session.far(RTNFS.name)
    with ExitStack() as stack:
        stack.callback(os.umask, os.umask(0o022))  # only the role may let the editor write
        tree = Tree(session.folder, options.tree_files, options.tree)
        works: dict[str, Callable[..., Measured]] = {
            "tree": partial(trees.source_tree, tree=tree),
            "project": partial(projects.git_and_make, tree=tree),
            "venv": projects.venv,
            "recall": recalls.first_calls,
        }
        for systems in session.rounds():
            for (suffix, steps), system in product(works.items(), systems):
                table, maker = f"{part}-{suffix}", makers.get(system.name)
                if maker or suffix != "recall":  # gocryptfs has no second client
                    work = partial(steps, session, system, link, table, maker=maker)
                    session.take(system.name, table, work)
