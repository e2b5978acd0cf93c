"""A receiver of webhooks on loopback, which checks signatures with the standard's own library."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import standardwebhooks

SECRET = "whsec_c2VjcmV0IGZvciB0aGUgdGVzdHM="


class Receiver:
    def __init__(self):
        self.received, self.failures = [], 0
        """`received` has the id and the body of each attempt. `failures` more are answered 503."""
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                if self.path == "/hook":
                    standardwebhooks.Webhook(SECRET).verify(body, dict(self.headers))
                receiver.received.append((self.headers["webhook-id"], json.loads(body)))
                receiver.failures -= 1
                self.send_response(503 if receiver.failures >= 0 else 200)
                self.send_header("content-length", "0")
                self.end_headers()

            def log_message(self, *arguments):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.address}/hook"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    @property
    def events(self):
        return [body["data"] for _, body in self.received]

    def close(self):
        self._server.shutdown()
        self._server.server_close()
