"""Serves the routes of `bench-app` with the sillo framework."""

from typing import Any

from sillo import HttpContext, SilloApp, json, text
from sillo.core.http.response import BaseResponse
from sillo.types import CallNext, MiddlewareType

app = SilloApp()


def report_header_presence(request_header: str, response_header: str) -> MiddlewareType:
    """Returns middleware that reports whether the request has `request_header`."""

    async def middleware(ctx: HttpContext, call_next: CallNext) -> Any:
        is_present = request_header in ctx.headers
        response = await call_next()
        response.set_header(response_header, "true" if is_present else "false")
        return response

    return middleware


@app.on_startup
async def store_greeting() -> None:
    app.state["greeting"] = "hello"


# sillo matches routes in order, so the route of the main comparison is first.
@app.get("/json")
async def get_message(ctx: HttpContext) -> BaseResponse:
    return json({"message": "Hello, World!"})


@app.get("/plaintext")
async def plaintext(ctx: HttpContext) -> BaseResponse:
    return text("Hello, World!")


@app.get("/users/{user_id}")
async def get_user(ctx: HttpContext, user_id: str) -> BaseResponse:
    return json({"id": user_id, "greeting": app.state["greeting"]})


@app.post("/echo")
async def echo(ctx: HttpContext) -> BaseResponse:
    return json(await ctx.json)


@app.get(
    "/layered",
    middleware=[
        report_header_presence("host", "x-saw-host"),
        report_header_presence("accept", "x-saw-accept"),
        report_header_presence("user-agent", "x-saw-user-agent"),
    ],
)
async def layered(ctx: HttpContext) -> BaseResponse:
    return text("Hello, World!")
