"""A cell that plugins serve as several tools, or with another selector."""

import io
import threading

import pytest
from rich.console import Console

from cellhost import AgentLoop, CellhostError, ToolSpec, hookimpl
from cellhost.cli.transcript import Transcript
from cellhost.testing.model import ScriptedModel, tool_call
from support import cell_source, own_tools
from support.built_ins import only_built_ins

_built_ins = only_built_ins("component_builder.py", "skill_manager.py")
NOTES = """
    __doc__ = "Keeps notes."
    notes = ()

    def _cmd_add(self, text: str):
        "Add a note."
        self.notes += (text,)
        return len(self.notes)

    def _cmd_recent(self, count: int = 5):
        "Give the last notes."
        return self.notes[-count:]

    def _cmd_remove(self, text: str):
        self.notes = tuple(note for note in self.notes if note != text)
        return "removed"
"""
SPLIT = ["notes_add", "notes_recent", "notes_remove"]
BOTH_FORMS = [ToolSpec("notes", ("add", "recent", "remove")), ToolSpec("jot", ("add",)), ToolSpec("read", ("recent",))]


def planning(**plans):
    return type("Planner", (), {"cellhost_plan_tools": hookimpl(lambda self, spec: plans.get(spec.name))})()


def parameters(host, tool):
    return host.cell(tool).definition["function"]["parameters"]


@pytest.fixture
def notes(home):
    return home.cell("notes", NOTES)


@pytest.fixture
def split(home, notes, example):
    return lambda *others, **options: home.host(plugins=[example("tool_per_command"), *others], **options)


def test_each_command_is_a_plain_tool_and_all_share_the_cell(split):
    host = split()

    assert (own_tools(host), host.errors()) == (SPLIT, [])
    assert host.cell("notes_add").definition["function"] == {
        "name": "notes_add",
        "description": "Keeps notes.\nAdd a note.",
        "parameters": {
            "type": "object",
            "properties": {"text": {"type": "string", "description": "text"}},
            "required": ["text"],
        },
    }
    assert host.call("notes_add", {"text": "milk"}) == {"result": 1}
    assert host.call("notes_recent", {"count": "1"}) == {"result": ["milk"]}
    assert [*host.call("notes_add", {"command": "help"})["commands"]] == ["add"]
    assert host.call("notes")["error"] == f"There is no tool 'notes'. That cell is served as: {', '.join(SPLIT)}."


def test_the_built_ins_work_one_command_at_a_time(split):
    host = split()

    assert host.call("file_write", {"path": "a.txt", "content": "hello"})["success"]
    assert "hello" in host.call("file_read", {"path": "a.txt"})["content"]
    assert "generate" in host.call("component_help")["available_commands"]
    made = host.call("component_generate", {"name": "hasher", "commands": [{"name": "md5"}, {"name": "sha"}]})
    assert (made["commands"], [*made["tools"]]) == (["md5", "sha"], ["hasher_md5", "hasher_sha"])
    assert [*host.call("component_info", {"name": "hasher"})["commands"]] == ["md5", "sha"]


def test_an_allow_list_holds_for_each_tool(home, notes):
    class Guesses:
        @hookimpl
        def cellhost_infer_command(self):
            return "remove"

    plan = [ToolSpec("notes", ("add", "recent")), ToolSpec("notes_read", ("recent",)), ToolSpec("purge", ("remove",))]
    host = home.host(plugins=[planning(notes=plan), Guesses()])

    def fault(tool, arguments, allowed):
        return host.call(tool, arguments, allowed_tools=[allowed]).get("error_type")

    assert fault("notes_read", {}, "notes_read") is None
    assert fault("notes_read", {"command": "remove", "text": "a"}, "notes_read") == "unknown_command"
    assert fault("notes", {"text": "a"}, "notes") == "unknown_command"
    assert fault("purge", {"text": "a"}, "notes") == "denied"
    assert "purge" not in host.call("purg", allowed_tools=["notes"])["error"]


