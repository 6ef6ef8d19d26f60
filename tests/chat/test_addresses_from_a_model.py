"""In the agent loop, a download goes only to a host that the user chose."""

import pytest

from cellhost import AgentLoop
from cellhost.testing.model import ScriptedModel, tool_call
from support.chat import QQ, Weixin
from support.chat.service import png
from support.web import Site, reply


@pytest.fixture(params=[QQ, Weixin])
def service(request):
    with request.param() as running:
        yield running


@pytest.mark.parametrize(
    ("is_in_prompt", "allowed_hosts", "answer", "outcome"),
    [
        (False, [], False, (1, 0)),
        (False, [], True, (1, 1)),
        (True, [], False, (0, 1)),
        (False, ["127.0.0.1"], False, (0, 1)),
    ],
)
def test_an_address_that_the_model_wrote_needs_a_yes(bot, service, is_in_prompt, allowed_hosts, answer, outcome):
    bot.configure(allowed_hosts=allowed_hosts)
    questions = []
    with Site() as site:
        url = site.serve("/a.png", reply(png())) + "?read=something"
        arguments = (
            {"url": url} if isinstance(service, QQ) else {"full_url": url, "encrypt_query_param": "", "aes_key": ""}
        )
        with ScriptedModel(tool_call(service.cell, command="download", **arguments), "Done.") as model:
            loop = AgentLoop(bot.host, client=model.client(), approve=lambda asked: questions.append(asked) or answer)
            [call] = loop.run(f"Save {url}" if is_in_prompt else "Save it.").calls
        assert (len(questions), site.connections) == outcome
    assert call.result["success"] == bool(outcome[1])
    assert all(f"cells.{service.cell}.allowed_hosts" in question.remedy for question in questions)
