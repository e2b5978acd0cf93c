"""A site for the agent to work on. Its password is `open sesame`, and it listens on loopback."""

import email
import secrets
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

LOGIN = """<form method=post action=/login>
<label>Password <input type=password name=password></label> <button>Sign in</button></form>"""
CLAIM = """<form method=post action=/claim enctype=multipart/form-data>
<label>Dollars <input name=dollars></label>
<label>Kinds <select multiple name=kinds><option>Travel<option>Meals<option>Books</select></label>
<label>Receipt <input type=file name=receipt></label>
<label><input type=checkbox name=own> I paid this myself</label>
<button onclick="return confirm('Send this claim?')">Send</button></form>"""

sessions: set[str] = set()
claims: list[list[tuple[str, bytes]]] = []


class Portal(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.reply(200, CLAIM if self.headers["cookie"] in sessions else LOGIN)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path == "/login" and parse_qs(body).get(b"password") == [b"open sesame"]:
            sessions.add(cookie := f"session={secrets.token_hex(16)}")
            self.reply(303, "", {"location": "/", "set-cookie": f"{cookie}; HttpOnly"})
        elif self.path == "/claim" and self.headers["cookie"] in sessions:
            head = f"content-type: {self.headers['content-type']}\n\n".encode()
            parts = email.message_from_bytes(head + body).get_payload()
            names = (part.get_param("name", header="content-disposition") for part in parts)
            claims.append([*zip(names, (p.get_payload(decode=True) for p in parts), strict=True)])
            self.reply(200, f"<p>Claim {len(claims)} is filed.</p>")
        else:
            self.reply(403, LOGIN)

    def reply(self, status: int, page: str, headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        for name, value in {"content-type": "text/html", **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(page.encode())


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", 8002), Portal).serve_forever()
