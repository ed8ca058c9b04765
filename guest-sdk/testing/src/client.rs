//! The test client, which owns a host process, and the result of stopping it.

use std::{
    fmt::{self, Debug, Formatter},
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
};

use serde::{Serialize, de::DeserializeOwned};
use ureq::Agent;

use crate::{
    Builder, Mail, Request, Result, State,
    cookies::CookieJar,
    error::Context,
    process::{self, Process},
    state,
};

/// An app on a dedicated host process, and an HTTP client with a cookie jar. Threads can share it.
///
/// Dropping it shuts the host down, and panics if that is not clean. If the test has panicked, it
/// prints the log and kills the host instead.
///
/// ```no_run
/// let client = sillo_test::TestClient::start()?;
/// assert_eq!(client.get("/hello/you").send().text(), "Hello, you!");
/// # sillo_test::Result::Ok(())
/// ```
pub struct TestClient {
    pub(crate) agent: Agent,
    pub(crate) settings: Builder,
    url: String,
    jar: Mutex<CookieJar>,
    pub(crate) sent_mail: Mutex<Vec<Mail>>,
    process: Mutex<Process>,
}

/// The final state and log of a host, from [`TestClient::stop`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Stopped {
    /// The contents of `app.state` after the last shutdown hook and lifespan context.
    pub state: State,
    /// The complete log.
    pub log: String,
    /// Whether every hook succeeded, and no request or task was aborted.
    pub is_clean: bool,
}

macro_rules! request_methods {
    ($($name:ident $method:literal)*) => {$(
        #[doc = concat!("Creates a ", $method, " request.")]
        ///
        /// # Panics
        ///
        /// Panics if `target` starts with neither `/` nor the [host's URL](Self::url).
        #[track_caller]
        pub fn $name(&self, target: &str) -> Request<'_> {
            self.request($method, target)
        }
    )*};
}

impl TestClient {
    /// Starts the package under test, with its lifespan.
    ///
    /// # Errors
    ///
    /// Fails as [`Builder::start`] does.
    pub fn start() -> Result<Self> {
        Self::builder().start()
    }

    /// Returns a builder, to start the host with other components or settings.
    pub fn builder() -> Builder {
        Builder::new()
    }

    pub(crate) fn new(process: Process, url: String, settings: Builder) -> Self {
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .allow_non_standard_methods(true)
            // `Request` follows redirects itself, so that each hop sends and stores cookies.
            .max_redirects(0)
            .proxy(None)
            .user_agent("testclient")
            .timeout_global(Some(settings.timeout));
        Self {
            agent: config.build().new_agent(),
            settings,
            url,
            jar: Mutex::default(),
            sent_mail: Mutex::default(),
            process: Mutex::new(process),
        }
    }

    /// Returns the host's base URL, such as `http://127.0.0.1:40123`.
    pub fn url(&self) -> &str {
        &self.url
    }

    request_methods!(get "GET" head "HEAD" post "POST" put "PUT" patch "PATCH" delete "DELETE" options "OPTIONS");

