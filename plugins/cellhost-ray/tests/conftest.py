"""A two-node cluster on loopback. Only the processes that it starts are stopped."""

import tempfile
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import pytest


@pytest.fixture(scope="session", autouse=True)
def _installed():
    if not (find_spec("ray") and find_spec("cellhost_ray")):
        pytest.skip("needs Ray: pip install ./plugins/cellhost-ray")


@pytest.fixture(scope="session")
def cluster():
    from cellhost_ray.cluster import prepare_home, private_settings

    with ExitStack() as exits:
        folder = exits.enter_context(tempfile.TemporaryDirectory(prefix="ray-", ignore_cleanup_errors=True))
        patch = exits.enter_context(pytest.MonkeyPatch.context())
        prepare_home(Path(folder))
        for name, value in (private_settings() | {"HOME": folder, "RAY_TMPDIR": folder}).items():
            patch.setenv(name, value)
        import ray
        from ray._private import ray_constants
        from ray.cluster_utils import Cluster

        assert not ray_constants.ENABLE_RAY_CLUSTER, "Ray was imported too early to be kept on loopback"
        nodes = Cluster()
        exits.callback(nodes.shutdown)
        nodes.add_node(num_cpus=1, include_dashboard=False, resources={"head": 100})
        nodes.add_node(num_cpus=1, num_gpus=1, resources={"second": 100})
        patch.setenv("RAY_ADDRESS", nodes.address)
        exits.callback(ray.shutdown)
        yield nodes
