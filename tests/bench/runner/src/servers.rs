//! Defines the servers under comparison and the commands that start them.

use crate::setup::{BENCH_API, BENCH_APP, BENCH_WASI_P2, BENCH_WASI_P3, HOST, Requirement};

#[derive(PartialEq)]
pub struct Server {
    /// `--servers` selects by this name, which is the same for every app that the server runs.
    pub name: &'static str,
    pub title: &'static str,
    pub requirements: &'static [Requirement],
    /// The command line, which runs in the repository root. Its placeholders are `{port}`,
    /// `{admin}`, `{workers}`, `{cache}` (the compile cache), `{secret}` (the JWT key), the
    /// directories `{bin}`, `{wasm}` and `{peers}`, and those of [`crate::fixtures`].
    pub command: &'static [&'static str],
    /// The worker count is 1 or 2. A second worker shares its core with the load generator.
    pub workers: usize,
}

impl Server {
    pub fn is_product(&self) -> bool {
        self.requirements.contains(&HOST)
    }

    pub fn is_native(&self) -> bool {
        [HYPER.name, NATIVE.name, AXUM.name].contains(&self.name)
    }
}

pub const SILLO_HOST: &str =
    "{bin}/sillo-host run --listen 127.0.0.1:{port} --workers {workers} --cache-dir {cache}";
pub const WASMTIME_SERVE: &str =
    "env XDG_CACHE_HOME={cache} {peers}/bin/wasmtime serve -Scli --addr 127.0.0.1:{port}";
pub const GRANIAN_SERVE: &str = "{peers}/venv/bin/granian --host 127.0.0.1 --port {port} --workers 1 \
    --interface asgi --loop uvloop --working-dir tests/bench/peers/sillo";
pub const NATIVE_SERVE: &str = "{bin}/bench-native 127.0.0.1:{port} --workers {workers}";
const API_GUEST: &str = "{wasm}/examples/bench_api.wasm";

pub const POOLED: Server = Server {
    name: "pooled",
    title: "sillo-host, pooled",
    requirements: &[HOST, Requirement::Guest(BENCH_APP)],
    command: &[SILLO_HOST, "{wasm}/bench_app.wasm"],
    workers: 1,
};

pub const REQUEST: Server = Server {
    name: "request",
    title: "sillo-host, `--isolation request`",
    command: &[SILLO_HOST, "--isolation request {wasm}/bench_app.wasm"],
    ..POOLED
};

pub const WASMTIME: Server = Server {
    name: "wasmtime",
    title: "`wasmtime serve`, 0.2 guest, defaults",
    requirements: &[Requirement::Wasmtime, Requirement::Guest(BENCH_WASI_P2)],
    command: &[WASMTIME_SERVE, "{wasm}/examples/bench_wasi_p2.wasm"],
    workers: 1,
};

pub const WASMTIME_TUNED: Server = Server {
    name: "wasmtime-tuned",
    title: "`wasmtime serve`, 0.2 guest, tuned pool",
    command: &[
        WASMTIME_SERVE,
        "-O pooling-memory-keep-resident=2097152",
        "-O pooling-table-keep-resident=65536",
        "-O pooling-pagemap-scan=yes",
        "{wasm}/examples/bench_wasi_p2.wasm",
    ],
    ..WASMTIME
};

pub const WASMTIME_REUSE: Server = Server {
    name: "wasmtime-reuse",
    title: "`wasmtime serve`, 0.2 guest, instance reuse",
    command: &[
        WASMTIME_SERVE,
        "--max-instance-reuse-count 1000000 {wasm}/examples/bench_wasi_p2.wasm",
    ],
    ..WASMTIME
};

pub const WASMTIME_P3: Server = Server {
    name: "wasmtime-p3",
    title: "`wasmtime serve`, 0.3 guest, defaults",
    requirements: &[Requirement::Wasmtime, Requirement::Guest(BENCH_WASI_P3)],
    command: &[WASMTIME_SERVE, "{wasm}/examples/bench_wasi_p3.wasm"],
    workers: 1,
};

pub const GRANIAN: Server = Server {
    name: "granian",
    title: "sillo on granian",
    requirements: &[Requirement::Python],
    command: &[GRANIAN_SERVE, "app:app"],
    workers: 1,
};

pub const HYPER: Server = Server {
    name: "hyper",
    title: "bare hyper",
    requirements: &[Requirement::Peer("hyper")],
    command: &["{bin}/bench-hyper 127.0.0.1:{port}"],
    workers: 1,
};

pub const NATIVE: Server = Server {
    name: "native",
    title: "native hyper",
    requirements: &[Requirement::Peer("native")],
    command: &[NATIVE_SERVE],
    workers: 1,
};

pub const POOLED_API: Server = Server {
    requirements: &[HOST, Requirement::Guest(BENCH_API)],
    command: &[SILLO_HOST, "--env JWT_SECRET={secret}", API_GUEST],
    ..POOLED
};

pub const REQUEST_API: Server = Server {
    requirements: POOLED_API.requirements,
    command: &[
        SILLO_HOST,
        "--isolation request --env JWT_SECRET={secret}",
        API_GUEST,
    ],
    ..REQUEST
};

pub const GRANIAN_API: Server = Server {
    command: &["env JWT_SECRET={secret}", GRANIAN_SERVE, "api:app"],
    ..GRANIAN
};

pub const AXUM: Server = Server {
    name: "axum",
    title: "native axum",
    requirements: &[Requirement::Peer("axum")],
    command: &["env JWT_SECRET={secret} {bin}/bench-axum 127.0.0.1:{port}"],
    workers: 1,
};

pub const POOLED_5: Server = Server {
    title: "sillo-host, pooled, 5 routes",
    command: &[SILLO_HOST, "--env ROUTES=5", API_GUEST],
    ..POOLED_API
};

pub const POOLED_500: Server = Server {
    title: "sillo-host, pooled, 500 routes",
    command: &[SILLO_HOST, "--env ROUTES=500", API_GUEST],
    ..POOLED_API
};

pub const REQUEST_5: Server = Server {
    title: "sillo-host, `--isolation request`, 5 routes",
    command: &[SILLO_HOST, "--isolation request --env ROUTES=5", API_GUEST],
    ..REQUEST_API
};

pub const REQUEST_500: Server = Server {
    title: "sillo-host, `--isolation request`, 500 routes",
    command: &[
        SILLO_HOST,
        "--isolation request --env ROUTES=500",
        API_GUEST,
    ],
    ..REQUEST_API
};
