"""What a request offers the model: tools, strict schemas and the system prompt."""

import pytest

from cellhost import AgentLoop, CallError, hookimpl
from cellhost.agent.prompt import skills_section
from cellhost.schema.provider_rules import problems
from cellhost.schema.strict import strict_tool
from cellhost.testing.model import tool_call


def functions(request):
    return {tool["function"]["name"]: tool["function"] for tool in request["tools"]}


@pytest.fixture
def crowd(notes):
    topics = {250: "Converts currencies.", 290: "Forecasts the weather.", 295: "翻译文本。"}
    classes = [
        f"class T{number}(BaseCell):\n    {topics.get(number, 'Does a chore.')!r}\n    cell_name = 'tool_{number}'\n"
        f"    def _cmd_go(self): return {number}\n"
        for number in range(300)
    ]
    notes.write("components/crowd.py", "from cellhost import BaseCell\n" + "".join(classes))


def test_past_the_limit_the_model_gets_the_relevant_tools_and_can_find_the_rest(crowd, loop, model):
    searches = [tool_call("find_tools", query=query) for query in ("weather forecast", "翻译", "tool_299")]
    model.add(searches, [tool_call("tool_290"), tool_call("tool_280")], "Done.")
    agent = loop()
    agent.run("Convert 5 dollars into another currency")
    first, second, third = map(functions, model.requests)
    built_in = {name for name, cell in agent.host.cells().items() if cell.source.kind == "builtin"}
    assert len(first) == len(second) == 128
    assert first.keys() >= {
        "tool_250",
        "find_tools",
        *built_in.intersection(tool["function"]["name"] for tool in agent.host.tools()),
    }
    assert "more tools" in first["find_tools"]["description"]
    assert [found["tools"][0]["name"] for found in model.results[:3]] == ["tool_290", "tool_295", "tool_299"]
    assert second.keys() - first.keys() >= {"tool_290", "tool_295", "tool_299"}
    assert model.results[3:] == [{"result": 290}, {"result": 280}]
    assert list(third)[:-1] == [name for name in agent.host.cells() if name in third]


def test_the_finder_pages_through_the_allowed_tools_only(crowd, loop, model):
    allowed = [f"tool_{number}" for number in range(7)]
    model.add([tool_call("find_tools", page=page) for page in (1, 2, 3, 0)], "Done.")
    loop(tools=allowed, max_tools=4).run("What can you do?")
    assert sorted(tool["name"] for found in model.results[:3] for tool in found["tools"]) == allowed
    assert model.results[3]["error_type"] == "invalid_arguments"


def test_a_tool_written_in_a_crowded_run_is_in_the_next_request(crowd, loop, model, notes):
    def write_a_cell(request):
        notes.cell("zebra", "def _cmd_go(self): return 1")
        agent.host.reload()
        return tool_call("notes", command="count")

    model.add(write_a_cell, "Done.")
    agent = loop()
    agent.run("Go")
    assert "zebra" in functions(model.requests[1])


def test_strict_mode(loop, model, notes):
    header = "import dataclasses\nfrom typing import Literal\n@dataclasses.dataclass\nclass Box:\n    size: int = 2"
    body = "def _cmd_go(self, boxes: list[Box], n: int = 5, tone: Literal['a'] = 'a'): return boxes[0].size, n, tone"
    notes.cell("typed", body, header)
    notes.cell("loose", "def _cmd_go(self, meta: dict[str, str], n: int = 5): return n")
    calls = [
        tool_call("typed", boxes=[{"size": None}], n=None, tone=None),
        tool_call("notes", command="count", text=None),
    ]
    model.add(calls, "Done.")
    loop(strict=True).run("Go")
    offered = functions(model.requests[0])
    schema = offered["typed"]["parameters"]
    assert (offered["typed"]["strict"], schema["required"]) == (True, ["boxes", "n", "tone"])
    assert schema["properties"]["n"]["anyOf"] == [{"type": "integer"}, {"type": "null"}]
    assert "default: 5" in schema["properties"]["n"]["description"]
    assert "strict" not in offered["loose"]
    assert model.results == [{"result": [2, 5, "a"]}, {"count": 0}]


def system_prompt(loop, model, **options):
    model.add("Hello.")
    loop(**options).run("Hello")
    return model.requests[-1]["messages"][0]["content"]


def test_the_prompt_teaches_self_extension_only_to_a_model_that_could_use_its_tool(loop, model):
    assert "6. Call the new tool with real input" in system_prompt(loop, model)
    assert "component" not in system_prompt(loop, model, tools=["component", "file"])


def test_the_prompt_names_the_skills_that_the_model_can_read(loop, model, notes):
    notes.write("components/skills/baking/SKILL.md", "---\nname: baking\ndescription: Bakes bread.\n---\nKnead it.")
    prompt = system_prompt(loop, model, system_prompt="Be brief.")
    assert "- baking: Bakes bread." in prompt
    assert "Knead" not in prompt
    assert "baking" not in system_prompt(loop, model, tools=["notes"])


def test_a_plugin_can_keep_the_skills_from_one_user(notes, model):
    class Guard:
        @hookimpl
        def cellhost_before_call(self, call):
            if (call.session_id, call.platform_context) == ("guest", {"role": "guest"}):
                raise CallError("denied", "Not for guests.")

    notes.write("components/skills/baking/SKILL.md", "---\nname: baking\ndescription: Bakes bread.\n---\nKnead it.")
    agent = AgentLoop(notes.host(plugins=[Guard()]), client=model.client())
    for user in ("guest", "owner"):
        model.add("Hello.")
        agent.run("Hello", session_id=user, platform_context={"role": user})
    assert ["baking" in request["messages"][0]["content"] for request in model.requests] == [False, True]


def test_a_thousand_skills_take_bounded_room():
    skills = [{"name": f"skill-{n}", "description": "word " * 200} for n in range(1000)]
    section = skills_section(skills, 1000, 8000, "skill_manager", "`skill_manager`, command `get_info`")
    assert len(section) < 8500
    assert f"There are {1000 - section.count('- skill-')} more" in section


def definition(name="tool", description="", strict=False, **root):
    parameters = {"type": "object", "properties": {}} | root
    function = {"name": name, "description": description, "parameters": parameters, "strict": strict}
    return {"type": "function", "function": function}


@pytest.mark.parametrize(
    ("tool", "problem"),
    [
        (definition("a.b"), "name"),
        (definition("a" * 65), "name"),
        (definition(description="x" * 1025), "1,024"),
        (definition(properties=None), "root"),
        (definition(oneOf=[{}]), "oneOf"),
        (definition(properties={"a": {"anyOf": [{"type": "array", "prefixItems": [{}]}]}}), "items"),
        (definition(properties={"a": {"$ref": "#"}}), "$ref"),
        (definition(strict=True), "additionalProperties"),
        (definition(strict=True, additionalProperties=False, properties={"a": {"type": "null"}}), "required"),
        (definition(strict=True, additionalProperties=False, default={}), "default"),
    ],
)
def test_provider_rules(tool, problem):
    [found] = problems(tool)
    assert problem in found


@pytest.mark.parametrize("others", [True, {"type": "string"}])
def test_a_tool_that_takes_any_name_is_not_made_strict(others):
    tool = definition(additionalProperties=others)
    assert strict_tool(tool) == tool
