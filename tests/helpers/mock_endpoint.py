"""An OpenAI-compatible endpoint on 127.0.0.1, for chat and embeddings.

    with MockEndpoint(lambda text: text.upper()) as mock:
        ...  # use mock.url; mock.requests lists what arrived

`mock.script` holds responses to give before the normal ones, and `mock.fault(n, body)` may return
one for the n-th request. A response is `(status, body)` or `(status, body, headers)`; the body is
bytes or JSON. It may also be a function that takes the request handler and writes what it likes.
"""

import json
import threading
import zlib
from collections import namedtuple
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

Request = namedtuple("Request", "path headers body")


def chat(content, finish="stop", usage=None, **message):
    """The response that carries one chat reply."""
    choice = {"message": {"role": "assistant", "content": content, **message}}
    return 200, {"choices": [{**choice, "finish_reason": finish}], "usage": usage}


def error(status, message="no", headers=None, **fields):
    return status, {"error": {"message": message, **fields}}, headers or {}


def bag_of_words(texts, d=16):
    """Embeddings in which texts that share words lie close together."""
    U = np.full((len(texts), d), 0.1)
    for row, text in zip(U, texts, strict=True):
        for word in text.lower().split():
            row[zlib.crc32(word.encode()) % d] += 1
    return U


class MockEndpoint(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, reply=lambda text: text, embed=bag_of_words):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.reply, self.embed, self.lock = reply, embed, threading.Lock()
        self.requests, self.script, self.fault = [], [], lambda n, body: None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    @property
    def texts(self):
        """The text of every chat request so far."""
        return [r.body["messages"][-1]["content"] for r in self.requests if "messages" in r.body]

    def respond(self, request):
        with self.lock:
            self.requests.append(request)
            n, scripted = len(self.requests), self.script.pop(0) if self.script else None
        if response := scripted or self.fault(n, request.body):
            return response
        if request.path == "/v1/embeddings":
            rows = enumerate(np.asarray(self.embed(request.body["input"])).tolist())
            data = [{"index": i, "embedding": u} for i, u in rows]
            return 200, {"data": data, "usage": {"prompt_tokens": len(data)}}
        if request.path != "/v1/chat/completions":
            return error(404, "no such path")
        reply = self.reply(request.body["messages"][-1]["content"])
        return chat(reply, usage={"prompt_tokens": 10, "completion_tokens": 2, "cost": 0.001})


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        with suppress(ConnectionError, json.JSONDecodeError):  # tests kill their clients
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            response = self.server.respond(Request(self.path, dict(self.headers), body))
            if callable(response):
                return response(self)
            status, body, *headers = response
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in {"Content-Length": len(data), **dict(*headers)}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *args):
        pass
