"""Other people's servers, on loopback: any site, and a mail API with real OAuth."""

import base64
import hashlib
import json
import secrets
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.kit import ROOT

MAIL_DOCUMENT = (ROOT / "examples/mailer/mail.yaml").read_text()


@dataclass
class Seen:
    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def fields(self):
        return dict(parse_qsl(urlsplit(self.target).query or self.body.decode()))


class Site:
    """`respond` gives a status, a body and perhaps headers. Text is HTML, and all else JSON."""

    def __init__(self, respond=None):
        self.seen, self.respond = [], respond or (lambda seen: (200, {}))
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("H", (_Handler,), {"site": self}))
        self.host = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.host}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers["content-length"] or 0))
        seen = Seen(self.command, self.path, {k.lower(): v for k, v in self.headers.items()}, body)
        self.site.seen.append(seen)
        status, body, *more = self.site.respond(seen)
        is_page = isinstance(body, str)
        headers = {"content-type": "text/html" if is_page else "application/json", **dict(*more)}
        try:
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write((body if is_page else json.dumps(body)).encode())
        except ConnectionError:
            return

    do_POST = do_PUT = do_GET

    def log_message(self, *arguments):
        pass


class Mail(Site):
    """A code and a refresh token each work once."""

    def __init__(self):
        super().__init__(self._answer)
        self.secret = f"client-{secrets.token_hex(8)}"
        self.grants, self.access, self.refresh, self.sent, self._codes = [], set(), set(), {}, {}

    def _answer(self, seen):
        if seen.path == "/authorize":
            self._codes[code := secrets.token_hex(8)] = seen.fields
            back = urlencode({"code": code, "state": seen.fields["state"]})
            return 302, "", {"location": f"{seen.fields['redirect_uri']}?{back}"}
        if seen.path == "/token":
            return self._token(seen, seen.fields)
        if seen.headers.get("authorization", "").removeprefix("Bearer ") not in self.access:
            return 401, {"error": f"{seen.headers.get('authorization')} has expired"}
        if seen.method == "GET":
            return 200, list(self.sent.values())
        message = {"id": len(self.sent) + 1, **json.loads(seen.body)}
        return 200, self.sent.setdefault(seen.headers.get("idempotency-key", object()), message)

    def _token(self, seen, form):
        self.grants.append(form["grant_type"])
        client = base64.b64encode(f"shop:{self.secret}".encode()).decode()
        if seen.headers.get("authorization") != f"Basic {client}":
            return 401, {"error": "invalid_client"}
        if "code" in form:
            asked = self._codes.pop(form["code"], {})
            proof = base64.urlsafe_b64encode(
                hashlib.sha256(form["code_verifier"].encode()).digest()
            )
            if asked.get("code_challenge") != proof.decode().rstrip("="):
                return 400, {"error": "invalid_grant"}
        if "refresh_token" in form and form["refresh_token"] not in self.refresh:
            return 400, {"error": "invalid_grant"}
        access, refresh = secrets.token_hex(12), secrets.token_hex(12)
        self.access, self.refresh = {access}, {refresh}
        return 200, {"access_token": access, "refresh_token": refresh, "expires_in": 3_600}
