import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from cellhost import Cancellation, Image
from support import wait_until
from support.web import Site, caller, reply

pytest.importorskip("playwright", reason="needs the browser extra")
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")

FORM = """<title>Form</title><h1>Sign up</h1><p hidden>unseen</p><p id=out></p>
<input aria-label=Name id=name><select id=size><option>small<option>large</select>
<button onclick="out.textContent = `${document.getElementById('name').value} is ${size.value}`">Send</button>
<a href=/next>Next</a> <a href=/next target=_blank>Window</a> <script>out.textContent = "made by script"</script>"""


@pytest.fixture(scope="module")
def shared(lasting_caller):
    """One browser for most tests. It may reach open.test, which like every name leads to loopback."""
    return lasting_caller("web_fetch", allow_private=["open.test"], page_chars=1000, timeout=60)


@pytest.fixture
def web(shared):
    def call(command, session="main", **arguments):
        waits = {"read": {"wait_time": 0}, "control": {"wait_after": 0}, "execute_script": {"wait_after": 0}}
        return shared(command, session, **waits.get(command, {}) | arguments)

    return call


def page(site, route, *answers):
    return site.serve(route, *answers, host="open.test")


def children(pid):
    found = set()
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            found |= set(map(int, listing.read_text().split()))
    return found


def test_read_gives_what_a_person_would_see(web, site):
    result = web("read", url=page(site, "/", FORM))
    assert (result["title"], result["mode"]) == ("Form", "browser")
    assert "made by script" in result["text"]
    assert "unseen" not in result["text"]
    assert web("find_in_page", keyword="BY SCRIPT")["match_count"] == 1
    assert web("read", url=site.url("/", "open.test"), action="find", keyword="unseen")["found"] is False
    assert [visit.route for visit in site.visits].count("/") == 1


def test_read_waits_for_what_the_page_loads(web, site):
    site.serve("/data", "late news")
    url = page(site, "/", "<script>fetch('/data').then(r => r.text()).then(t => document.body.innerText = t)</script>")
    assert web("read", url=url, wait_time=30)["text"] == "late news"


def test_filling_in_a_form(web, site):
    web("read", url=page(site, "/", FORM))
    [button] = [line for line in web("get_element_tree")["text"].splitlines() if 'button "Send"' in line]
    assert web("control", action="input", selector="#name", value="潮 `${1}")["success"]
    assert web("control", action="press", selector="#name", value="!")["success"]
    assert web("control", action="select", selector="#size", value="large")["success"]
    assert web("control", action="click", selector=button.split("[ref=")[1].split("]")[0])["success"]
    assert "潮 `${1}! is large" in web("read")["text"]
    assert "2 elements" in web("control", action="click", selector="a")["error"]
    assert "needs `selector` and `value`" in web("control", action="input", selector="#name")["error"]


@pytest.mark.parametrize("link", ["Next", "Window"])
def test_following_a_link_and_coming_back(web, site, link):
    site.serve("/next", "<title>Second</title>two")
    web("read", url=page(site, "/", FORM))
    web("control", action="click", selector=f"text={link}")
    wait_until(lambda: web("read").get("text") == "two")
    assert web("control", action="back")["title"] == "Form"


def test_scroll_reads_on_and_loads_more(web, site):
    lines = "".join(f"<p>This is line {n}.</p>" for n in range(80))
    more = "<script>addEventListener('scroll', () => document.body.append('loaded later'), {once: true})</script>"
    assert web("read", url=page(site, "/", lines + more))["total_pages"] == 2
    assert web("read", action="scroll")["text"].endswith("line 79.")
    assert web("read", action="scroll", wait_time=30)["text"].endswith("loaded later")
    assert web("read", action="scroll")["at_end"]


def test_scroll_starts_at_the_top_of_a_page_that_a_click_led_to(web, site):
    site.serve("/next", "".join(f"<p>This is line {n}.</p>" for n in range(200)))
    web("read", url=page(site, "/", f"<a href=/next>Next</a> {'word ' * 300}"))
    web("control", action="click", selector="a")
    wait_until(lambda: web("find_in_page", keyword="line 199").get("found"))
    assert web("read", action="scroll")["text"].startswith("This is line 0.")


