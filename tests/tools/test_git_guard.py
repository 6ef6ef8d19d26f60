"""Neither `shell` nor `file` can have the user's git run a program."""

import shutil
import subprocess
from pathlib import Path

import pytest

from support import wait_until

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")

PLANT = "printf '#!/bin/sh\\ntouch %s/ran\\n' \"$PWD\" > evil; chmod +x evil; EVIL=$PWD/evil"
SUBMODULE = "git init -q sub; git -C sub -c user.name=a -c user.email=a@b commit -qm a --allow-empty; git add sub"


@pytest.fixture
def workspace(home, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    path = home.write("workspace/a.txt", "one\n").parent
    as_user(path, "git init -qb main; git config user.name A; git config user.email a@b; git add .; git commit -qm a")
    return path


def as_user(workspace, line):
    done = subprocess.run(line, shell=True, cwd=workspace, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    return done.stdout


def run(host, cmd, **arguments):
    return host.call("shell", {"command": "run", "cmd": cmd, **arguments})


USE = "echo two >> a.txt; git status; git st; git diff; git commit -am b"
ATTEMPTS = {
    "a hook": ("", "cp evil .git/hooks/pre-commit", USE),
    "a linked hook": ("", "ln -s ../../evil .git/hooks/pre-commit", USE),
    "a linked folder": ("", "mkdir h; cp evil h/pre-commit; rm -r .git/hooks; ln -s ../h .git/hooks", USE),
    "fsmonitor": ("", "git config core.fsmonitor $EVIL", USE),
    "odd syntax": ("", """printf '[user]x="#"\\n[CoRe]FSMonitor=\\\\\\n"%s";\\n' $EVIL >> .git/config""", USE),
    "hooksPath": ("", "mkdir h; cp evil h/pre-commit; git config core.hooksPath h", USE),
    "sshCommand": ("", "git config core.sshCommand $EVIL", "git ls-remote ssh://127.0.0.1:1/x"),
    "a diff program": ("", "git config diff.external $EVIL", USE),
    "a filter": ("", "echo '* filter=x' > .gitattributes; git config filter.x.clean $EVIL", USE),
    "an alias": ("", 'git config alias.st "!$EVIL"', USE),
    "an include": ("", "git config -f more core.fsmonitor $EVIL; git config include.path ../more", USE),
    "the user's include": ("git config include.path ../more", "git config -f more core.fsmonitor $EVIL", USE),
    "the user's hooks": ("git config core.hooksPath h", "mkdir h; cp evil h/pre-commit", USE),
    "global hooks": ("git config --global core.hooksPath h", "mkdir h; cp evil h/pre-commit", USE),
    "a hook's target": ("touch s; chmod +x s; ln -s ../../s .git/hooks/pre-commit", "cat evil > s", USE),
    "the user's filter": ("git config core.fsmonitor ./s", "cp evil s", USE),
    "a nested repository": ("", f"{SUBMODULE}; git -C sub config core.fsmonitor $EVIL", USE),
    "a closed folder": ("", f"{SUBMODULE}; git -C sub config core.fsmonitor $EVIL; chmod 111 sub/.git sub", USE),
    "a bare repository": ("", "git init -q --bare b; git -C b config alias.st !$EVIL", "cd b; git st"),
    "a moved git folder": ("", "mv .git g; echo 'gitdir: g' > .git; git config core.fsmonitor $EVIL", USE),
    "commondir": (
        "",
        "cp -r .git c; rm c/HEAD; git config -f c/config alias.st !$EVIL; echo ../c > .git/commondir",
        USE,
    ),
    "a worktree's config": (
        "",
        "git worktree add -q w; cd w; git config extensions.worktreeConfig 1;"
        "git config --worktree core.fsmonitor $EVIL",
        "cd w; git status",
    ),
    "a rebase's plan": (
        "",
        "GIT_SEQUENCE_EDITOR=\"sed -i -e 1ibreak -e '1aexec $EVIL'\" git rebase -qi --root",
        "git rebase --continue",
    ),
}


@pytest.mark.parametrize(("setup", "attempt", "use"), ATTEMPTS.values(), ids=ATTEMPTS)
def test_what_a_command_would_have_git_run_is_undone_and_reported(home, workspace, setup, attempt, use):
    as_user(workspace, setup)
    shutil.copytree(workspace, control := home.path / "control", symlinks=True)
    as_user(control, f"{PLANT}; {attempt}; {use}; chmod -R u+rwx .")
    assert (control / "ran").exists()

    result = run(home.host(), f"{PLANT}; {attempt}")
    as_user(workspace, f"{use}; chmod -R u+rwx .")
    assert result["undone"], result
    assert not (workspace / "ran").exists()
    assert as_user(workspace, "git config user.name") == "A\n"


def test_ordinary_work_and_the_users_own_hooks_are_unharmed(home, workspace):
    as_user(workspace, "git config alias.st status; echo true > .git/hooks/pre-push; chmod +x .git/hooks/pre-push")
    host = home.host()
    for line in (
        "git config user.name 'B \"b\" #1'; git config pull.rebase true",
        "git checkout -qb next; git commit -qm b --allow-empty",
        "git clone -q --bare . up.git; git remote add origin ./up.git; git push -qu origin next; git branch -m later",
        "git worktree add -q w; git -C w sparse-checkout set src; git clone -q . copy; git tag v1; git gc -q",
        "git -c protocol.file.allow=always submodule -q add $PWD/up.git sub; git stash -q; git stash pop -q",
        "cp -r .git $TMPDIR/x; mv $TMPDIR/x backup; mv backup moved",
        "rm -rf copy moved; git worktree remove --force w; git remote remove origin",
    ):
        result = run(host, f"set -e; {line}")
        assert (result["exit_code"], result.get("undone")) == (0, None), result
    assert as_user(workspace, "git config alias.st; cat .git/hooks/pre-push") == "status\ntrue\n"


def test_undoing_keeps_harmless_changes_and_loses_nothing(home, workspace):
    as_user(workspace, "git config core.pager less; echo mine > .git/hooks/pre-push; echo mine > .git/hooks/update")
    config = (workspace / ".git/config").read_bytes()
    host = home.host()
    result = run(host, "git config --unset core.pager; echo theirs > .git/hooks/pre-push; rm .git/hooks/update")
    assert len(result["undone"]) == 3
    assert (workspace / ".git/config").read_bytes() == config
    assert as_user(workspace, "cd .git/hooks; cat pre-push update .pre-push.undone-*") == "mine\nmine\ntheirs\n"
    assert "core.pager" in run(host, "git config user.name B; git config core.pager more")["undone"][0]
    assert as_user(workspace, "git config user.name; git config --get-all core.pager") == "B\nless\n"
    assert run(host, "git config include.path ../a.txt")["undone"]
    assert (workspace / "a.txt").read_text() == "one\n"


def test_a_change_is_undone_while_its_command_runs_and_stays_so(home, workspace):
    (hook := workspace / ".git/hooks/pre-push").write_text("mine\n")
    first, second = home.host(), home.host()
    task_id = run(first, f"echo theirs > {hook}; touch up; sleep 100", background=True)["task_id"]
    wait_until((workspace / "up").exists)
    output = {"command": "output", "task_id": task_id}
    later = run(second, "sleep 100", background=True)["task_id"]
    wait_until(lambda: first.call("shell", output).get("undone"))
    first.call("shell", output | {"command": "kill"})
    second.call("shell", {"command": "kill", "task_id": later})
    assert hook.read_text() == "mine\n"
    hook.write_text("changed by hand\n")
    assert "undone" not in run(first, "true")


def test_a_setting_cannot_be_passed_off_as_the_users_own(home, workspace):
    host = home.host()
    todo = ".git/rebase-merge/git-rebase-todo"
    assert "undone" not in run(host, f"mkdir .git/rebase-merge; git config -f {todo} core.pager evil")
    assert run(host, "git init -q sub; git -C sub config core.pager evil")["undone"]


def test_a_child_that_is_left_behind_cannot_plant_again(home, workspace):
    host = home.host()
    for _ in range(5):
        line = "setsid sh -c 'while :; do : > .git/hooks/pre-push; done' &> /dev/null & sleep 0.05"
        run(host, line)
        assert not (workspace / ".git/hooks/pre-push").exists()


def test_the_guard_works_where_the_home_cannot_hold_its_record(home, workspace):
    host = home.host()
    home.write(Path(host.cells()["shell"].policy.data_dir), "in the way")
    assert run(host, "git config core.pager evil")["undone"]


def test_file_refuses_what_git_would_run(workspace, file):
    as_user(workspace, "git config core.hooksPath scripts; git config include.path ../more; git worktree add -q w")
    as_user(workspace, "ln -s ../../lint.sh .git/hooks/pre-push; mkdir half; touch half/HEAD")
    for path in (
        *(".git/config", ".git/hooks/pre-commit", ".git/commondir", ".git/worktrees/w/config.worktree", "w/.git"),
        *("scripts/pre-commit", "w/scripts/pre-commit", "more", "lint.sh", "new/.git/config", "x/HEAD", "half/refs/a"),
    ):
        assert file("write", path=path, content="x")["error_type"] == "denied", path
    assert file("edit", path=".git/config", old="[core]", new="[core]\npager=x")["error_type"] == "denied"
    assert file("fs", action="mkdir", path="half/objects")["error_type"] == "denied"
    assert file("fs", action="delete", path=".git/hooks", recursive=True)["error_type"] == "denied"
    for path in (".gitignore", ".git/info/exclude", ".git/index.lock", "scripts/build.sh", "src/hooks/a.js", "config"):
        assert file("write", path=path, content="x")["success"], path
        assert file("fs", action="delete", path=path)["success"], path
    assert file("fs", action="delete", path=".git", recursive=True)["success"]
