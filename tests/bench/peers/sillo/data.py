"""Serves the routes of `bench_data` with the sillo framework and async clients."""

import os

import aiohttp
import asyncpg  # type: ignore[import-untyped]
from redis.asyncio import Redis
from sillo import HttpContext, SilloApp, json, text
from sillo.core.http.response import BaseResponse

POOL_SIZE = 10
SELECT_ITEM = "select id, name, price, stock from items where id = $1"
UPSTREAM = os.environ.get("UPSTREAM", "")

app = SilloApp()


async def skip_reset(connection: object) -> None:
    """Skips the connection reset query of asyncpg, which no other server sends."""


@app.on_startup
async def connect() -> None:
    if url := os.environ.get("DATABASE"):
        app.state["db"] = await asyncpg.create_pool(
            url, min_size=POOL_SIZE, max_size=POOL_SIZE, reset=skip_reset
        )
    if url := os.environ.get("REDIS"):
        app.state["redis"] = Redis.from_url(url)
    app.state["http"] = aiohttp.ClientSession(raise_for_status=True)


@app.get("/items/{item_id:int}")
async def get_item(ctx: HttpContext, item_id: int) -> BaseResponse:
    return json(dict(await app.state["db"].fetchrow(SELECT_ITEM, item_id)))


@app.post("/visits")
async def increment_visits(ctx: HttpContext) -> BaseResponse:
    return text(str(await app.state["redis"].incr("visits")))


@app.get("/relay")
async def relay(ctx: HttpContext) -> BaseResponse:
    async with app.state["http"].get(UPSTREAM) as response:
        return json(await response.json())
