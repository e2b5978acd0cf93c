"""Files that are easy to misread. Each has patterns for what a person sees in it, and does not."""

import datetime
from email.message import EmailMessage

import docx
import openpyxl
import pptx
import xlwt
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from tests.kit.documents import (
    at,
    drawn_pdf,
    epub,
    open_document,
    pdf_stream,
    saved,
    unzipped,
    zipped,
)

SAMPLES = {}

STRUCK = r"20 ?15|(?<!~)\b20\b(?!~)"
"""A 20 that is joined to the 15, or stands there as if it still held."""


def sample(name, *seen, unseen=None):
    def add(make):
        SAMPLES[name] = make, seen, unseen

    return add


def text(name, content, encoding, *seen, unseen=None):
    sample(name, *seen, unseen=unseen)(lambda: content.encode(encoding))


text(
    "struck.html",
    "<table><tr><th>Tea<th>Price<tr><td>Sencha<td><del>20</del><ins>15</ins></table>",
    "utf-8",
    "15",
    unseen=STRUCK,
)
text(
    "styled.html",
    '<style>.old{text-decoration:line-through}</style><p>Now <span class="old">20</span>15',
    "utf-8",
    "15",
    unseen=STRUCK,
)
text(
    "joined.html",
    "<details><summary>Green tea</summary>Refunds take a week</details><dl>"
    "<dt>A<dd>B</dl><button>C</button><button>D</button>",
    "utf-8",
    r"tea\W+Refunds",
    r"A\W+B",
    r"C\W+D",
)
text(
    "hidden.html",
    "<style>.staff{display:none}</style><p>Sencha</p><p hidden>Our cost</p><p "
    "style='display: none'>Our cost"
    "<p class=staff>Our cost<table><tr><td>Tea<td style='visibility:hidden'>Our "
    "cost<td>Cups</table>",
    "utf-8",
    "Sencha",
    unseen="Our cost",
)
text("numbered.html", "<ol start=4><li>Tea<li value=9>Cups</ol>", "utf-8", r"4\. Tea", r"9\. Cups")
text("latin.html", "<meta charset=iso-8859-1><p>“Tea” costs 5 €", "cp1252", "“Tea” costs 5 €")
text("chinese.html", "<meta charset=gb2312><p>朱镕基的茶", "gbk", "朱镕基")
text("japanese.html", "<meta charset=shift_jis><p>①緑茶を飲む", "cp932", "①緑茶")
for language, encoding, sentence in [
    (
        "polish",
        "cp1250",
        "Zwrot towaru jest możliwy w ciągu trzydziestu dni od daty zakupu, jeśli paczka nie "
        "była używana.",
    ),
    (
        "turkish",
        "cp1254",
        "İade işlemi satın alma tarihinden itibaren otuz gün içinde yapılır ve ücret geri ödenir.",
    ),
    ("korean", "euc-kr", "환불은 구매일로부터 삼십 일 이내에 가능합니다. 고객 센터에 문의하세요."),
    ("russian", "cp1251", "Возврат товара возможен в течение тридцати дней с момента покупки."),
    ("greek", "cp1253", "Η επιστροφή χρημάτων γίνεται μέσα σε τριάντα ημέρες από την αγορά."),
]:
    text(f"{language}.txt", sentence, encoding, sentence)
text("footer.csv", "Tea,Price\nSencha,4\nAssam,3\nThe end\n", "utf-8", r"\| Sencha \| 4 \|")
text("old-mac.md", "---\rowner: Sales\r---\r# Terms\r", "utf-8", "^# Terms$")
text("one-column.csv", "Price\n1,50\n2,75\n3,10\n", "utf-8", "1,50", "2,75")
text(
    "unnamed-column.csv",
    "Question,Answer,\nOpen?,Yes,old\nFree?,No,new\n",
    "utf-8",
    r"\| Question \| Answer \|.*\n\|[ -]",
)


def xml(tag, inside, more=""):
    return parse_xml(f"<{tag} {nsdecls('w', 'm')} {more}>{inside}</{tag}>")


@sample("struck.docx", "15 days", unseen=f"{STRUCK}|Our cost")
def struck_docx():
    document = docx.Document()
    paragraph = document.add_paragraph("Within ")
    paragraph.add_run("20").font.strike = True
    paragraph.add_run("15 days")
    document.add_paragraph().add_run("Our cost").font.hidden = True
    document.styles.add_style("Staff", 1).font.hidden = True
    document.add_paragraph("Our cost", "Staff")
    return saved(document)


