import json
import os
import re
import runpy
import threading

import pytest
from pypdf.annotations import FreeText, Link

from cellhost import CallError, Cancellation
from cellhost.sandbox.forked import why_unavailable
from cellhost.worker.linux import landlock
from support import ROOT, wait_until
from support.pdfs import make_pdf

read_pdf = runpy.run_path(ROOT / "components/_pdf.py")["read_pdf"]

CELL = """
from cellhost import BaseCell
from cellhost.toolkit.parsing import Parser

def evaluate(data: bytes) -> str:
    return eval(data)

class Probe(BaseCell):
    def on_load(self):
        self.parser = Parser(self.config["seconds"])

    def on_unload(self):
        self.parser.close()

    def _cmd_run(self, code: str):
        '''Evaluate code as a parser.'''
        return self.parser.run(self.current_call(), evaluate, code.encode())
"""
PID = "str(__import__('os').getpid())"
SLEEP = "__import__('time').sleep(100)"


def prober(home, seconds=30, **sandbox):
    home.write("components/probe.py", CELL)
    home.settings(
        json.dumps({"sandbox": {"whitelist": ["probe"], **sandbox}, "cells": {"probe": {"seconds": seconds}}})
    )
    host = home.host()

    def probe(code, **options):
        return host.call("probe", {"code": code}, **options)

    probe.host = host
    return probe


def test_one_worker_serves_until_the_host_closes(home):
    probe = prober(home)
    pid = probe(PID)["result"]
    assert probe(PID)["result"] == pid != str(os.getpid())
    probe.host.close()
    wait_until(lambda: not os.path.exists(f"/proc/{pid}"))


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("__import__('os').abort()", "SIGABRT"),
        ("b'x' * 2**32", "(?i)memory"),
        ("5", "makes no sense"),
    ],
)
def test_a_failure_costs_one_file(home, code, problem):
    probe = prober(home)
    assert re.search(problem, probe(code)["error"])
    assert probe("'next'") == {"result": "next"}


def test_a_worker_that_died_while_idle_is_replaced(home):
    probe = prober(home)
    pid = probe(PID)["result"]
    os.kill(int(pid), 9)
    wait_until(lambda: not os.path.exists(f"/proc/{pid}"))
    assert probe(PID)["result"] != pid


def test_an_unused_worker_ends(home):
    pid = prober(home, idle_timeout=0.05)(PID)["result"]
    wait_until(lambda: not os.path.exists(f"/proc/{pid}"))


@pytest.mark.skipif(bool(why_unavailable()), reason="needs the kernel's sandbox")
def test_a_parser_reaches_neither_the_workspace_nor_the_network(home, site):
    probe, note = prober(home), home.write("workspace/note.txt", "secret")
    for code in (
        f"open({str(note)!r}).read()",
        f"open({str(note)!r}, 'w').name",
        f"str(__import__('socket').create_connection(('127.0.0.1', {site.server_port})))",
    ):
        assert "can't be read" in probe(code)["error"]
    assert (note.read_text(), site.connections) == ("secret", 0)


def test_where_the_kernel_cannot_confine_a_parser_still_has_a_process_of_its_own(home, monkeypatch):
    monkeypatch.setattr(landlock, "abi_version", lambda: 0)
    monkeypatch.setenv("SOME_KEY", "secret")
    probe = prober(home)
    assert probe(PID)["result"] != str(os.getpid())
    assert probe("str('SOME_KEY' in __import__('os').environ)")["result"] == "False"


def test_a_parser_that_hangs_is_stopped(home):
    assert prober(home, seconds=0.01)(SLEEP)["error_type"] == "timeout"


def test_a_slow_file_holds_up_no_other_and_can_be_cancelled(home):
    probe, cancellation, results = prober(home), Cancellation(), []
    code = f"open('begun', 'w') and {SLEEP}"
    slow = threading.Thread(target=lambda: results.append(probe(code, cancellation=cancellation)))
    slow.start()
    wait_until(lambda: any(probe.host.settings.state_dir.rglob("begun")))
    assert probe("'quick'") == {"result": "quick"}
    cancellation.cancel()
    slow.join()
    assert results[0]["cancelled"]


def test_a_pdf_gives_its_pages_and_names_those_without_text():
    pdf = read_pdf(make_pdf(["Café\nmenu", None, "The end"], title="Lunch"))
    assert (pdf.title, pdf.page_count, pdf.next_page) == ("Lunch", 3, None)
    assert pdf.text == "[Page 1]\nCafé\nmenu\n\n[Page 2]\n\n[Page 3]\nThe end"
    [note] = pdf.notes
    assert "scanned" in note
    assert "(page 2)" in note


def test_a_long_pdf_says_where_to_go_on():
    data = make_pdf(["one", "two", "three"])
    assert read_pdf(data, max_characters=1).next_page == 2
    assert read_pdf(data, first_page=3).text == "[Page 3]\nthree"
    with pytest.raises(CallError, match="1 to 3"):
        read_pdf(data, first_page=4)


def test_what_lies_over_a_page_or_beside_it_is_given_or_named():
    def annotate(writer):
        writer.add_annotation(0, FreeText(text="Paid in full", rect=(0, 0, 99, 99)))
        writer.add_annotation(0, Link(url="https://shop.test/terms", rect=(0, 0, 9, 9)))
        writer.add_attachment("invoice.xml", b"<invoice/>")

    pdf = read_pdf(make_pdf(["Invoice"], change=annotate))
    assert "Paid in full" in pdf.text
    assert "https://shop.test/terms" in pdf.text
    assert "invoice.xml" in pdf.notes[0]


def test_only_a_pdf_that_needs_a_password_is_refused():
    assert "open" in read_pdf(make_pdf(["open"], password="")).text
    with pytest.raises(CallError, match="password"):
        read_pdf(make_pdf(["shut"], password="word"))
