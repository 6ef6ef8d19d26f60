"""What a user sets, and the one line that says what is wrong with it."""

import os
import socket
import subprocess
import sys
import traceback

import pytest
from anthropic import Anthropic
from providers.base import Fail
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.google import GoogleProvider

from cellhost import AgentLoop, CellhostError, Host
from cellhost.models import ModelError

KEYS = {"anthropic": "ANTHROPIC_API_KEY", "google": "GOOGLE_API_KEY", "bedrock": "AWS_SECRET_ACCESS_KEY"}


def failure(work):
    with pytest.raises(CellhostError) as caught:
        work()
    assert "\n" not in str(caught.value)
    assert "made-up" not in "".join(traceback.format_exception(type(caught.value), caught.value, None))
    return caught.value


def test_the_command_line_takes_the_model_its_address_and_its_fallbacks_from_the_settings(tmp_path, anthropic, gemini):
    options = f"{{max_tokens: 500, fallback_models: ['{gemini.name}']}}"
    settings = f"model: {{api: pydantic-ai, name: '{anthropic.name}', base_url: '{anthropic.url}', options: {options}}}"
    (tmp_path / "settings.yaml").write_text(settings)
    anthropic.add(Fail(529, "Overloaded"))
    gemini.add("From the fallback.")
    command = [sys.executable, "-m", "cellhost", "--home", tmp_path, "run", "Hi"]
    variables = os.environ | {"ANTHROPIC_BASE_URL": gemini.url}
    finished = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    assert (finished.returncode, finished.stdout) == (0, "From the fallback.\n"), finished.stderr
    assert anthropic.requests[0]["max_tokens"] == gemini.requests[0]["generationConfig"]["maxOutputTokens"] == 500


def test_keys_may_be_in_the_home_s_env_file(tmp_path, provider, monkeypatch):
    names = [*KEYS.values(), "AWS_ACCESS_KEY_ID", "AWS_DEFAULT_REGION"]
    (tmp_path / ".env").write_text("".join(f"{name}={os.environ[name]}\n" for name in names))
    for name in names:
        monkeypatch.delenv(name)
    provider.add("Hello.")
    with Host(tmp_path, watch=False) as host:
        assert AgentLoop(host, provider.name, api="pydantic-ai", tools=[]).run("Hi").text == "Hello."


def test_a_given_model_keeps_its_own_settings(loop, anthropic):
    anthropic.add("Hello.")
    loop(client=AnthropicModel("claude-sonnet-5-6", settings={"cache": False, "max_tokens": 70})).run("Hi")
    assert anthropic.requests[0]["max_tokens"] == 70
    assert "cache_control" not in str(anthropic.requests)


def test_a_given_provider_serves_the_named_model(loop, anthropic, gemini, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    anthropic.add("Hello.")
    agent = loop(anthropic.name, client=AnthropicProvider(api_key="made-up-in-code", base_url=anthropic.url))
    assert agent.run("Hi").text == "Hello."
    assert "name the model `anthropic:…`" in str(failure(lambda: agent.run("Hi", model=gemini.name)))


def test_a_run_s_other_model_goes_through_the_given_model_s_provider(loop, anthropic, gemini, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", gemini.url)
    anthropic.add("Hello.")
    agent = loop(client=AnthropicModel("claude-sonnet-5-6", provider=AnthropicProvider(base_url=anthropic.url)))
    assert agent.run("Hi", model="anthropic:claude-haiku-5-5").text == "Hello."
    assert anthropic.requests[0]["model"] == "claude-haiku-5-5"


@pytest.mark.parametrize(
    ("name", "options", "advice"),
    [
        ("claude-sonnet-5-6", {}, "`provider:model`"),
        ("antropic:claude", {}, "no provider 'antropic'"),
        ("groq:llama", {}, 'pip install "pydantic-ai-slim[groq]"'),
        ("anthropic:claude", {"fallback_models": "google:gemini"}, "a list of names"),
        ("anthropic:claude", {"fallback_models": ["gemini"]}, "'gemini' names no provider"),
        ("anthropic:claude", {"reasoning_effort": "low"}, "no model setting `reasoning_effort`"),
        ("anthropic:claude", {"response_format": int}, "output=T"),
    ],
)
def test_a_wrong_name_or_option_is_refused_at_once(loop, name, options, advice):
    assert advice in str(failure(lambda: loop(name, options)))


def test_an_sdk_s_client_is_refused_with_the_right_way(loop, anthropic):
    assert "AnthropicProvider(" in str(failure(lambda: loop(anthropic.name, client=Anthropic())))


def test_the_settings_cannot_set_headers(tmp_path):
    (tmp_path / "settings.yaml").write_text("model: {api: pydantic-ai, options: {extra_headers: {Host: other}}}")
    with Host(tmp_path, watch=False) as host:
        assert "can't set headers" in str(failure(lambda: AgentLoop(host)))


def test_a_missing_key_is_named(loop, provider, monkeypatch):
    monkeypatch.delenv(variable := KEYS[provider.name.partition(":")[0]])
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert variable in str(failure(lambda: loop(provider.name).run("Hi")))


def test_a_missing_region_is_named(loop, servers, monkeypatch):
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    assert "Set AWS_DEFAULT_REGION" in str(failure(lambda: loop(servers["bedrock"].name)))


def test_a_refused_key_is_named_and_not_quoted(loop, provider, stream):
    variable = KEYS[provider.name.partition(":")[0]]
    provider.add(Fail(401, f"Invalid key:\n{os.environ[variable]}"))
    error = failure(lambda: loop(provider.name, stream=stream).run("Hi"))
    assert (error.status, variable in str(error), "Invalid key" in str(error)) == (401, True, True)


def test_a_key_with_a_line_break_is_not_quoted(loop, anthropic, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-first-half\nmade-up-second-half")
    assert "ANTHROPIC_API_KEY" in str(failure(lambda: loop(anthropic.name, {"max_retries": 0}).run("Hi")))


def test_a_key_from_the_program_is_not_quoted(loop, anthropic, gemini):
    key = "AIzamade-up" + "x" * 28
    for server, provider in [(anthropic, AnthropicProvider), (gemini, GoogleProvider)]:
        server.add(Fail(401, f"Invalid key {key}"))
        failure(lambda: loop(server.name, client=provider(api_key=key, base_url=server.url)).run("Hi"))  # noqa: B023


def test_a_403_gives_the_server_s_reason(loop, provider):
    provider.add(Fail(403, "This region is not supported"))
    assert str(failure(lambda: loop(provider.name).run("Hi"))).endswith("403: This region is not supported.")


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("anthropic", Fail(404, "model: claude-sonnet-5-6x")),
        ("gemini", Fail(404, "models/gemini-3.8-flashx is not found for API version v1beta")),
        ("bedrock", Fail(400, "The provided model identifier is invalid.")),
    ],
)
def test_an_unknown_model_gets_a_suggestion(loop, servers, name, line):
    servers[name].add(line)
    error = failure(lambda: loop(servers[name].name + "x").run("Hi"))
    assert isinstance(error, ModelError)
    assert f"'{servers[name].name}'" in str(error).partition("`model.name`")[2]


def test_a_server_that_is_down_is_named(loop, anthropic, monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*unused.getsockname())
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://user:made-up-password@{address}")
        error = failure(lambda: loop(anthropic.name, {"max_retries": 0}).run("Hi"))
    assert f"Can't reach http://{address}" in str(error)
