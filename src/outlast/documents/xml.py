"""Parsing the XML inside an archive."""

from typing import TypeAlias

from lxml import etree

Element: TypeAlias = etree._Element


def parsed(data: bytes) -> Element:
    """No entity is expanded, and nothing is fetched."""
    parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
    return etree.fromstring(data, parser)


def local_name(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]
