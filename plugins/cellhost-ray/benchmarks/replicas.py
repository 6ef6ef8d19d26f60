"""Throughput against the number of replicas, on the cluster at RAY_ADDRESS or else on a local Ray.

python plugins/cellhost-ray/benchmarks/replicas.py [--replicas 1 2 4 8] [--seconds 3]
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cellhost import Host, is_failure

CELL = """\
import time, uuid
from cellhost import BaseCell

WORKER = uuid.uuid4().hex

class Work(BaseCell):
    concurrency = {replicas}

    def _cmd_nothing(self):
        return WORKER

    def _cmd_wait(self):
        time.sleep(0.02)
        return WORKER

    def _cmd_compute(self):
        end = time.process_time() + 0.02
        while time.process_time() < end:
            pass
        return WORKER
"""
COMMANDS = {"nothing": "empty call", "wait": "20 ms of waiting", "compute": "20 ms of CPU"}


def keep_calling(host: Host, command: str, until: float) -> list[str]:
    workers = []
    while not workers or time.monotonic() < until:
        if is_failure(result := host.call("work", {"command": command})):
            raise SystemExit(result["error"])
        workers.append(result["result"])
    return workers


def measure(host: Host, command: str, callers: int, seconds: float) -> tuple[float, int]:
    """Calls a second, and how many workers answered."""
    started = time.monotonic()
    with ThreadPoolExecutor(callers) as threads:
        answers = threads.map(lambda _: keep_calling(host, command, started + seconds), range(callers))
        workers = [worker for share in answers for worker in share]
    return len(workers) / (time.monotonic() - started), len(set(workers))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicas", type=int, nargs="+", default=[1, 2, 4, 8])
    parser.add_argument("--seconds", type=float, default=3)
    options = parser.parse_args()
    print("| replicas |", " | ".join(f"{label}, calls/s" for label in COMMANDS.values()), "|\n|---|---|---|---|")
    for replicas in options.replicas:
        with tempfile.TemporaryDirectory() as folder:
            home = Path(folder)
            (home / "components").mkdir()
            (home / "components/work.py").write_text(CELL.format(replicas=replicas))
            (home / "settings.yaml").write_text(f"sandbox: {{backend: ray, max_workers: {replicas}}}\n")
            with Host(home, watch=False) as host:
                while measure(host, "wait", replicas, 0.5)[1] < replicas:  # Until every replica is up.
                    pass
                rates = [measure(host, command, 2 * replicas, options.seconds)[0] for command in COMMANDS]
        print(f"| {replicas} |", " | ".join(f"{rate:.0f}" for rate in rates), "|", flush=True)


if __name__ == "__main__":
    main()
