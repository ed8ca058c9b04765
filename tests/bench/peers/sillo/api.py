"""Serves the API of `bench_api` with the sillo framework."""

import os
from typing import Annotated

from pydantic import BaseModel, Field
from sillo import HttpContext, SilloApp, json
from sillo.auth import useAuth
from sillo.auth.jwt_auth import JWTAuthBackend
from sillo.core.http.response import BaseResponse
from sillo.http.lifecycle import RequestIdMiddleware
from sillo.security.cors import CorsConfig, CORSMiddleware


class Order(BaseModel):
    id: int = Field(ge=1)
    customer: str = Field(min_length=1, max_length=100)
    total: float = Field(ge=0)
    paid: bool
    note: str | None = Field(default=None, max_length=500)
    tags: list[Annotated[str, Field(min_length=1, max_length=30)]] = Field(
        max_length=10
    )


class Batch(BaseModel):
    orders: list[Order] = Field(min_length=1, max_length=100)


# The revocation check is disabled, because the other servers have none.
jwt_backend = JWTAuthBackend(
    identifier="sub", secret_key=os.environ["JWT_SECRET"], check_blacklist=False
)
app = SilloApp(auth=[jwt_backend])
app.use(CORSMiddleware(CorsConfig(allow_origins=["https://shop.example"])))
app.use(RequestIdMiddleware())


@app.post("/orders", request_model=Batch, auth=useAuth())
async def create_orders(ctx: HttpContext, batch: Batch) -> BaseResponse:
    return json(batch.model_dump(), status_code=201)
