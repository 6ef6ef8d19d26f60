import base64
import html
import json
from pathlib import Path
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cellhost import AgentLoop, Grant
from cellhost.records.secrets import HIDDEN, Secrets
from cellhost.settings.reading import parse
from cellhost.settings.secrets import secrets_in, secrets_of
from cellhost.testing.model import ScriptedModel, tool_call
from support import wait_until

KEY = "sk-9fK2/xQ7+mZ4pL8w"
SPELLINGS = [
    str,
    lambda text: quote(text, safe=""),
    quote_plus,
    lambda text: quote(quote(text, safe=""), safe=""),
    lambda text: json.dumps(text)[1:-1].replace("/", r"\/"),
    lambda text: json.dumps(json.dumps(text)[1:-1])[1:-1],
    lambda text: repr(text.encode())[2:-1],
    html.escape,
]


@given(st.text("aZ9 /+=&?%\"'\\\n\té天😀<", min_size=1, max_size=8), st.sampled_from(SPELLINGS))
def test_a_secret_is_masked_however_it_is_spelled(middle, spell):
    secret = f"k3y{middle}end"
    assert Secrets(secret).mask({"error": [f"see {spell(secret)}."]}) == {"error": [f"see {HIDDEN}."]}


@pytest.mark.parametrize(
    ("secret", "given", "masked"),
    [
        ("s3cr", "bad s3cr, but s3crets", f"bad {HIDDEN}, but s3crets"),
        ("root", "mysql://root:root@db/root", f"mysql://root:{HIDDEN}@db/root"),
        ("postgres", "postgres: user=postgres password=postgres", f"postgres: user=postgres password={HIDDEN}"),
        ("4711", "order 4711: http://localhost:4711/?key=4711", f"order 4711: http://localhost:4711/?key={HIDDEN}"),
        ("root", {"user": "root", "DB_PASSWORD": "root"}, {"user": "root", "DB_PASSWORD": HIDDEN}),
        ("4711", {"order": 4711, "pin": 4711}, {"order": 4711, "pin": HIDDEN}),
        ("84736251", [84736251, 184736251], [HIDDEN, 184736251]),
    ],
)
def test_a_short_secret_or_a_number_is_masked_and_its_lookalikes_are_not(secret, given, masked):
    assert Secrets(secret).mask(given) == masked


@pytest.mark.parametrize("user", ["", "a", "ad", "ada"])
def test_a_secret_is_masked_in_base64(user):
    masked = Secrets(KEY).mask(base64.b64encode(f"{user}:{KEY}".encode()).decode())
    before, _, after = masked.rstrip("=").partition(HIDDEN)
    assert len(before) <= 6
    assert len(after) <= 1


def test_what_is_left_of_a_secret_that_was_cut_is_masked():
    secrets = Secrets(key := "sk-proj-9fK2xQ7mZ4pL8wAb3dEf12gh")
    assert secrets.mask(f"'{key[:20]}...{key[-9:]}' and {key[:-1]}…") == f"'{HIDDEN}...{HIDDEN}' and {HIDDEN}…"
    for harmless in ("keys look like sk-proj-...", f"{key[:16]}another..."):
        assert secrets.mask(harmless) == harmless


def test_secrets_that_overlap_leave_no_part():
    assert Secrets("abc123def", "123def456", "c123").mask("<abc123def456>") == f"<{HIDDEN}>"


def test_keys_are_masked_and_no_entry_is_lost():
    assert [*Secrets("first1", "second2").mask({"first1": 1, "second2": 2}).items()] == [(HIDDEN, 1), (f"{HIDDEN}'", 2)]


def test_a_text_file_is_masked_and_no_other_file_is_changed():
    def file(data):
        return {"mimeType": "application/octet-stream", "blob": base64.b64encode(data).decode()}

    binary = file(b"\xff" + KEY.encode())
    assert Secrets(KEY).mask([file(f"é {KEY}\n".encode()), binary]) == [file(f"é {HIDDEN}\n".encode()), binary]