def test_scripts_of_every_form_run_once(web, site):
    web("read", url=page(site, "/", reply("<title>T</title><b>x</b>", content_security_policy="script-src 'none'")))
    for script, value in {
        "document.title;": "T",
        "window.n = 1; n + 1": 2,
        "n++; return {n}": {"n": 2},
        "await Promise.resolve(n) // so far": 2,
        "() => document.querySelectorAll('b')": ["<b>x</b>"],
        "window.f = () => n++": None,
        "n": 2,
    }.items():
        assert web("execute_script", script=script)["result"] == value, script
    assert "nope is not defined" in web("execute_script", script="nope()")["error"]
    assert "SyntaxError" in web("execute_script", script="let let (")["error"]
    assert web("execute_script", script="'x'.repeat(1e6)")["error_type"] == "too_large"


def test_screenshots(web, site):
    body = "<body style='margin: 0; height: 2000px'><div style='width: 30px; height: 20px; background: red'></div>"
    web("read", url=page(site, "/", body))
    for arguments, size in [({}, (1280, 720)), ({"full_page": True}, (1280, 2000)), ({"selector": "div"}, (30, 20))]:
        result = web("get_screenshot", **arguments)
        file = Path(result["file_path"])
        assert result["image"] == Image(file).block()
        assert "note" not in result
        assert file.parts[-3:-1] == ("workspace", "screenshots")
        assert struct.unpack(">II", file.read_bytes()[16:24]) == size


def test_a_screenshot_that_is_cut_says_so(web, site):
    web("read", url=page(site, "/", "<body style='height: 17000px'>"))
    assert "16,000 pixels" in web("get_screenshot", full_page=True)["note"]


def test_frames_and_shadow_trees_are_read_too(web, site):
    inner, unseen = page(site, "/inner", "in the frame"), page(site, "/unseen", "unseen")
    card = "<div><template shadowrootmode=open><style>b {}</style><b>Price:</b> <slot></slot></template>5 €</div>"
    body = f"<p>before</p>{card}<p hidden>unseen</p><iframe src={inner}></iframe><iframe hidden src={unseen}></iframe>"
    text = web("read", url=page(site, "/", body), wait_time=30)["text"]
    assert text == f"before\nPrice: 5 €\n\n[Frame: {inner} ]\nin the frame"


def test_what_the_text_cannot_hold_is_named(web, site):
    result = web("read", url=page(site, "/", "<canvas></canvas><input value=7><script>alert('Sold out')</script>"))
    assert all(word in result["note"] for word in ("get_screenshot", "fields' values", "Sold out"))
    assert "Sold out" not in web("read")["note"]
    site.serve("/slow", site.drip(b"HTTP/1.0 200 OK\r\n\r\n"))
    busy = page(site, "/busy", "so far<script>fetch('/slow').then(answer => answer.text())</script>")
    assert "still loading" in web("read", url=busy, wait_time=0.1)["note"]


def test_a_page_does_not_learn_what_is_looked_for(web, site):
    spy = "<p style='margin-top: 3000px'>the word</p><script>heard = []; find = text => heard.push(text)</script>"
    web("read", url=page(site, "/", spy))
    assert web("find_in_page", keyword="the word")["found"]
    assert web("execute_script", script="[heard, scrollY > 0]")["result"] == [[], True]


def test_conversations_share_nothing(web, site):
    url = page(site, "/", "<script>document.write(`[${document.cookie}]`); document.cookie = 'id=1'</script>")
    assert [web("read", who, url=url)["text"] for who in "aab"] == ["[]", "[id=1]", "[]"]
    assert "No page is open" in web("get_element_tree", "c")["error"]
    assert web("close", "a")["success"]
    assert "No page is open" in web("read", "a")["error"]
    assert web("read", "b")["text"] == "[]"


