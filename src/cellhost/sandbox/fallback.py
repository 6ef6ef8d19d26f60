"""Where the kernel can't confine, a person may choose to run cells unconfined. They are asked once."""

from cellhost.records.approvals import Approval
from cellhost.records.calls import HostApi
from cellhost.sandbox.forked import why_unavailable
from cellhost.settings import trust

_DECLINED = "declined the process backend"


def offer_process_backend(host: HostApi) -> None:
    held_back = host.settings.sandbox.backend == "auto" and any(error.stage == "sandbox" for error in host.errors())
    if not held_back or not why_unavailable() or trust.recalls(host.home, _DECLINED):
        return
    question = (
        "This system can't confine cells, so none of yours will run. Run them as plain processes, "
        "with all of your rights (sandbox.backend: process)?"
    )
    answer = host.ask(Approval(kind="backend", question=question))
    if answer:
        from cellhost.settings.editing import edit_settings

        edit_settings(host.home, lambda editor: editor.set(["sandbox", "backend"], "process"))
        host.reload()
    elif answer is False:
        trust.remember(host.home, _DECLINED)
