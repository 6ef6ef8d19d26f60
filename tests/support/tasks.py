"""What the tests of the scheduler and of sub-agents share."""

import sys
from datetime import datetime

WITNESS = """
def _cmd_look(self, session_id=None, platform_context=None):
    return {"session_id": session_id, "platform_context": platform_context}

@needs_approval
def _cmd_wipe(self):
    return {"wiped": True}
"""


def add_witness(home):
    """A cell that tells who called it, and has a command that a person must approve."""
    home.cell("witness", WITNESS, "from cellhost import needs_approval")


def prompt_of(request):
    return [message["content"] for message in request["messages"] if message["role"] == "user"][-1]


def offered(request):
    return [tool["function"]["name"] for tool in request.get("tools", ())]


class Clock:
    """Stands still until it is set."""

    def __init__(self, moment):
        self.set(moment)

    def __call__(self):
        return self.now

    def set(self, moment):
        self.now = datetime.fromisoformat(moment).timestamp()

    def drive(self, host):
        """Become the clock of the host's scheduler. Each host imports the cell into a package of its own."""
        host.call("scheduler", {"command": "list"})
        for name, module in list(sys.modules.items()):
            if name.startswith("_cellhost_") and name.endswith(".scheduler"):
                module.Scheduler.clock = self
        return host