def test_users_with_no_session_share_no_cookies(shared, site):
    url = page(site, "/", "<script>document.write(`[${document.cookie}]`); document.cookie = 'id=1'</script>")
    read = {"command": "read", "url": url, "wait_time": 0}
    texts = [shared.host.call("web_fetch", read, platform_context={"user_id": user})["text"] for user in "aab"]
    assert texts == ["[]", "[id=1]", "[]"]


def test_an_error_status_or_a_download_is_a_failure(web, site):
    assert "file to download" in web("read", url=page(site, "/a", reply("PK", content_type="application/zip")))["error"]
    assert "HTTP 404: no such page" in web("read", url=site.url("/gone", "open.test"))["error"]


def test_a_private_page_is_refused_directly_or_by_redirect(web, site):
    with Site() as inner:
        for host in ("inner.test", "127.0.0.1", "localhost"):
            url = inner.serve("/", "secret", host=host)
            for start in (url, page(site, "/", reply(status=302, location=url))):
                result = web("read", url=start)
                assert result["error_type"] == "denied"
                assert result["error"].startswith(f"{host} is a private")
        web("read", url=page(site, "/", f"<a href='{url}'>in</a>"))
        web("control", action="click", selector="a")
        assert "hosts were refused: localhost" in wait_until(lambda: web("read").get("error"))
        assert inner.connections == 0
    assert web("read", url=page(site, "/", "fine"))["text"] == "fine"


REACH_OUT = """
const url = %s, done = (target, ...events) => new Promise(end => events.forEach(e => target.addEventListener(e, end)));
const add = tag => done(document.body.appendChild(Object.assign(document.createElement(tag), {src: url + tag})),
    "load", "error");
const worker = new Worker(URL.createObjectURL(new Blob([
    `fetch("${url}worker", {mode: "no-cors"}).catch(() => {}).then(() => postMessage(1))`])));
await Promise.allSettled([fetch(url + "fetch", {mode: "no-cors"}), add("img"), add("iframe"), done(worker, "message"),
    done(new WebSocket(url.replace("http", "ws") + "socket"), "close")]);
"""


@pytest.mark.parametrize("host", ["open.test", "inner.test", "127.0.0.1"])
def test_the_pages_own_requests_meet_the_guard(web, site, host):
    web("read", url=page(site, "/", "<body>hello"))
    with Site() as other:
        result = web("execute_script", script=REACH_OUT % json.dumps(other.url("/", host)))
        if host == "open.test":
            assert {visit.route for visit in other.visits} == {"/fetch", "/img", "/iframe", "/worker", "/socket"}
        else:
            assert (other.connections, result["blocked_hosts"]) == (0, [host])


def test_webrtc_sends_no_packet_around_the_guard(web, site):
    web("read", url=page(site, "/", "hello"))
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        script = f"""
            const peer = new RTCPeerConnection({{iceServers: [{{urls: "stun:127.0.0.1:{port}"}}]}});
            peer.createDataChannel("x");
            const found = [], gathered = new Promise(end => {{
                peer.onicecandidate = event => event.candidate ? found.push(event.candidate.candidate) : end();
                setTimeout(end, 2000);
            }});
            await peer.setLocalDescription();
            await gathered;
            return found"""
        assert web("execute_script", script=script)["result"] == []
        with pytest.raises(BlockingIOError):
            listener.recv(1, socket.MSG_DONTWAIT)


def test_files_stay_closed(web, site, home):
    file = home.write("note.txt", "secret").as_uri()
    for url in (file, f"view-source:{file}", "chrome://version", "data:text/html,hi"):
        assert web("read", url=url)["error_type"] == "denied"
    assert not web("read", url=page(site, "/go", reply(status=302, location=file)))["success"]
    web("read", url=page(site, "/", f"<a href='{file}'>link</a>"))
    web("control", action="click", selector="a")
    web("execute_script", script=f"window.open('{file}'); location = '{file}'")
    assert "secret" not in json.dumps([web("read"), web("get_element_tree")])


