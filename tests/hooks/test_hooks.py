import inspect
import textwrap

import pytest

from cellhost import CallError, CommandSandbox, Source, hookimpl
from support import cell_source, own_tools

STORE = "def _cmd_get(self, key: str): return 'get'\ndef _cmd_delete(self, key: str): return 'delete'"
EXTRA = cell_source("extra", "def _cmd_go(self): return 'extra'").encode()


class Replaces:
    @hookimpl
    def cellhost_discover(self):
        return [
            Source(name="extra", origin="database", module="components.extra", root="/db", files={"extra.py": EXTRA})
        ]

    @hookimpl
    def cellhost_open_sandbox(self, source, policy):
        class Marked(CommandSandbox):
            def wrap(self, command):
                return ["env", "MARK=replaced", *command]

        return Marked(source, policy)

    @hookimpl
    def cellhost_build_schema(self, spec):
        if spec.name == "store":
            return {"type": "object", "properties": {"key": {"type": "string", "maxLength": 3}}}

    @hookimpl
    def cellhost_build_tool(self, spec):
        if spec.name == "store":
            return {"type": "function", "function": {"name": "store", "description": "replaced"}}

    @hookimpl
    def cellhost_infer_command(self):
        return "get"


class Wraps:
    @hookimpl(wrapper=True)
    def cellhost_discover(self):
        answers = yield
        return [[source for source in answer if source.name != "hidden"] for answer in answers]

    @hookimpl(wrapper=True)
    def cellhost_open_sandbox(self, policy):
        policy.env["MARK"] = "wrapped"
        return (yield)

    @hookimpl(wrapper=True)
    def cellhost_build_schema(self, spec):
        schema = yield
        if spec.name == "store":
            schema["properties"]["key"]["maxLength"] = 3
        return schema

    @hookimpl(wrapper=True)
    def cellhost_build_tool(self):
        definition = yield
        definition["function"]["description"] = "wrapped"
        return definition

    @hookimpl(wrapper=True)
    def cellhost_infer_command(self):
        try:
            return (yield)
        except CallError as error:
            return error.details["candidates"][-1]


OBSERVE = """[
    [name for name in ("extra", "hidden") if name in host.cells()],
    host.call("mark")["result"],
    host.call("store", {"command": "get", "key": "long"}).get("error_type"),
    host.cells()["store"].definition["function"]["description"],
    host.call("store", {"key": "a"}),
    [str(error) for error in host.errors()],
]""".replace("\n", "")


@pytest.mark.parametrize("installed", [False, True], ids=["plugins=", "entry point"])
@pytest.mark.parametrize(
    ("plugin", "sources", "mark"), [(Replaces, ["extra", "hidden"], "replaced"), (Wraps, [], "wrapped")]
)
def test_every_stage_can_be_replaced_or_wrapped(home, request, installed, plugin, sources, mark):
    home.cell("store", STORE)
    home.cell("hidden", "def _cmd_go(self): ...")
    home.cell("mark", "def _cmd_go(self): return os.environ['MARK']", "import os")
    if installed:
        venv = request.getfixturevalue("venv")
        module = f"from cellhost import CallError, CommandSandbox, Source, hookimpl\nEXTRA = {EXTRA!r}"
        module += f"\n{textwrap.dedent(inspect.getsource(plugin))}"
        venv.install("mine", {"mine.py": module}, f"[cellhost]\nmine = mine:{plugin.__name__}")
        observed = venv.host(home)(OBSERVE)
    else:
        observed = eval(OBSERVE, {"host": home.host(plugins=[plugin()])})

    assert observed == [sources, mark, "invalid_arguments", mark, {"result": "get"}, []]


def test_the_call_and_registry_hooks(home):
    seen = []

    class Audit:
        @hookimpl
        def cellhost_before_call(self, call):
            seen.append((call.command, call.arguments, call.session_id))
            if call.command == "delete":
                raise CallError("denied", "Not today.")
            return {"cached": True} if call.arguments["key"] == "cached" else None

        @hookimpl
        def cellhost_after_call(self, result):
            return result | {"audited": True}

        @hookimpl
        def cellhost_registry_changed(self, change):
            seen.append((change.version, "store" in change.added, change.removed))

        @hookimpl
        def cellhost_source_loaded(self, source, errors):
            if source.name == "store":
                seen.append(errors)

        @hookimpl
        def cellhost_close(self):
            seen.append("closed")

    file = home.cell("store", STORE)
    with home.host(plugins=[Audit()]) as host:
        assert host.call("store", {"command": "get", "key": "a"}, session_id="s") == {"result": "get", "audited": True}
        assert host.call("store", {"command": "get", "key": "cached"}) == {"cached": True, "audited": True}
        assert host.call("store", {"command": "delete", "key": "a"})["error"] == "Not today."
        file.unlink()
        host.reload()

    assert seen[:3] == [(), (1, True, ()), ("get", {"key": "a"}, "s")]
    assert seen[-2:] == [(2, False, ("store",)), "closed"]


class Misspelt:
    @hookimpl
    def cellhost_discovr(self): ...


