"""Charts and PIL images as the bytes of a picture. Nothing here imports a library that the cell hasn't."""

import sys
from io import BytesIO
from types import ModuleType
from typing import Any

from cellhost.records.foreign import class_names, is_a

_PYPLOT = "matplotlib.pyplot"
_PICTURES = frozenset({"PIL.Image", "matplotlib.Figure", "seaborn.Plot"})
_PARTS = frozenset({"matplotlib.Artist", "seaborn.Grid", "seaborn.JointGrid"})
"""Each has the `figure` that it is drawn on."""
_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")
_JPEG_QUALITY = 90


def may_be_picture(kind: type) -> bool:
    return kind is ModuleType or not (_PICTURES | _PARTS).isdisjoint(class_names(kind))


def picture_in(value: Any) -> Any:
    """The figure or image that a value stands for, or None. Many values may stand for the same one."""
    kind: type = type(value)
    if _PICTURES.intersection(class_names(kind)):
        return value
    if _PARTS.intersection(class_names(kind)):
        return picture_in(value.figure)
    if isinstance(value, ModuleType) and value.__name__ == _PYPLOT:
        if not value.get_fignums():
            raise ValueError("pyplot has no open figure. Return it without closing it, or return the figure itself.")
        return picture_in(value.gcf())
    return None


def render(picture: Any) -> bytes:
    """Encode what `picture_in` gave."""
    file = BytesIO()
    if is_a(picture, "PIL.Image"):
        _save_image(picture, file)
    else:
        save = picture.save if is_a(picture, "seaborn.Plot") else picture.savefig
        save(file, format="png", bbox_inches="tight")  # Or long labels and outer legends are cut off.
    return file.getvalue()


def close(picture: object) -> None:
    """Make pyplot forget a figure, or the next call would draw over it and no figure would ever be freed."""
    if is_a(picture, "matplotlib.Figure") and (pyplot := sys.modules.get(_PYPLOT)):
        pyplot.close(picture)


def _save_image(image: Any, file: BytesIO) -> None:
    from importlib import import_module

    try:
        image.load()
    except (AssertionError, AttributeError):  # All that PIL says when a `with` block has closed an unread image.
        raise ValueError("The PIL image's file is closed. Return `image.copy()` from the `with` block.") from None
    is_photo = image.format in ("JPEG", "MPO")  # As a PNG it would be several times the size.
    image = import_module("PIL.ImageOps").exif_transpose(image)
    if image.mode not in _PNG_MODES:
        image = _in_a_png_mode(image)
        image.info.pop("icc_profile", None)  # It described the old mode.
    if is_photo and image.mode in ("L", "RGB"):
        image.save(file, "JPEG", quality=_JPEG_QUALITY, icc_profile=image.info.get("icc_profile"))
    else:
        image.save(file, "PNG")


def _in_a_png_mode(image: Any) -> Any:
    if image.mode == "La":
        return image.convert("LA")
    if image.mode[0] not in "IF":
        return image.convert("RGBA" if image.mode[-1] in "Aa" and image.mode != "LAB" else "RGB")
    # A plain conversion clips to 0-255, which shows 16-bit samples as white and fractions as black.
    image = (image if image.mode == "F" else image.convert("I")).convert("F")
    low, high = image.getextrema()
    if low >= 0 and 1 < high <= 255:
        return image.convert("L")
    low = min(low, 0) if low == high else low
    scale = 255 / ((high - low) or 1)
    return image.point(lambda sample: (sample - low) * scale + 0.5).convert("L")
