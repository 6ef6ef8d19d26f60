import os
from urllib.request import Request, urlopen

from cellhost import BaseCell, CallError, needs_approval


class Notifier(BaseCell):
    """Posts messages to the user's webhook."""

    cell_name = "notifier"

    # This only asks. The cell gets these rights once the user has run `cellhost grant notifier`.
    needs = {"network": True, "env": ["WEBHOOK_URL"]}

    def _cmd_status(self) -> dict[str, bool]:
        """Say whether the webhook is set up."""
        return {"ready": "WEBHOOK_URL" in os.environ}

    @needs_approval
    def _cmd_post(self, text: str) -> dict[str, int]:
        """Post a message. A person approves each one.

        Args:
            text: The message.
        """
        if "WEBHOOK_URL" not in os.environ:
            raise CallError("denied", "The user must set WEBHOOK_URL and run `cellhost grant notifier`.")
        request = Request(os.environ["WEBHOOK_URL"], text.encode(), {"Content-Type": "text/plain; charset=utf-8"})
        with urlopen(request, timeout=20) as response:
            return {"status": response.status}
