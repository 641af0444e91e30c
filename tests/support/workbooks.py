"""Writes the same sheets as xlsx, xls, ods or xlsb."""

import io
import struct
import zipfile
from typing import NamedTuple
from xml.sax.saxutils import escape

import openpyxl
import xlwt

NOT_AVAILABLE = "#N/A"  # Written as an error.
_NOT_AVAILABLE_CODE = 0x2A


class Formatted(NamedTuple):
    number: float
    code: str
    shown: str  # Only ods stores this.


class Sheet(NamedTuple):
    cells: dict  # By row and column, from 0.
    merges: tuple = ()  # Each is its top, left, bottom and right.


def sheet(rows, merges=(), more=()):
    places = {(r, c): v for r, row in enumerate(rows) for c, v in enumerate(row) if v is not None}
    return Sheet(dict(sorted((places | dict(more)).items())), merges)


def zipped(parts):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return file.getvalue()


def xlsx(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, (cells, merges) in sheets.items():
        page = book.create_sheet(name)
        for (row, column), value in cells.items():
            cell = page.cell(row + 1, column + 1)
            if isinstance(value, Formatted):
                value, cell.number_format, _ = value
            cell.value = value
        for corners in merges:
            page.merge_cells(None, *(place + 1 for place in corners))
    book.save(file)
    return file.getvalue()


def xls(**sheets):
    book, file = xlwt.Workbook(), io.BytesIO()
    for name, (cells, merges) in sheets.items():
        page = book.add_sheet(name)
        for (row, column), value in cells.items():
            if isinstance(value, Formatted):
                page.write(row, column, value.number, xlwt.easyxf(num_format_str=value.code))
            elif value == NOT_AVAILABLE:
                page.row(row).set_cell_error(column, _NOT_AVAILABLE_CODE)
            else:
                page.write(row, column, value)
        for top, left, bottom, right in merges:
            page.merge(top, bottom, left, right)
    book.save(file)
    return file.getvalue()


def ods(**sheets):
    return ods_of({name: "".join(_ods_rows(*content)) for name, content in sheets.items()})


def ods_of(tables):
    """From the XML of each sheet's rows."""
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    body = "".join(f'<table:table table:name="{k}">{v}</table:table>' for k, v in tables.items())
    return zipped(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest/>",
            "content.xml": f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f"{body}</office:spreadsheet></office:body></office:document-content>",
        }
    )


def ods_row(cells, copies=1):
    return f'<table:table-row table:number-rows-repeated="{copies}">{cells}</table:table-row>'


def ods_cell(value, more=""):
    kind, text = 'office:value-type="string"', value
    if isinstance(value, Formatted):
        kind, text = f'office:value-type="float" office:value="{value.number}"', value.shown
    elif isinstance(value, int | float):
        kind = f'office:value-type="float" office:value="{value}"'
    elif value == NOT_AVAILABLE:
        kind += ' table:formula="of:=NA()" office:string-value=""'
    paragraph = f"<text:p>{escape(str(text))}</text:p>"
    return f"<table:table-cell {kind} {more}>{paragraph}</table:table-cell>"


def _ods_rows(cells, merges):
    spans = {
        (top, left): f'table:number-rows-spanned="{bottom - top + 1}" '
        f'table:number-columns-spanned="{right - left + 1}"'
        for top, left, bottom, right in merges
    }
    due = 0
    for row in sorted({row for row, _ in cells}):
        if row > due:
            yield ods_row("<table:table-cell/>", row - due)
        places = [(row, c) for c in range(max(c for r, c in cells if r == row) + 1)]
        yield ods_row(
            "".join(
                ods_cell(cells[at], spans.get(at, "")) if at in cells else "<table:table-cell/>"
                for at in places
            )
        )
        due = row + 1


def xlsb(**sheets):
    """No library writes it. The records are those of [MS-XLSB], section 2.4."""
    values = [value for content in sheets.values() for value in content.cells.values()]
    codes = ["General", *{value.code for value in values if isinstance(value, Formatted)}]
    count = struct.pack("<I", len(codes))
    styles = [_record(615, count)]
    styles += [_record(44, struct.pack("<H", 164 + n) + _wide(c)) for n, c in enumerate(codes)]
    styles += [_record(616), _record(617, count)]
    styles += [_record(47, struct.pack("<HH12x", 0, 164 + n)) for n in range(len(codes))]
    parts = {"xl/styles.bin": b"".join([*styles, _record(618)])}
    book, links = _record(131) + _record(143), ""
    for n, (name, content) in enumerate(sheets.items(), 1):
        book += _record(156, struct.pack("<II", 0, n) + _wide(f"rId{n}") + _wide(name))
        links += f'<Relationship Id="rId{n}" Type="worksheet" Target="worksheets/sheet{n}.bin"/>'
        parts[f"xl/worksheets/sheet{n}.bin"] = b"".join(_xlsb_sheet(*content, codes))
    parts["xl/workbook.bin"] = book + _record(144) + _record(132)
    parts["xl/_rels/workbook.bin.rels"] = f"<Relationships>{links}</Relationships>"
    parts["_rels/.rels"] = (
        '<Relationships><Relationship Id="rId1" Target="xl/workbook.bin" Type="http://schemas.'
        'openxmlformats.org/officeDocument/2006/relationships/officeDocument"/></Relationships>'
    )
    return zipped(parts)


def _xlsb_sheet(cells, merges, codes):
    bottom, right = map(max, zip(*cells, strict=True))
    yield _record(129) + _record(148, struct.pack("<4I", 0, bottom, 0, right)) + _record(145)
    current = None
    for (row, column), value in cells.items():
        if row != current:
            yield _record(0, struct.pack("<I13x", current := row))
        if isinstance(value, Formatted):
            yield _record(5, struct.pack("<IId", column, codes.index(value.code), value.number))
        elif isinstance(value, int):
            yield _record(2, struct.pack("<IIi", column, 0, value << 2 | 2))
        elif value == NOT_AVAILABLE:
            yield _record(3, struct.pack("<IIB", column, 0, _NOT_AVAILABLE_CODE))
        else:
            yield _record(6, struct.pack("<II", column, 0) + _wide(value))
    yield _record(146)
    for top, left, bottom, right in merges:
        yield _record(176, struct.pack("<4I", top, bottom, left, right))


def _record(kind, data=b""):
    return _varint(kind) + _varint(len(data)) + data


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number // 128)


def _wide(text):
    data = text.encode("utf-16-le")
    return struct.pack("<I", len(data) // 2) + data


WRITERS = {"xlsx": xlsx, "xls": xls, "ods": ods, "xlsb": xlsb}
