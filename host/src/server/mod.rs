//! The HTTP server: listeners, connections and TLS.

mod activity;
mod app_calls;
mod charge;
mod charge_queue;
mod connection;
mod connection_permit;
mod connection_table;
mod dispatch;
mod drain;
#[cfg(feature = "fuzzing")]
pub mod fuzz;
mod half_close;
mod listener;
mod reloadable_config;
mod request_body;
mod request_head;
mod response_body;
mod socket;
mod stream_memory;
mod timeouts;
mod tls;

pub use self::{
    activity::InFlight,
    app_calls::enable_app_calls,
    connection_table::ConnectionTable,
    dispatch::Dispatcher,
    listener::{Port, Server, ServerLimits},
    reloadable_config::ReloadableServerConfig,
    request_body::{RequestBody, UploadLimits},
    timeouts::Timeouts,
    tls::Certificates,
};
use crate::http::{ClientInfo, Response};

/// Handles the requests of one port.
pub trait Service: Send + Sync + 'static {
    /// Returns the response, and `in_flight` with the charge that the request has acquired.
    fn call(
        self: std::sync::Arc<Self>,
        request: http::Request<RequestBody>,
        client: ClientInfo,
        in_flight: InFlight,
    ) -> impl Future<Output = (Response, InFlight)> + Send + use<Self>;

    /// Returns the TLS acceptor for a new connection, or `None` if the port does not use TLS.
    fn get_tls_acceptor(&self) -> Option<tokio_rustls::TlsAcceptor> {
        None
    }

    fn is_trusted_proxy(&self, _address: std::net::IpAddr) -> bool {
        false
    }
}
