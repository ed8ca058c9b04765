//! Admission control: a request starts when its app has the CPU time, memory and instances for it,
//! and until then waits in a FIFO queue, of which one client can occupy only a part.

use std::{
    net::IpAddr,
    sync::{
        Arc,
        atomic::{
            AtomicBool, AtomicU64, AtomicUsize,
            Ordering::{Relaxed, SeqCst},
        },
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, Semaphore, SemaphorePermit},
    time::{Instant, timeout_at},
};

use super::{Backoff, Budget, ClientMap, LimitKind, QuotaExceeded, get_client_margin};

static CONCURRENCY: LimitKind = LimitKind::count("concurrency limit", Some("--max-concurrency"));
static PREEMPTED_CALLS: LimitKind = LimitKind::count("preempted call limit", None);
static QUEUE_LENGTH: LimitKind = LimitKind::count("request queue limit", Some("--max-queue"));
static QUEUE_MEMORY: LimitKind = LimitKind::bytes(
    "request queue memory limit",
    Some("an eighth of --total-memory-limit"),
);

/// More calls than this that compete for the CPU would only make all of them finish later.
const MAX_PREEMPTED_CALLS: usize = 256;
/// The lower bound of the queue's memory limit, which fits several hundred requests.
const MIN_QUEUE_BYTES: usize = 4 << 20;
const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(1);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum AdmissionError {
    #[error(transparent)]
    QueueFull(QuotaExceeded),
    #[error("request timed out in the admission queue after {elapsed:.1?}: {limit}")]
    Timeout {
        elapsed: Duration,
        /// The limit that the head of the queue was waiting for.
        limit: QuotaExceeded,
    },
    #[error("the app is shutting down")]
    Closed,
}

/// The limits that an operator has set. `None` leaves a count to the available resources.
#[derive(Clone, Copy)]
pub struct AdmissionLimits {
    pub concurrency: Option<usize>,
    pub queue: Option<usize>,
}

pub struct Admission {
    limits: AdmissionLimits,
    running_count: AtomicUsize,
    queued_count: AtomicUsize,
    /// Counts the app's calls that have used up their time slice, and are waiting for another.
    preempted_calls: Arc<Budget>,
    /// Limits WebSocket calls to half of the capacity, so that slow clients cannot take all of it.
    websocket_permits: Semaphore,
    /// The requests that hold a permit of this fair semaphore are the head of the queue.
    head_permits: Semaphore,
    /// The number of permits that `head_permits` has besides the first.
    extra_head_count: Mutex<usize>,
    last_refusal: Mutex<QuotaExceeded>,
    permit_released: Notify,
    memory: Arc<Budget>,
    queue_memory: Arc<Budget>,
    clients: ClientMap<ClientQueue>,
    /// How long the last request that came from the queue held its permit. It is reset when the
    /// queue has been empty.
    service_time_micros: AtomicU64,
    is_closed: AtomicBool,
}

/// The queued requests of one client.
struct ClientQueue {
    /// Only the holders of these permits are in line for the head of the queue, so other clients'
    /// requests overtake the rest.
    permits: Semaphore,
    memory: Arc<Budget>,
}

/// A request holds its permit for as long as any guest works on it.
pub struct AdmissionPermit {
    admission: Arc<Admission>,
    /// When the request left the queue, or `None` if it never waited.
    dequeued_at: Option<Instant>,
}

impl Admission {
    /// `max_instances` is the host's limit, which bounds the concurrency if `limits` does not.
    pub fn new(
        limits: AdmissionLimits,
        max_instances: usize,
        memory: &Arc<Budget>,
        preempted_calls: &Arc<Budget>,
    ) -> Arc<Self> {
        let capacity = limits.concurrency.unwrap_or(max_instances);
        let max_queue_bytes = (memory.limit() / 8).max(MIN_QUEUE_BYTES);
        Arc::new(Self {
            limits,
            running_count: AtomicUsize::new(0),
            queued_count: AtomicUsize::new(0),
            preempted_calls: Arc::clone(preempted_calls),
            websocket_permits: Semaphore::new(capacity.div_ceil(2)),
            head_permits: Semaphore::new(1),
            extra_head_count: Mutex::new(0),
            last_refusal: CONCURRENCY.exceeded(capacity).into(),
            permit_released: Notify::new(),
            memory: Arc::clone(memory),
            queue_memory: Budget::new(&QUEUE_MEMORY, max_queue_bytes, None, None),
            clients: ClientMap::new(),
            service_time_micros: AtomicU64::new(0),
            is_closed: AtomicBool::new(false),
        })
    }

