"""How a published data set is described: its files, their addresses, and the editions of its photos."""

from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True)
class Source:
    """One published file.

    Attributes:
        name: Its path below each address, and below the folder that it is fetched to.
        addresses: The folders that it is published in, to be tried in turn.
        md5: The name of its checksum file at the same addresses.
        zips: The zips that may hold a copy, by their names without `.zip`.
        loose: For photos that come only as loose files in those zips: a pattern for a photo's file name, and the
            template that gives its place in the folder.
    """

    name: str
    addresses: tuple[str, ...] = ()
    md5: str | None = None
    zips: tuple[str, ...] = ()
    loose: tuple[str, str] | None = None

    @property
    def urls(self) -> list[str]:
        return [f"{address.rstrip('/')}/{self.name}" for address in self.addresses]

    @property
    def is_archive(self) -> bool:
        return self.loose is not None or self.name.endswith((".tar", ".tgz", ".tar.gz"))


@dataclass(frozen=True)
class Edition:
    """One version of a set's photos. Its archives are taken all together, or not at all."""

    name: str
    description: str
    sources: tuple[Source, ...]


@dataclass(frozen=True)
class DataSet:
    """What to fetch: all of `sources`, and one of `editions`, which come best first."""

    sources: tuple[Source, ...]
    editions: tuple[Edition, ...] = ()

    def mirrored(self, mirror: str | None) -> Self:
        """The same files, from `mirror` alone if there is one."""
        if mirror is None:
            return self

        def moved(sources: tuple[Source, ...]) -> tuple[Source, ...]:
            return tuple(replace(source, addresses=(mirror,)) if source.addresses else source for source in sources)

        editions = tuple(replace(edition, sources=moved(edition.sources)) for edition in self.editions)
        return replace(self, sources=moved(self.sources), editions=editions)
