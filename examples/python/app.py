"""An app that implements the `routed-app` world. docs/other-languages.md says how to build it."""

import json
import os
import traceback
import zlib
from collections.abc import Callable

from componentize_py_types import Err
from wit.exports.sillo import host_v0_1 as exports
from wit.exports.sillo.host_v0_1 import handler, lifespan, manifest
from wit.imports.sillo.host_v0_1 import bodies, http, log, state


class ClientError(Exception):
    """An error whose status and detail are sent to the client."""

    def __init__(self, status: int, detail: str) -> None:
        self.error = http.Error(status, detail, extensions=None, headers=[], message=None)


def choose_greeting() -> None:
    greeting = os.environ.get("GREETING", "Hello")
    if not greeting:
        raise ValueError("GREETING is empty")
    with state.app() as store:
        store.set("greeting", json.dumps(greeting).encode(), None)


def report_visits() -> None:
    with state.app() as store:
        visits = json.loads(store.get("visits") or b"0")
    log.write(log.Level.INFO, "goodbye", [("visits", str(visits))])


def greet(call: http.Call) -> http.Response:
    (name,) = call.params or []
    with state.app() as store:
        greeting = json.loads(store.get("greeting") or b"null")
        visits = store.increment("visits", 1, None)
    return json_response({"message": f"{greeting}, {name}!", "visits": visits})


def count_words(call: http.Call) -> http.Response:
    words = read_body(call.body).split()
    if not words:
        raise ClientError(422, "the body has no words")
    return json_response({"words": len(words)})


def read_body(body: http.Body) -> bytes:
    """A small body arrives with the call, and a large one as a stream."""
    match body:
        case http.Body_Empty():
            return b""
        case http.Body_Bytes(data):
            return data
        case http.Body_Streamed(reader):
            with reader:
                return read_stream(reader)


def read_stream(reader: bodies.Reader) -> bytes:
    content = bytearray()
    while True:
        try:
            chunk = reader.read()
        except Err as error:
            raise ClientError(error.value.status, error.value.reason) from None
        match chunk:
            case bodies.Chunk_Data(data):
                content += data
            case bodies.Chunk_Pending(pollable):
                with pollable:
                    pollable.block()
            case bodies.Chunk_End():
                return bytes(content)


def json_response(value: object) -> http.Response:
    headers = [("content-type", b"application/json")]
    return http.Response(200, headers, http.Body_Bytes(json.dumps(value).encode()))


def run_hook(hook: Callable[[], None]) -> None:
    """An export returns its WIT error by raising `Err`. Any other exception would be a trap."""
    try:
        hook()
    except Exception as error:
        raise Err(repr(error)) from error


# The host passes back the ids in the manifest, which here are indexes into these lists.
STARTUP: list[Callable[[], None]] = [choose_greeting]
SHUTDOWN: list[Callable[[], None]] = [report_visits]
ROUTES: list[tuple[str, str, Callable[[http.Call], http.Response]]] = [
    ("GET", "/hello/{name}", greet),
    ("POST", "/words", count_words),
]

MANIFEST = json.dumps(
    {
        "startup": [{"id": id, "name": hook.__name__} for id, hook in enumerate(STARTUP)],
        "shutdown": [{"id": id, "name": hook.__name__} for id, hook in enumerate(SHUTDOWN)],
        "router": {
            "routes": [
                {"methods": [method], "path": path, "name": view.__name__, "handler": id}
                for id, (method, path, view) in enumerate(ROUTES)
            ]
        },
    }
)


@manifest.guest
class Manifest(exports.Manifest):
    def describe(self) -> str:
        return MANIFEST

    def fingerprint(self) -> int:
        return zlib.crc32(MANIFEST.encode())


@lifespan.guest
class Lifespan(exports.Lifespan):
    def startup(self, id: int) -> None:
        run_hook(STARTUP[id])

    def shutdown(self, id: int) -> None:
        run_hook(SHUTDOWN[id])


@handler.guest
class Handler(exports.Handler):
    def handle(self, call: http.Call) -> http.Response:
        # With no layers in the manifest, the only step is the route's handler.
        (id,) = call.steps
        _, _, view = ROUTES[id]
        try:
            return view(call)
        except ClientError as client_error:
            raise Err(client_error.error) from None
        except Exception as error:
            # The host logs `message`, and does not send it to the client.
            message = traceback.format_exc()
            raise Err(http.Error(500, None, None, [], message)) from error
