//! Sends a guest's outbound call: charges its CPU time to the tenant, records its span, and
//! converts between the types of wasi:http and those of the outbound client.

use std::{pin::pin, sync::Arc};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::rt::Executor;
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody};

use crate::{
    capabilities::outbound::{self, Caller, RequestTimeouts},
    quota::CpuAccount,
    runtime::AppContext,
    telemetry::trace::{ErrorType, Kind, Span, Trace},
};

pub(super) fn send(
    app: Arc<AppContext>,
    caller: Arc<Caller>,
    trace: Option<&Arc<Trace>>,
    mut request: Request<WasiBody>,
    options: RequestOptions,
) -> impl Future<Output = Result<Response<WasiBody>, Error>> + use<> {
    let span = trace.map(|trace| start_span(trace, &mut request));
    async move {
        let timeouts = RequestTimeouts {
            connect: options.connect_timeout,
            first_byte: options.first_byte_timeout,
            between_bytes: options.between_bytes_timeout,
        };
        let outbound = &app.capabilities.outbound;
        let result = match outbound.find_granted_app(request.uri()) {
            // The callee's pipeline charges its own account.
            Some(callee) => outbound.call_app(callee, request, timeouts, caller).await,
            None => {
                let executor = MeteredExecutor(Arc::clone(&app.quota.cpu));
                let sending = pin!(outbound.send(request, timeouts, caller, executor));
                // A 0.2 call runs as a separate task, so its TLS handshake would otherwise not be charged.
                app.quota.cpu.run(sending).await.0
            }
        };
        let result = result
            .map(|response| response.map(|body| body.map_err(convert_error).boxed_unsync()))
            .map_err(convert_error);
        if let Some(span) = span {
            end_span(span, &result);
        }
        result
    }
}

/// Spawns tasks whose CPU time is charged to a tenant's account.
struct MeteredExecutor(Arc<CpuAccount>);

impl Executor<BoxFuture<'static, ()>> for MeteredExecutor {
    fn execute(&self, task: BoxFuture<'static, ()>) {
        let cpu_account = Arc::clone(&self.0);
        tokio::spawn(async move { cpu_account.run(pin!(task)).await });
    }
}

/// Starts the call's span and propagates it in the headers of `request`. The span has no path or
/// query, because either may hold a credential.
fn start_span(trace: &Arc<Trace>, request: &mut Request<WasiBody>) -> Span {
    let mut span = trace.start_span(request.method().as_str(), Kind::Client);
    span.set_string_attribute("http.request.method", request.method())
        .set_string_attribute("server.address", request.uri().host().unwrap_or_default());
    if let Some(port) = request.uri().port_u16() {
        span.set_int_attribute("server.port", port);
    }
    // This status remains if the call is dropped, for example by the guest's own timeout.
    span.mark_failed("the app stopped waiting");
    span.inject_context(request.headers_mut());
    span
}

fn end_span(mut span: Span, result: &Result<Response<WasiBody>, Error>) {
    let Ok(status) = result.as_ref().map(Response::status) else {
        return span.end(result);
    };
    span.set_int_attribute("http.response.status_code", status.as_u16());
    span.end(&if status.as_u16() < 400 {
        Ok(())
    } else {
        Err(status)
    });
}

impl ErrorType for Error {
    fn get_error_type(&self) -> String {
        // `Debug` output starts with the variant's name, and its fields follow a delimiter.
        let debug_text = format!("{self:?}");
        let variant_name = debug_text.chars().take_while(char::is_ascii_alphanumeric);
        variant_name.collect()
    }
}

fn convert_error(error: outbound::Error) -> Error {
    use outbound::Error::*;
    match error {
        InvalidUri => Error::HttpRequestUriInvalid,
        InvalidMethod => Error::HttpRequestMethodInvalid,
        OriginDenied => Error::HttpRequestDenied,
        AddressDenied => Error::DestinationIpProhibited,
        LoopDetected => Error::LoopDetected,
        LimitReached => Error::ConnectionLimitReached,
        DnsFailed => Error::DnsError {
            rcode: None,
            info_code: None,
        },
        Unroutable => Error::DestinationIpUnroutable,
        ConnectionRefused => Error::ConnectionRefused,
        ConnectTimeout => Error::ConnectionTimeout,
        TunnelFailed => Error::DestinationUnavailable,
        TlsProtocol => Error::TlsProtocolError,
        TlsCertificate => Error::TlsCertificateError,
        BodyProbeFailed(body_error) => (body_error.downcast().ok())
            .and_then(Arc::into_inner)
            .unwrap_or(Error::HttpProtocolError),
        UploadFailed(body_error) => (body_error.downcast_ref())
            .and_then(copy_upload_error)
            .unwrap_or(Error::HttpProtocolError),
        ConnectionTerminated => Error::ConnectionTerminated,
        ResponseTimeout => Error::HttpResponseTimeout,
        ReadTimeout => Error::ConnectionReadTimeout,
        ResponseHeadTooLarge => Error::HttpResponseHeaderSectionSize(None),
        ResponseIncomplete => Error::HttpResponseIncomplete,
        HttpProtocol => Error::HttpProtocolError,
    }
}

/// Returns the error of a call whose request body failed with `body_error`, or `None` if the guest
/// gets a generic error. hyper may still reference `body_error`, whose type is not `Clone`.
fn copy_upload_error(body_error: &Error) -> Option<Error> {
    Some(match body_error {
        Error::DnsError { rcode, info_code } => Error::DnsError {
            rcode: rcode.clone(),
            info_code: *info_code,
        },
        Error::HttpRequestBodySize(size) => Error::HttpRequestBodySize(*size),
        Error::DestinationUnavailable => Error::DestinationUnavailable,
        Error::DestinationIpProhibited => Error::DestinationIpProhibited,
        Error::DestinationIpUnroutable => Error::DestinationIpUnroutable,
        Error::ConnectionRefused => Error::ConnectionRefused,
        Error::ConnectionTerminated | Error::HttpResponseIncomplete => Error::ConnectionTerminated,
        Error::ConnectionTimeout => Error::ConnectionTimeout,
        Error::ConnectionLimitReached => Error::ConnectionLimitReached,
        Error::TlsProtocolError => Error::TlsProtocolError,
        Error::TlsCertificateError => Error::TlsCertificateError,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_error_is_returned_unchanged_before_the_request_is_sent() {
        let body_error = Arc::new(Error::InternalError(Some("text".into())));
        let error = convert_error(outbound::Error::BodyProbeFailed(body_error));
        assert!(matches!(error, Error::InternalError(Some(text)) if text == "text"));
    }

    #[test]
    fn a_body_error_during_an_upload_is_copied_or_becomes_a_protocol_error() {
        for (body_error, expected) in [
            (Error::HttpRequestBodySize(Some(7)), "HttpRequestBodySize"),
            (Error::HttpResponseIncomplete, "ConnectionTerminated"),
            (Error::InternalError(None), "HttpProtocolError"),
        ] {
            let shared_error = outbound::Error::UploadFailed(Arc::new(body_error));
            let error = convert_error(shared_error.clone());
            assert_eq!(error.get_error_type(), expected);
        }
    }
}
