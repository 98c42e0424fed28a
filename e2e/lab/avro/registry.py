"""As much of Confluent's schema registry as its own client and the agent ask for."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote, urlsplit

Answer = tuple[int, dict[str, Any]]


def missing(code: int) -> Answer:
    return 404, {"error_code": code, "message": "not found"}


def identity(stored: dict[str, Any]) -> tuple[Any, Any]:
    return json.loads(stored["schema"]), stored.get("references") or []


class Registry(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.by_id: dict[int, dict[str, Any]] = {}
        self.subjects: dict[str, list[dict[str, Any]]] = {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def answer(self, parts: list[str], posted: dict[str, Any] | None) -> Answer:
        match parts, posted:
            case ["schemas", "ids", number], None:
                stored = self.by_id.get(int(number))
                return (200, stored) if stored else missing(40403)
            case ["subjects", subject, "versions"], dict():
                return 200, self.find(subject, posted) or self.add(subject, posted)
            case ["subjects", subject, *_], _ if subject not in self.subjects:
                return missing(40401)
            case ["subjects", subject], dict():
                version = self.find(subject, posted)
                return (200, version) if version else missing(40403)
            case ["subjects", subject, "versions", number], None:
                index = -1 if number == "latest" else int(number) - 1
                return 200, self.subjects[subject][index]
        return missing(404)

    def find(self, subject: str, posted: dict[str, Any]) -> dict[str, Any] | None:
        versions = self.subjects.get(subject, [])
        return next((it for it in versions if identity(it) == identity(posted)), None)

    def add(self, subject: str, posted: dict[str, Any]) -> dict[str, Any]:
        # Above one byte, so that the byte order matters.
        number = 70_000 + len(self.by_id)
        self.by_id[number] = posted
        versions = self.subjects.setdefault(subject, [])
        place = {"id": number, "subject": subject, "version": len(versions) + 1}
        versions.append(posted | place)
        return versions[-1]


class Handler(BaseHTTPRequestHandler):
    server: Registry

    def do_GET(self) -> None:
        self.reply(None)

    def do_POST(self) -> None:
        self.reply(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    def reply(self, posted: dict[str, Any] | None) -> None:
        parts = [unquote(part) for part in urlsplit(self.path).path.split("/")[1:]]
        with self.server.lock:
            status, answer = self.server.answer(parts, posted)
        body = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass
