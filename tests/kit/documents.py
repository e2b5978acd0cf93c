"""Small files of each format, and a stand-in for an embedding model."""

import base64
import io
import re
import zipfile

from PIL import Image, ImageDraw, ImageFont

from outlast.core.ids import digest
from outlast.documents import formats
from outlast.documents.files import DocumentFile
from tests.kit.provider import Plain

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
)
SYNONYMS = {"reimbursement": "refund", "automobile": "car"}


def vector_of(text, model="", size=512):
    """A bag of words that knows a few synonyms. Each model scatters them differently."""
    vector = [0.001] * size
    for word in re.findall(r"\w+", text.lower()):
        vector[int(digest(model, SYNONYMS.get(word, word)), 16) % size] += 1
    return vector


def embeds(request):
    vectors = [vector_of(text, request["model"]) for text in request["input"]]
    data = [{"index": n, "embedding": vector} for n, vector in enumerate(vectors)]
    return Plain(200, {"data": data[::-1], "usage": {"prompt_tokens": 1}})


def pdf(*pages, trailer=""):
    """A page is its text. One that is None has a grey box, as a scan has a picture."""
    drawn = [at(20, 200, text) if text else "0.5 g 9 9 99 99 re f" for text in pages]
    return drawn_pdf(*drawn, trailer=trailer)


def at(x, y, text, font="F"):
    return f"BT /{font} 12 Tf {x} {y} Td ({text}) Tj ET "


def drawn_pdf(*pages, trailer="", page="", catalog="", fonts="", more=()):
    """A page is its drawing commands. The objects in `more` are numbered from 4."""
    first = 4 + len(more)
    kids = " ".join(f"{first + 2 * n} 0 R" for n in range(len(pages)))
    objects = [
        f"<</Type/Catalog/Pages 2 0 R{catalog}>>",
        f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
        *more,
    ]
    for n, drawn in enumerate(pages):
        objects += [
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 300]/Contents {first + 1 + 2 * n} 0 R"
            f"/Resources<</Font<</F 3 0 R{fonts}>>>>{page}>>",
            pdf_stream(drawn),
        ]
    body, offsets = "%PDF-1.4\n", []
    for n, each in enumerate(objects, 1):
        offsets.append(f"{len(body):010} 00000 n \n")
        body += f"{n} 0 obj\n{each}\nendobj\n"
    size = len(objects) + 1
    table = f"xref\n0 {size}\n0000000000 65535 f \n{''.join(offsets)}"
    end = f"trailer\n<</Root 1 0 R/Size {size}{trailer}>>\nstartxref\n{len(body)}\n%%EOF"
    return (body + table + end).encode()


def pdf_stream(content):
    return f"<</Length {len(content)}>>\nstream\n{content}\nendstream"


def scan(*texts):
    """A PDF whose pages are pictures of these texts."""
    pages = [Image.new("L", (900, 300), 255) for _ in texts]
    for page, text in zip(pages, texts, strict=True):
        ImageDraw.Draw(page).text((40, 100), text, font=ImageFont.load_default(44))
    pages[0].save(
        stream := io.BytesIO(), "PDF", save_all=True, append_images=pages[1:], resolution=150
    )
    return stream.getvalue()


def zipped(members):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def unzipped(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def open_document(kind, content, styles=""):
    """An OpenDocument `text` or `spreadsheet`."""
    base = "urn:oasis:names:tc:opendocument:xmlns"
    spaces = " ".join(f'xmlns:{n}="{base}:{n}:1.0"' for n in ("office", "text", "table", "style"))
    media_type = f"application/vnd.oasis.opendocument.{kind}"
    listed = {"/": media_type, "content.xml": "text/xml", "styles.xml": "text/xml"}
    entries = "".join(
        f'<m:file-entry m:full-path="{k}" m:media-type="{v}"/>' for k, v in listed.items()
    )
    return zipped(
        {
            "mimetype": media_type,
            "META-INF/manifest.xml": f'<m:manifest xmlns:m="{base}:manifest:1.0">'
            f"{entries}</m:manifest>",
            "styles.xml": f"<office:document-styles {spaces}><office:styles/>"
            "</office:document-styles>",
            "content.xml": f"<office:document-content {spaces}><office:automatic-styles>{styles}"
            f"</office:automatic-styles><office:body><office:{kind}>{content}</office:{kind}>"
            "</office:body></office:document-content>",
        }
    )


def epub(*chapters):
    """The chapters are stored in the opposite order of their reading."""
    numbers = range(len(chapters))
    items = "".join(
        f'<item id="c{n}" href="c{n}.xhtml" media-type="application/xhtml+xml"/>'
        for n in numbers[::-1]
    )
    spine = "".join(f'<itemref idref="c{n}"/>' for n in numbers)
    page = '<?xml version="1.0"?><html xmlns="http://www.w3.org/1999/xhtml">'
    page += "<head><title/></head><body>{}</body></html>"
    return zipped(
        {
            "mimetype": "application/epub+zip",
            "META-INF/container.xml": '<container version="1.0" '
            'xmlns="urn:oasis:names:tc:opendocument:xmlns:container">'
            '<rootfiles><rootfile full-path="b/book.opf" '
            'media-type="application/oebps-package+xml"/></rootfiles></container>',
            "b/book.opf": '<package xmlns="http://www.idpf.org/2007/opf" version="3.0" '
            'unique-identifier="id">'
            '<metadata xmlns:dc="http://purl.org/dc/elements/1.1/"><dc:title>Book</dc:title>'
            '<dc:identifier id="id">1</dc:identifier><dc:language>en</dc:language></metadata>'
            f"<manifest>{items}</manifest><spine>{spine}</spine></package>",
            **{f"b/c{n}.xhtml": page.format(chapters[n]) for n in numbers[::-1]},
        }
    )


def saved(document):
    document.save(stream := io.BytesIO())
    return stream.getvalue()


def parsed(name, data, encoding=None, include_hidden=False):
    """A file as its reader gives it, in this process."""
    file = DocumentFile(name, data, encoding, include_hidden)
    return formats.finished(file, formats.read(file))


def held_at(number, gate, reached):
    """An embedding model that stops at one request until the gate opens."""
    seen = []

    def respond(request):
        seen.append(request)
        if len(seen) == number:
            reached.set()
            gate.wait(30)
        return embeds(request)

    return respond
