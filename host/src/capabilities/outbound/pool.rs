//! The connection pool of one version of an app. hyper-util's pool keeps one HTTP/2 connection for
//! each origin, however many calls wait for a stream, and does not report whether a connection was
//! reused, on which a retry depends.

use std::{
    collections::HashMap,
    mem,
    sync::{Arc, Weak},
    time::Duration,
};

use http::{
    Request, Response, Uri,
    uri::{Authority, Scheme},
};
use hyper::{body::Incoming, client::conn::http2};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    Error, classify,
    connection::{Http1Connection, Http2Connection, SharedExecutor, StreamPermit},
    connector::Connector,
    headers,
    upload::Upload,
};

/// Idle connections expire before the one-minute idle timeout of most servers.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
const EVICTION_INTERVAL: Duration = Duration::from_secs(5);

type OriginKey = (Scheme, Authority);
/// Carries the error of a connection attempt to the calls that wait for it. Closing the channel
/// without an error makes them check the pool again.
type ConnectNotifier = watch::Sender<Option<Error>>;

pub(super) struct Pool {
    connector: Connector,
    executor: SharedExecutor,
    state: Arc<Mutex<PoolState>>,
}

#[derive(Default)]
struct PoolState {
    origins: HashMap<OriginKey, OriginPool>,
    has_eviction_task: bool,
}

#[derive(Default)]
struct OriginPool {
    /// Idle connections with their times of last use. The most recently used is last.
    idle_http1: Vec<(Http1Connection, Instant)>,
    /// HTTP/2 connections with their times of last use.
    http2: Vec<(Http2Connection, Instant)>,
    /// Whether the last connection negotiated HTTP/1.1.
    uses_http1: bool,
    pending: Option<PendingConnection>,
}

/// A connection that is being opened, and that further calls may share if it negotiates HTTP/2.
struct PendingConnection {
    outcome: watch::Receiver<Option<Error>>,
    /// How many more calls are expected to fit within its stream limit.
    spare_stream_count: usize,
}

/// Which pooled connections a call may use.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reuse {
    Any,
    SkipIdleHttp1,
}

enum CheckoutStep {
    Use(Sender),
    Wait(watch::Receiver<Option<Error>>),
    Connect(ConnectNotifier),
}

enum Sender {
    Http1(Http1Connection),
    Http2(http2::SendRequest<Upload>, Option<StreamPermit>),
}

/// A connection that is checked out for one request.
pub(super) struct PooledConnection<'a> {
    pool: &'a Pool,
    key: OriginKey,
    sender: Sender,
    /// Whether the connection came from the pool, and was not opened for this request.
    pub is_reused: bool,
}

impl Pool {
    pub fn new(connector: Connector, executor: SharedExecutor) -> Self {
        Self {
            connector,
            executor,
            state: Arc::default(),
        }
    }

    /// Takes a pooled connection to the origin of `uri` that has capacity, or opens one.
    pub async fn check_out(&self, uri: &Uri, reuse: Reuse) -> Result<PooledConnection<'_>, Error> {
        let key = uri.scheme().cloned().zip(uri.authority().cloned());
        let key = key.ok_or(Error::InvalidUri)?;
        let (sender, is_reused) = loop {
            match update_origin(&self.state, &key, |origin| origin.check_out(reuse)) {
                CheckoutStep::Use(sender) => break (sender, true),
                CheckoutStep::Wait(mut outcome) => {
                    let _ = outcome.changed().await;
                    if let Some(error) = outcome.borrow().clone() {
                        return Err(error);
                    }
                }
                CheckoutStep::Connect(notifier) => {
                    // Boxing keeps the future of a call on a pooled connection small.
                    let result = Box::pin(self.open_connection(uri, &key, &notifier)).await;
                    if let Err(error) = &result {
                        notifier.send_replace(Some(error.clone()));
                    }
                    break (result?, false);
                }
            }
        };
        Ok(PooledConnection {
            pool: self,
            key,
            sender,
            is_reused,
        })
    }

    async fn open_connection(
        &self,
        uri: &Uri,
        key: &OriginKey,
        notifier: &ConnectNotifier,
    ) -> Result<Sender, Error> {
        let transport = self.connector.connect(uri).await?;
        let convert_error = |error| classify::convert_connect_error(&error);
        if !transport.is_http2 {
            let connection = Http1Connection::start(transport, &self.executor).await;
            update_origin(&self.state, key, |origin| origin.uses_http1 = true);
            return connection.map(Sender::Http1).map_err(convert_error);
        }
        let connection = Http2Connection::start(transport, &self.executor, notifier.clone()).await;
        let connection = connection.map_err(convert_error)?;
        let sender = Sender::from_http2(&connection);
        update_origin(&self.state, key, |origin| {
            origin.uses_http1 = false;
            origin.http2.push((connection, Instant::now()));
        });
        Ok(sender)
    }

    /// Returns `connection` to the pool once its request and response are both complete.
    fn check_in(&self, key: OriginKey, mut connection: Http1Connection) {
        if connection.sender.is_ready() {
            return add_idle_connection(&self.state, &key, connection);
        }
        let state = Arc::downgrade(&self.state);
        self.executor.execute(Box::pin(async move {
            if connection.sender.ready().await.is_ok()
                && let Some(state) = state.upgrade()
            {
                add_idle_connection(&state, &key, connection);
            }
        }));
    }
}

