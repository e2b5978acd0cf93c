"""Files as people save them, and the chunks that they become."""

import datetime
import io
import re
import zipfile

import docx
import openpyxl
import pptx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from hypothesis import given
from hypothesis import strategies as st

from outlast.documents import files
from outlast.rag import sources
from tests.kit import refused
from tests.kit.documents import parsed, pdf, saved, scan
from tests.rag.samples import SAMPLES

TABLE = "| Tea | Price |\n|---|---|\n| Sencha | 4,50 |\n| Thé vert | 3 |"


def chunks(name, data, size=1_500, encoding=None):
    return sources.cut(name, parsed(name, data, encoding), size, None)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_file_is_read_as_a_person_sees_it(name):
    make, seen, unseen = SAMPLES[name]
    read = parsed(name, data := make())
    assert [pattern for pattern in seen if not re.search(pattern, read.text)] == [], read.text
    assert not (unseen and re.search(unseen, read.text)), read.text
    if "Our cost" in (unseen or ""):
        assert "What is hidden was left out" in " ".join(read.warnings)
        whole = parsed(name, data, include_hidden=True)
        assert ("Our cost" in whole.text, "hidden" in " ".join(whole.warnings)) == (True, False)


@pytest.mark.parametrize(
    "text",
    [
        'Tea,Price\nSencha,"4,50"\nThé vert,3\n',
        'Tea, Price\r\nSencha, "4,50"\r\n\r\n,\r\nThé vert, 3',
        "Tea;Price\rSencha;4,50\rThé vert;3\r",
        "sep=|\nTea|Price\nSencha|4,50\nThé vert|3",
        "\tTea\tPrice\t\n\tSencha\t4,50\t\n\tThé vert\t3\t\n",
        "Our teas, by price;\n;\nTea;Price\nSencha;4,50\nThé vert;3",
    ],
)
def test_a_table_is_the_same_however_it_was_saved(text):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252"):
        [chunk] = chunks("TEAS.CSV", text.encode(encoding))
        assert chunk.content.removeprefix("Our teas, by price\n\n") == TABLE


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("Tea,Qty\nA,1\nB,2\n\nStaff,Phone\nAda,5", "| B | 2 |\n\n| Staff | Phone |\n|---|"),
        ("Tea,Qty\nA,1\n\nB,n/a\n\nC,2", "| A | 1 |\n| B | n/a |\n| C | 2 |"),
        ("Report,Stock\nTea,Qty,Cost\nA,1,2\nB,3,4", "Report Stock\n\n| Tea | Qty | Cost |\n|-"),
        (",2025,,2026,\nTea,Q1,Q2,Q1,Q2\nA,1,2,3,4", "| Tea | 2025 Q1 | 2025 Q2 | 2026 Q1 |"),
        (",Qty,Cost\n0,1,2\n1,3,4", "|  | Qty | Cost |\n|-"),
        ('a\tb\nA\t"Hi\nB\tfine\nC\t12" pipe', '| A | "Hi |\n| B | fine |\n| C | 12" pipe |'),
    ],
)
def test_rows_stand_under_their_own_header(text, wanted):
    assert wanted in parsed("a.csv", text.encode()).text


def test_an_encoding_is_found_or_asked_for():
    late = parsed("a.txt", ("plain words " * 10_000 + "crème brûlée").encode("cp1252"))
    assert (late.text[-12:], "windows-1252" in late.warnings[0]) == ("crème brûlée", True)
    assert (
        "佐藤太郎" in chunks("a.csv", "名前,住所\n佐藤太郎,東京\n".encode("shift_jis"))[0].content
    )
    assert chunks("a.html", "<h1>Café</h1><p>Baë Fédâ-Roçtônä".encode())[0].heading == "Café"
    assert chunks("a.txt", "Add ½ cup, £5".encode("cp1252"))[0].content == "Add ½ cup, £5"
    assert (
        chunks("a.html", "<meta charset=koi8-r><p># мир".encode("koi8-r"))[0].content == r"\# мир"
    )
    russian = "Привет, как дела? Это тестовый файл."
    with refused("document_unreadable", "ru.txt", "give its encoding"):
        chunks("ru.txt", russian.encode("cp1251"), encoding="utf-8")
    assert chunks("ru.txt", russian.encode("cp1251"), encoding="windows-1251")[0].content == russian
    with refused("request_invalid", "no encoding"):
        chunks("a.txt", b"a", encoding="base64")


