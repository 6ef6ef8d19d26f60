"""Runs a one-node Ray, prints its address, and ends it when standard input closes.

A process of its own, because Ray's daemons take their HOME from their starter, and die with its thread.
"""

import os
import sys
import tempfile
from pathlib import Path

from cellhost_ray.cluster import prepare_home


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True) as folder:
        prepare_home(Path(folder))
        os.environ["HOME"] = folder
        import ray

        try:
            ray.init("local", include_dashboard=False, log_to_driver=False, _temp_dir=folder)
            print(ray.get_runtime_context().gcs_address, flush=True)
            sys.stdin.read()
        finally:
            ray.shutdown()


if __name__ == "__main__":
    main()