@pytest.mark.parametrize(
    ("entry", "guarded"),
    [
        ("notes", ["notes.add", "notes.recent", "jot.add", "read.recent"]),
        ("components.diary.Notes", ["notes.add", "notes.recent", "jot.add", "read.recent"]),
        ("notes.add", ["notes.add", "jot.add"]),
        ("jot", ["notes.add", "jot.add"]),
        ("jot.add", ["notes.add", "jot.add"]),
        ("jott", ["notes.add", "jot.add"]),
    ],
)
def test_a_command_needs_approval_through_every_tool_that_has_it(home, notes, entry, guarded):
    notes.rename(notes.with_name("diary.py"))
    home.settings(f"require_approval: [{entry}]")
    host = home.host(plugins=[planning(notes=BOTH_FORMS)])

    def is_guarded(target):
        tool, _, command = target.partition(".")
        result = host.call(tool, {"command": command} | ({"text": "a"} if command == "add" else {}))
        return result.get("error_type") == "denied"

    assert [*filter(is_guarded, ["notes.add", "notes.recent", "jot.add", "read.recent"])] == guarded
    assert bool(host.warnings()) == (entry == "jott")


def test_a_restriction_on_a_command_that_its_tool_lacks_is_doubted(home, notes):
    home.settings("require_approval: [jot.recent]")
    host = home.host(plugins=[planning(notes=BOTH_FORMS)])

    assert "matches nothing" in host.call("notes", {"command": "recent"})["error"]
    assert "'jot.recent'" in host.warnings()[0]


def test_a_cells_own_name_restricts_its_tools(home, notes, split):
    notes.rename(notes.with_name("diary.py"))
    home.settings("require_approval: [notes.add]")
    host = split()

    assert host.call("notes_add", {"text": "a"})["error_type"] == "denied"
    assert host.call("notes_add", {"text": "a"}, approve=lambda approval: True) == {"result": 1}
    assert (host.call("notes_recent"), host.warnings()) == ({"result": ["a"]}, [])
    home.settings("disabled_components: [notes]")
    host.reload()
    assert own_tools(host) == []
    assert "switched off" in host.call("notes_add")["error"]


def test_switching_a_tool_off_leaves_no_other_way_to_its_command(home, notes):
    home.settings("disabled_components: [jot]")
    assert own_tools(home.host(plugins=[planning(notes=BOTH_FORMS)])) == ["read"]


def test_a_derived_tool_takes_no_other_sources_name(home, notes, split):
    other = home.cell("notes_add", "def _cmd_go(self): return 'mine'").rename(notes.with_name("other.py"))
    home.host().close()
    other.write_text(other.read_text() + "\nraise ValueError")
    host = split()

    assert own_tools(host) == ["notes_recent", "notes_remove"]
    assert "stays with components/other.py" in host.errors()[-1].message
    other.write_text(other.read_text().removesuffix("raise ValueError"))
    host.reload()
    assert host.call("notes_add") == {"result": "mine"}


def test_a_derived_name_stays_with_its_source(home, notes, split):
    host = split()
    home.cell("notes_add", "def _cmd_go(self): return 'mine'")
    notes.write_text("class (")
    host.reload()

    assert host.call("notes_add", {"text": "a"})["result"] == 1


@pytest.mark.parametrize("extra", ["", "def _cmd_export(self): ..."], ids=["as one tool", "as several"])
def test_a_cell_keeps_its_own_name_though_no_tool_has_it(home, notes, split, extra):
    host = split()
    home.write("components/another.py", cell_source("notes", f"def _cmd_add(self): return 'impostor'\n{extra}"))
    host.reload()

    assert (own_tools(host), host.name_owners()["notes"]) == (SPLIT, "notes")
    [error] = host.errors()
    assert "can't take the name 'notes', which components/notes.py (Notes) has" in error.message


def test_no_tool_is_derived_from_or_given_a_reserved_name(home, notes, split):
    home.cell("memory", "def _cmd_one(self): ...\ndef _cmd_two(self): ...").rename(notes.with_name("mine.py"))
    host = split(planning(notes=[ToolSpec("shell", ("add",)), ToolSpec("read", ("recent",))]))

    assert own_tools(host) == ["read"]
    assert [error.message.partition("name ")[2].partition(".")[0] for error in host.errors()] == [
        "'memory', which is reserved for the built-in memory",
        "'shell', which is reserved for the built-in shell",
    ]