def test_media_and_clean_results_are_left_as_they_are():
    secrets, clean = Secrets("QUJDREVG"), {"url": "https://example.com/?q=1"}
    image = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(b"ABCDEFGH").decode()}

    assert secrets.mask(clean) is clean
    assert secrets.mask([image, {"data": image["data"]}]) == [image, {"data": f"{HIDDEN}R0g="}]


@pytest.mark.parametrize(
    ("name", "value", "secret"),
    [
        ("WEATHER_KEY", "plain-words-only\n", "plain-words-only"),
        ("PGPASSWORD", "hunter2", "hunter2"),
        ("DB_URL", "mysql://app:root@db/app", "root"),
        ("API_KEY_BACKEND", "4f9a0c77e1b2", "4f9a0c77e1b2"),
        ("apiKey", "12345678", "12345678"),
        ("AWS_SECRET_ACCESS_KEY", "/k7MDeNg4bPxRfiCY1wJalrXUtn", "/k7MDeNg4bPxRfiCY1wJalrXUtn"),
        ("WEATHER", "4f9a0c77e1b2", "4f9a0c77e1b2"),
        ("WEATHER", "correct-horse-battery", "correct-horse-battery"),
        ("Authorization", "Bearer abc.def.ghi", "abc.def.ghi"),
        ("DATABASE_URL", "postgresql://app:p%40ssword@db.internal/app", "p@ssword"),
        ("DB", "host=db user=app password=swordfish", "swordfish"),
        ("HOOK", "https://example.com/hooks/T01/x7Kq9mW2pR4tY6uZ8vB1", "x7Kq9mW2pR4tY6uZ8vB1"),
        ("FEED", "https://example.com/feed?format=rss20xml&token=opensesame", "opensesame"),
    ],
)
def test_what_counts_as_a_secret(name, value, secret):
    assert {*secrets_in(name, value)} == {secret}


@pytest.mark.parametrize(
    "assignment",
    [
        "UNITS=metric",
        "STAGE=production",
        "PIN_KEY=42",
        "TZ=America/Argentina/Buenos_Aires",
        "LANG=en_US.UTF-8",
        "AWS_REGION=ap-southeast-2",
        "GREETING=Good morning to everyone",
        "DATA=/srv/data/run20270102",
        "TOKEN_FILE=secrets/token.json",
        "GOOGLE_APPLICATION_CREDENTIALS=/home/ada/key.json",
        "API_URL=https://api.example.com/v1",
        "AUTH_URL=https://login.example.com/oauth2/token",
        "CONTACT=support-team@example.com",
        "SPREADSHEET_ID=1BxiMVs0XRA5nFMdKvBdBZjgm",
        "MAX_TOKENS=1000000",
        "AUTH_PROVIDER=google",
        "COOKIE_DOMAIN=localhost",
        "ACCESS_TOKEN_EXPIRE_SECONDS=604800",
        "USE_AUTH=true",
        "SORT_KEY=created_at",
        "OPENAI_API_KEY=ollama",
        "OPENAI_MODEL=qwen3-coder-480b-instruct",
    ],
)
def test_harmless_values_are_no_secrets(assignment):
    assert secrets_in(*assignment.split("=", 1)) == []


def test_every_place_in_the_settings_is_covered(monkeypatch):
    for name in ("GRANTED_KEY", "A_TOKEN", "IN_ARGS_KEY", "NOT_HANDED_OUT_KEY"):
        monkeypatch.setenv(name, f"of-{name}")
    text = """
        sandbox: {grants: {a: {env: [GRANTED_KEY, UNSET_KEY]}}}
        cells: {a: {units: metric, city: Llanfairpwllgwyngyll, deep: [{x: "id ${A_TOKEN}", password: of-cells}]}}
        mcp_servers:
          one: {command: npx, args: [-y, a-server-package, --token, of-flag, --api-key=of-pair, "${IN_ARGS_KEY}"]}
          two: {url: "https://example.com/mcp?key=of-url", headers: {X-Api-Key: of-header, Accept: application/json}}
          three: {command: x, env: {SERVICE_SECRET: of-env, NODE_ENV: production}}
    """
    places = "GRANTED_KEY A_TOKEN IN_ARGS_KEY cells flag pair url header env"
    assert {*secrets_of(parse(text, Path("/home")))} == {f"of-{place}" for place in places.split()}


