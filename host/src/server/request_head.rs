//! Validates and normalizes the request line and header fields that a client sent.

use http::{
    HeaderMap, HeaderValue, Method, StatusCode, Uri, Version,
    header::{COOKIE, HOST, TRANSFER_ENCODING},
    request::Parts,
};

use crate::http::{
    ClientInfo, MAX_HEAD_BYTES, Problem, RequestHead, Response,
    app_call::{is_caller_field, remove_caller_fields},
    host_name::is_valid_authority,
    path, split_header_list,
};

/// Validates `parts`. An error is the host's own response to a request that must not reach an app.
/// The head is boxed, because each future on the way to the guest would copy it.
pub(super) fn parse_request_head(
    mut parts: Parts,
    resolve_client: impl FnOnce(&HeaderMap) -> ClientInfo,
    is_handshake: bool,
) -> Result<Box<RequestHead>, Box<Response>> {
    let fields = FieldSummary::from_headers(&parts.headers);
    check_size(&parts.uri, &fields)?;
    normalize_host_header(&mut parts, &fields)?;
    if fields.has_transfer_encoding {
        check_transfer_encoding(&parts.headers)?;
    }
    if fields.cookie_count > 1 {
        join_cookie_fields(&mut parts.headers);
    }
    if fields.has_caller {
        remove_caller_fields(&mut parts.headers);
    }
    if parts.method == Method::CONNECT {
        let detail = "the method CONNECT is not supported: this server is not a proxy";
        return Err(Problem::new(StatusCode::NOT_IMPLEMENTED, detail).into());
    }
    let no_path = || create_bad_request("the request target has no path");
    let target = parts.uri.path_and_query().ok_or_else(no_path)?;
    // `OPTIONS *` addresses the server, not a resource (RFC 9112, section 3.2.4): an empty 200.
    if parts.method == Method::OPTIONS && target.path() == "*" {
        return Err(Box::default());
    }
    Ok(Box::new(RequestHead {
        target: path::normalize_target(target)?,
        escaped_path: path::normalize_keeping_delimiters(target.path()),
        prefix: None,
        client: resolve_client(&parts.headers),
        method: parts.method,
        headers: parts.headers,
        is_handshake,
        is_rewritten: false,
        id: None,
        trace: None,
        app_call: None,
    }))
}

/// The facts about the header fields that validation needs. One pass over the fields costs less
/// than a lookup for each name.
#[derive(Default)]
struct FieldSummary {
    byte_count: usize,
    host_count: usize,
    has_invalid_host: bool,
    cookie_count: usize,
    has_transfer_encoding: bool,
    has_caller: bool,
}

impl FieldSummary {
    fn from_headers(headers: &HeaderMap) -> Self {
        let mut summary = Self::default();
        for (name, value) in headers {
            summary.byte_count += name.as_str().len() + value.len();
            if name == HOST {
                summary.host_count += 1;
                summary.has_invalid_host |= !is_valid_authority(value.as_bytes());
            }
            summary.cookie_count += usize::from(name == COOKIE);
            summary.has_transfer_encoding |= name == TRANSFER_ENCODING;
            summary.has_caller |= is_caller_field(name);
        }
        summary
    }
}

/// Enforces `MAX_HEAD_BYTES`, which hyper applies only to a head that is incomplete after a read.
fn check_size(uri: &Uri, fields: &FieldSummary) -> Result<(), Box<Problem>> {
    let target_length = uri
        .path_and_query()
        .map_or(0, |target| target.as_str().len());
    let size = target_length + fields.byte_count;
    if size > MAX_HEAD_BYTES {
        let detail = format!(
            "the request head has {size} bytes; the limit is {MAX_HEAD_BYTES} bytes and is not configurable"
        );
        return Err(Problem::new(
            StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
            detail,
        ));
    }
    Ok(())
}

/// Applies RFC 9112, section 3.2, and leaves at most one `Host` header for all layers. An
/// authority in the target takes precedence over the header.
fn normalize_host_header(parts: &mut Parts, fields: &FieldSummary) -> Result<(), Box<Problem>> {
    let authority = parts.uri.authority().map(|authority| authority.as_str());
    let requires_header = match parts.version {
        Version::HTTP_10 => false,
        Version::HTTP_11 => true,
        _ => authority.is_none(),
    };
    if fields.host_count == 0 && requires_header {
        return Err(create_bad_request("the request has no Host header"));
    }
    if fields.host_count > 1 {
        return Err(create_bad_request(
            "the request has more than one Host header",
        ));
    }
    if fields.has_invalid_host {
        return Err(create_bad_request(
            "the Host header is not a host name with an optional port",
        ));
    }
    let Some(authority) = authority else {
        return Ok(());
    };
    if !matches!(parts.uri.scheme_str(), None | Some("http" | "https")) {
        return Err(create_bad_request(
            "the target's scheme must be `http` or `https`",
        ));
    }
    let host = HeaderValue::try_from(authority).ok();
    let host = host.filter(|host| is_valid_authority(host.as_bytes()));
    let invalid = || create_bad_request("the target's authority is not a host name");
    parts.headers.insert(HOST, host.ok_or_else(invalid)?);
    Ok(())
}

/// Rejects multiple transfer codings. hyper removes only the final `chunked`, so any other coding
/// would reach the app undecoded.
fn check_transfer_encoding(headers: &HeaderMap) -> Result<(), Box<Problem>> {
    let codings = split_header_list(headers, TRANSFER_ENCODING);
    if codings.filter(|coding| !coding.is_empty()).count() > 1 {
        let detail = "the only supported Transfer-Encoding is a single `chunked`";
        return Err(Problem::new(StatusCode::NOT_IMPLEMENTED, detail));
    }
    Ok(())
}

/// Joins all `Cookie` fields into one. HTTP/2 clients send one field per cookie (RFC 9113, section
/// 8.2.3), and some proxies forward them to HTTP/1.1 unjoined.
fn join_cookie_fields(headers: &mut HeaderMap) {
    let values = headers
        .get_all(COOKIE)
        .into_iter()
        .map(HeaderValue::as_bytes);
    let joined = Vec::from_iter(values.filter(|value| !value.is_empty())).join(&b"; "[..]);
    let joined = HeaderValue::try_from(joined).expect("valid values joined by `; ` are valid");
    headers.insert(COOKIE, joined);
}

fn create_bad_request(detail: &str) -> Box<Problem> {
    Problem::new(StatusCode::BAD_REQUEST, detail)
}
