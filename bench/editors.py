"""Work on small files by an editor, in a colleague's tree and under a quota."""

import os
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from bench import projects, trees
from bench.processes import run
from bench.rig import RTNFS
from bench.session import Session
from bench.sources import Tree
from bench.systems import EDITOR, Nfs

VOLUME, PERSON = "team", "editor"
QUOTA = "100G"


def beside_the_owner(session: Session, part: str) -> None:
    """The owner's trees come from another client too, so that both meet files new to them."""
    if not session.systems:
        return
    rig, options = session.rig, session.options
    team = replace(rig.new_volume(VOLUME), name=EDITOR)
    rig.add_editor(team, PERSON)
    run(rig.rtnfs, "server", "quota", rig.server, VOLUME, QUOTA)
    session.systems = [*session.systems, Nfs(rig, team, options.mount_options, PERSON)]
    makers = {each.name: Nfs(rig, each, options.mount_options, first=1) for each in (RTNFS, team)}
    link = session.far(RTNFS.name)
    with ExitStack() as stack:
        stack.callback(os.umask, os.umask(0o022))  # only the role may let the editor write
        tree = Tree(session.folder, options.tree_files, options.tree)
        for systems in session.rounds():
            for steps, suffix in ((trees.source_tree, "tree"), (projects.git_and_make, "project")):
                table = f"{part}-{suffix}"  # apart, since each has a warm git status
                for system in systems:
                    work = partial(steps, session, system, link, table, tree, makers[system.name])
                    session.take(system.name, table, work)
