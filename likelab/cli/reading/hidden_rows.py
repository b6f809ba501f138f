"""Find the rows that an xlsx sheet hides, by hand or by a filter. Calamine reads their cells, but not that flag."""

import io
import posixpath
import re
import zipfile
from xml.etree import ElementTree

_ROW = re.compile(rb"<(?:\w+:)?row\b([^>]*)>")
_NUMBER = re.compile(rb"""\br\s*=\s*["'](\d+)""")
_HIDDEN = re.compile(rb"""\bhidden\s*=\s*["'](1|true)""")


def hidden_rows(content: bytes, sheet: str) -> set[int]:
    """Their positions, from 0. Empty for the other formats of workbook."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as book:
            sheets = ElementTree.fromstring(book.read("xl/workbook.xml")).iterfind(".//{*}sheet")
            attributes = {element.get("name"): element.attrib for element in sheets}[sheet]
            link = next(value for key, value in attributes.items() if key.endswith("}id"))
            links = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
            target = {element.get("Id"): element.attrib["Target"] for element in links}[link]
            cells = book.read(posixpath.normpath(posixpath.join("/xl", target)).lstrip("/"))
    except (zipfile.BadZipFile, KeyError, StopIteration, ElementTree.ParseError):
        return set()
    hidden, line = set(), 0
    for row in _ROW.finditer(cells):
        number = _NUMBER.search(row[1])
        line = int(number[1]) if number else line + 1
        if _HIDDEN.search(row[1]):
            hidden.add(line - 1)
    return hidden