    /// Returns a permit and the result of `reserve`, unless the request has to queue.
    pub fn try_acquire<T>(
        self: &Arc<Self>,
        reserve: impl Fn() -> Result<T, QuotaExceeded>,
    ) -> Option<(AdmissionPermit, T)> {
        if self.queued_count() > 0 {
            return None;
        }
        self.try_start(reserve).ok()
    }

    /// Queues a request that holds `request_bytes` of memory, until `reserve` succeeds or the request
    /// could no longer finish by `deadline`.
    pub async fn acquire<T>(
        self: &Arc<Self>,
        deadline: Instant,
        client_address: IpAddr,
        request_bytes: usize,
        reserve: impl Fn() -> Result<T, QuotaExceeded>,
    ) -> Result<(AdmissionPermit, T), AdmissionError> {
        let (entry, client) = (QueueEntry::new(self), self.get_client(client_address));
        let _reservations = match self.limits.queue {
            _ if self.is_closed.load(SeqCst) => return Err(AdmissionError::Closed),
            // With no queue, the error names the limit that would have made the request wait.
            Some(0) => return self.try_start(reserve).map_err(AdmissionError::QueueFull),
            Some(limit) if entry.index >= limit => {
                return Err(AdmissionError::QueueFull(QUEUE_LENGTH.exceeded(limit)));
            }
            Some(_) => None,
            None => {
                let reserve = |budget: &Arc<Budget>, headroom| {
                    (budget.try_reserve_with_headroom(request_bytes, headroom))
                        .map_err(AdmissionError::QueueFull)
                };
                Some([
                    reserve(&self.queue_memory, get_client_margin(client.memory.used()))?,
                    reserve(&client.memory, 0)?,
                    reserve(&self.memory, 0)?,
                ])
            }
        };
        if entry.index == 0 {
            self.service_time_micros.store(0, Relaxed);
        }
        // Under sustained overload, every request would otherwise start just before its deadline,
        // and none would finish.
        let start = Instant::now();
        let service_time = Duration::from_micros(self.service_time_micros.load(Relaxed));
        let latest_start = deadline - (2 * service_time).min((deadline - start) / 2);
        let wait = async {
            let _client_permit = client.permits.acquire().await;
            self.wait_in_queue(reserve).await
        };
        match timeout_at(latest_start, wait).await {
            Ok(admitted) => admitted.ok_or(AdmissionError::Closed),
            Err(_) => Err(AdmissionError::Timeout {
                elapsed: start.elapsed(),
                limit: *self.last_refusal.lock(),
            }),
        }
    }

    /// Waits for the permits for one WebSocket event, or returns `None` after `close`. It needs no
    /// queue limit, because `--max-subscribers` bounds the number of waiters.
    pub async fn acquire_for_websocket(
        self: &Arc<Self>,
    ) -> Option<(AdmissionPermit, SemaphorePermit<'_>)> {
        let websocket_permit = self.websocket_permits.acquire().await.ok()?;
        let (permit, ()) = match self.try_acquire(|| Ok(())) {
            Some(admitted) => admitted,
            None => {
                let _entry = QueueEntry::new(self);
                Box::pin(self.wait_in_queue(|| Ok(()))).await?
            }
        };
        Some((permit, websocket_permit))
    }

    /// Refuses all further requests, and returns how many were running or queued.
    pub fn close(&self) -> usize {
        let unfinished_count = self.running_count() + self.queued_count();
        self.is_closed.store(true, SeqCst);
        self.permit_released.notify_waiters();
        unfinished_count
    }

    /// Completes when no permit is held. An aborted guest releases its permit at its next yield.
    pub async fn wait_until_idle(&self) {
        while self.running_count() > 0 {
            tokio::time::sleep(IDLE_POLL_INTERVAL).await;
        }
    }

    pub fn queued_count(&self) -> usize {
        self.queued_count.load(Relaxed)
    }

    pub fn running_count(&self) -> usize {
        self.running_count.load(SeqCst)
    }

    fn get_client(&self, address: IpAddr) -> Arc<ClientQueue> {
        let permit_count = (self.limits.concurrency.unwrap_or(usize::MAX)).min(MAX_PREEMPTED_CALLS);
        self.clients.get_or_create(address, || {
            Arc::new(ClientQueue {
                permits: Semaphore::new(permit_count),
                memory: Budget::unlimited(),
            })
        })
    }

    /// Returns `None` after `close`.
    async fn wait_in_queue<T>(
        self: &Arc<Self>,
        reserve: impl Fn() -> Result<T, QuotaExceeded>,
    ) -> Option<(AdmissionPermit, T)> {
        let (head_permit, mut backoff) = (self.head_permits.acquire().await.ok()?, Backoff::new());
        let mut has_waited = false;
        while !self.is_closed.load(SeqCst) {
            match self.try_start(&reserve) {
                Ok((mut permit, reserved)) => {
                    self.resize_head(head_permit, has_waited);
                    permit.dequeued_at = Some(Instant::now());
                    return Some((permit, reserved));
                }
                Err(error) => (*self.last_refusal.lock(), has_waited) = (error, true),
            }
            // Only the timer notices what other tenants, tasks and waiting instances release.
            tokio::select! {
                () = self.permit_released.notified() => {}
                () = backoff.wait() => {}
            }
        }
        None
    }

