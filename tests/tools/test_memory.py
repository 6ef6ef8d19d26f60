import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st


@pytest.fixture
def memory(home):
    host = home.host()
    return lambda command, **arguments: host.call("memory", {"command": command, **arguments})


def titles(memory, query, **filters):
    return [entry["title"] for entry in memory("search", query=query, **filters)["results"]]


def test_store_update_and_delete(memory):
    stored = memory("store", title="Editor", content="Uses vim", tags="tools， daily", metadata={"n": 1})
    assert memory("update", source=stored["source"], content="Uses emacs", title="", tags="")["id"] == stored["id"]
    assert titles(memory, "vim") == []
    [found] = memory("search", query="emacs")["results"]
    assert (found["title"], found["tags"], found["metadata"]) == ("Editor", ["tools", "daily"], {"n": 1})
    assert memory("delete")["error_type"] == "invalid_arguments"
    assert memory("delete", source=stored["id"], memory_key="another")["error_type"] == "invalid_arguments"
    assert memory("delete", source=stored["id"])["success"]
    assert memory("search", query="emacs")["total"] == 0
    assert memory("store", title="Next", content="An id is never used again")["id"] != stored["id"]


def test_a_key_names_one_note(memory):
    first = memory("store", title="City", content="Oslo", memory_key="city")
    second = memory("store", title="City", content="Lima", memory_key="city")
    assert (second["action"], second["id"], second["replaced"]) == ("updated", first["id"], "Oslo")
    assert (titles(memory, "oslo"), titles(memory, "lima")) == ([], ["City"])


def test_notes_are_ranked_by_how_many_words_match(memory):
    memory("store", title="three", content="the red apple " + "filler " * 500)
    memory("store", title="zebra", content="zebra zebra zebra")
    memory("store", title="two", content="the apples")
    memory("store", title="one", content="the")
    memory("store", title="none", content="pear")
    assert titles(memory, "The RED apple zebra") == ["three", "two", "zebra", "one"]
    assert memory("search", query="the red apple zebra", limit=1)["results"][0]["score"] == 0.75


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("北京", ["trip"]),
        ("猫", ["pet"]),
        ("他养猫吗", ["pet"]),
        ("北京的猫有几只", ["trip", "pet"]),
        ("下周去北京出差吗？", ["trip", "other"]),
        ("python", ["code"]),
        ("ＰＹＴＨＯＮ编程", ["code"]),
        ("上海", []),
        ("cafe", ["accents"]),
        ("हिंदी", ["accents"]),
        ("서울", ["accents"]),
    ],
)
def test_any_script_is_found(memory, query, expected):
    notes = {
        "trip": "我下周要去北京出差。",
        "other": "早上在东京出差",
        "pet": "家里有一只猫叫小白",
        "code": "喜欢用Python写程序",
        "accents": "Café, हिंदी, 서울에서",
    }
    for title, content in notes.items():
        memory("store", title=title, content=content)
    assert titles(memory, query) == expected


def test_any_query_is_plain_words(memory):
    memory("store", title="note", content="needle")
    syntax = st.lists(st.sampled_from([*"\"'*^:(){}-+\0\u0301", " NOT ", " AND ", "NEAR(", "title:"])).map("".join)

    @given(syntax | st.text(), syntax)
    def check(before, after):
        assert titles(memory, f"{before} needle {after}") == ["note"]

    check()
    assert titles(memory, '"*') == []
    assert titles(memory, "needle " + " ".join(f"w{n}" for n in range(50_000))) == ["note"]


def test_filters_and_list(memory):
    memory("store", title="a", content="word", category="work", tags="Red,big")
    memory("store", title="b", content="word", category="home", tags=["reddish"], schema_type="todo")
    today = datetime.now(UTC).date()
    assert titles(memory, "word", category="work") == titles(memory, "word", tags="big, red") == ["a"]
    assert titles(memory, "word", tags="red,reddish") == []
    assert titles(memory, "", schema_type="todo") == ["b"]
    assert titles(memory, "word", date_from=str(today - timedelta(1)), date_to=str(today)) == ["b", "a"]
    assert titles(memory, "word", date_from=str(today + timedelta(1))) == []
    assert memory("search", query="word", date_to="soon")["error_type"] == "invalid_arguments"
    listed = memory("list", limit=1)
    assert (listed["total"], listed["categories"]) == (2, {"work": 1, "home": 1})
    assert [entry["title"] for entry in listed["entries"]] == ["b"]


def test_forget_takes_only_full_matches_and_never_guesses(memory):
    for content in ("old address", "old phone", "new phone"):
        memory("store", title="note", content=content)
    assert memory("forget", all_matches=True)["error_type"] == "invalid_arguments"
    assert memory("forget", query="*", all_matches=True)["forgotten"] == 0
    assert memory("forget", query="old car")["forgotten"] == 0
    assert len(memory("forget", query="phone")["matches"]) == 2
    assert memory("forget", query="old address")["forgotten"] == 1
    assert memory("forget", query="phone", all_matches=True)["forgotten"] == 2