@sample("numbered.docx", r"1\.2\.1\.? Damage", r"1\.1\.? Scope", r"\(b\) Cups", r"2\.? Privacy")
def numbered_docx():
    document = docx.Document()
    formats = [
        ("decimal", "%1"),
        ("decimal", "%1.%2"),
        ("decimal", "%1.%2.%3"),
        ("lowerLetter", "(%4)"),
    ]
    levels = "".join(
        f'<w:lvl w:ilvl="{n}"><w:start w:val="1"/><w:numFmt w:val="{kind}"/>'
        + f'<w:pStyle w:val="Heading{n + 1}"/>' * (n < 3)
        + f'<w:lvlText w:val="{label}"/></w:lvl>'
        for n, (kind, label) in enumerate(formats)
    )
    numbering = document.part.numbering_part.element
    numbering.insert(0, xml("w:abstractNum", levels, 'w:abstractNumId="70"'))
    numbering.append(xml("w:num", '<w:abstractNumId w:val="70"/>', 'w:numId="70"'))

    def numbered(element, level):
        element.get_or_add_pPr().append(
            xml("w:numPr", f'<w:ilvl w:val="{level}"/><w:numId w:val="70"/>')
        )

    for level in range(3):
        numbered(document.styles[f"Heading {level + 1}"].element, level)
    for title, level in (("Terms", 1), ("Scope", 2), ("Returns", 2), ("Damage", 3)):
        document.add_heading(title, level)
    for item in ("Pots", "Cups"):
        numbered(document.add_paragraph(item)._p, 3)
    document.add_heading("Privacy", 1)
    return saved(document)


@sample(
    "equations.docx", r"(\(x-c\)/v|frac\{x-c\}\{v\}).{0,9}\^\{?2", r"10\}?\^[({]?-4", r"10\^[({]?-3"
)
def equations_docx():
    def run(text):
        return f"<m:r><m:t>{text}</m:t></m:r>"

    def power(base, exponent):
        return f"<m:sSup><m:e>{base}</m:e><m:sup>{run(exponent)}</m:sup></m:sSup>"

    document = docx.Document()
    fraction = (
        f"<m:d><m:e><m:f><m:num>{run('x-c')}</m:num><m:den>{run('v')}</m:den></m:f></m:e></m:d>"
    )
    for inside in (power(fraction, "2"), run("2.2×") + power(run("10"), "-4")):
        document.add_paragraph("So ")._p.append(xml("m:oMath", inside))
    paragraph = document.add_paragraph("Or 10")
    for piece in "-3":
        paragraph.add_run(piece).font.superscript = True
    return saved(document)


@sample("strict.docx", "Returns take a week")
def strict_docx():
    document = docx.Document()
    document.add_paragraph("Returns take a week")
    members = unzipped(saved(document))
    for kind in (b"wordprocessingml/2006/main", b"officeDocument/2006/relationships"):
        old, new = (
            b"schemas.openxmlformats.org/" + kind,
            b"purl.oclc.org/ooxml/" + kind.replace(b"/2006", b""),
        )
        members = {name: content.replace(old, new) for name, content in members.items()}
    return zipped(members)


PRICES = [["Tea", "Our cost", "Price"], ["Sencha", 7, 12.5], ["Our cost of staff", 8, 9]]
UNITS = {'0.00 "€"': 12.5, '"$"#,##0.00': 1212.5, '0 "kg"': 3, "[$£-809]0.00": 4}
WITH_UNITS = (r"12\.50 €", r"\$1,212\.50", "3 kg", r"£4\.00")


@sample("hidden.xlsx", "Sencha", "12.5", unseen="Our cost")
def hidden_xlsx():
    book = openpyxl.Workbook()
    for row in PRICES:
        book.active.append(row)
    book.active.column_dimensions["B"].hidden = book.active.row_dimensions[3].hidden = True
    return saved(book)


@sample("units.xlsx", *WITH_UNITS, "2026-01-02")
def units_xlsx():
    book = openpyxl.Workbook()
    book.active.append(["Amount"])
    for row, (format, value) in enumerate(UNITS.items(), 2):
        book.active.cell(row, 1, value).number_format = format
    book.active.append([datetime.date(2026, 1, 2)])
    return saved(book)


