//! Middleware that runs natively in the host. These values only hold settings, which the host
//! checks when it loads the component.

mod compression;
mod cors;
mod etag;
mod rate_limit;
mod request_id;
mod security_headers;
pub(crate) mod settings;
mod static_files;
mod trusted_hosts;

pub use self::compression::Compression;
pub use self::cors::Cors;
pub use self::etag::ETag;
pub use self::rate_limit::RateLimit;
pub use self::request_id::RequestId;
pub use self::security_headers::SecurityHeaders;
pub(crate) use self::settings::Settings;
pub use self::static_files::StaticFiles;
pub use self::trusted_hosts::TrustedHosts;
