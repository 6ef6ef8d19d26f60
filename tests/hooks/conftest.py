import runpy
from types import SimpleNamespace

import pytest

from support import ROOT


@pytest.fixture
def example():
    """Gives a plugin of examples/, by its name."""
    return lambda name: SimpleNamespace(**runpy.run_path(ROOT / "examples" / f"{name}.py", run_name=name))
