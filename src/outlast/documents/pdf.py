"""Reads the text layer of each PDF page, with the page's heading from the outline."""

import contextlib
import re
import threading

import pypdfium2 as pdfium
from pypdfium2.raw import FPDF_ERR_PASSWORD, FPDF_ERR_SECURITY

from outlast.core.documents import Parsed, Part
from outlast.documents.files import MAX_PAGES, DocumentFile

_pdfium = threading.Lock()
"""The library is not thread-safe, not even across documents."""

_BROKEN_WORD = re.compile("[\x02\ufffe]\r?\n?")


def read(file: DocumentFile) -> Parsed:
    with _pdfium, contextlib.closing(_opened(file)) as document:
        if len(document) > MAX_PAGES:
            raise file.too_large(f"{MAX_PAGES:,} pages")
        starts, heading, parts = _outline(document), None, []
        for index in range(len(document)):
            with contextlib.closing(document[index]) as page:
                text = _BROKEN_WORD.sub("", page.get_textpage().get_text_bounded())
            titles = starts.get(index, [])
            own = titles[0] if titles else heading
            parts.append(Part(text=text, page=index + 1, heading=own, is_markdown=False))
            heading = titles[-1] if titles else heading
    return Parsed(parts=parts)


def _opened(file: DocumentFile) -> pdfium.PdfDocument:
    if b"%PDF" in file.data[:1_024] and b"%%EOF" not in file.data[-(2**16) :]:
        raise file.fault("document_unreadable", "it is cut off")
    try:
        return pdfium.PdfDocument(file.data)
    except pdfium.PdfiumError as error:
        if error.err_code in (FPDF_ERR_PASSWORD, FPDF_ERR_SECURITY):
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
