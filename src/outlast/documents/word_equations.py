"""Word's equations as one line of text, such as `((x-c)/v)^2`."""

import re

from outlast.documents.xml import Element, local_name

_SIMPLE = re.compile(r"[^\W\d]|\d+([.,]\d+)?|\([^()]*\)")


def as_line(element: Element) -> str:
    def part(name: str) -> str:
        return "".join(map(as_line, element.iterfind(f"{{*}}{name}")))

    def group(name: str) -> str:
        text = part(name).strip()
        is_bracketed = [*map(local_name, element.iterfind(f"{{*}}{name}/*"))] == ["d"]
        return text if not text or is_bracketed or _SIMPLE.fullmatch(text) else f"({text})"

    def option(name: str, default: str) -> str:
        found = element.find(f"{{*}}{local_name(element)}Pr/{{*}}{name}")
        return default if found is None else next(iter(found.attrib.values()), "")

    def scripts(below: str = "sub", above: str = "sup") -> str:
        return "".join(
            mark + text for mark, name in (("_", below), ("^", above)) if (text := group(name))
        )

    match local_name(element):
        case "t":
            return element.text or ""
        case "del" | "ctrlPr":
            return ""
        case "f":
            return f" {group('num')}/{group('den')} "
        case "sSup" | "sSub" | "sSubSup":
            return f"{part('e') if part('e').isalnum() else group('e')}{scripts()} "
        case "sPre":
            return f" {scripts()} {group('e')}"
        case "d":
            items = (as_line(each).strip() for each in element.iterfind("{*}e"))
            return option("begChr", "(") + option("sepChr", "|").join(items) + option("endChr", ")")
        case "rad":
            return f"root({part('deg')}, {part('e')})" if part("deg") else f"sqrt({part('e')})"
        case "nary":
            return f"{option('chr', '∫')}{scripts()} {group('e')}"
        case "func":
            return f" {part('fName')} {group('e')}"
        case "limLow":
            return part("e") + scripts(below="lim")
        case "limUpp":
            return part("e") + scripts(above="lim")
        case "acc":
            return group("e") + option("chr", "\u0302")
        case "m" | "eqArr":
            return f"[{'; '.join(filter(None, map(as_line, element)))}]"
        case "mr":
            return ", ".join(map(as_line, element))
    return "".join(map(as_line, element))