class WrongArgument:
    @hookimpl
    def cellhost_discover(self, setings): ...


class Undecorated:
    def cellhost_discover(self): ...


class Raises:
    @hookimpl
    def cellhost_discover(self):
        raise RuntimeError("boom")


class GivesJunk:
    @hookimpl
    def cellhost_discover(self):
        return ["junk"]


@pytest.mark.parametrize(
    ("plugin", "words"),
    [
        (Misspelt, "Did you mean 'cellhost_discover'?"),
        (WrongArgument, "setings"),
        (Undecorated, "@hookimpl"),
        (Raises, "RuntimeError: boom"),
        (GivesJunk, "Source objects"),
    ],
)
def test_a_broken_plugin_is_named_and_stops_no_other(home, plugin, words):
    home.cell("store", STORE)
    host = home.host(plugins=[plugin(), Replaces()])

    [error] = host.errors()
    assert plugin.__name__ in error.source
    assert words in error.message
    assert host.call("store", {"key": "a"}) == {"result": "get"}


@pytest.mark.parametrize("hook", ["cellhost_build_schema", "cellhost_build_tool", "cellhost_infer_command"])
def test_a_plugin_that_raises_in_a_stage_is_named_and_stops_no_other(home, hook):
    def fail(self):
        raise RuntimeError("boom")

    home.cell("store", "def _cmd_get(self, key: str): return 'get'\ndef _cmd_count(self): ...")
    host = home.host(plugins=[type("Faulty", (), {hook: hookimpl(fail)})()])
    result = host.call("store", {"key": "a"})

    assert "Plugin Faulty failed: RuntimeError: boom" in result["error"]


def test_installed_plugins_load_one_at_a_time_and_can_be_blocked(home, venv):
    good = "from cellhost import hookimpl\n@hookimpl\ndef cellhost_before_call(): return {'from': __name__}"
    files = {"a.py": "import missing", "b.py": good, "c.py": "raise SystemExit"}
    venv.install("kit", files, "[cellhost]\na = a\nb = b\nc = c")
    home.settings("blocked_plugins: c")
    home.cell("store", STORE)
    host = venv.host(home)

    assert host("host.call('store', {'command': 'get', 'key': 'a'})") == {"from": "b"}
    assert host("[str(error) for error in host.errors()]") == [
        "plugin a (kit): ModuleNotFoundError: No module named 'missing' [plugin]"
    ]


class FailingSandbox:
    @hookimpl
    def cellhost_open_sandbox(self):
        raise RuntimeError("no jail today")


class MisspeltSandbox:
    @hookimpl
    def cellhost_open_sandbx(self): ...


class UnstartableSandbox:
    @hookimpl
    def cellhost_open_sandbox(self, source, policy):
        return type("Missing", (CommandSandbox,), {"wrap": lambda self, command: ["no-such-jail"]})(source, policy)


@pytest.mark.parametrize(
    ("plugins", "settings", "words"),
    [
        ([FailingSandbox], "", "Plugin FailingSandbox failed"),
        ([MisspeltSandbox], "", "MisspeltSandbox is broken"),
        ([UnstartableSandbox], "", "no-such-jail"),
        ([], "sandbox: {backend: docker}", "backend 'docker'"),
        ([], "blocked_plugins: fork-server", "backend 'auto'"),
    ],
)
def test_a_sandbox_that_fails_never_falls_back(home, plugins, settings, words):
    home.settings(settings)
    home.cell("store", STORE, "open('ran', 'w')")
    host = home.host(plugins=plugins)

    assert own_tools(host) == []
    assert (host.errors()[-1].stage, list(home.path.rglob("ran"))) == ("sandbox", [])
    assert words in host.errors()[-1].message


def test_each_after_call_hook_gets_the_last_ones_result(home):
    def marked(result, mark):
        return result | {"marks": [*result.get("marks", []), mark]}

    def plain(mark):
        return type(mark, (), {"cellhost_after_call": hookimpl(lambda self, result: marked(result, mark))})

    class ByArgument:
        @hookimpl(wrapper=True)
        def cellhost_after_call(self, result):
            yield
            return marked(result, "argument")

    class ByYield:
        @hookimpl(wrapper=True)
        def cellhost_after_call(self):
            return marked((yield), "yield")

    class OldStyle:
        @hookimpl(hookwrapper=True)
        def cellhost_after_call(self):
            outcome = yield
            outcome.force_result(marked(outcome.get_result(), "old"))

    class Fails:
        @hookimpl
        def cellhost_after_call(self, call):
            assert call.command == "get"

    home.cell("store", STORE)
    host = home.host(plugins=[ByArgument, plain("last"), OldStyle, Fails, plain("first"), ByYield])
    marks = ["first", "last", "argument", "old", "yield"]
    assert host.call("store", {"command": "get", "key": ""}) == {"result": "get", "marks": marks}
    failure = host.call("store", {"command": "delete", "key": ""})
    assert ("result" in failure, failure["marks"]) == (False, marks[1:])
    assert "Plugin Fails failed" in failure["error"]
