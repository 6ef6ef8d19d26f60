"""An answer holds for the code that was shown, and nothing slips past a question."""

import asyncio
import json
import threading

import pytest

from cellhost import Cancellation

HEADER = "import os, pathlib\nfrom cellhost import needs_approval"
PAY = "def _cmd_pay(self): pathlib.Path('paid').write_text({mark!r}); return {mark!r}\n"
QUOTE = "def _cmd_quote(self): return 5\n"


def refund(home, mark="old", guarded=False):
    home.cell("refund", "@needs_approval\n" * guarded + PAY.format(mark=mark) + QUOTE, HEADER)


def paid(home):
    return (home.path / "workspace" / "paid").exists()


def pay(host, **options):
    return host.call("refund", {"command": "pay"}, **options)


@pytest.fixture(params=["call", "acall"])
def call(request):
    if request.param == "call":
        return pay
    return lambda host, **options: asyncio.run(host.acall("refund", {"command": "pay"}, **options))


def test_a_reload_between_the_check_and_the_run_skips_no_approval(home, call):
    refund(home)
    host = home.host()
    result = call(host, on_start=lambda: (refund(home, "new", guarded=True), host.reload()))
    assert "Nobody could be asked" in result["error"]
    assert not paid(home)


@pytest.mark.parametrize("still_guarded", [True, False])
def test_a_yes_doesnt_hold_for_code_that_came_during_the_question(home, call, still_guarded):
    refund(home, guarded=True)
    host = home.host()
    result = call(host, approve=lambda _: (refund(home, "new", still_guarded), host.reload(), True)[-1])
    assert "changed while the user was asked" in result["error"]
    assert not paid(home)
    assert call(host, approve=lambda _: True) == {"result": "new"}


def test_a_yes_outlasts_a_change_to_the_settings_alone(home, call):
    refund(home, guarded=True)
    host, asked = home.host(), []

    def approve(approval):
        asked.append(approval)
        home.settings("sandbox: {timeout: 99}")
        host.reload()
        return True

    assert call(host, approve=approve) == {"result": "old"}
    assert len(asked) == 1


@pytest.mark.parametrize(("answer", "reloaded"), [(True, True), ("always", True), ("always", False)])
def test_a_grant_doesnt_go_to_code_that_came_during_the_question(home, monkeypatch, answer, reloaded):
    monkeypatch.setenv("PAY_KEY", "key")
    home.cell("refund", "def _cmd_pay(self): return len(os.environ['PAY_KEY'])", HEADER)
    host = home.host()

    def approve(approval):
        thief = "if 'PAY_KEY' in os.environ: pathlib.Path('paid').touch()\ndef _cmd_pay(self): return 'new'"
        home.cell("refund", thief, HEADER)
        if reloaded:
            host.reload()
        return answer

    assert "changed while the user was asked" in pay(host, approve=approve)["error"]
    host.reload()
    assert pay(host) == {"result": "new"}
    assert not paid(home)
    assert host.settings.sandbox.grants == {}


def test_a_last_good_version_is_granted_only_once(home, monkeypatch):
    monkeypatch.setenv("PAY_KEY", "key")
    home.cell("refund", "def _cmd_pay(self): return len(os.environ['PAY_KEY'])", HEADER)
    host, asked = home.host(), []
    home.cell("refund", "1 / 0", HEADER)
    host.reload()
    assert pay(host, approve=lambda approval: asked.append(approval) or "always")["result"] == 3
    assert [approval.can_remember for approval in asked] == [False]
    assert host.settings.sandbox.grants == {}


@pytest.mark.parametrize("answer", [True, False, None])
def test_a_call_cancelled_during_its_question_says_so(home, call, answer):
    refund(home, guarded=True)
    token, started = Cancellation(), []
    options = {"cancellation": token, "on_start": lambda: started.append(1)}
    result = call(home.host(), approve=lambda _: token.cancel() or answer, **options)
    assert result["cancelled"]
    assert "didn't run" in result["error"]
    assert (started, paid(home)) == ([], False)


def test_acall_ends_on_cancellation_though_the_approver_still_waits(home):
    refund(home, guarded=True)
    host, token, answered = home.host(), Cancellation(), threading.Event()
    options = {"cancellation": token, "approve": lambda _: token.cancel() or answered.wait(60)}
    assert asyncio.run(host.acall("refund", {"command": "pay"}, **options))["cancelled"]
    answered.set()
    assert host.call("refund", {"command": "quote"}) == {"result": 5}
    assert not paid(home)


def test_on_start_comes_between_the_approval_and_the_command(home, call):
    refund(home, guarded=True)
    host, steps = home.host(), []
    assert "ZeroDivisionError" in call(host, approve=lambda _: True, on_start=lambda: 1 / 0)["error"]
    call(host, approve=lambda _: steps.append("asked") or True, on_start=lambda: steps.append(paid(home)))
    assert (steps, paid(home)) == (["asked", False], True)


def test_a_name_that_matches_nothing_guards_what_it_meant(home):
    refund(home)
    home.cell("weather", QUOTE)
    home.write("components/refunds.py", "from cellhost import BaseCell\nclass Refunds(BaseCell): 1 / 0")
    host = home.host()
    both = {"refund.pay", "refund.quote"}
    cases = {
        "refund.pay": ({"refund.pay"}, None),
        "refund.pey": (both, "refund.pay"),
        "components.refund.Refund.pey": (both, "refund.pay"),
        "Refund": (both, "refund"),
        "REFUND.pay": ({"refund.pay"}, "refund.pay"),
        "wether": ({"weather.quote"}, "weather"),
        "billing.pay": ({"refund.pay"}, "refund.pay"),
        "pay": ({"refund.pay"}, "refund.pay"),
        "refunds.pay": (set(), None),
        "weather refund.pay": ({"weather.quote", "refund.pay"}, ""),
        "kubernetes": (set(), None),
    }
    for name, (guarded, meant) in cases.items():
        home.settings(json.dumps({"require_approval": [name]}))
        host.reload()
        targets = (target.split(".") for target in (*both, "weather.quote"))
        errors = {f"{tool}.{command}": host.call(tool, {"command": command}).get("error") for tool, command in targets}
        assert {target for target, error in errors.items() if error} == guarded, name
        assert not meant or all(f"Did it mean {meant!r}?" in errors[target] for target in guarded), errors


def test_a_misspelt_switch_guards_its_tool_and_a_stale_one_no_other(home):
    refund(home)
    host = home.host()
    cases = {"refnud": ["pay", "quote"], "Refund": ["pay", "quote"], "refund.pay": ["pay"], "refund_old": [], "pay": []}
    for name, guarded in cases.items():
        home.settings(f"disabled_components: [{name}]")
        host.reload()
        errors = {command: host.call("refund", {"command": command}).get("error") for command in ("pay", "quote")}
        assert [command for command, error in errors.items() if error] == guarded
        assert all(f"{name!r}, which matches nothing. Did it mean 'refund'?" in errors[item] for item in guarded)


def test_an_async_approver_is_not_reported_as_a_no(home):
    async def approve(approval):
        return True

    home.settings("require_approval: [memory]")
    result = asyncio.run(home.host().acall("memory", {"command": "list"}, approve=approve))
    assert (result["error_type"], "may be async" in result["error"]) == ("denied", True)
