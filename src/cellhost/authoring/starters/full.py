from typing import Any, Literal

from cellhost import BaseCell, CallError


class Tally(BaseCell):
    """Keeps named counts for each conversation."""

    cell_name = "tally"

    def on_load(self) -> None:
        # Runs in each new worker. What `self` holds goes when an idle worker stops: `self.data_dir` lasts.
        self._counts: dict[str | None, dict[str, int]] = {}

    def on_unload(self) -> None:
        self.logger.info("Dropping the counts of %d conversations", len(self._counts))

    def _cmd_add(self, name: str, amount: int = 1, session_id: str | None = None) -> dict[str, int]:
        """Add to a count.

        Args:
            name: What is counted.
            amount: How many to add.
        """
        # The host passes `session_id`. The model neither sees nor sets it.
        counts = self._counts.setdefault(session_id, {})
        total = counts.get(name, 0) + amount
        if total < 0:
            raise CallError("invalid_arguments", f"That would take {name!r} below zero. Take away fewer.")
        counts[name] = total
        return {"count": total}

    def _cmd_list(self, order: Literal["name", "count"] = "name", session_id: str | None = None) -> dict[str, Any]:
        """List the counts.

        Args:
            order: What to sort by.
        """
        counts = self._counts.get(session_id, {})
        names = sorted(counts) if order == "name" else sorted(counts, key=lambda name: -counts[name])
        return {"counts": {name: counts[name] for name in names}}
