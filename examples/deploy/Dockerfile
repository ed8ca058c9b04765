# syntax=docker/dockerfile:1
# Builds the image of an app that `sillo-host new` created. Run these in the app's directory, with
# CLONE replaced by the path of a clone of sillo-host:
#
#   docker build --file CLONE/examples/deploy/Dockerfile --build-context sillo-host=CLONE --tag notes:0.1.0 .
#   docker run --publish 8000:8000 --stop-timeout 30 --volume notes-data:/data notes:0.1.0

FROM rust:1.100-bookworm AS host
RUN --mount=from=sillo-host,target=/src \
    cargo install --locked --path /src/host --target-dir /build --root /out

FROM rust:1.100-bookworm AS app
RUN rustup target add wasm32-wasip2
WORKDIR /src
COPY . .
RUN cargo build --release --target wasm32-wasip2 \
    && install -D -m 644 -t /apps target/wasm32-wasip2/release/*.wasm \
    && mkdir /data

# This base image has the C library and the CA certificates for outbound TLS, but no shell.
FROM gcr.io/distroless/cc-debian12:nonroot
COPY --from=host /out/bin/sillo-host /usr/local/bin/sillo-host
COPY --from=app /apps /apps
# The working directory holds the job queue, in `.sillo`, and any database or bucket with a relative path.
COPY --from=app --chown=65532:65532 /data /data
WORKDIR /data
VOLUME /data
USER 65532:65532
ENV SILLO_CACHE_DIR=/tmp/sillo-host
EXPOSE 8000 9000
ENTRYPOINT ["sillo-host"]
# Put your component's file name here. It is also the app's name, which namespaces its stores.
CMD ["run", "/apps/notes.wasm", "--listen=0.0.0.0:8000", "--admin=0.0.0.0:9000", "--log-format=json"]
