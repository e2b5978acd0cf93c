"""Templates and Markdown. HTML in text from a user or a model is always escaped."""

import functools
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from outlast.core.ids import digest
from outlast.studio import formatting

if TYPE_CHECKING:
    from jinja2 import Environment
    from markdown_it import MarkdownIt

MAX_MARKDOWN = 50_000


def rendered(template: str, **context: object) -> str:
    return _templates().get_template(template).render(context)


@functools.cache
def _templates() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    templates = Environment(
        loader=PackageLoader("outlast.studio"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.filters |= {name: getattr(formatting, name) for name in formatting.FILTERS}
    templates.filters |= {"markdown": markdown, "digest": digest}
    return templates


def markdown(text: str) -> Markup:
    if len(text) > MAX_MARKDOWN:
        return Markup('<p class="plain">{}</p>').format(text)
    return _as_html(text)


@functools.lru_cache(maxsize=256)
def _as_html(text: str) -> Markup:
    return Markup(_parser().render(text))


@functools.cache
def _parser() -> "MarkdownIt":
    """Build the parser without HTML or images. A model could leak data through an image's URL."""
    from markdown_it import MarkdownIt

    def restrain(state: Any) -> None:
        for token in state.tokens:
            token.attrs.pop("style", None)  # The page's CSP forbids a table's inline alignment.
            for link in (child for child in token.children or () if child.type == "link_open"):
                link.attrs |= {"target": "_blank", "rel": "noopener noreferrer"}

    parser = MarkdownIt("js-default", {"breaks": True, "maxNesting": 20}).disable("image")
    parser.core.ruler.push("restrain", restrain)
    return parser