def test_every_chunk_of_a_table_names_its_columns():
    rows = [f"Tea {n},{'note ' * (200 if n == 7 else 1)}" for n in range(60)]
    found = chunks("a.csv", "\n".join(["Name,Notes", *rows]).encode(), size=200)
    assert all(len(c.content) <= 200 for c in found)
    assert all(c.content.startswith(("| Name | Notes |", "Name: Tea 7\nNotes: ")) for c in found)
    assert "".join(c.content for c in found).count("note") == 59 + 200


@given(
    st.lists(st.sampled_from(["# A", "## B", "w x", "", "| a | b |", "|-|-|", "```", "w " * 60]))
)
def test_chunks_fit_and_lose_no_word(lines):
    text = "\n".join(["start", *lines])
    found = sources.cut("a", text, 50, 0)
    assert max(len(chunk.content) for chunk in found) <= 50
    for word in "ABwx":
        assert "".join(chunk.content for chunk in found).count(word) >= text.count(word)


def test_markdown_and_html_give_their_headings():
    markdown = "# Shop\n\n## Tea\nGreen\n```\n# no heading\n```\n\nCups\n----\nBlue"
    assert [c.heading for c in chunks("a.md", markdown.encode())] == ["Shop > Tea", "Shop > Cups"]
    [chunk] = chunks(
        "a.html",
        b"<title>Shop</title><script>no()</script><h2>Tea</h2><table><tr><td>Kind<td>Price"
        b"<tr><td rowspan=2>Green<td>1<tr><td>2<br>or 3</table>",
    )
    assert (chunk.heading, "no()" in chunk.content) == ("Shop > Tea", False)
    assert chunk.content.endswith("| Kind | Price |\n|---|---|\n| Green | 1 |\n| Green | 2 or 3 |")


def test_json_keeps_its_keys_and_digits():
    for data in (b'[{"a": {"b": 1.10}}, {"c": ["x"]}]', b'{"a": {"b": 1.10}}\r\n{"c": ["x"]}\r\n'):
        assert chunks("a.json", data)[0].content == "a.b: 1.10\n\nc: x"


def test_word_keeps_headings_tables_and_tracked_insertions():
    document = docx.Document()
    document.add_heading("Prices", 1)
    changed = document.add_paragraph("They are ")._p
    changed.append(parse_xml(f"<w:ins {nsdecls('w')}><w:r><w:t>low</w:t></w:r></w:ins>"))
    table = document.add_table(0, 2)
    for row in (("Tea", "Price"), ("Sencha", "4,50"), ("Thé vert", "3")):
        for cell, text in zip(table.add_row().cells, row, strict=True):
            cell.text = text
    document.sections[0].footer.paragraphs[0].text = "Small print"
    body, footer = chunks("a.docx", saved(document))
    assert (body.heading, body.content) == ("Prices", f"# Prices\n\nThey are low\n\n{TABLE}")
    assert footer.content == "Small print"


def test_a_workbook_gives_its_sheets_as_they_are_shown():
    book = openpyxl.Workbook()
    book.active.title = "Rates"
    for row in (["Report"], [], ["Zip", "From", "Rate"], [501, datetime.date(2026, 1, 2), 0.07]):
        book.active.append(row)
    book.active["A4"].number_format, book.active["C4"].number_format = "00000", "0%"
    book.active.append([None, "=1+1", 2])
    book.active.merge_cells("A4:A5")
    book.create_sheet("Pay").sheet_state = "hidden"
    formulas, hidden = parsed("a.xlsx", saved(book)).warnings
    assert ("no saved value" in formulas, "sheet Pay" in hidden) == (True, True)
    [chunk] = chunks("a.xlsx", saved(book))
    assert chunk.sheet == "Rates"
    assert chunk.content.endswith("---|\n| 00501 | 2026-01-02 | 7% |\n| 00501 |  | 2 |")