@sample("struck.xlsx", "15", unseen=STRUCK)
def struck_xlsx():
    from openpyxl.cell.rich_text import CellRichText, InlineFont, TextBlock

    book = openpyxl.Workbook()
    book.active.append(["Old", "New", "Both"])
    book.active.append([20, 15, CellRichText(TextBlock(InlineFont(strike=True), "20"), "15")])
    book.active["A2"].font = openpyxl.styles.Font(strike=True)
    return saved(book)


@sample("old.xls", "Sencha", *WITH_UNITS, unseen=f"Our cost|{STRUCK}")
def old_xls():
    book = xlwt.Workbook()
    sheet = book.add_sheet("Teas")
    for top, row in enumerate(PRICES):
        for left, value in enumerate(row):
            sheet.write(top, left, value)
    sheet.col(1).hidden = sheet.row(2).hidden = True
    for top, (format, value) in enumerate(UNITS.items(), 3):
        sheet.write(top, 2, value, xlwt.easyxf(num_format_str=format))
    sheet.write(3, 0, 20, xlwt.easyxf("font: struck_out on"))
    return saved(book)


@sample("hidden.pptx", "Sell tea", "15", unseen=f"Our cost|{STRUCK}")
def hidden_pptx():
    deck = pptx.Presentation()
    shown, hidden = (deck.slides.add_slide(deck.slide_layouts[1]) for _ in range(2))
    shown.shapes.title.text, hidden.shapes.title.text = "Sell tea", "Our cost"
    shown.notes_slide.notes_text_frame.text = "Our cost"
    hidden.element.set("show", "0")
    paragraph = shown.placeholders[1].text_frame.paragraphs[0]
    old, new = paragraph.add_run(), paragraph.add_run()
    old.text, new.text = "20", "15"
    old.font._element.set("strike", "sngStrike")
    box = shown.shapes.add_textbox(0, 0, 9, 9)
    box.text = "Our cost"
    box.element.xpath(".//p:cNvPr")[0].set("hidden", "1")
    return saved(deck)


@sample("form.pdf", r"Holder:\W+Tea Traders", r"(?i)express\W+(yes|on)")
def form_pdf():
    fields = [
        "<</Type/Annot/Subtype/Widget/FT/Tx/T(holder)/V(Tea Traders)/Rect[80 195 300 215]/F "
        "4/DA(/F 12 Tf 0 g)>>",
        "<</Type/Annot/Subtype/Widget/FT/Btn/T(express)/V/Yes/AS/Yes/Rect[80 150 95 165]/F 4"
        "/AP<</N<</Yes 6 0 R>>>>>>",
        pdf_stream(""),
    ]
    form = "/AcroForm<</Fields[4 0 R 5 0 R]/DR<</Font<</F 3 0 R>>>>>>"
    return drawn_pdf(at(20, 200, "Holder:"), page="/Annots[4 0 R 5 0 R]", catalog=form, more=fields)


def table_drawing():
    rows = [("Tea", "Price", "Stock"), ("Sencha", "", "40"), ("Assam", "3.10", "12")]
    cells = (
        (100 * c + 20, 200 - 20 * r, cell)
        for r, row in enumerate(rows)
        for c, cell in enumerate(row)
    )
    boxes = "".join(f"{x} {y} 100 20 re S " + at(x + 4, y + 6, cell) for x, y, cell in cells)
    return at(20, 250, "Our teas") + boxes + at(20, 100, "Prices may change")


sample("table.pdf", r"(?s)Our teas.*\| *Tea *\| *Price *\| *Stock.*Sencha *\| *\| *40.*may change")(
    lambda: drawn_pdf(table_drawing())
)
sample("struck.pdf", "15", unseen=STRUCK)(
    lambda: drawn_pdf(at(20, 200, "Now") + at(50, 200, "2015") + "50 204 m 63 204 l S")
)
sample("hidden.pdf", "Sencha", unseen="Our cost")(
    lambda: drawn_pdf(
        at(20, 200, "Sencha") + at(700, 200, "Our cost") + "1 g " + at(20, 100, "Our cost")
    )
)


