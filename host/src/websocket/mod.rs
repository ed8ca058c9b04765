//! WebSockets: the opening handshake, the framed transport, and the calls to the guest's handler.
//!
//! The host owns each connection and stores its handler's state between calls, so an idle
//! WebSocket holds no instance.

mod compression;
mod connection;
mod frame_tracker;
#[cfg(feature = "fuzzing")]
pub mod fuzz;
mod handshake;
mod metered_io;
mod route;
mod session;
mod transport;

pub use self::{
    handshake::{Handshake, add_upgrade_headers_to_426},
    route::WebSocketRoute,
    session::{WebSocketConfig, WebSocketService, WebSocketSession},
};