def test_slides_have_their_numbers_titles_and_notes():
    deck = pptx.Presentation()
    deck.slides.add_slide(deck.slide_layouts[6])
    slide = deck.slides.add_slide(deck.slide_layouts[1])
    slide.shapes.title.text, slide.placeholders[1].text = "Plan", "Sell tea"
    slide.notes_slide.notes_text_frame.text = "Smile"
    [chunk] = chunks("a.pptx", saved(deck))
    assert (chunk.place, chunk.content) == ("page 2, Plan", "# Plan\n\nSell tea")
    assert parsed("a.pptx", saved(deck), include_hidden=True).text.endswith("Sell tea\n\nSmile")


def test_a_partly_scanned_pdf_reports_its_empty_pages():
    read = parsed("a.pdf", pdf("# One", None, "Three"))
    assert [(part.page, part.text) for part in read.parts] == [(1, r"\# One"), (3, "Three")]
    assert (read.empty_pages, "page 2" in read.warnings[0]) == ([2], True)


LOCK = f"/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{'ab' * 32}>/U<{'cd' * 32}>>>/ID[<01><01>]"


@pytest.mark.parametrize(
    ("name", "make", "code", "cause"),
    [
        ("a.pdf", lambda: scan("Tea"), "empty", "OCR"),
        ("a.pdf", lambda: pdf("Text")[:-60], "unreadable", "cut off"),
        ("a.pdf", lambda: pdf("Text", trailer=LOCK), "unreadable", "encrypted"),
        ("a.pdf", lambda: b"<html>", "unreadable", "damaged"),
        ("a.pdf", lambda: pdf(*[None] * 5_001), "too_large", "5,000 pages"),
        ("a.docx", lambda: saved(docx.Document()), "empty", "no text"),
        ("a.docx", lambda: saved(docx.Document())[:-99], "unreadable", "cut off"),
        ("a.docx", lambda: saved(openpyxl.Workbook()), "unreadable", "damaged"),
        ("a.xlsx", lambda: bytes.fromhex("d0cf11e0a1b11ae1"), "unreadable", "encrypted"),
        ("a.xlsx", lambda: saved(openpyxl.Workbook()), "empty", "no text"),
        ("a.html", lambda: b"<title>App</title><script>go()</script>", "empty", "no text"),
        ("a.html", lambda: b"<p>A<style>" + b"b{display:none}" * 5_001, "too_large", "style rules"),
        ("a.csv", lambda: b",,\n,,\n", "empty", "no text"),
        ("a.csv", lambda: b'a,b\n1,"2\n3,4', "unreadable", "row 2 is never closed"),
        ("a.json", lambda: b'{"a": [1,', "unreadable", "cut off"),
        ("a.json", lambda: b"[" * 100_000, "too_large", "nests"),
        ("a.txt", lambda: b"", "empty", "empty"),
        ("a.txt", lambda: b"\0\1\2" * 9, "unreadable", "encoding"),
        ("a.doc", lambda: b"x", "unsupported", ".docx"),
        ("a.png", lambda: b"x", "unsupported", ".pdf"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(name, make, code, cause):
    with refused(f"document_{code}", name, cause):
        parsed(name, make())


def test_an_archive_is_measured_before_it_is_unpacked(monkeypatch):
    monkeypatch.setattr(files, "MAX_UNPACKED_BYTES", 2**20)
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", bytes(2**21))
    with refused("document_too_large", "1 MiB unpacked"):
        parsed("a.docx", stream.getvalue())
