"""How many examples a property test gets."""

from hypothesis import settings


def examples(count, **options):
    """Settings with this many examples in CI, and as many times more as a longer profile has."""
    return settings(
        max_examples=count * settings().max_examples // settings.get_profile("seeded").max_examples, **options
    )
