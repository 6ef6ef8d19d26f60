"""`sandbox.backend: ray`: each worker runs on a node of a Ray cluster, confined there as it would be here."""

import os

from cellhost import CellSpec, Policy, Sandbox, Source, Worker, hookimpl


@hookimpl
def cellhost_open_sandbox(source: Source, policy: Policy) -> Sandbox | None:
    return RaySandbox(source, policy) if policy.backend == "ray" else None


class RaySandbox(Sandbox):
    confines = True

    def __init__(self, source: Source, policy: Policy) -> None:
        self._source = source
        self._policy = policy
        self._wait_seconds = float(os.environ.get("CELLHOST_RAY_WAIT", 60))
        self.startup_seconds = self._wait_seconds + 10

    def start(self, key: str | None) -> Worker:
        return self._start(key, self._source.name, {})

    def start_cell(self, spec: CellSpec) -> Worker:
        return self._start(spec.key, spec.name, spec.resources)

    def _start(self, key: str | None, name: str, resources: dict[str, float]) -> Worker:
        # Every host imports this module, and Ray takes a second to import. It must also be set up first.
        from cellhost_ray.cluster import connect

        connect()
        from cellhost_ray.worker import RayWorker

        return RayWorker(self._source, self._policy, key, name, resources, self._wait_seconds)
