"""A mail: who wrote to whom, its text, and then its attachments."""

import email.policy
from collections.abc import Iterator
from email.message import EmailMessage
from typing import Any

from outlast.core.documents import Parsed, Part
from outlast.core.errors import OutlastError
from outlast.documents import formats, html
from outlast.documents.files import DocumentFile
from outlast.documents.markup import as_prose, paragraph

MAX_ATTACHMENTS = 50


def read(file: DocumentFile) -> Parsed:
    mail: EmailMessage[Any, Any] = email.message_from_bytes(file.data, policy=email.policy.default)
    if not any(mail[name] for name in ("from", "to", "subject")):
        raise file.fault("document_unreadable", "it has no headers, so it is no mail")
    head = "\n".join(f"{name}: {mail[name]}" for name in ("From", "To", "Cc", "Date") if mail[name])
    # The plain version of a mail has lost what its HTML hides or strikes out.
    body, text = mail.get_body(("html", "plain")), ""
    if body is not None:
        is_html = body.get_content_subtype() == "html"
        text = html.as_text(file, body.get_content()) if is_html else as_prose(body.get_content())
    subject = paragraph(str(mail["subject"] or ""), 1)
    return Parsed(parts=[Part(text=f"{subject}\n\n{head}\n\n{text}"), *_attachments(file, mail)])


def _attachments(file: DocumentFile, mail: EmailMessage) -> Iterator[Part]:
    for number, attached in enumerate(mail.iter_attachments()):
        if number == MAX_ATTACHMENTS:
            file.warnings.append(f"Only its first {MAX_ATTACHMENTS} attachments were read.")
            return
        is_mail = attached.get_content_type() == "message/rfc822"
        name = (attached.get_filename() or "attachment" + ".eml" * is_mail)[-100:]
        data = attached.get_content().as_bytes() if is_mail else attached.get_payload(decode=True)
        content = data if isinstance(data, bytes) else b""
        inner = DocumentFile(name, content, attached.get_content_charset(), file.include_hidden)
        try:
            parsed = formats.finished(inner, formats.read(inner))
        except OutlastError as error:
            file.warnings.append(f"An attachment was left out. {error.message}")
            continue
        file.warnings.extend(f"{name}: {warning}" for warning in parsed.warnings)
        for part in parsed.parts:  # Its pages are not the mail's.
            heading = ", ".join(filter(None, (name, part.place)))
            yield Part(text=part.text, heading=heading, is_markdown=part.is_markdown)