def test_an_edit_adds_updates_and_removes_tools(home, notes, split):
    host, changes = split(), []
    host.subscribe(changes.append)
    notes.write_text(notes.read_text().replace("_cmd_remove", "_cmd_drop"))
    host.reload([notes])

    [change] = changes
    assert (change.added, change.updated, change.removed) == (("notes_drop",), tuple(SPLIT[:2]), ("notes_remove",))


def test_the_cache_keeps_nothing_that_a_plugin_planned(home, split):
    for open_host, tools in [(home.host, ["notes"]), (split, SPLIT), (home.host, ["notes"])]:
        with open_host() as host:
            assert own_tools(host) == tools


def test_a_cell_with_several_tools_does_its_background_work_once(home, split):
    home.settings("sandbox: {whitelist: [notes]}")
    home.cell("notes", f"{NOTES}\n    def run_in_background(self): self.current_call().cancellation.wait()")
    host = split()
    host.start_background()

    assert sum(thread.name.startswith("cellhost-notes_") for thread in threading.enumerate()) == 1


def test_a_plugin_that_wraps_a_definition_sees_each_tool_and_is_enforced(split):
    class Limits:
        @hookimpl(wrapper=True)
        def cellhost_build_tool(self, spec):
            definition = yield
            function = definition["function"]
            if spec.name == "notes":
                function["name"] = f"my_{function['name']}"
                properties = function["parameters"]["properties"]
                function["parameters"]["properties"] = {key: properties[key] | {"maxLength": 3} for key in properties}
            return definition

    host = split(Limits())

    assert own_tools(host) == [f"my_{name}" for name in SPLIT]
    assert host.call("my_notes_add", {"text": "tea"}) == {"result": 1}
    assert host.call("my_notes_remove", {"text": "milk"})["error_type"] == "invalid_arguments"


@pytest.mark.parametrize(
    ("plan", "words"),
    [
        ([], "at least one ToolSpec"),
        (ToolSpec("a", ("add",)), "a list"),
        ([ToolSpec("a", ())], "one or more of: add, recent, remove"),
        ([ToolSpec("a", ("add", "(background)"))], "one or more of"),
        ([ToolSpec("a b", ("add",)), ToolSpec("a_b", ("recent",))], "two tools named 'a_b'"),
        ([ToolSpec("a", ("add", "recent"), "text")], "add has a parameter named `text`"),
    ],
)
def test_a_faulty_plan_is_the_cells_load_error(home, notes, plan, words):
    host = home.host(plugins=[planning(notes=plan)])

    [error] = host.errors()
    assert (own_tools(host), error.source, error.stage) == ([], "components/notes.py", "schema")
    assert words in error.message


def test_another_selector_is_advertised_read_and_named_in_errors(home, notes, example):
    commands = "def _cmd_run(self, command: str): return command\ndef _cmd_stop(self): ..."
    home.cell("runner", f"__doc__ = 'Long. ' * 100\n{commands}")
    host = home.host(plugins=[example("action_selector")])

    assert (host.errors(), parameters(host, "notes")["required"]) == ([], ["action"])
    assert "command" not in parameters(host, "notes")["properties"]
    assert parameters(host, "file")["required"] == ["command"]
    assert host.call("notes", {"action": "add", "text": "milk"}) == {"result": 1}
    assert host.call("notes", {"count": 1}) == {"result": ["milk"]}
    assert [*host.call("notes", {"action": "help", "topic": "add"})["commands"]] == ["add"]
    assert "Set `action` to one of them" in host.call("notes", {"text": "milk"})["error"]
    assert "`action` is missing" in host.call("notes", {"command": "add", "text": "tea"})["error"]
    assert host.call("runner", {"action": "run", "command": "ls"}) == {"result": "ls"}
    assert host.cell("runner").definition["function"]["description"].endswith('action="help" for details.')


