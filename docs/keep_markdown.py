"""An MkDocs hook that also publishes each page's Markdown, to which `llms.txt` links."""

import shutil
from pathlib import Path
from typing import Any


def on_post_build(config: Any) -> None:
    docs = Path(config["docs_dir"])
    for page in docs.rglob("*.md"):
        shutil.copy(page, Path(config["site_dir"], page.relative_to(docs)))
