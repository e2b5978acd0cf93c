"""Web pages, and the books that are made of them."""

import posixpath
import zipfile
from urllib.parse import unquote

from lxml import etree
from w3lib.encoding import html_to_unicode

from outlast.core.documents import Parsed, Part
from outlast.documents import html
from outlast.documents.files import DocumentFile
from outlast.documents.xml import parsed


def read_page(file: DocumentFile) -> Parsed:
    text = file.text() if file.encoding else html_to_unicode(None, file.data)[1]
    return Parsed(parts=[Part(text=html.as_text(file, text))])


def read_book(file: DocumentFile) -> Parsed:
    """An EPUB's chapters, in the order of its spine."""
    with zipfile.ZipFile(file.package()) as archive:
        [path, *_] = parsed(archive.read("META-INF/container.xml")).xpath("//@full-path")
        package, folder = parsed(archive.read(path)), posixpath.dirname(path)
        items = {item.get("id"): item for item in package.iter("{*}item")}

        def content(item: etree._Element) -> bytes:
            return archive.read(
                posixpath.normpath(posixpath.join(folder, unquote(item.get("href"))))
            )

        if "META-INF/rights.xml" in archive.namelist():
            raise file.fault("document_unreadable", "it is encrypted. Use a copy without DRM")
        sheets = [content(item) for item in items.values() if item.get("media-type") == "text/css"]
        css, parts, size = b"\n".join(sheets).decode(errors="replace"), [], 0
        for reference in package.iter("{*}itemref"):
            chapter = html_to_unicode(None, content(items[reference.get("idref")]))[1]
            parts.append(Part(text=html.as_text(file, html.from_xhtml(chapter), css)))
            file.require_characters(size := size + len(parts[-1].text))
    return Parsed(parts=parts)
