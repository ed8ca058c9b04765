//! Pools the instances of one component that serve requests.

use std::{
    collections::{HashSet, VecDeque},
    mem::{Discriminant, discriminant},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::oneshot, time::Instant};

use super::{
    Call, Failure, Guest, Instance, RequestContext, WebSocketEvent, WebSocketHandle,
    instance::DiscardReason, wasi_http_handler,
};
use crate::{
    http::{Deadline, Outcome},
    quota::{QuotaExceeded, Workload},
    telemetry::{
        Cause,
        log::{Level, LogOrigin},
        trace::Trace,
    },
};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Isolation {
    /// An instance serves one request after another
    Pooled,
    /// Every request gets a fresh instance
    Request,
    /// The default for the component's world
    #[value(skip)]
    WorldDefault,
}

pub struct Pool {
    guest: Arc<Guest>,
    isolation: Isolation,
    idle: Mutex<IdleInstances>,
    logged_discard_reasons: Mutex<HashSet<Discriminant<DiscardReason>>>,
}

#[derive(Default)]
struct IdleInstances {
    /// Each instance has the start time of its last request. Reuse is LIFO, for cache locality.
    instances: VecDeque<(Instance, Instant)>,
    /// Whether the pool is in the host's `IdlePools`.
    is_registered: bool,
}

impl Pool {
    pub fn new(guest: Arc<Guest>, isolation: Isolation) -> Arc<Self> {
        let isolation = match (isolation, guest.code.exports.wasi_http_handler) {
            (Isolation::WorldDefault, Some(version)) => version.get_default_isolation(),
            (Isolation::WorldDefault, None) => Isolation::Pooled,
            (chosen, _) => chosen,
        };
        let pool = Arc::new(Self {
            guest,
            isolation,
            idle: Mutex::default(),
            logged_discard_reasons: Mutex::default(),
        });
        pool.guest.app.instances.tenant.pools.add(&pool);
        pool
    }

    /// Returns whether the component exports wasi:http's handler.
    pub fn is_wasi_http(&self) -> bool {
        self.guest.code.exports.wasi_http_handler.is_some()
    }

    /// Returns an idle instance, or a new one with its slots and memory reserved. It never waits, so requests
    /// that need several instances cannot deadlock.
    pub fn reserve(&self) -> Result<Instance, QuotaExceeded> {
        let idle = self.idle.lock().instances.pop_back();
        idle.map_or_else(
            || Instance::try_reserve(&self.guest, Workload::Request),
            |(idle, _)| Ok(idle),
        )
    }

    /// Returns to the pool an instance that was reserved but not called.
    pub fn unreserve(self: &Arc<Self>, instance: Instance) {
        if instance.is_instantiated() {
            self.release(instance, Instant::now());
        }
    }

    /// Runs `call`, and reports any failure to `request_context`. If the guest is still writing a
    /// body, it continues in a task that holds `request_context` until it ends.
    pub async fn handle(
        self: &Arc<Self>,
        mut instance: Instance,
        request_context: Arc<dyn RequestContext>,
        call: Call,
        deadline: &Deadline,
    ) -> Outcome {
        let (app, arrival_time) = (&self.guest.app, deadline.arrival_time);
        if self.is_wasi_http() {
            let deadline = deadline.clone();
            let (pool, (outcome_sender, outcome_receiver)) = (Arc::clone(self), oneshot::channel());
            let work = Box::pin(async move {
                if instance
                    .serve_wasi_http(
                        &pool.guest,
                        request_context,
                        call,
                        &deadline,
                        outcome_sender,
                    )
                    .await
                {
                    pool.release(instance, arrival_time);
                }
            });
            return wasi_http_handler::run_until_outcome(work, outcome_receiver).await;
        }
        let result = instance.handle(app, request_context, call, deadline).await;
        let outcome = result.map_err(|failure| failure.to_problem())?;
        if instance.is_streaming() {
            tokio::spawn(Arc::clone(self).pump(instance));
        } else {
            self.release(instance, arrival_time);
        }
        outcome
    }

    /// Calls the handler of `socket` with `event`, and returns the new state if it has changed.
    pub async fn handle_socket_event(
        self: &Arc<Self>,
        socket: &Arc<WebSocketHandle>,
        state: &[u8],
        event: WebSocketEvent,
        trace: Option<Arc<Trace>>,
    ) -> Result<Option<Vec<u8>>, Failure> {
        let app = &self.guest.app;
        let mut instance = match self.reserve() {
            Ok(instance) => instance,
            Err(_) => {
                let deadline = tokio::time::sleep(app.limits.request_timeout);
                Box::pin(app.wait_for_instance(|| self.reserve(), deadline)).await?
            }
        };
        instance.set_trace(trace);
        let result = instance
            .handle_socket_event(app, socket, state, event)
            .await;
        if result
            .as_ref()
            .err()
            .is_none_or(|failure| failure.cause == Cause::Error)
        {
            self.release(instance, Instant::now());
        }
        result
    }

    async fn pump(self: Arc<Self>, mut instance: Instance) {
        if instance.pump(&self.guest.app).await.is_ok() {
            self.release(instance, Instant::now());
        }
    }

    fn release(self: &Arc<Self>, mut instance: Instance, last_used: Instant) {
        // The context holds the admission permit, which must be released after the instance.
        let _request_context = instance.end_request();
        if self.isolation == Isolation::Pooled {
            match instance.find_discard_reason() {
                None => return self.add_idle(instance, last_used),
                Some(reason) => self.log_discard_once(&reason),
            }
        }
        drop(instance);
    }

    fn log_discard_once(&self, reason: &DiscardReason) {
        if (self.logged_discard_reasons.lock()).insert(discriminant(reason)) {
            let message = format_args!("a pooled instance is not reused: {reason} (logged once)");
            (self.guest.logger).log_rate_limited(LogOrigin::Host, Level::Info, &message, &[]);
        }
    }

    /// Evicts up to `max_count` instances that have been idle for `min_idle_time`, oldest first, and
    /// returns how many it has evicted.
    pub fn evict_idle(&self, min_idle_time: Duration, max_count: usize) -> usize {
        let is_expired = |(_, last_used): &mut (_, Instant)| last_used.elapsed() >= min_idle_time;
        // Resetting an instance's memory is slow, so each is dropped after the lock is released.
        let take_oldest = || self.idle.lock().instances.pop_front_if(is_expired);
        std::iter::from_fn(take_oldest).take(max_count).count()
    }

    pub(super) fn get_oldest_use_time(&self) -> Option<Instant> {
        self.idle
            .lock()
            .instances
            .front()
            .map(|(_, last_used)| *last_used)
    }

    /// If the pool has no idle instance, records that the host has deregistered it, and returns `true`.
    pub(super) fn deregister_if_empty(&self) -> bool {
        let mut idle = self.idle.lock();
        if idle.instances.is_empty() {
            *idle = IdleInstances::default();
        }
        !idle.is_registered
    }

    fn add_idle(self: &Arc<Self>, instance: Instance, last_used: Instant) {
        let mut idle = self.idle.lock();
        idle.instances.push_back((instance, last_used));
        if !std::mem::replace(&mut idle.is_registered, true) {
            self.guest.runtime.idle_pools.add(self);
        }
    }
}
