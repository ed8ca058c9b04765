//! The bindings that Wasmtime generates from the WIT.

wasmtime::component::bindgen!({
    path: "wit",
    world: "app",
    imports: {
        "sillo:host/bodies.[method]writer.write": async | trappable,
        "sillo:host/state.[method]store.get": async | trappable,
        "sillo:host/state.[method]store.set": async | trappable,
        "sillo:host/state.[method]store.delete": async | trappable,
        "sillo:host/state.[method]store.keys": async | trappable,
        "sillo:host/state.[method]store.increment": async | trappable,
        "sillo:host/state.[method]store.compare-and-swap": async | trappable,
        "sillo:host/state.[method]store.expire": async | trappable,
        "sillo:host/channels.publish": async | trappable,
        "sillo:host/channels.subscribe": async | trappable,
        "sillo:host/sockets.join": async | trappable,
        "sillo:host/sockets.broadcast": async | trappable,
        default: trappable,
    },
    exports: { default: async },
    with: { "wasi:io/poll": wasmtime_wasi::p2::bindings::io::poll },
});
