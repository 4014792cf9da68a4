"""A look into 64-bit ELF files, which cubins and shared libraries both are."""

from __future__ import annotations

import struct
from collections.abc import Container, Iterator
from typing import NamedTuple

MAGIC = b"\x7fELF"

_EXECUTABLE, _SYMBOL_TABLE, _VARIABLE = 0x4, 2, 1


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    start: int
    length: int
    link: int
    """For a symbol table, the section that holds its names."""


def instructions(image: bytes) -> Iterator[bytes]:
    return (_content(image, section) for section in _sections(image) if section.flags & _EXECUTABLE)


def variables(image: bytes, section_names: Container[str]) -> Iterator[str]:
    """The names of those that lie in one of these sections."""
    sections = _sections(image)
    titles = sections[struct.unpack_from("<H", image, 0x3E)[0]]
    wanted = {n for n, section in enumerate(sections) if _text(image, titles, section.name) in section_names}
    for table in (section for section in sections if section.kind == _SYMBOL_TABLE):
        for name, kind, home in struct.iter_unpack("<IBxH16x", _content(image, table)):
            if kind & 0xF == _VARIABLE and home in wanted:
                yield _text(image, sections[table.link], name)


def _sections(image: bytes) -> list[_Section]:
    table, size, count = struct.unpack_from("<Q10xHH", image, 0x28)
    return [_Section(*struct.unpack_from("<IIQ8xQQI", image, table + size * n)) for n in range(count)]


def _content(image: bytes, section: _Section) -> bytes:
    return image[section.start : section.start + section.length]


def _text(image: bytes, strings: _Section, offset: int) -> str:
    start = strings.start + offset
    return image[start : image.index(0, start)].decode(errors="replace")