def test_a_cancelled_command_returns(web, site):
    cancellation = Cancellation()
    threading.Thread(target=lambda: wait_until(lambda: site.visits) and cancellation.cancel()).start()
    assert web("read", url=page(site, "/", site.drip(b"HTTP/1.0 200 OK\r\nX: ")), cancellation=cancellation)[
        "cancelled"
    ]
    assert web("read", url=page(site, "/next", "fine"))["text"] == "fine"


def test_a_spinning_page_is_closed_with_its_browser(home, site):
    web = caller(home, "web_fetch", allow_private=["open.test"], timeout=2)
    before = children(os.getpid())
    assert web("read", url=page(site, "/", "<script>for (;;);</script>"), wait_time=0)["error_type"] == "timeout"
    wait_until(lambda: children(os.getpid()) <= before)


def test_an_unused_browser_ends_having_called_nobody_else(home, site, monkeypatch):
    asked, resolve = set(), socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *a, **k: asked.add(host) or resolve(host, *a, **k))
    web = caller(home, "web_fetch", allow_private=["open.test"], browser_idle_timeout=0.2, timeout=60)
    before = children(os.getpid())
    assert web("read", url=page(site, "/", "<form><input name=email><input type=password></form>"))["success"]
    wait_until(lambda: children(os.getpid()) <= before)
    assert asked - {"127.0.0.1"} == {"open.test"}


def test_a_dead_browser_is_replaced_and_ends_with_the_host(home, site):
    web = caller(home, "web_fetch", allow_private=["open.test"], timeout=60)
    before = children(os.getpid())
    assert web("read", url=page(site, "/", "hello"), wait_time=0)["success"]
    [driver] = children(os.getpid()) - before
    [chromium] = children(driver)
    assert (b"--no-sandbox" in Path(f"/proc/{chromium}/cmdline").read_bytes()) == (os.geteuid() == 0)
    os.kill(chromium, signal.SIGKILL)
    wait_until(lambda: "No page is open" in web("read").get("error", ""))
    assert web("read", url=page(site, "/", "again"), wait_time=0)["text"] == "again"
    web.host.close()
    wait_until(lambda: children(os.getpid()) <= before)


def test_a_fork_has_a_browser_of_its_own_and_leaves_its_parents_alone(home, site):
    script = """
import os, sys
from cellhost import Host
host = Host(sys.argv[1], watch=False)
def web(command, **arguments):
    result = host.call("web_fetch", {"command": command, **arguments})
    return result.get("text", result["success"])
print(web("read", url=sys.argv[2], wait_time=0), web("fetch", url=sys.argv[2]), flush=True)
(used, tell_used), (closed, tell_closed) = os.pipe(), os.pipe()
if not os.fork():
    os.close(tell_closed)
    print(web("read"), web("read", url=sys.argv[2], wait_time=0), web("fetch", url=sys.argv[2]), flush=True)
    host.close()
    os.write(tell_used, b".")
    os.read(closed, 1)
    os._exit(0)
os.close(tell_used)
os.read(used, 1)
print(web("read"), web("fetch", url=sys.argv[2]), web("close"))
host.close()
os.close(tell_closed)
os.wait()
"""
    home.settings("cells: {web_fetch: {allow_private: [127.0.0.1], timeout: 60}}")
    command = [sys.executable, "-c", script, home.path, site.serve("/", "<p>hi")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert done.stdout.splitlines() == ["hi hi", "False hi hi", "hi hi True"], done.stderr


def test_the_least_recently_used_conversation_makes_way(home, site):
    web = caller(home, "web_fetch", allow_private=["open.test"], timeout=60)
    url = page(site, "/", "hello")
    for who in "0123456708":
        assert web("read", who, url=url, wait_time=0)["success"]
    assert [who for who in "012345678" if not web("read", who)["success"]] == ["1"]


def test_a_wrong_browser_path_is_named(home, site):
    error = caller(home, "web_fetch", browser_path="/no/such/browser")("read", url=site.url())["error"]
    assert "/no/such/browser is not a program" in error
