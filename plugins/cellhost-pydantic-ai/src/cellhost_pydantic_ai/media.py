"""The media that each provider takes."""

from collections.abc import Sequence

from pydantic_ai.models import Model

from cellhost.models import MediaLimits

_IMAGES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
_PDF = "application/pdf"
# Base64 makes four bytes of three.
# Anthropic takes 5 MB of it for an image and 32 MB for a request, and Google 20 MB.
_CLAUDE = MediaLimits(max_bytes=23_000_000, max_image_bytes=3_750_000, max_pixels_a_side=8_000)
_GEMINI = MediaLimits(_IMAGES - {"image/gif"} | {_PDF}, max_bytes=14_000_000, max_image_bytes=7_000_000)
_BY_PROVIDER = {
    "anthropic": _CLAUDE,
    "bedrock": MediaLimits(max_bytes=4_500_000, max_image_bytes=3_750_000, max_pixels_a_side=8_000),
    "google": _GEMINI,
    "google-cloud": _GEMINI,
}


def media_limits(models: Sequence[Model]) -> MediaLimits:
    """What all of them take, since any of a fallback chain may get the request."""
    limits = [_BY_PROVIDER.get(model.system, MediaLimits()) for model in models]
    return MediaLimits(
        frozenset.intersection(*(each.types for each in limits), *map(_profile_types, models)),
        max_bytes=min(each.max_bytes for each in limits),
        max_image_bytes=min(each.max_image_bytes for each in limits),
        max_pixels_a_side=min(each.max_pixels_a_side for each in limits),
    )


def _profile_types(model: Model) -> frozenset[str]:
    profile = model.profile
    images = profile.get("supported_image_media_types", _IMAGES) if profile.get("supports_image_input", True) else ()
    documents = profile.get("supported_document_media_types", [_PDF])
    return frozenset([*images, *(documents if profile.get("supports_document_input", True) else ())])
