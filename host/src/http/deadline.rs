//! Tracks the deadline by which a request must have its response head.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::{Instant, sleep_until};

/// Expires one request timeout after the request's arrival, extended by the time spent waiting for
/// an upload that makes progress. Clones share the extension.
#[derive(Clone)]
pub struct Deadline {
    pub arrival_time: Instant,
    timeout: Duration,
    /// This is `None` if the request has no body, which avoids an allocation.
    upload: Option<Arc<UploadState>>,
}

#[derive(Default)]
struct UploadState {
    extension_micros: AtomicU64,
    has_response: AtomicBool,
}

impl Deadline {
    pub fn new(arrival_time: Instant, timeout: Duration, has_body: bool) -> Self {
        Self {
            arrival_time,
            timeout,
            upload: has_body.then(Arc::default),
        }
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Returns the current expiry time, which `extend` can move later.
    pub fn expiry(&self) -> Instant {
        let micros = (self.upload.as_ref()).map_or(0, |state| state.extension_micros.load(Relaxed));
        self.arrival_time + self.timeout + Duration::from_micros(micros)
    }

    pub async fn wait_until_expired(&self) {
        loop {
            let expiry = self.expiry();
            sleep_until(expiry).await;
            if self.expiry() == expiry {
                return;
            }
        }
    }

    pub fn extend(&self, duration: Duration) {
        if let Some(state) = &self.upload {
            (state.extension_micros).fetch_add(duration.as_micros() as u64, Relaxed);
        }
    }

    /// Returns when a wait for the upload fails, or `None` once there is a response head. The time
    /// is 5% of the timeout before `expiry`, so that the handler gets a 408 error and is not
    /// aborted.
    pub fn upload_expiry(&self) -> Option<Instant> {
        let has_response = self.upload.as_ref()?.has_response.load(Relaxed);
        (!has_response).then(|| self.expiry() - self.timeout / 20)
    }

    /// Records that there is a response head, after which the deadline does not limit the upload.
    pub fn record_response(&self) {
        if let Some(state) = &self.upload {
            state.has_response.store(true, Relaxed);
        }
    }
}