    /// Adjusts the number of requests that try to start at once. Waking a request can take a round of
    /// the CPU scheduler, so a queue that is no longer blocked would drain too slowly one by one.
    fn resize_head(&self, head_permit: SemaphorePermit<'_>, has_waited: bool) {
        let mut extra_count = self.extra_head_count.lock();
        if self.queued_count() == 1 {
            *extra_count -= self.head_permits.forget_permits(*extra_count);
        } else if has_waited && *extra_count > 0 {
            *extra_count -= 1;
            head_permit.forget();
        } else if !has_waited && *extra_count < MAX_PREEMPTED_CALLS {
            *extra_count += 1;
            self.head_permits.add_permits(1);
        }
    }

    fn try_start<T>(
        self: &Arc<Self>,
        reserve: impl Fn() -> Result<T, QuotaExceeded>,
    ) -> Result<(AdmissionPermit, T), QuotaExceeded> {
        if self.limits.concurrency.is_none() && self.preempted_calls.used() >= MAX_PREEMPTED_CALLS {
            return Err(PREEMPTED_CALLS.exceeded(MAX_PREEMPTED_CALLS));
        }
        let limit = self.limits.concurrency.unwrap_or(usize::MAX);
        let increment = |count| (count < limit).then(|| count + 1);
        (self.running_count.try_update(SeqCst, SeqCst, increment))
            .map_err(|_| CONCURRENCY.exceeded(limit))?;
        let reserved = match self.is_closed.load(SeqCst) {
            true => Err(CONCURRENCY.exceeded(0)),
            false => reserve(),
        };
        // A permit that was dropped here would wake the head of the queue, which may be the caller.
        let reserved = reserved.inspect_err(|_| _ = self.running_count.fetch_sub(1, SeqCst))?;
        let permit = AdmissionPermit {
            admission: Arc::clone(self),
            dequeued_at: None,
        };
        Ok((permit, reserved))
    }
}

impl Drop for AdmissionPermit {
    fn drop(&mut self) {
        let admission = &*self.admission;
        admission.running_count.fetch_sub(1, SeqCst);
        if let Some(dequeued_at) = self.dequeued_at {
            let micros = dequeued_at.elapsed().as_micros() as u64;
            admission.service_time_micros.store(micros, Relaxed);
        }
        if admission.queued_count() > 0 {
            admission.permit_released.notify_one();
        }
    }
}

/// Counts a waiter until it is dropped, which covers one that is cancelled.
struct QueueEntry<'a> {
    admission: &'a Admission,
    index: usize,
}

impl<'a> QueueEntry<'a> {
    fn new(admission: &'a Admission) -> Self {
        let index = admission.queued_count.fetch_add(1, Relaxed);
        Self { admission, index }
    }
}

