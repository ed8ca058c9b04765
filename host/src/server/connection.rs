//! Serves one connection, HTTP/1.1 or HTTP/2, until it ends, stalls or is drained.

use std::{
    convert::Infallible,
    future::{pending, poll_fn},
    net::SocketAddr,
    pin::pin,
    sync::Arc,
    task::Poll,
    time::Duration,
};

use futures_util::FutureExt;
use http::{Request, Version};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto::Builder,
};
use tokio::{
    net::TcpStream,
    time::{sleep, timeout},
};
use tokio_util::either::Either;

use super::{
    Service,
    activity::{Activity, InFlight, Phase},
    connection_permit::ConnectionPermit,
    connection_table::Registration,
    drain::Drain,
    half_close::DisconnectDetector,
    request_body::RequestBody,
    response_body::{self, ResponseBody},
    socket::Socket,
    stream_memory::HTTP2_STREAM_WINDOW,
    timeouts::{Expiry, Timeouts},
};
use crate::{
    batching::yield_before_poll,
    http::{ClientInfo, MAX_HEAD_BYTES},
};

const MAX_HTTP2_STREAMS: u32 = 200;
/// HTTP/2 streams that may be reset before the host has accepted them. A client can then cancel
/// all of its permitted streams twice in one write; more ends the connection.
const MAX_PENDING_RESETS: usize = 2 * MAX_HTTP2_STREAMS as usize;
/// A cancelled request frees its stream while its handler still runs. A connection whose cancellations
/// exceed its responses by this count gets a GOAWAY, and is closed at twice the count.
const MAX_CANCELLATIONS: usize = 1000;
/// During a drain, how long an idle connection stays open for a request that is already in transit.
const DRAIN_IDLE_TIMEOUT: Duration = Duration::from_millis(100);

/// After the idle timeout, how long an HTTP/2 client gets to acknowledge the GOAWAY.
const GOAWAY_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a TLS handshake may continue after a drain has begun.
const DRAIN_TLS_HANDSHAKE_TIMEOUT: Duration = Duration::from_millis(500);

/// The delay before an evicted connection closes. The runtime polls its sockets before it fires a
/// timer, so a request that the kernel has already received is served instead.
const EVICTION_DELAY: Duration = Duration::from_millis(1);

/// The service and settings that all connections of one port share.
pub(super) struct ConnectionHandler<S> {
    service: Arc<S>,
    builder: Builder<TokioExecutor>,
    timeouts: Timeouts,
    pub drain: Drain,
}

impl<S: Service> ConnectionHandler<S> {
    pub fn new(service: S, timeouts: Timeouts) -> Arc<Self> {
        let mut builder = Builder::new(TokioExecutor::new());
        builder
            .http1()
            .max_buf_size(MAX_HEAD_BYTES)
            .half_close(true);
        builder
            .http2()
            .max_concurrent_streams(MAX_HTTP2_STREAMS)
            .max_pending_accept_reset_streams(MAX_PENDING_RESETS)
            .initial_stream_window_size(HTTP2_STREAM_WINDOW)
            .initial_connection_window_size(HTTP2_STREAM_WINDOW * MAX_HTTP2_STREAMS)
            .max_header_list_size(MAX_HEAD_BYTES as u32);
        Arc::new(Self {
            service: Arc::new(service),
            builder,
            timeouts,
            drain: Drain::default(),
        })
    }

