"""Reading files: how the time grows with a file, and what it costs to refuse one."""

import contextlib
import json
import re
import time
from email.message import EmailMessage
from pathlib import Path

import docx
import openpyxl
import pptx
import xlwt

from outlast.core.errors import OutlastError
from tests.kit import documents, write
from tests.kit.documents import parsed, saved, unzipped, zipped
from tests.kit.servers import DevServer

LINE = "Green tea is steamed soon after it is picked, number {}."


def lines(count, form="{}"):
    return [form.format(LINE.format(number)) for number in range(count)]


def text(form, start=""):
    return lambda count: (start + "".join(lines(count, form))).encode()


def word(count):
    members = unzipped(saved(docx.Document()))
    body = "".join(lines(count, "<w:p><w:r><w:t>{}</w:t></w:r></w:p>")).encode()
    whole = members["word/document.xml"].replace(b"<w:body>", b"<w:body>" + body)
    return zipped(members | {"word/document.xml": whole})


def slides(count):
    deck = pptx.Presentation()
    for line in lines(count):
        deck.slides.add_slide(deck.slide_layouts[1]).shapes.title.text = line
    return saved(deck)


def workbook(count):
    book = openpyxl.Workbook()
    for number, line in enumerate(lines(count)):
        book.active.append([line, number, 1.5])
    return saved(book)


def old_workbook(count):
    sheet = (book := xlwt.Workbook()).add_sheet("Teas")
    for number, line in enumerate(lines(count)):
        sheet.write(number, 0, line)
    return saved(book)


def open_sheet(count):
    cell = "<table:table-cell><text:p>{}</text:p></table:table-cell>"
    rows = "".join(lines(count, f"<table:table-row>{cell}</table:table-row>"))
    return documents.open_document("spreadsheet", f"<table:table>{rows}</table:table>")


def mail(count):
    message = EmailMessage()
    message["Subject"] = "Tea"
    message.set_content("\n".join(lines(count)))
    return message.as_bytes()


GROWING = {
    "pages.pdf": (100, lambda count: documents.pdf(*lines(count))),
    "paragraphs.docx": (2_000, word),
    "slides.pptx": (100, slides),
    "rows.xlsx": (2_000, workbook),
    "rows.xls": (2_000, old_workbook),
    "paragraphs.odt": (
        2_000,
        lambda n: documents.open_document("text", "".join(lines(n, "<text:p>{}</text:p>"))),
    ),
    "rows.ods": (2_000, open_sheet),
    "chapters.epub": (200, lambda count: documents.epub(*lines(count, "<p>{}</p>"))),
    "lines.eml": (10_000, mail),
    "list.html": (2_000, text("<li>{}", "<ol>")),
    "fonts.html": (1_000, text("<font>{}")),
    "table.html": (2_000, text("<tr><td>{}<td>1", "<table>")),
    "rows.csv": (10_000, text('"{}",1\n')),
    "values.json": (10_000, lambda count: json.dumps([{"a": x} for x in lines(count)]).encode()),
    "paragraphs.md": (10_000, text("{}\n\n")),
    "lines.txt": (10_000, text("{}\n")),
}


def _seconds(name, data):
    began = time.process_time()
    parsed(name, data)
    return time.process_time() - began


async def growth(name):
    """The least CPU seconds of three, for a file and for one that has ten times as much."""
    count, make = GROWING[name]
    files = make(count), make(count * 10)
    return [min(_seconds(name, data) for _ in range(3)) for data in files]


def _huge_workbook():
    members = unzipped(workbook(1))
    rows = (b"<row>" + b"<c><v>1</v></c>" * 50 + b"</row>") * 110_000
    sheet = members["xl/worksheets/sheet1.xml"].replace(b"</sheetData>", rows + b"</sheetData>")
    return zipped(members | {"xl/worksheets/sheet1.xml": sheet})


LARGE = {
    "97 MiB.txt": lambda: b"12,tea,3.5\n" * (97 * 2**20 // 11),
    "97 MiB.csv": lambda: b"12,tea,3.5\n" * (97 * 2**20 // 11),
    "96 MiB.json": lambda: b"[" + b'{"a":"tea"},' * (96 * 2**20 // 12) + b"1]",
    "one wide row.csv": lambda: b"a,b\n" * 150_000 + b"x," * 2_000,
    "5,500,000 cells.xlsx": _huge_workbook,
}


async def save(name, folder):
    Path(folder, name).write_bytes(LARGE[name]())


async def cost(name, folder):
    """The CPU seconds and the peak bytes of a process that reads or refuses a file."""
    data, began = Path(folder, name).read_bytes(), time.process_time()
    with contextlib.suppress(OutlastError):
        parsed(name, data)
    status = Path("/proc/self/status").read_text()
    return time.process_time() - began, int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024


def command(folder, count):
    """The seconds that `outlast rag ingest` takes for so many files of one line."""
    files = {f"docs/{number}.txt": line for number, line in enumerate(lines(count))}
    server = DevServer(write(Path(folder, "w"), {"outlast.toml": "", **files}), {}, ["--no-reload"])
    try:
        began = time.perf_counter()
        assert f"{count:,} added" in server.cli("rag", "ingest", "docs").stdout
        return time.perf_counter() - began
    finally:
        server.kill()
