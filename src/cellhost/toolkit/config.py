"""A cell's own settings as a checked record."""

from typing import Annotated, Any, TypeVar

import msgspec

from cellhost.cell import BaseCell
from cellhost.errors import CellhostError

BaseUrl = Annotated[str, msgspec.Meta(pattern=r"^https?://[^\s/?#]+")]

_Shape = TypeVar("_Shape", bound=msgspec.Struct)


def read_config(cell: BaseCell, shape: type[_Shape], **fallbacks: str | None) -> _Shape:
    """Numbers may be text, as `${NAME}` gives them, and a key with no value has its fallback or its default."""
    tidied = ((key, _tidy(key, value)) for source in (fallbacks, cell.config) for key, value in source.items())
    given = {key: value for key, value in tidied if value is not None}
    try:
        return msgspec.convert(given, shape, strict=False)
    except msgspec.ValidationError as error:
        raise CellhostError(f"Fix cells.{cell.cell_name} in settings.yaml: {str(error).replace('$.', '')}.") from None


def _tidy(key: str, value: Any) -> Any:
    """Keys are often pasted with a line break, and URLs with a last slash. An empty URL is none."""
    if not isinstance(value, str):
        return value
    return value.strip().rstrip("/") or None if key.endswith("_url") else value.strip()