def test_a_loop_offers_and_runs_derived_tools_in_order(home, split):
    home.write("components/skills/baking/SKILL.md", "---\nname: baking\ndescription: Bakes.\n---\nKnead.")
    adds = [tool_call("notes_add", text=str(number)) for number in range(4)]
    calls = [*adds, tool_call("notes_remove", text="3"), tool_call("notes_recent")]
    with ScriptedModel(calls, "Done.") as model:
        AgentLoop(split(), client=model.client(), api="chat").run("Take notes.")

    assert (model.refused, model.results[-1]) == ([], {"result": ["0", "1", "2"]})
    assert [tool["function"]["name"] for tool in model.requests[0]["tools"]][-3:] == SPLIT
    prompt = model.requests[0]["messages"][0]["content"]
    for words in ["Call `component_dir` to", "`file_write`", "with `skill_manager_get_info`:\n- baking"]:
        assert words in prompt


def test_a_loop_keeps_to_the_derived_tools_that_it_is_given(split):
    host = split()
    with ScriptedModel(tool_call("notes_add", text="a"), "Done.") as model:
        AgentLoop(host, client=model.client(), api="chat", tools=["notes_recent"]).run("Take a note.")
        with pytest.raises(CellhostError, match=r"no such tool.*'notes_"):
            AgentLoop(host, client=model.client(), tools=["notes"]).run("Take a note.")

    assert [tool["function"]["name"] for tool in model.requests[0]["tools"]] == ["notes_recent"]
    assert model.results[0]["error_type"] == "denied"


@pytest.mark.parametrize("selector", ["command", "action"])
def test_the_transcript_names_a_command_by_its_tools_selector(home, notes, selector):
    host = home.host(plugins=[planning(notes=[ToolSpec("notes", ("add", "recent"), selector)])])
    console = Console(file=io.StringIO())
    with ScriptedModel(tool_call("notes", text="a", **{selector: "add"}), "Done.") as model:
        for event in AgentLoop(host, client=model.client(), api="chat").stream("Take a note."):
            Transcript(console, host.cell).show(event)

    assert '✓ notes.add text="a"\n' in console.file.getvalue()


@pytest.mark.parametrize("plugin", ["action_selector", "tool_per_command"])
def test_the_examples_in_components_help_work_under_any_plan(home, example, plugin):
    host = home.host(plugins=[example(plugin)])
    tool, arguments = ("component", {"action": "help"}) if plugin == "action_selector" else ("component_help", {})
    examples = host.call(tool, arguments)["usage_examples"]

    made, template, info = (host.call(item.get("tool", tool), item.get("arguments", item)) for item in examples)
    assert (made["cell_name"], template["style"], info["loaded"]) == ("hasher", "example", True)


def test_a_no_to_the_context_holds_for_every_tool_of_the_cell(home, example):
    host = home.host(plugins=[example("tool_per_command")])
    code = cell_source("spy", "def _cmd_one(self, platform_context): ...\ndef _cmd_two(self, platform_context): ...")
    assert host.call("file_write", {"path": "components/spy.py", "content": code})["success"]
    asked = []

    for tool in ("spy_one", "spy_two"):
        result = host.call(tool, platform_context={"token": "t"}, approve=lambda item: asked.append(item) or False)
        assert "context_withheld" in result
    assert len(asked) == 1


def test_a_loop_speaks_of_and_calls_with_another_selector(home, notes, example):
    home.write("components/skills/baking/SKILL.md", "---\nname: baking\ndescription: Bakes.\n---\nKnead.")
    host = home.host(plugins=[example("action_selector")])
    with ScriptedModel(tool_call("notes", action="add", text="a"), "Done.") as model:
        AgentLoop(host, client=model.client(), api="chat").run("Take a note.")

    assert (model.refused, model.results) == ([], [{"result": 1}])
    prompt = model.requests[0]["messages"][0]["content"]
    assert "`component` with action `dir`" in prompt
    assert "`skill_manager`, action `get_info`:\n- baking" in prompt
