"""A grpcio client against a stock component that is built with tonic and spin-sdk."""

from queue import SimpleQueue

import grpc
import pytest
from google.protobuf.wrappers_pb2 import StringValue

from artifacts import build_component

TIMEOUT_SECONDS = 60
CODEC = {
    "request_serializer": lambda text: StringValue(value=text).SerializeToString(),
    "response_deserializer": lambda data: StringValue.FromString(data).value,
}


@pytest.fixture(params=["direct", "behind middleware"])
def channel(request, serve):
    flags = (
        [] if request.param == "direct" else ["--middleware", build_component("probe-middleware")]
    )
    address = serve(build_component("stock-grpc"), *flags).removeprefix("http://")
    with grpc.insecure_channel(address, options=[("grpc.enable_http_proxy", 0)]) as channel:
        yield channel


def test_unary_calls_return_their_message_or_status(channel):
    greet = channel.unary_unary("/test.Words/Greet", **CODEC)
    for name in ["Ada", "a" * 1_000_000]:
        assert greet(name, timeout=TIMEOUT_SECONDS) == f"Hello, {name}!"
    for method, expected in [
        ("Greet", (grpc.StatusCode.INVALID_ARGUMENT, "the name is empty")),
        ("Missing", (grpc.StatusCode.UNIMPLEMENTED, "no such method")),
    ]:
        with pytest.raises(grpc.RpcError) as failure:
            channel.unary_unary(f"/test.Words/{method}", **CODEC)("", timeout=TIMEOUT_SECONDS)
        assert (failure.value.code(), failure.value.details()) == expected


def test_a_server_stream_ends_with_its_status(channel):
    split = channel.unary_stream("/test.Words/Split", **CODEC)
    words = [str(index) for index in range(2_000)]
    assert list(split(" ".join(words), timeout=TIMEOUT_SECONDS)) == words

    responses = split("one two fail", timeout=TIMEOUT_SECONDS)
    assert [next(responses), next(responses)] == ["one", "two"]
    with pytest.raises(grpc.RpcError) as failure:
        next(responses)
    assert failure.value.code() == grpc.StatusCode.ABORTED


def test_a_client_stream_is_read_to_its_end(channel):
    join = channel.stream_unary("/test.Words/Join", **CODEC)
    assert join(iter(["one", "two", "three"]), timeout=TIMEOUT_SECONDS) == "one two three"


def test_a_bidirectional_stream_responds_to_each_message_before_the_next(channel):
    requests = SimpleQueue()
    echo = channel.stream_stream("/test.Words/Echo", **CODEC)
    responses = echo(iter(requests.get, None), timeout=TIMEOUT_SECONDS)
    for word in ["one", "two", "three"]:
        requests.put(word)
        assert next(responses) == word
    requests.put(None)
    assert list(responses) == []
    assert responses.code() == grpc.StatusCode.OK