def test_a_cells_key_reaches_no_result_progress_or_log(home, monkeypatch, caplog):
    monkeypatch.setenv("WEATHER_KEY", KEY)
    body = """
    def _cmd_go(self):
        key = os.environ["WEATHER_KEY"]
        print("printed", key)
        self.logger.warning("logged %s", key)
        self.report_progress(f"using {key}")
        raise ValueError(f"401 for https://example.com/?units={self.config['units']}&key={quote_plus(key)}")
    """
    home.cell("weather", body, "import os\nfrom urllib.parse import quote_plus")
    home.settings("cells: {weather: {units: metric}}")
    host, progress = home.host(), []
    host.grant("weather", Grant(env=["WEATHER_KEY"]))

    result = host.call("weather", on_progress=progress.append)
    log = Path(host.cells()["weather"].policy.log_file)
    wait_until(lambda: log.exists() and "logged" in log.read_text() and "printed" in log.read_text())
    assert f"?units=metric&key={HIDDEN}" in result["error"]
    assert [item.message for item in progress] == [f"using {HIDDEN}"]
    assert "mZ4pL8w" not in f"{result}{log.read_text()}{caplog.text}"


@pytest.mark.parametrize("how", ["raise ValueError(text)", "return {'error': text}"])
def test_a_failure_holds_no_token_of_the_platform_context(home, caplog, how):
    body = "def _cmd_go(self, platform_context):\n    text = 'for {user_id}: {access_token}'.format(**platform_context)"
    home.cell("mail", f"{body}\n    {how}")
    result = home.host().call("mail", platform_context={"user_id": "U024BE7LH", "access_token": KEY})

    assert f"for U024BE7LH: {HIDDEN}" in result["error"]
    assert KEY not in caplog.text


def test_no_cut_leaves_a_telling_part_of_a_key(home, monkeypatch, caplog):
    monkeypatch.setenv("KEY", key := "9fK2xQ7mZ4pL8wAb3dEf12gh")
    body = """
    def _cmd_go(self):
        text = f"{os.environ['KEY']}, " * 12_000
        for tell in (print, self.logger.warning, self.report_progress):
            tell(text)
        self.logger.warning("That was all")
        raise ValueError(text[:-3])
    """
    home.cell("teller", body, "import os")
    home.settings("sandbox: {grants: {teller: {env: KEY}}}")
    caplog.set_level("INFO", "cellhost")
    host, progress = home.host(), []
    result = host.call("teller", on_progress=progress.append)
    wait_until(lambda: "That was all" in caplog.text)

    told = f"{result}{progress}{caplog.text}{Path(host.cell('teller').policy.log_file).read_text()}"
    assert not {key[start : start + 8] for start in range(17) if key[start : start + 8] in told}


def test_stored_arguments_stay_json_when_a_number_in_them_is_masked(home):
    home.cell("door", "def _cmd_go(self, pin: int): return 'open'")
    home.settings("cells: {door: {password: 84736251}}")
    with ScriptedModel(tool_call("door", pin=84736251), "Done.") as model:
        agent = AgentLoop(home.host(), "scripted", client=model.client())
        agent.run("Open it.", session_id="s")

    stored = agent.conversations.messages("s")[1]["tool_calls"][0]["function"]["arguments"]
    assert json.loads(stored) == {"pin": HIDDEN}


def test_a_key_in_a_load_error_or_a_description_is_neither_shown_nor_stored(home, monkeypatch):
    monkeypatch.setenv("KEY", KEY)
    home.cell("broken", "def _cmd_go(self): ...", "import os\nraise ValueError(os.environ['KEY'])")
    home.cell("teller", "def _cmd_go(self): ...\n_cmd_go.__doc__ = os.environ['KEY']", "import os")
    home.settings("sandbox: {grants: {broken: {env: KEY}, teller: {env: KEY}}}")
    host = home.host()
    host.reload()

    assert HIDDEN in host.errors()[0].message
    assert "mZ4pL8w" not in f"{host.errors()}{host.tools()}"
    assert [
        path for path in host.settings.state_dir.rglob("*") if path.is_file() and b"mZ4pL8w" in path.read_bytes()
    ] == []
