"""What no built-in tool does in a workspace on the model's word alone."""

import os
from pathlib import Path

from cellhost import Approval, Call, CallError, printable

from ._workspace import git
from ._workspace.env_files import is_env_file


def ask_before_env_file(call: Call, named: str, real: Path, verb: str) -> None:
    """`named` is the path as it was given, since a .env may be a link to a file of any name."""
    if (is_env_file(real.name) or is_env_file(os.path.basename(named))) and real.is_file():
        question = f"Let the model {verb} {printable(str(real))}, which may hold keys?"
        remedy = "The user can approve it in `cellhost chat`, or copy what is needed to a file of another name."
        call.require_approval(Approval(kind="read", question=question, remedy=remedy))


def refuse_git_control(target: Path, *, is_removal: bool = False) -> None:
    """Git would act on such a change with the user's rights, at their next command."""
    if _controls_git(target, is_removal):
        raise CallError(
            "denied",
            f"{target} decides which programs git runs outside the sandbox, so this tool can't change it. "
            "For ordinary settings, run `git config` in `shell`. For the rest, ask the user to make the change.",
        )


def _controls_git(target: Path, is_removal: bool) -> bool:
    if is_removal and target.name == ".git":
        return False
    for step in (target, *target.parents[:-1]):
        has_head = os.path.lexists(step.parent / "HEAD")
        if not is_removal and _could_make_repository(step, has_head):
            return True
        repositories = [*filter(os.path.lexists, [step.parent / ".git"]), *[step.parent] * has_head]
        for path, role in (found for repository in repositories for found in git.control_paths(str(repository))):
            if _removes(target, path, role) if is_removal else _writes(target, path, role):
                return True
    return False


def _could_make_repository(path: Path, has_head: bool) -> bool:
    """Its config and hooks could have been written before, as ordinary files."""
    name = path.name.lower()
    return (name == ".git" or path.name == "HEAD" or (has_head and name in git.MARKERS)) and not os.path.lexists(path)


def _writes(target: Path, path: str, role: git.Role) -> bool:
    if role == "hooks":
        return Path(path) in target.parents and git.is_hook(path, str(target))
    return path.lower() == str(target).lower()


def _removes(target: Path, path: str, role: git.Role) -> bool:
    return role != "hooks" and Path(path).is_relative_to(target) and os.path.lexists(path)
