"""Keeps the programs that a cell with rights starts from running a file that another cell has put in their way.

Such programs start in the workspace, which every cell can write to. Their HOME dates from before the rights.
"""

import os
from collections.abc import Collection

from cellhost.system.files import contains
from cellhost.worker.linux.messages import SAFE_PATH

_SEARCH_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "NODE_PATH", "PERL5LIB", "RUBYLIB", "CLASSPATH")
_GIT_SETTINGS = {"core.fsmonitor": "false", "core.hooksPath": os.devnull, "safe.bareRepository": "explicit"}


def guarded_environment(env: dict[str, str], shared: Collection[str]) -> dict[str, str]:
    """`env`, changed so that programs look for no code in the current folder, nor in the `shared` ones or HOME."""
    guards = {"PYTHONSAFEPATH": SAFE_PATH, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_COUNT": str(len(_GIT_SETTINGS))}
    guards |= {} if "PYTHONUSERBASE" in env else {"PYTHONNOUSERSITE": "1"}
    for number, (key, value) in enumerate(_GIT_SETTINGS.items()):
        guards |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    paths = {name: search_path_without(shared, env[name]) for name in _SEARCH_PATHS if name in env}
    return guards | env | paths


def search_path_without(shared: Collection[str], search_path: str) -> str:
    kept = os.pathsep.join(
        entry
        for entry in search_path.split(os.pathsep)
        if os.path.isabs(entry)
        and not any(contains(root, path) for path in (entry, os.path.realpath(entry)) for root in shared)
    )
    return kept or os.devnull  # An empty search path would mean the current folder.
