"""Reads each PDF page's text layer, tables and form fields, with its heading from the outline."""

import contextlib
import ctypes
import functools
import io
from collections.abc import Iterator
from typing import Any

import pypdfium2 as pdfium
from pypdfium2 import raw

from outlast.core.documents import Parsed, Part
from outlast.documents import pdf_pages
from outlast.documents.files import MAX_PAGES, DocumentFile
from outlast.documents.markup import as_prose

MAX_RULED_PAGES = 500
"""Finding the tables on a page takes ten times as long as reading it."""
_SCAN_TEXT = 100
"""A scan may have this many characters of real text, such as a stamp or a page number."""
_OUTLINED = 100
"""A page with no text and this many shapes may have its letters drawn as shapes."""


def read(file: DocumentFile) -> Parsed:
    @functools.cache
    def ruled() -> Any:
        import pdfplumber

        return pdfplumber.open(io.BytesIO(file.data)).pages

    with contextlib.closing(_opened(file)) as document:
        if len(document) > MAX_PAGES:
            raise file.too_large(f"{MAX_PAGES:,} pages")
        document.init_forms()
        starts, heading, parts, scans, size, searched = _outline(document), None, [], [], 0, 0
        for index in range(len(document)):
            with contextlib.closing(document[index]) as page:
                drawing, lines = pdf_pages.Drawing.of(page), pdf_pages.Lines()
                if drawing.shapes and (searched := searched + 1) <= MAX_RULED_PAGES:
                    with contextlib.suppress(Exception):  # It reads fewer files than PDFium does.
                        lines = pdf_pages.Lines.of(ruled()[index], page)
                text = pdf_pages.text_of(file, page, drawing, lines)
                text = "\n\n".join([text, *map(as_prose, _fields(document, page))])
                is_bare = not text.strip() and (drawing.pictures or drawing.shapes > _OUTLINED)
                scans += (
                    [index + 1]
                    if is_bare or (drawing.is_picture and len(text) < _SCAN_TEXT)
                    else []
                )
            file.require_characters(size := size + len(text))
            titles = starts.get(index, [])
            parts.append(Part(text=text, page=index + 1, heading=titles[0] if titles else heading))
            heading = titles[-1] if titles else heading
    if searched > MAX_RULED_PAGES:
        file.warnings.append(
            f"Tables were looked for only on the first {MAX_RULED_PAGES} pages with lines."
        )
    return Parsed(parts=parts, scans=scans)


def _fields(document: pdfium.PdfDocument, page: pdfium.PdfPage) -> Iterator[str]:
    """The values of the form's fields, and the text that somebody has typed onto the page."""
    form, seen = document.formenv, set[str]()
    for annotation in pdf_pages.annotations(page):
        kind, line = raw.FPDFAnnot_GetSubtype(annotation), ""
        if kind == raw.FPDF_ANNOT_FREETEXT:
            line = _wide(raw.FPDFAnnot_GetStringValue, annotation, b"Contents")
        elif kind == raw.FPDF_ANNOT_WIDGET and form:
            is_secret = (
                raw.FPDFAnnot_GetFormFieldFlags(form, annotation) & raw.FPDF_FORMFLAG_TEXT_PASSWORD
            )
            value = _wide(raw.FPDFAnnot_GetFormFieldValue, form, annotation)
            name = _wide(raw.FPDFAnnot_GetFormFieldAlternateName, form, annotation)
            name = name or _wide(raw.FPDFAnnot_GetFormFieldName, form, annotation).replace("_", " ")
            line = (
                f"{name[:1].upper()}{name[1:]}: {value}"
                if value not in ("", "Off") and not is_secret
                else ""
            )
        if line and line not in seen:  # Each button of a group has the group's value.
            seen.add(line)
            yield line


def _wide(function: Any, *arguments: object) -> str:
    buffer = ctypes.create_string_buffer(size := function(*arguments, None, 0))
    function(*arguments, ctypes.cast(buffer, ctypes.POINTER(raw.FPDF_WCHAR)), size)
    return buffer.raw.decode("utf-16-le", "replace").rstrip("\0").strip()


def _opened(file: DocumentFile) -> pdfium.PdfDocument:
    if b"%PDF" in file.data[:1_024] and b"%%EOF" not in file.data[-(2**16) :]:
        raise file.fault("document_unreadable", "it is cut off")
    try:
        return pdfium.PdfDocument(file.data)
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            problem = "it is encrypted. Save a copy without a password"
            raise file.fault("document_unreadable", problem) from None
        raise


def _outline(document: pdfium.PdfDocument) -> dict[int, list[str]]:
    """The headings that begin on each page."""
    starts: dict[int, list[str]] = {}
    path: list[str] = []
    for mark in document.get_toc():
        path[mark.level :] = [" ".join(mark.get_title().split())[:100]]
        if (target := mark.get_dest()) and (index := target.get_index()) is not None:
            starts.setdefault(index, []).append(" > ".join(path))
    return starts
