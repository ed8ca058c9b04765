//! A stand-in for a server that the app calls.

mod message;
mod server;

use std::{
    fmt::{self, Debug, Formatter},
    sync::Arc,
};

pub use self::message::{MockRequest, MockResponse};
use self::server::Server;
use crate::{client::lock, error::Context};

/// A server that receives the app's outbound calls to one origin, in place of the real one.
///
/// A request gets the oldest [queued response](Self::push_response), or else the response of the
/// [handler](Self::set_handler), or else a 501. Clones share the responses and the requests.
///
/// ```no_run
/// use sillo_test::{MockOrigin, MockResponse, TestClient, json};
///
/// let weather = MockOrigin::new("https://weather.example");
/// weather.push_response(MockResponse::new(200).json(&json!({ "celsius": 21 })));
/// let client = TestClient::builder().mock(&weather).start()?;
/// client.get("/forecast/Oslo").send().assert_status(200);
/// assert_eq!(weather.requests()[0].target(), "/today?city=Oslo");
/// # sillo_test::Result::Ok(())
/// ```
#[derive(Clone)]
pub struct MockOrigin {
    pub(crate) origin: String,
    server: Arc<Server>,
}

impl MockOrigin {
    /// Starts a mock of `origin`, such as `https://api.example.com`, for
    /// [`Builder::mock`](crate::Builder::mock).
    ///
    /// # Panics
    ///
    /// Panics if no loopback port can be opened.
    #[track_caller]
    pub fn new(origin: &str) -> Self {
        Self {
            origin: origin.into(),
            server: Arc::new(Server::start().or_panic("cannot start the mock")),
        }
    }

    /// Queues `response` for one request.
    pub fn push_response(&self, response: MockResponse) {
        lock(&self.server.state).responses.push_back(response);
    }

    /// Sets the function that responds while no response is queued. It runs on another thread, and
    /// its panic fails the test.
    pub fn set_handler(
        &self,
        handler: impl Fn(&MockRequest) -> MockResponse + Send + Sync + 'static,
    ) {
        lock(&self.server.state).handler = Some(Arc::new(handler));
    }

    /// Returns the complete requests received so far, oldest first.
    pub fn requests(&self) -> Vec<MockRequest> {
        lock(&self.server.state).requests.clone()
    }

    /// Returns the flag of `sillo-host test-client run` that redirects the origin to this mock.
    pub(crate) fn format_flag(&self) -> String {
        format!("--mock={}={}", self.server.address.port(), self.origin)
    }

    #[track_caller]
    pub(crate) fn assert_no_handler_panic(&self) {
        let has_panicked = lock(&self.server.state).has_handler_panicked;
        assert!(!has_panicked, "the handler of {self:?} panicked");
    }
}

impl Debug for MockOrigin {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MockOrigin").field(&self.origin).finish()
    }
}
