"""A chat server on loopback that answers from a script."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Answer:
    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)
    dribbles: bool = False
    """Whether it sends a space now and then, and never ends."""


def completion(content, finish_reason="stop", usage=(100, 10), **message):
    choice = {"finish_reason": finish_reason, "message": {"role": "assistant", "content": content, **message}}
    counts = usage and {"prompt_tokens": usage[0], "completion_tokens": usage[1]}
    return Answer({"choices": [choice], "usage": counts})


def failure(status, message="no", **headers):
    return Answer(
        {"error": {"message": message}}, status, {k.replace("_", "-"): v for k, v in headers.items()}
    )


class ChatServer(ThreadingHTTPServer):
    """`script` holds Answers, texts of replies, or functions of the request. The last serves all the rest."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.requests, self.keys, self.is_closing = [], [], [], threading.Event()
        self.url = f"http://127.0.0.1:{self.server_address[1]}/v1"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.is_closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        answer = server.script[min(len(server.requests), len(server.script) - 1)]
        server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        answer = answer(server.requests[-1]) if callable(answer) else answer
        answer = completion(answer) if isinstance(answer, str) else answer
        server.keys.append(self.headers["Authorization"])
        self.send_response(answer.status)
        for name, value in {"Content-Type": "application/json", **answer.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):
            while answer.dribbles and not server.is_closing.wait(0.05):
                self.wfile.write(b" ")
            self.wfile.write(
                (answer.body if isinstance(answer.body, str) else json.dumps(answer.body)).encode()
            )

    def log_message(self, *_):
        pass
