"""Times the `memory` tool on a large store: python benchmarks/memory_tool.py [ENTRIES]"""

import random
import statistics
import sys
import tempfile
import time
from itertools import accumulate
from pathlib import Path
from typing import Any

from cellhost import Host
from cellhost.tools.memories import Entry, Memories

CALLS = {
    "search, a rare word": {"command": "search", "query": "w15000"},
    "search, a question": {"command": "search", "query": "w3 w40 w700 w9000 w12000"},
    "search, five words that most notes have": {"command": "search", "query": "w0 w1 w2 w3 w4"},
    "search, Chinese": {"command": "search", "query": "一丁七万丈三"},
    "search, filtered": {"command": "search", "query": "w700", "category": "c1", "tags": "t1"},
    "store": {"command": "store", "title": "new", "content": "one more"},
    "list": {"command": "list"},
}


def fill(memories: Memories, count: int) -> None:
    """Notes of 25 words and 10 Chinese characters, whose frequencies fall off as those of real text do."""
    chance = random.Random(0)
    weights = list(accumulate(1 / rank for rank in range(1, 20_001)))
    with memories.changing():
        for number in range(count):
            ranks = chance.choices(range(len(weights)), cum_weights=weights, k=35)
            words = [f"w{rank}" for rank in ranks[:25]] + ["".join(chr(0x4E00 + rank) for rank in ranks[25:])]
            groups: dict[str, Any] = {
                "category": f"c{number % 7}",
                "schema_type": "general",
                "tags": [f"t{number % 11}"],
            }
            title, content = " ".join(words[:3]), " ".join(words[3:])
            memories.save(Entry(title=title, content=content, memory_key=None, metadata={}, **groups))
    memories.close()


def main(count: int = 100_000) -> None:
    with tempfile.TemporaryDirectory() as home, Host(home, watch=False) as host:
        fill(Memories(Path(host.cells()["memory"].policy.data_dir, "memory.db")), count)
        for name, arguments in CALLS.items():
            times, cpu = [], time.process_time()
            for _ in range(9):
                start = time.perf_counter()
                result = host.call("memory", arguments)
                times.append(time.perf_counter() - start)
            cpu = (time.process_time() - cpu) / len(times)
            assert result["success"], result
            timing = f"{statistics.median(times) * 1000:7.1f} ms {cpu * 1000:7.1f} ms of CPU"
            print(f"{name:42} {timing} {result.get('total', ''):>8}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
