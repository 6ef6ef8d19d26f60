"""What `cells.web_fetch` in settings.yaml can hold."""

from typing import TYPE_CHECKING, Annotated

from msgspec import Meta, Struct

if TYPE_CHECKING:
    from cellhost.toolkit.addresses import Guard


class Options(Struct, frozen=True, forbid_unknown_fields=True):
    allow_private: bool | list[str] = False
    allowed_hosts: bool | list[str] = False
    allow_scripts: bool = False
    timeout: Annotated[float, Meta(gt=0, le=3600)] = 20
    max_mb: Annotated[float, Meta(gt=0, le=1000)] = 10
    page_chars: Annotated[int, Meta(ge=100)] = 5000
    browser_path: str = ""
    browser_idle_timeout: Annotated[float, Meta(gt=0)] = 300

    def guard(self) -> "Guard":
        from cellhost.toolkit.addresses import Guard

        return Guard(self.allow_private, setting="cells.web_fetch.allow_private")