    /// Creates a request. `target` is a path, with or without a query, or a URL of this host.
    ///
    /// # Panics
    ///
    /// Panics if `method` is invalid, or `target` starts with neither `/` nor the [host's URL](Self::url).
    #[track_caller]
    pub fn request(&self, method: &str, target: &str) -> Request<'_> {
        Request::new(self, method, target)
    }

    /// Sends `request` over the control channel, and returns the host's reply.
    pub(crate) fn call<T: DeserializeOwned>(&self, request: &process::Request<'_>) -> Result<T> {
        lock(&self.process).execute(request)
    }

    /// Returns a snapshot of `app.state`.
    ///
    /// # Panics
    ///
    /// Panics if the host has exited.
    #[track_caller]
    pub fn state(&self) -> State {
        let state = lock(&self.process).read_state();
        state.or_panic("cannot read app.state")
    }

    /// Stores `value` under `key` in `app.state`.
    ///
    /// # Panics
    ///
    /// Panics if `value` cannot be serialized without loss, or the host rejects it or has exited.
    #[track_caller]
    pub fn set_state<T: Serialize + ?Sized>(&self, key: &str, value: &T) {
        self.write_state(key, Some(&state::encode(key, value)));
    }

    /// Removes `key` from `app.state`.
    ///
    /// # Panics
    ///
    /// Panics if the host has exited.
    #[track_caller]
    pub fn delete_state(&self, key: &str) {
        self.write_state(key, None);
    }

    #[track_caller]
    fn write_state(&self, key: &str, value: Option<&str>) {
        let result = lock(&self.process).write_state(key, value);
        result.or_panic("cannot write app.state");
    }

    /// Opens a WebSocket. Use [`Request::websocket`] to send additional headers.
    ///
    /// # Panics
    ///
    /// Panics if the handshake fails or is rejected.
    #[track_caller]
    pub fn websocket(&self, target: &str) -> crate::WebSocket {
        self.get(target).websocket()
    }

    /// Subscribes to server-sent events.
    ///
    /// # Panics
    ///
    /// Panics if the request fails, or the response is not an event stream.
    #[track_caller]
    pub fn events(&self, target: &str) -> crate::Events {
        self.get(target).events()
    }

    /// Publishes `text` to the app's `channel`.
    ///
    /// # Panics
    ///
    /// Panics if the host rejects the message or has exited.
    #[track_caller]
    pub fn publish(&self, channel: &str, text: &str) {
        let result = self.call(&process::Request::Publish { channel, text });
        result.or_panic("cannot publish")
    }

    /// Waits until no background task is running or queued. Every looping task must have ended.
    ///
    /// # Panics
    ///
    /// Panics if the client's timeout expires, or the host has exited.
    #[track_caller]
    pub fn wait_for_tasks(&self) {
        let timeout = self.settings.timeout;
        let result = self.call(&process::Request::AwaitTasks { timeout });
        result.or_panic("cannot wait for the tasks")
    }

    /// Runs the scheduled task whose function is `name`, and waits for it to finish. If the task
    /// fails, the error is in the log. For durable jobs, see [`run_due_jobs`](Self::run_due_jobs).
    ///
    /// # Panics
    ///
    /// Panics if there is no such task, the client's timeout expires, or the host has exited.
    #[track_caller]
    pub fn run_job(&self, name: &str) {
        let timeout = self.settings.timeout;
        let result = self.call(&process::Request::RunJob { name, timeout });
        result.or_panic("cannot run the job")
    }

    /// Returns the value of the stored cookie `name`, as it is sent.
    pub fn cookie(&self, name: &str) -> Option<String> {
        self.jar().get(name)
    }

    /// Sends a cookie with every request, until the app replaces or removes it.
    pub fn set_cookie(&self, name: &str, value: &str) {
        self.jar().set(name, value);
    }

    /// Removes every stored cookie.
    pub fn clear_cookies(&self) {
        *self.jar() = CookieJar::default();
    }

    pub(crate) fn jar(&self) -> MutexGuard<'_, CookieJar> {
        lock(&self.jar)
    }

    /// Returns everything that the host and its guests have logged so far.
    pub fn log(&self) -> String {
        lock(&self.process).read_log()
    }

    /// Drains the host and runs the shutdown hooks.
    ///
    /// # Panics
    ///
    /// Panics if the host exits without completing its shutdown, or a mock's handler has panicked.
    #[track_caller]
    pub fn stop(mut self) -> Stopped {
        self.shut_down()
    }

    #[track_caller]
    fn shut_down(&mut self) -> Stopped {
        // Replacing the agent closes its idle connections, which would delay the host's drain.
        self.agent = Agent::new_with_defaults();
        let stopped = lock(&self.process).stop();
        let (state, is_clean) = stopped.or_panic("cannot stop the host");
        for mock in &self.settings.mocks {
            mock.assert_no_handler_panic();
        }
        Stopped {
            state,
            log: self.log(),
            is_clean,
        }
    }
}

impl Drop for TestClient {
    fn drop(&mut self) {
        if !thread::panicking() && lock(&self.process).is_running() {
            let message = "the shutdown was not clean; a test that expects this calls `stop`";
            assert!(self.shut_down().is_clean, "{message}");
        }
    }
}

impl Debug for TestClient {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TestClient").field(&self.url).finish()
    }
}

/// Locks `mutex` even if it is poisoned, so that the host can be stopped after a thread panics.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
