"""Brings a run's events and its questions to the main thread, in order. Only there does Ctrl-C end a question."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue

from msgspec.structs import replace

from cellhost.agent import AgentLoop, CallFinished, Event, Notice, RunResult
from cellhost.cli.media_files import save_media
from cellhost.cli.terminal import ask_at_terminal
from cellhost.models import waiting
from cellhost.records.approvals import Answer, Approval, Approver
from cellhost.records.cancellation import Cancellation

STOPS = {
    "max_steps": "The model hadn't finished at the step limit. Raise --max-steps or model.max_steps.",
    "max_total_tokens": "The model hadn't finished at the token limit. Raise model.max_total_tokens.",
    "length": "The reply was cut off at the model's length limit.",
    "content_filter": "The provider's content filter stopped the reply.",
    "broken_calls": "The model kept sending calls that can't be read.",
    "invalid_output": "The model kept giving answers of the wrong form.",
    "cancelled": "Stopped.",
}
"""What to tell the user of each early stop."""

_Question = tuple[Approval, Future[Answer | None]]


def ask_on_main_thread(approval: Approval) -> Answer | None:
    """The host's approver. Background work gets no answer, since its question would land amid the user's typing."""
    return ask_at_terminal(approval) if threading.current_thread() is threading.main_thread() else None


class Follower:
    def __init__(self) -> None:
        self._run: tuple[SimpleQueue[Event | _Question | None], Cancellation] | None = None

    def approve(self, approval: Approval) -> Answer | None:
        """The loop's approver. Between runs, as for a sub-agent that is still at work, nobody can be asked."""
        if not (run := self._run):
            return None
        inbox, over = run
        answer: Future[Answer | None] = Future()
        inbox.put((approval, answer))
        try:
            return waiting.wait(answer, over)
        except waiting.RunCancelledError:
            return False

    def follow(
        self, agent: AgentLoop, prompt: str, session_id: str | None, show: Callable[[Event], object], ask: Approver
    ) -> RunResult:
        """Run a prompt. Ctrl-C cancels the run, which then ends in good order; a second one doesn't wait for that."""
        inbox: SimpleQueue[Event | _Question | None] = SimpleQueue()
        stop, over = Cancellation(), Cancellation()
        stop.add_callback(over.cancel)
        self._run = (inbox, over)

        def forward() -> RunResult:
            calls: dict[str, CallFinished] = {}
            for event in agent.stream(prompt, session_id=session_id, cancellation=stop):
                if isinstance(event, CallFinished):  # The user gets the paths of images and files, and not their data.
                    result, paths = save_media(event.result, agent.host.settings, session_id)
                    inbox.put(calls.setdefault(event.id, replace(event, result=result)))
                    for path in paths:
                        inbox.put(Notice(f"Saved {path}"))
                elif isinstance(event, RunResult):
                    inbox.put(event := replace(event, calls=tuple(calls[call.id] for call in event.calls)))
                else:
                    inbox.put(event)
            assert isinstance(event, RunResult)
            return event

        def drain() -> None:
            while (item := inbox.get()) is not None:
                if not isinstance(item, tuple):
                    show(item)
                elif item[1].set_running_or_notify_cancel() and not stop.cancelled:
                    item[1].set_result(ask(item[0]))

        running = waiting.start(forward)
        running.add_done_callback(lambda _: inbox.put(None))
        try:
            try:
                drain()
            except KeyboardInterrupt:
                stop.cancel()
                drain()
            return running.result()
        except BaseException:
            stop.cancel()
            raise
        finally:
            self._run = None
            over.cancel()
