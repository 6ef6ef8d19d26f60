"""What workers have said of their cells, kept so that a later start needs no workers."""

import os
from collections.abc import Callable
from typing import Self

import msgspec
from msgspec.structs import replace

from cellhost.records.policies import Policy
from cellhost.records.sources import LoadError, Source
from cellhost.records.specs import CellSpec, Description
from cellhost.registry.building import Built
from cellhost.schema.docstrings import documented
from cellhost.system.cache import Cache
from cellhost.system.files import digest, signature

_MAX_IMPORTED = 2000


class Described(msgspec.Struct, frozen=True):
    """A description as the host keeps it. `cells`, `digests` and `built` go by the cells' keys."""

    cells: dict[str, CellSpec]
    """With their docstrings read."""
    digests: dict[str, str]
    """Of each cell as its worker told it, to notice a worker that tells it differently."""
    imported: dict[str, tuple[int, ...]]
    built: dict[str, tuple[Built, ...]] = {}
    """What the default hooks made of the cells. What a plugin makes is never kept."""

    @classmethod
    def of(cls, description: Description) -> Self:
        return cls(
            cells={spec.key: documented(spec) for spec in description.cells},
            digests=_digests(description),
            imported={path: signature(path) for path in description.imported[:_MAX_IMPORTED]},
        )

    def corrected_by(self, description: Description) -> "Described | None":
        """None unless the worker, which may hold just one of the cells, has said something new."""
        if _digests(description).items() <= self.digests.items():
            return None
        fresh = Described.of(description)
        return Described(self.cells | fresh.cells, self.digests | fresh.digests, self.imported | fresh.imported)


_decode_described = msgspec.json.Decoder(Described)
_decode_errors = msgspec.json.Decoder(tuple[LoadError, ...])


class Descriptions:
    """`packages_stamp` stands for the installed packages, and a policy has the source's settings."""

    def __init__(self, cache: Cache, packages_stamp: Callable[[], str]) -> None:
        self._packages_stamp = packages_stamp
        self._cache = cache

    def recall(self, source: Source, policy: Policy) -> Described | None:
        """The description from an earlier run, if nothing that it depends on has changed."""
        if source.sandbox or (policy.trusted and not source.built_in):
            return None  # Its `on_load` may start something that the user counts on.
        described = self._cache.get(f"cells {source.origin}", self.key(source, policy), _decode_described)
        unchanged = described and all(signature(path) == was for path, was in described.imported.items())
        return described if unchanged and all(map(os.path.isdir, policy.extra_path)) else None

    def recall_hang(self, source: Source, policy: Policy) -> tuple[LoadError, ...]:
        """The errors of an earlier load that hung, which a start shouldn't wait for again."""
        return self._cache.get(f"hang {source.origin}", self.key(source, policy), _decode_errors) or ()

    def keep(self, source: Source, key: str, described: Described | None) -> None:
        self._cache.put(f"cells {source.origin}", key, described)

    def keep_hang(self, source: Source, key: str, errors: tuple[LoadError, ...]) -> None:
        """With no errors, it forgets a hang."""
        if errors or self._cache.get(f"hang {source.origin}", key, _decode_errors):
            self._cache.put(f"hang {source.origin}", key, errors)

    def key(self, source: Source, policy: Policy) -> str:
        facts = [self._packages_stamp(), source.revision, source.module, source.class_name, replace(policy, system=())]
        return digest(msgspec.json.encode(facts))


def _digests(description: Description) -> dict[str, str]:
    return {spec.key: digest(msgspec.json.encode(spec)) for spec in description.cells}
