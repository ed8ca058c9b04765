"""Serves the job routes of `bench_durable` with sillo's own queue on Redis."""

import asyncio
import os

from sillo import HttpContext, SilloApp, text
from sillo.core.http.response import BaseResponse
from sillo.work.queue import (
    ConnectionManager,
    Job,
    MemoryFailedRepository,
    PayloadSerializer,
    QueueWorker,
    RedisConnection,
    WorkerOptions,
)

# This is faster than 1 worker, and than the default of 4.
WORKER_COUNT = 16

app = SilloApp()
app.state["completed"] = 0


class CountJob(Job):
    async def handle(self) -> None:
        app.state["completed"] += 1


@app.on_startup
async def start_worker() -> None:
    connection = RedisConnection(os.environ["REDIS"], prefix=os.environ["KEY_PREFIX"])
    CountJob.on_connection(connection)
    manager = ConnectionManager()  # type: ignore[no-untyped-call]
    manager.add("default", connection)
    options = WorkerOptions(concurrency=WORKER_COUNT)
    failed_jobs = MemoryFailedRepository()  # type: ignore[no-untyped-call]
    worker = QueueWorker(manager, PayloadSerializer(), failed_jobs, options=options)
    app.state["worker"] = asyncio.create_task(worker.run())


@app.post("/jobs")
async def enqueue_job(ctx: HttpContext) -> BaseResponse:
    await CountJob.dispatch()
    return text("queued")


@app.get("/jobs/completed")
async def get_completed_count(ctx: HttpContext) -> BaseResponse:
    return text(str(app.state["completed"]))