def test_merge_loses_nothing(memory):
    first = memory("store", title="Diet", content="No nuts", tags="a", metadata={"by": "x"})
    memory("store", title="Diet", content="No nuts")
    memory("store", title="Diet", content="Likes tea", tags="b", memory_key="diet", metadata={"by": "y"})
    keyed = [memory("store", title="Twin", content=key, memory_key=key)["id"] for key in ("k1", "k2")]
    other = memory("store", title="Drinks", content="No coffee")
    result = memory("merge")
    assert (result["merged"], result["removed"], result["skipped"]) == (1, 2, 1)
    assert "memory_key" in memory("merge", sources=keyed)["error"]
    memory("merge", sources=[first["source"], other["source"]])
    [found] = memory("search", query="nuts tea coffee")["results"]
    assert found["content"] == "No nuts\n\nLikes tea\n\nDrinks: No coffee"
    assert (found["tags"], found["memory_key"], found["metadata"]) == (["a", "b"], "diet", {"by": ["x", "y"]})


def test_secrets_and_huge_notes_are_refused(memory):
    for content in ("sk-" + "a1" * 12, "Password: hunter22", "密码：abc12345"):
        assert memory("store", title="t", content=content)["error_type"] == "denied"
        assert memory("store", title="t", content=content, allow_sensitive=True)["success"]
    assert memory("store", title="t", content="Password: kept in the vault")["success"]
    assert memory("store", title="t", content="x" * 200_001)["error_type"] == "too_large"


def test_what_was_acknowledged_survives_a_kill_and_a_second_writer(home, memory):
    script = """
import sys
from cellhost import Host
host = Host(sys.argv[1], watch=False)
while True:
    print(host.call("memory", {"command": "store", "title": "theirs", "content": "x"})["id"], flush=True)
"""
    with subprocess.Popen([sys.executable, "-c", script, home.path], stdout=subprocess.PIPE) as other:
        try:
            ids = [int(other.stdout.readline()) for _ in range(10)]
            with ThreadPoolExecutor(4) as pool:
                ids += pool.map(lambda n: memory("store", title="mine", content="x")["id"], range(8))
        finally:
            other.send_signal(signal.SIGKILL)
        ids += map(int, other.stdout.read().split())
    assert len(set(ids)) == len(ids)
    assert memory("search", query="x")["total"] == memory("list")["total"] >= len(ids)
    assert all(titles(memory, "", source=id) for id in ids[:18] + ids[-5:])


def test_an_endless_query_forgets_nothing(memory):
    memory("store", title="Tea", content="green")
    assert memory("forget", query="green " * 2000 + "black")["error_type"] == "too_large"
    assert titles(memory, "green " * 2000) == ["Tea"]


def test_every_note_can_be_reached_a_page_at_a_time(memory):
    for number in range(5):
        memory("store", title=f"tea {number}", content="green")
    for command, key, query in [("list", "entries", None), ("search", "results", "tea"), ("search", "results", "")]:
        page, ids = {"next_offset": 0}, []
        while "next_offset" in page:
            page = memory(command, limit=2, offset=page["next_offset"], **{} if query is None else {"query": query})
            ids += [entry["id"] for entry in page[key]]
        assert ids == [5, 4, 3, 2, 1]


def test_what_a_call_passes_over_or_replaces_is_told(memory):
    memory("store", title="a", content="one", memory_key="k", tags="x", metadata={"n": 1})
    replaced = memory("store", title="a", content="two", memory_key="k")
    assert replaced["replaced_fields"] == {"tags": ["x"], "metadata": {"n": 1}}
    assert "first 128 words" in memory("search", query=" ".join(f"w{number}" for number in range(200)))["note"]
    assert "no letters" in memory("search", query="🍵")["note"]
    memory("store", title="a", content="three", memory_key="other")
    assert memory("merge")["not_merged"] == [
        {"sources": ["memory:1", "memory:2"], "why": "more than one has a memory_key"}
    ]
    memory("merge", sources=[1, memory("store", title="b", content="four", category="work")["id"]])
    assert titles(memory, "", tags="work") == ["a"]


def test_a_note_stored_after_the_state_was_deleted_is_on_disk(home):
    host = home.host()
    host.call("memory", {"command": "store", "title": "Before", "content": "Ebb"})
    shutil.rmtree(home.path / ".cellhost")
    assert host.call("memory", {"command": "store", "title": "After", "content": "Flow"})["success"]
    assert [entry["title"] for entry in home.host().call("memory", {"command": "list"})["entries"]] == ["After"]
