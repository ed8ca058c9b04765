//! Configures and starts the host for a test.

use std::{
    ffi::OsString,
    fmt,
    path::{Path, PathBuf},
    time::Duration,
};

use http::HeaderMap;
use serde::Serialize;

use crate::{
    MockOrigin, Result, TestClient, component, error::Context, process::Process,
    request::parse_header, state,
};

/// A builder for a [`TestClient`].
///
/// A component is a `.wasm` file, or the directory of a crate to build. Relative paths are resolved
/// against the directory of the package under test.
///
/// ```no_run
/// let client = sillo_test::TestClient::builder()
///     .env("GREETING", "Hi")
///     .flags(["--body-limit", "1KiB"])
///     .start()?;
/// # sillo_test::Result::Ok(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Builder {
    app: PathBuf,
    /// The hook and middleware components, each with its command-line flag.
    components: Vec<(&'static str, PathBuf)>,
    flags: Vec<OsString>,
    /// The flag, the name and the URL scheme of each grant in the temporary directory.
    temporary_grants: Vec<(&'static str, String, &'static str)>,
    pub(crate) mocks: Vec<MockOrigin>,
    initial_state: Vec<(String, String)>,
    lifespan: bool,
    pub(crate) headers: HeaderMap,
    pub(crate) follow_redirects: bool,
    pub(crate) timeout: Duration,
}

/// The output omits the flags, state and headers, which can hold credentials.
impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("app", &self.app)
            .field("components", &self.components)
            .field("lifespan", &self.lifespan)
            .field("follow_redirects", &self.follow_redirects)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}

impl Builder {
    pub(crate) fn new() -> Self {
        Self {
            app: ".".into(),
            components: Vec::new(),
            flags: Vec::new(),
            temporary_grants: Vec::new(),
            mocks: Vec::new(),
            initial_state: Vec::new(),
            lifespan: true,
            headers: HeaderMap::new(),
            follow_redirects: true,
            timeout: Duration::from_secs(60),
        }
    }

    /// Serves this component instead of the package under test.
    pub fn app(mut self, component: impl AsRef<Path>) -> Self {
        self.app = component.as_ref().into();
        self
    }

    /// Adds a hook component. Hook components start and stop in the order added, before the app.
    pub fn hook(mut self, component: impl AsRef<Path>) -> Self {
        self.components.push(("--hook", component.as_ref().into()));
        self
    }

    /// Adds a middleware component. The last one added is outermost.
    pub fn middleware(mut self, component: impl AsRef<Path>) -> Self {
        let component = component.as_ref().into();
        self.components.push(("--middleware", component));
        self
    }

    /// Sets a variable of the guest's environment, which is otherwise empty.
    pub fn env(self, name: &str, value: &str) -> Self {
        self.flags([format!("--env={name}={value}")])
    }

    /// Adds arguments of `sillo-host run`, such as `["--body-limit", "1KiB"]`.
    pub fn flags(mut self, flags: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.flags.extend(flags.into_iter().map(Into::into));
        self
    }

    /// Grants a new SQLite database as `name`. The app's migrations are applied to it.
    pub fn database(mut self, name: &str) -> Self {
        (self.temporary_grants).push(("--database", name.into(), "sqlite"));
        self
    }

    /// Stores jobs in the granted database `name`, so that the app can enqueue them in its
    /// transactions. Without this, the queue is a new file of its own.
    pub fn job_queue(self, name: &str) -> Self {
        self.flags([format!("--job-queue={name}")])
    }

    /// Grants a new, empty bucket as `name`.
    pub fn bucket(mut self, name: &str) -> Self {
        (self.temporary_grants).push(("--bucket", name.into(), "file"));
        self
    }

    /// Grants the origin of `mock`, and sends the app's calls to that origin to `mock` instead. It
    /// replaces an earlier mock of the same origin.
    pub fn mock(mut self, mock: &MockOrigin) -> Self {
        self.mocks.retain(|other| other.origin != mock.origin);
        self.mocks.push(mock.clone());
        self
    }

    /// Runs jobs as soon as they are due, as in production. Without this, they run only in
    /// [`TestClient::run_due_jobs`] and [`TestClient::run_pending_jobs`].
    pub fn with_automatic_jobs(self) -> Self {
        self.flags(["--automatic-jobs"])
    }

    /// Applies no migration, so that the startup fails if one is pending, as in production.
    pub fn without_migrations(self) -> Self {
        self.flags(["--without-migrations"])
    }

    /// Stores `value` under `key` in `app.state` before any hook runs.
    ///
    /// # Panics
    ///
    /// Panics if `value` cannot be serialized as JSON without loss.
    #[track_caller]
    pub fn state<T: Serialize + ?Sized>(mut self, key: &str, value: &T) -> Self {
        self.initial_state
            .push((key.into(), state::encode(key, value)));
        self
    }

    /// Runs no startup hook, shutdown hook or lifespan context, in any component.
    pub fn without_lifespan(mut self) -> Self {
        self.lifespan = false;
        self
    }

    /// Sends a header with every request that does not set it.
    ///
    /// # Panics
    ///
    /// Panics if `name` or `value` is not valid in a header.
    #[track_caller]
    pub fn header(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        let (name, value) = parse_header(name, value.as_ref());
        self.headers.append(name, value);
        self
    }

    /// Sets whether requests follow redirects. The default is `true`.
    pub fn follow_redirects(mut self, follow: bool) -> Self {
        self.follow_redirects = follow;
        self
    }

    /// Sets the timeout for receiving a complete response. The default is 60 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Builds the components, and returns once the host serves them.
    ///
    /// # Errors
    ///
    /// Fails if `sillo-host` cannot be run, or the build or the startup fails. The error includes
    /// the compiler's messages or the host's log.
    pub fn start(self) -> Result<TestClient> {
        let app = component::resolve(&self.app)?;
        let mut args = vec![app.into(), "--listen=127.0.0.1:0".into()];
        for (flag, path) in &self.components {
            args.extend([OsString::from(flag), component::resolve(path)?.into()]);
        }
        let temp_directory = tempfile::TempDir::with_prefix("sillo-test-");
        let temp_directory = temp_directory.context("cannot create a temporary directory")?;
        for (index, (flag, name, scheme)) in self.temporary_grants.iter().enumerate() {
            let mut grant = OsString::from(format!("{flag}={name}={scheme}:"));
            grant.push(temp_directory.path().join(format!("{scheme}-{index}")));
            args.push(grant);
        }
        args.extend(self.mocks.iter().map(|mock| mock.format_flag().into()));
        args.extend_from_slice(&self.flags);
        let mut process = Process::load(&args, temp_directory)?;
        for (key, value) in &self.initial_state {
            process.write_state(key, Some(value))?;
        }
        let url = process.start(self.lifespan)?;
        Ok(TestClient::new(process, url, self))
    }
}
