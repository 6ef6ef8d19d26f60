"""Writes to every store of a home, and prints each write once it is acknowledged: writer.py HOME TAG [ROUNDS]"""

import itertools
import sys
from pathlib import Path

from cellhost import AgentLoop, CellhostError, Host, is_failure
from cellhost.agent import Conversations
from cellhost.settings.editing import edit_settings
from cellhost.testing.model import ScriptedModel

KINDS = ("setting", "memory", "task", "conversation")
FILLER = " filler" * 300


def write(host, agent, kind, name):
    """Says whether the write was acknowledged."""
    try:
        if kind == "setting":
            edit_settings(host.home, lambda editor: editor.set(["cells", "notes", name], FILLER))
        elif kind == "conversation":
            agent.run(name + FILLER, session_id=name)
        elif kind == "memory":
            return not is_failure(host.call("memory", {"command": "store", "title": name, "content": name + FILLER}))
        else:
            task = {"command": "create_interval", "name": name, "minutes": 60, "prompt": FILLER}
            return not is_failure(host.call("scheduler", task, platform_context={"user_id": name}))  # Each has a cap.
    except CellhostError:
        return False
    return True


def stored(host):
    """The names that each store holds."""
    notes = host.call("memory", {"command": "list", "limit": 1000})["entries"]
    tasks = host.call("scheduler", {"command": "list", "limit": 1000})["tasks"]
    conversations = Conversations(host)
    answered = [
        item.session_id for item in conversations.recent(1000) if len(conversations.messages(item.session_id)) == 2
    ]
    names = (
        host.settings.cells.get("notes", {}),
        [note["title"] for note in notes],
        [task["name"] for task in tasks],
        answered,
    )
    return {f"{kind} {name}" for kind, found in zip(KINDS, names, strict=True) for name in found}


def main(home, tag, rounds=None):
    with Host(Path(home), watch=False) as host, ScriptedModel(then="Noted.") as model:
        agent = AgentLoop(host, "scripted", client=model.client())
        for number in range(int(rounds)) if rounds else itertools.count():
            for kind in KINDS:
                name = f"{tag}{number}"
                print(f"{kind} {name}" if write(host, agent, kind, name) else f"refused {kind}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
