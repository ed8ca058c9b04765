//! Parses the values of flags and config keys. clap or the TOML reader adds the setting's name to
//! an error.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    time::Duration,
};

use bytesize::ByteSize;

/// Longer durations are clamped to ten years, which can be added to any `Instant` without overflow.
const MAX_DURATION: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text.trim())
        .map_err(|error| format!("{error}; expected a duration like `200ms` or `25s`"))?;
    Ok(duration.min(MAX_DURATION))
}

pub fn parse_positive_duration(text: &str) -> Result<Duration, String> {
    let duration = parse_duration(text)?;
    (!duration.is_zero())
        .then_some(duration)
        .ok_or("the duration must be more than zero".into())
}

pub fn parse_size(text: &str) -> Result<usize, String> {
    let size = text.trim().parse::<ByteSize>().ok();
    let bytes = size.and_then(|size| size.as_u64().try_into().ok());
    bytes.ok_or("expected a size like `64MiB`".into())
}

pub fn parse_positive_count(text: &str) -> Result<usize, String> {
    let count = text
        .trim()
        .parse()
        .ok()
        .filter(|count| (1..=1_000_000).contains(count));
    count.ok_or("expected an integer from 1 to 1000000".into())
}

#[derive(Debug, thiserror::Error)]
#[error("expected a socket address like `127.0.0.1:8000` or `[::]:8000`")]
pub struct InvalidAddress;

pub fn parse_address(text: &str) -> Result<SocketAddr, InvalidAddress> {
    let addresses = text.trim().to_socket_addrs().into_iter().flatten();
    // IPv4 is preferred: `localhost` resolves to both families, and clients also try IPv4.
    let address = addresses.min_by_key(SocketAddr::is_ipv6);
    address.ok_or(InvalidAddress)
}

pub fn parse_key_value(text: &str) -> Result<(String, String), String> {
    let (key, value) = text
        .split_once('=')
        .filter(|(key, _)| !key.is_empty())
        .ok_or("expected KEY=VALUE")?;
    Ok((key.into(), value.into()))
}

/// Parses a count that may be zero.
pub fn parse_count(text: &str) -> Result<usize, String> {
    text.trim()
        .parse()
        .map_err(|_| "expected a non-negative integer".into())
}

pub fn parse_bool(text: &str) -> Result<bool, String> {
    text.parse().map_err(|_| "expected true or false".into())
}

pub fn parse_enum<T: clap::ValueEnum>(text: &str) -> Result<T, String> {
    T::from_str(text.trim(), true).map_err(|_| {
        let choices = T::value_variants().iter().filter_map(T::to_possible_value);
        let names: Vec<_> = choices.map(|choice| choice.get_name().to_owned()).collect();
        format!("the value must be one of {}", names.join(", "))
    })
}

/// Returns `None` if `text` is `auto`, and otherwise applies `parse`.
fn parse_or_auto<T>(text: &str, parse: fn(&str) -> Result<T, String>) -> Result<Option<T>, String> {
    (text.trim() != "auto").then(|| parse(text)).transpose()
}

pub fn parse_size_or_auto(text: &str) -> Result<Option<usize>, String> {
    parse_or_auto(text, parse_size)
}

pub fn parse_count_or_auto(text: &str) -> Result<Option<usize>, String> {
    parse_or_auto(text, parse_positive_count)
}

/// Unlike `parse_count_or_auto`, this accepts zero.
pub fn parse_length_or_auto(text: &str) -> Result<Option<usize>, String> {
    parse_or_auto(text, parse_count)
}

pub fn parse_address_or_off(text: &str) -> Result<Option<SocketAddr>, InvalidAddress> {
    (text.trim() != "off")
        .then(|| parse_address(text))
        .transpose()
}

pub fn parse_worker_count(text: &str) -> Result<usize, String> {
    const MAX_WORKERS: usize = 1024;
    let get_core_count = || std::thread::available_parallelism().map_or(1, usize::from);
    let workers = parse_count_or_auto(text)
        .ok()
        .map(|count| count.unwrap_or_else(get_core_count));
    workers.filter(|count| *count <= MAX_WORKERS).ok_or(format!(
        "expected `auto` or an integer from 1 to {MAX_WORKERS}"
    ))
}

pub fn parse_network(text: &str) -> Result<ipnet::IpNet, String> {
    let parse_ip = || text.trim().parse::<std::net::IpAddr>().ok().map(Into::into);
    let network = text.trim().parse().ok().or_else(parse_ip);
    network.ok_or("expected an IP address or network like `10.0.0.7` or `10.0.0.0/8`".into())
}

/// Parses and normalizes a path prefix. Returns `None` for the root path.
pub fn parse_prefix(text: &str) -> Result<Option<std::sync::Arc<str>>, String> {
    let trimmed = text.trim().trim_end_matches('/');
    let is_literal = |segment: &str| {
        !matches!(segment, "" | "." | "..") && !segment.contains(['?', '#', '{', '*'])
    };
    match trimmed.strip_prefix('/') {
        None if trimmed.is_empty() => Ok(None),
        Some(segments) if segments.split('/').all(is_literal) => {
            Ok(Some(crate::http::path::normalize(trimmed).into()))
        }
        _ => Err("expected a prefix of literal path segments, like `/shop`".into()),
    }
}

pub fn check_app_name(name: &str) -> Result<(), String> {
    const MAX_LENGTH: usize = 64;
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    if !(1..=MAX_LENGTH).contains(&name.len()) || !name.bytes().all(is_allowed) {
        return Err(format!(
            "an app name must be 1 to {MAX_LENGTH} letters, digits, `-`, `_` or `.`"
        ));
    }
    if name == "host" {
        return Err("the name `host` is reserved for the host's own log records".into());
    }
    Ok(())
}
