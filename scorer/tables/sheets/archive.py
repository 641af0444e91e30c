"""The zip file that holds an xlsx, xlsb or ods workbook."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO
from xml.etree.ElementTree import Element, iterparse
from zipfile import ZipFile

from scorer.tables import limits
from scorer.tables.records import Unreadable


class Archive:
    def __init__(self, path: Path) -> None:
        self._path, self.size = path, path.stat().st_size
        with ZipFile(path) as archive:
            self._parts = {p.filename.replace("\\", "/").lower(): p for p in archive.infolist()}

    def __contains__(self, name: str) -> bool:
        return name.lower() in self._parts

    def open(self, name: str) -> IO[bytes]:
        part = self._parts[name.lower()]
        limits.check_swelling(part.compress_size, part.file_size)  # No more than that is unpacked.
        with ZipFile(self._path) as archive:
            return archive.open(part)

    def elements(self, name: str, *tags: str) -> Iterator[Element]:
        """Those with these tags, each emptied after its turn. A missing part has none."""
        if name not in self:
            return
        with self.open(name) as xml:
            held = 0
            for _, element in iterparse(xml):
                element.tag = local_name(element.tag)
                if element.tag in tags:
                    yield element
                    element.clear()
                    held = 0
                elif (held := held + 1) > limits.XML_ELEMENTS:
                    raise Unreadable(
                        f"A row or other piece of {name} has over {limits.XML_ELEMENTS:,} XML "
                        "elements, which is the limit. Save the sheet as CSV."
                    )

    def linked_parts(self, workbook: str) -> dict[str, str]:
        """The parts that an Excel workbook refers to, by their ids."""
        links = self.elements(f"xl/_rels/{workbook}.rels", "Relationship")
        return {
            link.attrib["Id"]: "xl/" + link.attrib["Target"].lstrip("/").removeprefix("xl/")
            for link in links
        }


def local_name(name: str) -> str:
    """Without its namespace, which differs between versions of a format."""
    return name.rpartition("}")[2]


def attributes(element: Element) -> dict[str, str]:
    return {local_name(name): value for name, value in element.items()}
