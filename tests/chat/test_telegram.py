import pytest

from support.chat import CONTENT, Telegram, error_of
from support.chat.service import GIF, LOGIN_PAGE, Reply, png

MIB = 2**20


@pytest.fixture
def service():
    with Telegram() as running:
        yield running


def test_a_file_asked_for_in_a_group_goes_to_the_group(bot, service):
    chat = {"user_id": int(service.user), "group_id": int(service.group), "target_id": None}

    assert bot.send(chat=chat)["success"]
    assert bot.send(chat=chat | {"message_type": "group"}, to=int(service.group))["success"]
    error_of(bot.send(chat=chat, to=service.user), "denied")

    assert [sent.to for sent in service.delivered] == [service.group] * 2


def test_ids_in_the_settings_may_be_numbers(bot, service):
    bot.configure(allowed_recipients=[int(service.group)])
    assert bot.send(to=service.group)["success"]


def test_a_caption_arrives_as_written_up_to_the_limit(bot, service):
    caption = "<b>*图*</b>\r\n".ljust(1024, "长")

    assert bot.send(caption=caption)["success"]
    assert "1,025 characters" in error_of(bot.send(caption=caption + "!"), "invalid_arguments")
    assert [sent.caption for sent in service.delivered] == [caption]


def test_send_file_keeps_an_image_as_a_document(bot, service):
    bot.write("chart.png", png())
    assert bot.send("chart.png")["success"]
    assert service.delivered[0].kind == "file"


@pytest.mark.parametrize("shape", [(9000, 2000), (2100, 100), (10, 10, 10 * MIB + 1)])
def test_an_image_unfit_for_a_photo_goes_as_a_document(bot, service, shape):
    bot.write("chart.png", png(*shape))

    assert "as a document" in bot.call("send_image", image_path="chart.png", caption="Sales")["message"]
    [sent] = service.delivered
    assert (sent.kind, sent.data == png(*shape), sent.caption) == ("file", True, "Sales")


def test_a_group_that_became_a_supergroup_is_followed(bot, service):
    assert service.supergroup in bot.send(chat={"group_id": service.old_group})["message"]
    assert [(sent.to, sent.data) for sent in service.delivered] == [(service.supergroup, CONTENT)]


def test_a_gif_stays_a_file_or_plays_as_asked(bot, service):
    bot.write("cat.gif", GIF)

    assert bot.send("cat.gif")["success"]
    assert "as an animation" in bot.call("send_image", image_path="cat.gif")["message"]
    assert [(sent.kind, sent.data) for sent in service.delivered] == [("file", GIF), ("animation", GIF)]


@pytest.mark.parametrize("key", ["thread_id", "message_thread_id"])
def test_a_file_goes_to_the_topic_that_asked_for_it(bot, service, key):
    bot.configure(allowed_recipients=[service.group])
    bot.write("chart.png", png())
    chat = {"group_id": service.supergroup, key: int(service.topic)}

    bot.send(chat=chat)
    bot.call("send_image", image_path="chart.png", chat=chat)
    bot.send(chat=chat | {key: 1})
    bot.send(chat=chat, to=service.group)

    assert [sent.topic for sent in service.delivered] == [service.topic, service.topic, None, None]
    assert "thread not found" in error_of(bot.send(chat=chat | {key: 78}))


def test_a_business_chat_and_a_channels_direct_messages_are_answered_in_place(bot, service):
    place = {"business_connection_id": "b1", "direct_messages_topic_id": "9"}
    assert bot.send(chat=service.context(service.user) | place)["success"]
    assert place.items() <= service.seen("send")[0].form.items()


def test_final_errors_are_passed_on_and_not_repeated(bot, service):
    bot.sparse("large", 50 * MIB + 1)

    assert "50 MB" in error_of(bot.send("large"), "too_large")
    assert "blocked by the user" in error_of(bot.send(chat=service.context(service.blocked_user)))
    assert "chat not found" in error_of(bot.send(chat=service.context("9")))
    assert "IMAGE_PROCESS_FAILED" in error_of(bot.call("send_image", image_path="report.pdf"))
    assert "invalid file_id" in error_of(bot.call("download", file_id="nothing"))
    assert "too big" in error_of(bot.call("download", **service.receive(bytes(20 * MIB + 1))))
    assert len(service.requests) == 5


def test_the_wait_in_the_body_counts_without_the_header(bot, service):
    service.fail("send", Reply(service.too_many(3600).body, 429))
    assert "retry after 3600" in error_of(bot.send())


def test_a_page_that_repeats_the_url_does_not_leak_the_token(bot, service):
    page = f"Cannot POST /bot{service.TOKEN}/send or /bot{service.TOKEN.replace(':', '%3A')}/send"
    service.fail("send", Reply(page.encode(), 404))
    assert "Cannot POST /bot[redacted]/send" in error_of(bot.send())


def test_a_download_is_named_after_its_id(bot, service):
    assert bot.call("download", **service.receive(CONTENT))["filename"] == "file_BQAC0.pdf"


def test_a_missing_link_or_a_page_in_place_of_the_file_is_an_error(bot, service):
    file = service.receive(CONTENT)

    service.fail("get_file", Reply({"ok": True, "result": file}))
    assert "no download link" in error_of(bot.call("download", **file))
    service.fail("download", LOGIN_PAGE)
    assert "of a file that has 1,289" in error_of(bot.call("download", **file))
    assert bot.saved() == {}


def test_files_can_come_from_another_host(bot, service):
    with Telegram() as storage:
        storage.files = service.files
        bot.configure(file_url=storage.url)
        assert bot.call("download", **service.receive(CONTENT))["success"]
    assert service.seen("download") == []


def test_a_local_server_is_believed_only_within_its_folder(bot, service):
    def download(path):
        service.fail("get_file", Reply({"ok": True, "result": {"file_path": str(path)}}))
        return bot.call("download", file_id="A")

    stored = bot.home.write(f"server/{service.TOKEN}/documents/file_1.pdf", CONTENT)
    assert "local_folder" in error_of(download(stored))

    bot.configure(local_folder=str(bot.home.path / "server"))
    error_of(download(bot.home.path / "settings.yaml"), "denied")
    assert "doesn't exist" in error_of(download(stored.with_name("gone")), "invalid_arguments")
    assert download(stored)["success"]
    assert bot.saved() == {"file_A.pdf": CONTENT}
