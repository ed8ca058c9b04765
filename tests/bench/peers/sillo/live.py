"""Serves the WebSockets of `bench_live` with the sillo framework."""

from sillo import SilloApp
from sillo.websockets import WebSocketContext
from sillo_wire import Encoding, Hub, Peer

app = SilloApp()
hub = Hub()


async def echo(socket: WebSocketContext) -> None:
    await socket.accept()
    async for message in socket.iter_text():
        await socket.send_text(message)


async def subscribe(socket: WebSocketContext, room: str) -> None:
    await socket.accept()
    # Text encoding and no history match `bench_live`, and cost less than the defaults.
    peer = Peer(socket, encoding=Encoding.TEXT)
    await hub.join(peer, room)
    try:
        async for message in socket.iter_text():
            await hub.broadcast(room, message, retain=False)
    finally:
        await hub.disconnect(peer)


app.add_ws_route(path="/echo", handler=echo)
app.add_ws_route(path="/rooms/{room}", handler=subscribe)
