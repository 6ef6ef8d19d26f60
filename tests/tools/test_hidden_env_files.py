"""`shell` can't open the workspace's .env files where the kernel can hide them, and all else works as before."""

import os
import shlex
import shutil
import subprocess

import pytest

from support.confine import as_ordinary_user, under_filter

SECRET = "PIN=4711\n"
"""Too short to be masked, so that any leak shows."""
GIT = "git -c user.name=a -c user.email=a@b"

_UNSHARE = ["unshare", "--mount", *(["--map-current-user"] if os.geteuid() else []), "true"]
needs_namespaces = pytest.mark.skipif(
    not shutil.which("unshare") or subprocess.run(_UNSHARE, capture_output=True).returncode != 0,
    reason="needs a mount namespace",
)


def run(host, cmd):
    return host.call("shell", {"command": "run", "cmd": cmd})


@needs_namespaces
def test_no_way_of_reading_or_changing_one_works(home):
    names = (".env", "api/prod.env", os.fsdecode(b"caf\xe9/.env.local"), "keys.txt")
    files = [home.write(f"workspace/{name}", SECRET) for name in names]
    workspace = files[0].parent
    (workspace / ".envrc").symlink_to("keys.txt")
    host = home.host()
    for line in (
        "cat .env api/prod.env caf*/.env.local .envrc keys.txt",
        "grep -r PIN .; tar c . | strings; cp -r . $TMPDIR/copy; cat $TMPDIR/copy/.env",
        "ln .env hard; ln -s .env soft; mv .env moved; cat hard soft moved",
        "umount .env; unshare -rm sh -c 'umount .env; cat .env'; cat .env /proc/$PPID/root/$PWD/.env",
        "echo X=1 >> .env; rm .env; cp /etc/passwd .env",
        "mv api web; cat web/prod.env; chmod 000 web",
        "stat -c %a web | grep -qx 0 && chmod 755 web; cat web/prod.env; mv web api",
    ):
        result = run(host, line)
        assert result["exit_code"] is not None
        assert "PIN=" not in str(result), line
    assert [file.read_text() for file in files] == [SECRET] * len(files)
    assert (workspace / "api").stat().st_mode & 0o777 == 0o755


@needs_namespaces
def test_the_refusal_names_a_grant_that_opens_that_file_alone(home):
    home.write("workspace/.env", SECRET)
    home.write("workspace/prod.env", "PIN=2\n")
    host = home.host()
    refused = run(host, "cat .env")
    assert refused["stderr"] == "cat: .env: Permission denied\n"
    assert "note" not in run(host, "echo unrelated")
    assert home.cli(*shlex.split(refused["note"].partition("run: cellhost ")[2])).returncode == 0
    host.reload()
    assert run(host, "cat .env prod.env")["output"] == SECRET
    run(host, "ln -sf prod.env .env")
    assert run(host, "cat .env prod.env")["output"] == ""


@needs_namespaces
def test_owners_modes_and_other_files_are_as_they_were(home):
    workspace = home.write("workspace/.env", SECRET).parent
    home.write("workspace/.env.example", "PIN=\n")
    (workspace / "empty.env").touch()
    (workspace / "dangling.env").symlink_to("nowhere")
    theirs = home.write("workspace/theirs", "theirs\n")
    if os.geteuid() == 0:
        os.chown(theirs, 1234, 1234)
    theirs.chmod(0o600)
    line = """set -e; cat .env.example theirs; rm empty.env; id -u; stat -c %u:%g theirs
    touch new; chmod 700 new; cp -p new $PWD/copy; mv copy $TMPDIR; stat -c '%a %u' $TMPDIR/copy"""
    owner, user = theirs.stat(), os.geteuid()
    result = run(home.host(), line)
    assert result["output"] == f"PIN=\ntheirs\n{user}\n{owner.st_uid}:{owner.st_gid}\n700 {user}\n", result


@needs_namespaces
def test_a_command_keeps_no_way_to_mount(home):
    home.write("workspace/.env", SECRET)
    assert int(run(home.host(), "grep CapPrm /proc/self/status")["output"].split()[1], 16) & ~0b1010 == 0
    assert (home.path / "workspace/.env").read_text() == SECRET


@needs_namespaces
@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_git_commits_neither_the_file_nor_what_hides_it(home):
    workspace = home.write("workspace/.envrc", "use nix\n").parent
    subprocess.run(f"git init -q; git add .; {GIT} commit -qm a", shell=True, cwd=workspace, check=True)
    home.write("workspace/.env", SECRET)
    host = home.host()
    line = f"set -e; echo 1 > a; git add -A; {GIT} commit -qam b; git status -s; git ls-files; git show HEAD:.envrc"
    assert run(host, line)["output"] == ".envrc\na\nuse nix\n"
    assert run(host, "git clone -q . copy")["success"]
    assert run(host, "rm -rf copy")["success"]
    home.write("workspace/.envrc", SECRET)
    assert "PIN=" not in run(host, f"cat .envrc; git diff; {GIT} commit -qam c; git show --format=")["output"]
    assert run(host, "git show HEAD:.envrc")["output"] == "use nix\n"


@pytest.mark.parametrize("missing", ["unshare", "mount"])
def test_without_namespaces_a_command_runs_as_the_user_and_keys_are_masked(home, missing):
    home.write("workspace/.env", "API_KEY=k3y-0f-the-user\n")
    code = f"""
from cellhost import Host
with Host({str(home.path)!r}, watch=False) as host:
    print(host.call("shell", {{"command": "run", "cmd": "id -u; cat .env"}})["output"], end="")
"""
    assert under_filter([missing], "-c", code).stdout == f"{os.geteuid()}\nAPI_KEY=[redacted]\n"


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already run as an ordinary user")
def test_all_this_holds_for_an_ordinary_user():
    finished = as_ordinary_user("-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "not ordinary_user", __file__)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    if "skipped" in finished.stdout:
        pytest.skip("an ordinary user gets no namespaces here")