    pub async fn serve(&self, stream: TcpStream, peer: SocketAddr, permit: Arc<ConnectionPermit>) {
        let (activity, address) = (Activity::new(permit), peer.ip().to_canonical());
        let client_address = (!self.service.is_trusted_proxy(address)).then_some(address);
        let _registration = Registration::new(&activity.permit, client_address).await;
        let socket = Socket::new(stream, &activity, &self.drain);
        let mut expiry = pin!(self.timeouts.wait_for_expiry(&activity, false));
        let socket = match self.service.get_tls_acceptor() {
            None => Either::Left(socket),
            Some(tls) => {
                let drained = async {
                    self.drain.wait_until_begun().await;
                    sleep(DRAIN_TLS_HANDSHAKE_TIMEOUT).await;
                };
                let tls_stream = tokio::select! {
                    tls_stream = Box::pin(tls.accept(socket)) => tls_stream.ok(),
                    _ = &mut expiry => None,
                    () = wait_for_eviction(&activity) => None,
                    () = drained => None,
                };
                let Some(tls_stream) = tls_stream else { return };
                activity.permit.restart_idle_time();
                Either::Right(Box::new(tls_stream))
            }
        };
        let client = ClientInfo {
            address,
            is_secure: matches!(socket, Either::Right(_)),
            is_proxied: false,
        };
        let socket = DisconnectDetector::new(socket, &activity);
        let service = service_fn(|request| {
            self.handle_request(request, client, InFlight::new(&activity, true))
        });
        let mut connection = pin!(
            self.builder
                .serve_connection_with_upgrades(TokioIo::new(socket), service)
        );
        let drain_started = async {
            self.drain.wait_until_begun().await;
            if activity.is_idle() {
                sleep(DRAIN_IDLE_TIMEOUT).await;
            }
        };
        // A connection error is caused by the client, and hyper has responded to it if possible.
        let close_delay = tokio::select! {
            biased;
            _ = yield_before_poll(connection.as_mut(), || activity.has_concurrent_requests()) => return,
            expiry = &mut expiry => match expiry {
                // An HTTP/2 client that has sent no request still gets a GOAWAY.
                Expiry::Connection if activity.is_idle() => Some(DRAIN_IDLE_TIMEOUT),
                Expiry::Connection => return,
                Expiry::Idle => Some(GOAWAY_TIMEOUT),
                Expiry::Stream => None,
            },
            () = wait_for_cancellations(&activity, MAX_CANCELLATIONS) => None,
            () = wait_for_eviction(&activity) => {
                // One poll closes an HTTP/1 connection. HTTP/2 serves the requests in transit.
                let is_http2 = activity.is_in_phase(Phase::Multiplexed);
                let delay = if is_http2 { DRAIN_IDLE_TIMEOUT } else { Duration::ZERO };
                connection.as_mut().graceful_shutdown();
                if timeout(delay, connection.as_mut()).await.is_ok() || activity.permit.is_evicted() {
                    return;
                }
                Some(DRAIN_IDLE_TIMEOUT)
            }
            () = wait_for_http2_saturation(&activity) => Some(GOAWAY_TIMEOUT),
            () = drain_started => None,
        };
        // Once new requests are refused, other streams cannot mask a stalled one for long.
        connection.as_mut().graceful_shutdown();
        // hyper would wait indefinitely for a partial head, or for an HTTP/2 ping acknowledgement.
        let drained = async {
            self.drain.wait_until_begun().await;
            self.drain.register_connection(&activity);
            tokio::select! {
                () = wait_until_idle(&activity, DRAIN_IDLE_TIMEOUT) => {}
                () = self.drain.wait_until_aborted() => {}
            }
        };
        let timed_out = async {
            match close_delay {
                Some(delay) => wait_until_idle(&activity, delay).await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            _ = connection => {}
            _ = self.timeouts.wait_for_expiry(&activity, true) => {}
            () = wait_for_cancellations(&activity, 2 * MAX_CANCELLATIONS) => {}
            () = wait_for_eviction(&activity) => {}
            () = drained => {}
            () = timed_out => {}
        }
    }

    /// This is not an `async fn`, whose future would store, and so copy, a second `Request`.
    fn handle_request(
        &self,
        request: Request<Incoming>,
        client: ClientInfo,
        in_flight: InFlight,
    ) -> impl Future<Output = Result<http::Response<ResponseBody>, Infallible>> + use<S> {
        let (is_head, version) = (request.method() == http::Method::HEAD, request.version());
        in_flight.activity.set_phase(match version {
            Version::HTTP_2 => Phase::Multiplexed,
            _ => Phase::ResponsePending,
        });
        // A pipelined request takes the connection over from the previous response's tenant.
        in_flight.activity.release_retained_charge();
        let request = request.map(|body| RequestBody::new(body, &in_flight.activity));
        let response = Arc::clone(&self.service).call(request, client, in_flight);
        response.map(move |(response, in_flight)| {
            Ok(response_body::prepare_response(
                response, is_head, version, in_flight,
            ))
        })
    }
}

/// Completes when the connection is idle. It checks after each `period`, so it takes at least one.
async fn wait_until_idle(activity: &Activity, period: Duration) {
    loop {
        sleep(period).await;
        if activity.is_idle() {
            return;
        }
    }
}

/// Completes when the table evicts the connection. Each poll, which must follow a poll of the
/// connection, also calls `Activity::record_poll`. The table holds the task's waker.
async fn wait_for_eviction(activity: &Activity) {
    loop {
        poll_fn(|_| {
            activity.record_poll();
            match activity.permit.is_evicted() {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        })
        .await;
        sleep(EVICTION_DELAY).await;
        activity.record_poll();
        if activity.permit.is_evicted() {
            return;
        }
    }
}

/// Completes when an HTTP/2 connection is between requests while other connections wait for a slot.
/// It registers no waker: a connection whose task is not woken soon is evicted instead.
fn wait_for_http2_saturation(activity: &Activity) -> impl Future<Output = ()> {
    poll_fn(move |_| {
        let is_saturated =
            activity.is_in_phase(Phase::Multiplexed) && activity.permit.table.is_saturated();
        match is_saturated && activity.is_idle() {
            true => Poll::Ready(()),
            false => Poll::Pending,
        }
    })
}

/// Completes when the cancellation count exceeds `limit`. It registers no waker, because each
/// further frame from the client wakes the connection's task.
fn wait_for_cancellations(activity: &Activity, limit: usize) -> impl Future<Output = ()> {
    poll_fn(move |_| match activity.cancellation_count() > limit {
        true => Poll::Ready(()),
        false => Poll::Pending,
    })
}
