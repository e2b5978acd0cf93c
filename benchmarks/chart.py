"""The chart of docs/benchmarks.md, drawn from that page's first table. `make docs` writes it."""

import re
from html import escape

from tests.kit import ROOT

WIDTH, LEFT, ROW, SCALE = 860, 400, 30, 200
"""In pixels. A ratio of 1 is `SCALE` long."""
LEGEND = "Shorter is better. A tick is the target, and orange misses it."


def ratios():
    table = (ROOT / "docs/benchmarks.md").read_text().split("\n## ")[1]
    cells = r"^\| (.+?) \| (.+?) \|.+\| \*\*([\d.]+).+\| ([\d.]+) \|$"
    for work, peer, ratio, target in re.findall(cells, table, re.MULTILINE):
        name = re.split(r",| \d+\.\d", peer)[0]
        yield f"{work} / {name}", float(ratio), float(target)


def svg():
    rows = list(ratios())
    bottom, even = ROW * (len(rows) + 1), LEFT + SCALE
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + ROW}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<path d="M{even} 24V{bottom}" stroke="gray" stroke-dasharray="4"/>',
        f'<text x="{even}" y="17" text-anchor="middle">the same cost</text>',
        f'<text x="{LEFT}" y="{bottom + 20}">{LEGEND}</text>',
    ]
    for number, (label, ratio, target) in enumerate(rows, 1):
        top, colour = ROW * number, "#2a7f62" if ratio <= target else "#d9822b"
        parts += [
            f'<text x="{LEFT - 55}" y="{top + 15}" text-anchor="end">{escape(label)}</text>',
            f'<text x="{LEFT - 8}" y="{top + 15}" text-anchor="end">{ratio:.2f}</text>',
            f'<rect x="{LEFT}" y="{top}" width="{ratio * SCALE:.0f}" height="20" fill="{colour}"/>',
            f'<path d="M{LEFT + target * SCALE:.0f} {top - 2}v24" stroke="black"/>',
        ]
    return "\n".join([*parts, "</svg>\n"])
