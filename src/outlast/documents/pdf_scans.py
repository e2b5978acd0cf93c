"""A PDF's page as a picture, and the text that local OCR finds in it."""

import base64
import contextlib
import functools
import io
from typing import TYPE_CHECKING, Any

import pypdfium2 as pdfium

from outlast.documents.files import DocumentFile

if TYPE_CHECKING:
    from PIL.Image import Image

DPI = 200
MAX_PIXELS = 2_000
"""Along the longer side."""


def picture(file: DocumentFile, page: int) -> str:
    _rendered(file, page).save(stream := io.BytesIO(), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"


def recognise(file: DocumentFile, page: int) -> str:
    """Pieces of text that stand side by side, such as a table's cells, stay on one line."""
    found, text, bottom = _engine()(_rendered(file, page)), [], -1.0
    for box, piece in zip(found.boxes, found.txts, strict=True) if found.txts else ():
        text += [" " if box[:, 1].mean() < bottom else "\n", piece]
        bottom = box[:, 1].max()
    return "".join(text)


def _rendered(file: DocumentFile, number: int) -> "Image":
    with contextlib.closing(pdfium.PdfDocument(file.data)) as document:
        page = document[number - 1]
        image: Image = page.render(min(DPI / 72, MAX_PIXELS / max(page.get_size()))).to_pil()
        return image.convert("RGB")


@functools.cache
def _engine() -> Any:
    import onnxruntime
    from rapidocr import RapidOCR

    onnxruntime.disable_telemetry_events()
    return RapidOCR(params={"EngineConfig.onnxruntime.intra_op_num_threads": 2})
