"""A cell's logger and output reach `logging` under its name, and a bounded file."""

import logging
from contextlib import ExitStack
from pathlib import Path

import pytest

from cellhost import hookimpl
from support import Home, wait_until
from support.workers import Rig


def heard(caplog):
    return [
        (record.levelname, record.getMessage()) for record in caplog.records if record.name == "cellhost.cells.cell"
    ]


def kept(host):
    file = Path(host.cells()["cell"].policy.log_file)
    return file.read_text() if file.exists() else ""


def test_records_and_output_arrive_in_order_under_the_cells_name(rig, caplog):
    caplog.set_level(logging.DEBUG, "cellhost.cells")
    host = rig.start()
    rig.run(
        "self.logger.debug('100%s', '%'); print('out'); print('no newline', end='', file=sys.stderr)\n"
        "logging.getLogger(__name__).info('two\\nlines'); self.logger.error('坏')"
    )
    wait_until(lambda: " ERROR 坏\n" in kept(host))
    assert heard(caplog) == [
        ("DEBUG", "100%"),
        ("INFO", "out"),
        ("INFO", "no newline"),
        ("INFO", "two\nlines"),
        ("ERROR", "坏"),
    ]


def test_a_flood_of_output_returns_normally_and_what_is_kept_is_bounded(rig, caplog):
    caplog.set_level(logging.INFO, "cellhost.cells")
    host = rig.start()
    code = "sys.stderr.write('é' * 2**19); sys.stderr.write('line\\n' * 200_000); print('the end'); value = 1"
    assert rig.run(code) == {"result": 1}
    wait_until(lambda: kept(host).endswith("the end\n"))
    assert len(kept(host).encode()) <= 256 << 10
    assert len(heard(caplog)) < 100_000
    assert any(level == "WARNING" and "log file only" in message for level, message in heard(caplog))


def test_output_cannot_drive_the_terminal_or_break_the_reader(forked, caplog):
    caplog.set_level(logging.INFO, "cellhost.cells")
    host = forked.start()
    result = forked.run(r"""os.write(2, b'\x1b[2J\xff\n\x1e[1e99,"a"]\n\x1e\xff\nend'); os._exit(1)""")
    wait_until(lambda: "end\n" in kept(host))
    assert result["stderr"].endswith("end")
    assert "\x1b" not in kept(host) + result["stderr"] + "".join(message for _, message in heard(caplog))


def test_a_cell_in_the_host_logs_to_its_own_hosts_file(home, tmp_path, caplog):
    caplog.set_level(logging.WARNING, "cellhost.cells")
    caplog.handler.setLevel(logging.NOTSET)
    body = "def on_load(self): self.logger.info('loaded')"
    with ExitStack() as exits:
        rigs = [Rig(home, "auto"), Rig(Home(tmp_path / "second", exits), "auto")]
        first, second = (rig.start(body=body, whitelist=["cell"]) for rig in rigs)
        rigs[0].run("self.logger.warning('only %s', 'first')")
        assert [line.split(" ", 2)[2] for line in kept(first).splitlines()] == ["INFO loaded", "WARNING only first"]
        assert "first" not in kept(second)
        assert heard(caplog) == [("WARNING", "only first")]
        rigs[0].run("for _ in range(100): self.logger.info('x' * 9999)")
        assert 0 < len(kept(first)) <= 256 << 10


@pytest.mark.parametrize(
    ("code", "words", "whitelist"),
    [
        ("1 / 0", "(exception): ZeroDivisionError", []),
        ("1 / 0", "(exception): ZeroDivisionError", ["cell"]),
        ("os.abort()", "(crashed): The cell's worker was killed by SIGABRT", []),
    ],
)
def test_a_failed_command_is_logged_with_its_place(forked, caplog, code, words, whitelist):
    host = forked.start(whitelist=whitelist)
    assert forked.call("echo")["error_type"] == "invalid_arguments"
    forked.run(code)
    [message] = [message for level, message in heard(caplog) if level == "ERROR"]
    assert message.startswith(f"cell.run failed {words}")
    assert "in _cmd_run" in message
    assert words in kept(host)


def test_a_secret_reaches_no_result_progress_hook_or_log(forked, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG, "cellhost")
    monkeypatch.setenv("API_KEY", key := "k3y-Zq81xT0pLm44")
    seen = []

    class Sees:
        @hookimpl
        def cellhost_after_call(self, result):
            seen.append(result)

    forked.prepare(grants={"cell": {"env": ["API_KEY"]}})
    host = forked.home.host(plugins=[Sees()])
    for ending in ("value = key", "raise ValueError(key)", "os._exit(1)"):
        code = f"key = os.environ['API_KEY']; print(key); self.report_progress(key); {ending}"
        seen.append(host.call("cell", {"command": "run", "code": code}, on_progress=seen.append))
    assert ["[redacted]" in str(item) for item in seen] == [True] * 9
    assert key not in f"{seen}{caplog.text}{kept(host)}"