impl Drop for QueueEntry<'_> {
    fn drop(&mut self) {
        self.admission.queued_count.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use futures_util::{FutureExt, future::join_all};
    use tokio::time::sleep;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    static MEMORY: LimitKind = LimitKind::bytes("memory limit", None);
    const CLIENT: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));
    const OTHER_CLIENT: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 2));

    fn create_admission(concurrency: Option<usize>, queue: Option<usize>) -> Arc<Admission> {
        let memory = Budget::new(&MEMORY, 64 << 20, None, None);
        let limits = AdmissionLimits { concurrency, queue };
        Admission::new(limits, 1000, &memory, &Budget::unlimited())
    }

    fn try_acquire(admission: &Arc<Admission>) -> Option<AdmissionPermit> {
        admission.try_acquire(|| Ok(())).map(|(permit, ())| permit)
    }

    /// Runs a request that needs `bytes` for `duration`, and returns how long it was queued.
    async fn run_request(
        admission: &Arc<Admission>,
        bytes: usize,
        duration: Duration,
        timeout: Duration,
    ) -> Result<Duration, AdmissionError> {
        let (start, reserve) = (Instant::now(), || admission.memory.try_reserve(bytes));
        let (_permit, _reservation) = match admission.try_acquire(reserve) {
            Some(admitted) => admitted,
            None => {
                admission
                    .acquire(start + timeout, CLIENT, 1 << 20, reserve)
                    .await?
            }
        };
        let queue_time = start.elapsed();
        sleep(duration).await;
        Ok(queue_time)
    }

    #[tokio::test(start_paused = true)]
    async fn requests_are_admitted_in_order_until_the_queue_is_full_or_their_deadline_passes() {
        let admission = create_admission(Some(1), Some(3));
        let timeout = AdmissionError::Timeout {
            elapsed: 25 * SECOND,
            limit: CONCURRENCY.exceeded(1),
        };
        assert_eq!(
            join_all((0..5).map(|_| run_request(&admission, 0, 10 * SECOND, 25 * SECOND))).await,
            [
                Ok(Duration::ZERO),
                Ok(10 * SECOND),
                Ok(20 * SECOND),
                Err(timeout),
                Err(AdmissionError::QueueFull(QUEUE_LENGTH.exceeded(3))),
            ]
        );
        assert_eq!(
            [admission.running_count(), admission.queued_count()],
            [0, 0]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn by_default_requests_queue_for_memory_until_the_queue_holds_an_eighth_of_it() {
        let admission = create_admission(None, None);
        let requests = (0..9).map(|_| run_request(&admission, 40 << 20, SECOND, 30 * SECOND));
        let mut expected = Vec::from_iter((0..8).map(|index| Ok(index * SECOND)));
        expected.push(Err(AdmissionError::QueueFull(
            QUEUE_MEMORY.exceeded(8 << 20),
        )));
        assert_eq!(join_all(requests).await, expected);
        assert_eq!(admission.memory.used(), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_client_that_fills_the_queue_neither_excludes_nor_delays_another() {
        let (admission, start) = (create_admission(Some(1), None), Instant::now());
        let flood = join_all((0..20).map(|_| run_request(&admission, 0, SECOND, 60 * SECOND)));
        let other_request = async {
            let admitted = admission.acquire(start + 60 * SECOND, OTHER_CLIENT, 1 << 20, || Ok(()));
            admitted.await.map(|_| start.elapsed())
        };
        let (flood_results, queue_time) = tokio::join!(biased; flood, other_request);
        assert_eq!(flood_results.iter().flatten().count(), 8);
        assert_eq!(queue_time, Ok(2 * SECOND));
    }

    #[tokio::test(start_paused = true)]
    async fn under_sustained_overload_an_admitted_request_has_time_to_finish() {
        let admission = create_admission(Some(1), Some(1000));
        let requests = (0..200).map(async |index| {
            sleep(index * SECOND / 2).await;
            run_request(&admission, 0, SECOND, 10 * SECOND).await
        });
        let queue_times = Vec::from_iter(join_all(requests).await.into_iter().flatten());
        assert!(queue_times.len() >= 100);
        assert!(queue_times.iter().all(|time| *time <= 9 * SECOND));
    }

    #[tokio::test(start_paused = true)]
    async fn only_preempted_calls_count_against_the_default_concurrency() {
        let admission = create_admission(None, None);
        let waiting = Vec::from_iter((0..1000).map_while(|_| try_acquire(&admission)));
        assert_eq!(waiting.len(), 1000);
        let mut preempted = admission
            .preempted_calls
            .try_reserve(MAX_PREEMPTED_CALLS)
            .unwrap();
        assert!(try_acquire(&admission).is_none());
        preempted.shrink_to(MAX_PREEMPTED_CALLS - 1);
        assert!(try_acquire(&admission).is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_cancelled_waiter_leaves_the_queue() {
        let admission = create_admission(Some(1), Some(1));
        let _permit = try_acquire(&admission).unwrap();
        for _ in 0..2 {
            let result = run_request(&admission, 0, SECOND, SECOND).now_or_never();
            assert!(result.is_none(), "expected the request to be queued");
        }
        assert_eq!(admission.queued_count(), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn websockets_can_take_only_half_of_the_permits() {
        let admission = create_admission(Some(4), Some(0));
        let held = [(); 3].map(|()| admission.acquire_for_websocket().now_or_never());
        assert_eq!(held.each_ref().map(Option::is_some), [true, true, false]);
        let requests = [(); 3].map(|()| try_acquire(&admission));
        assert_eq!(
            requests.each_ref().map(Option::is_some),
            [true, true, false]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn closing_refuses_waiters_and_lets_running_requests_finish() {
        let (admission, start) = (create_admission(Some(1), Some(1)), Instant::now());
        let permit = try_acquire(&admission).unwrap();
        let close = async {
            assert_eq!(admission.close(), 2);
            admission.wait_until_idle().await;
            assert!(start.elapsed() >= SECOND);
        };
        let finish_request = sleep(SECOND).map(|()| drop(permit));
        let waiter = run_request(&admission, 0, SECOND, 60 * SECOND);
        let (result, (), ()) = tokio::join!(biased; waiter, close, finish_request);
        assert_eq!(result, Err(AdmissionError::Closed));
        assert!(try_acquire(&admission).is_none());
        assert!(admission.acquire_for_websocket().await.is_none());
    }
}
