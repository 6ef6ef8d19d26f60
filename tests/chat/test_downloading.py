"""The rules for downloading and listing that hold in all four cells."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.chat import CONTENT, SERVICES, error_of
from support.chat.service import BAD_GATEWAY, Reply, cut_short, hang_up


@pytest.fixture(params=SERVICES)
def service(request):
    with request.param() as running:
        yield running


def test_a_download_is_saved_and_listed(bot, service):
    assert bot.call("list") == {"files": []}

    result = bot.call("download", **service.receive(CONTENT), filename="季度 报告.pdf")

    path = str(bot.downloads / "季度 报告.pdf")
    assert result == {"success": True, "file_path": path, "file_size": len(CONTENT), "filename": "季度 报告.pdf"}
    assert bot.saved() == {"季度 报告.pdf": CONTENT}
    assert bot.call("list") == {"files": [{"name": "季度 报告.pdf", "path": path, "size": len(CONTENT)}]}
    assert bot.send(result["file_path"])["success"]


def test_files_of_one_name_are_all_kept_but_a_repeat_is_not(bot, service):
    contents = [f"version {number}".encode() for number in range(6)]
    incoming = [service.receive(content) for content in contents]

    with ThreadPoolExecutor(12) as pool:
        results = list(pool.map(lambda file: bot.call("download", **file, filename="a.txt"), incoming * 2))

    assert [Path(result["file_path"]).read_bytes() for result in results] == contents * 2
    assert set(bot.saved()) == {"a.txt", *(f"a ({number}).txt" for number in range(2, 7))}


def test_a_name_cannot_lead_out_of_the_download_folder(bot, service):
    outside = bot.home.write("outside.txt", "untouched")
    bot.downloads.mkdir(parents=True)
    (bot.downloads / "link.txt").symlink_to(outside)

    for name in ("../../../outside.txt", str(outside), "..\\..\\outside.txt", "..", "link.txt", "长" * 300):
        result = bot.call("download", **service.receive(CONTENT), filename=name)
        assert Path(result["file_path"]).resolve().parent == bot.downloads

    assert outside.read_text() == "untouched"


def test_a_folder_cannot_lead_out_of_the_download_folder(bot, service):
    file = service.receive(CONTENT)
    bot.downloads.mkdir(parents=True)
    (bot.downloads / "link").symlink_to(bot.home.path)

    for folder in ("..", "../../..", str(bot.home.path), "link"):
        error_of(bot.call("list", folder=folder), "denied")
        if service.cell != "telegram_files":
            error_of(bot.call("download", **file, folder=folder), "denied")

    bot.downloads.rename(bot.workspace / "moved")
    bot.downloads.symlink_to(bot.home.path)
    error_of(bot.call("download", **file), "denied")
    assert service.requests == []


def test_a_broken_download_is_tried_again_from_the_start(bot, service):
    for faults in ([cut_short, BAD_GATEWAY], [hang_up, service.too_many(0)]):
        service.fail("download", *faults)
        assert bot.call("download", **service.receive(CONTENT), filename="a")["success"]
    assert bot.saved() == {"a": CONTENT}


def test_a_failed_download_leaves_nothing(bot, service):
    file = service.receive(CONTENT)

    for faults, cause in [
        ([cut_short] * 3, "no whole reply"),
        ([BAD_GATEWAY] * 3, "502"),
        ([Reply(status=404)], "404"),
    ]:
        service.fail("download", *faults)
        assert cause in error_of(bot.call("download", **file))

    assert not bot.downloads.exists()
    assert not [path for path in (bot.home.path / ".cellhost").rglob(f"{service.cell}/*") if path.is_file()]


def test_a_download_stops_at_the_cap(bot, service):
    def without_length(serve):
        return Reply(serve().body, headers={"Content-Length": None})

    bot.configure(max_download_mb=0.001)
    file = service.receive(CONTENT)

    assert "max_download_mb" in error_of(bot.call("download", **file), "too_large")
    service.fail("download", without_length)
    assert "max_download_mb" in error_of(bot.call("download", **file), "too_large")
    assert bot.saved() == {}


@pytest.mark.parametrize("service", SERVICES[:1], indirect=True)
def test_list_gives_the_newest_files_of_a_folder_and_says_if_there_are_more(bot, service):
    for number in range(502):
        os.utime(bot.write(f"downloads/telegram/{'old/deep' if number < 2 else 'new'}/{number}", "x"), (0, number))
    bot.write("downloads/telegram/old/.unfinished.tmp", "x")
    (bot.downloads / "old/link").symlink_to(bot.home.path / "settings.yaml")

    everything = bot.call("list")

    assert [file["name"] for file in everything["files"]] == [str(number) for number in range(501, 1, -1)]
    assert (everything["truncated"], everything["total"]) == (True, 502)
    assert [file["name"] for file in bot.call("list", folder="old")["files"]] == ["1", "0"]
    assert bot.call("list", folder="missing") == {"files": []}


def test_a_download_makes_no_repository_for_git_to_obey(bot, service):
    assert "git" in error_of(bot.call("download", **service.receive(CONTENT), filename="HEAD"), "denied")
    assert bot.saved() == {}