impl Sender {
    fn from_http2(connection: &Http2Connection) -> Self {
        Self::Http2(connection.sender.clone(), Some(connection.reserve_stream()))
    }
}

impl PooledConnection<'_> {
    /// Returns `None` for HTTP/1.1. The caller holds the permit until the stream has closed.
    pub fn take_stream_permit(&mut self) -> Option<StreamPermit> {
        match &mut self.sender {
            Sender::Http1(_) => None,
            Sender::Http2(_, permit) => permit.take(),
        }
    }

    pub async fn send(self, mut request: Request<Upload>) -> hyper::Result<Response<Incoming>> {
        match self.sender {
            Sender::Http2(mut sender, _) => sender.send_request(request).await,
            Sender::Http1(mut connection) => {
                headers::convert_to_http1(&mut request, &connection.host_header);
                let response = connection.sender.send_request(request).await?;
                if connection.is_poolable {
                    self.pool.check_in(self.key, connection);
                }
                Ok(response)
            }
        }
    }
}

impl OriginPool {
    fn check_out(&mut self, reuse: Reuse) -> CheckoutStep {
        self.http2
            .retain(|(connection, _)| !connection.sender.is_closed());
        for (connection, used_at) in &mut self.http2 {
            if connection.count_streams() < connection.get_stream_limit().unwrap_or(0) {
                *used_at = Instant::now();
                return CheckoutStep::Use(Sender::from_http2(connection));
            }
        }
        while reuse == Reuse::Any
            && let Some((connection, used_at)) = self.idle_http1.pop()
        {
            if connection.sender.is_ready() && used_at.elapsed() < IDLE_TIMEOUT {
                return CheckoutStep::Use(Sender::Http1(connection));
            }
        }
        if let Some(pending) = &mut self.pending
            && pending.is_in_progress()
            && pending.spare_stream_count > 0
        {
            pending.spare_stream_count -= 1;
            return CheckoutStep::Wait(pending.outcome.clone());
        }
        let (notifier, outcome) = watch::channel(None);
        self.pending = Some(PendingConnection {
            outcome,
            spare_stream_count: self.estimate_stream_limit().saturating_sub(1),
        });
        CheckoutStep::Connect(notifier)
    }

    /// Estimates how many concurrent calls a new connection will carry.
    fn estimate_stream_limit(&self) -> usize {
        let mut connections = self.http2.iter();
        let known_limit = connections.find_map(|(connection, _)| connection.get_stream_limit());
        match self.uses_http1 {
            true => 1,
            false => known_limit.unwrap_or(usize::MAX),
        }
    }

    /// Drops closed and expired connections. Returns whether any connection is left or pending.
    fn evict_connections(&mut self, now: Instant) -> bool {
        let is_recent = |used_at: Instant| now.duration_since(used_at) < IDLE_TIMEOUT;
        self.idle_http1
            .retain(|(connection, used_at)| connection.sender.is_ready() && is_recent(*used_at));
        self.http2.retain_mut(|(connection, used_at)| {
            if connection.count_streams() > 0 {
                *used_at = now;
            }
            !connection.sender.is_closed() && is_recent(*used_at)
        });
        self.pending.take_if(|pending| !pending.is_in_progress());
        !self.idle_http1.is_empty() || !self.http2.is_empty() || self.pending.is_some()
    }
}

impl PendingConnection {
    fn is_in_progress(&self) -> bool {
        matches!(self.outcome.has_changed(), Ok(false))
    }
}

impl PoolState {
    fn evict_connections(&mut self) {
        let now = Instant::now();
        (self.origins).retain(|_, origin| origin.evict_connections(now));
    }
}

fn add_idle_connection(
    state: &Arc<Mutex<PoolState>>,
    key: &OriginKey,
    connection: Http1Connection,
) {
    update_origin(state, key, |origin| {
        origin.uses_http1 = true;
        origin.idle_http1.push((connection, Instant::now()));
    });
}

/// Calls `update` on the entry for `key`, which is created if it is missing.
fn update_origin<T>(
    shared_state: &Arc<Mutex<PoolState>>,
    key: &OriginKey,
    update: impl FnOnce(&mut OriginPool) -> T,
) -> T {
    let mut state = shared_state.lock();
    if let Some(origin) = state.origins.get_mut(key) {
        return update(origin);
    }
    // Failed calls to many distinct origins must not grow the map.
    if state.origins.len() == state.origins.capacity() {
        state.evict_connections();
    }
    if !mem::replace(&mut state.has_eviction_task, true) {
        tokio::spawn(run_eviction(Arc::downgrade(shared_state)));
    }
    let origin = state.origins.entry(key.clone()).or_default();
    origin.uses_http1 = key.0 == Scheme::HTTP;
    update(origin)
}

/// Evicts connections periodically, until the pool is empty or dropped.
async fn run_eviction(state: Weak<Mutex<PoolState>>) {
    loop {
        sleep(EVICTION_INTERVAL).await;
        let Some(state) = state.upgrade() else {
            return;
        };
        let mut state = state.lock();
        state.evict_connections();
        if state.origins.is_empty() {
            state.has_eviction_task = false;
            return;
        }
    }
}