@sample("arabic.pdf", "الأدوات")
def arabic_pdf():
    """The glyphs stand from left to right, and one of them is the two letters lam and alef."""
    glyphs = ["062A", "0627", "0648", "062F", "06440623", "0627"]
    pairs = " ".join(f"<{0x61 + n:02X}> <{letters}>" for n, letters in enumerate(glyphs))
    names = "begincmap 1 begincodespacerange <00> <FF> endcodespacerange "
    names += f"6 beginbfchar {pairs} endbfchar endcmap"
    font = "<</Type/Font/Subtype/Type1/BaseFont/Helvetica/ToUnicode 5 0 R>>"
    return drawn_pdf(at(20, 200, "abcdef", "A"), fonts="/A 4 0 R", more=[font, pdf_stream(names)])


def cell(content, value='office:value-type="string"'):
    return f"<table:table-cell {value}><text:p>{content}</text:p></table:table-cell>"


LINE_THROUGH = (
    '<style:style style:name="Old" style:family="text"><style:text-properties '
    'style:text-line-through-style="solid"/></style:style>'
)
OLD_PRICE = '<text:span text:style-name="Old">20</text:span>15'


@sample(
    "terms.odt",
    r"# (1 )?Returns",
    "15 days",
    r"2\. Cups",
    r"\| *Tea *\| *Price",
    unseen=f"Our cost|{STRUCK}",
)
def terms_odt():
    styles = (
        f'{LINE_THROUGH}<style:style style:name="Staff" style:family="text"><style:text-properties '
        'text:display="none"/></style:style><text:list-style style:name="L">'
        "<text:list-level-style-number "
        'text:level="1" style:num-format="1" style:num-suffix="."/></text:list-style>'
    )
    items = "".join(
        f"<text:list-item><text:p>{each}</text:p></text:list-item>" for each in ("Pots", "Cups")
    )
    rows = "".join(
        f"<table:table-row>{cell(a)}{cell(b)}</table:table-row>"
        for a, b in (("Tea", "Price"), ("Assam", 3))
    )
    content = (
        f'<text:h text:outline-level="1">Returns</text:h><text:p>Within {OLD_PRICE}<text:s/>days'
        '<text:span text:style-name="Staff">Our cost</text:span></text:p>'
        f'<text:list text:style-name="L">{items}</text:list><table:table>{rows}</table:table>'
    )
    return open_document("text", content, styles)


@sample("prices.ods", "Sencha", "12,50 €", "15", unseen=f"Our cost|{STRUCK}")
def prices_ods():
    hidden, rest = (
        'table:visibility="collapse"',
        '<table:table-cell table:number-columns-repeated="16000"/>',
    )
    price = cell("12,50 €", 'office:value-type="currency" office:value="12.5"')
    content = (
        f'<table:table table:name="Teas"><table:table-column/><table:table-column {hidden}/>'
        f"<table:table-row>{cell('Tea')}{cell('Our cost')}{cell('Price')}{rest}</table:table-row>"
        f"<table:table-row>{cell('Sencha')}{cell(7)}{price}{rest}</table:table-row>"
        f"<table:table-row>{cell('Assam')}{cell(7)}{cell(OLD_PRICE)}</table:table-row>"
        f"<table:table-row {hidden}>{cell('Our cost of staff')}</table:table-row>"
        f'<table:table-row table:number-rows-repeated="1000000">{rest}</table:table-row>'
        "</table:table>"
    )
    return open_document("spreadsheet", content, LINE_THROUGH)


@sample("book.epub", r"(?s)# Green.*15.*# Black", unseen=f"Our cost|{STRUCK}")
def book_epub():
    return epub(
        '<h1>Green</h1><p><s>20</s>15</p><p hidden="">Our cost</p>', "<h1>Black</h1><p>Assam</p>"
    )


@sample(
    "mail.eml", "Präise", "15 €", "shop@example.com", "within a week", unseen=f"Our cost|{STRUCK}"
)
def mail_eml():
    mail = EmailMessage()
    mail["Subject"], mail["From"] = "Präise", "shop@example.com"
    mail.set_content("Now 2015 €. Our cost")
    mail.add_alternative("<p>Now <s>20</s>15 €<p hidden>Our cost", "html", charset="iso-8859-15")
    mail.add_attachment(
        b"Returns within a week", "application", "octet-stream", filename="terms.txt"
    )
    return mail.as_bytes()
