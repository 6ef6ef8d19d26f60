"""A cell's own settings as a checked record."""

from typing import TypeVar

import msgspec

from cellhost.cell import BaseCell
from cellhost.errors import CellhostError

_Shape = TypeVar("_Shape", bound=msgspec.Struct)


def read_config(cell: BaseCell, shape: type[_Shape]) -> _Shape:
    """Numbers may be text, as `${NAME}` gives them, and a key with no value has its default."""
    try:
        given = {key: value for key, value in cell.config.items() if value is not None}
        return msgspec.convert(given, shape, strict=False)
    except msgspec.ValidationError as error:
        raise CellhostError(f"Mend cells.{cell.cell_name} in settings.yaml: {str(error).replace('$.', '')}.") from None
