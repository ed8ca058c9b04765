//! Limits the size of the error codes that a wasi:http 0.3 guest writes to futures. A code can hold
//! strings of any length, and Wasmtime retains it outside the resource table until it is read, so
//! it does not count against any memory limit.

use std::{
    io::Write,
    pin::Pin,
    task::{self, Poll},
};

use tokio::sync::oneshot;
use wasmtime::{
    AsContextMut, Result, StoreContextMut,
    component::{Access, FutureConsumer, FutureReader, Lift, Linker, Lower, Source},
};
use wasmtime_wasi_http::{
    WasiHttp, WasiHttpView,
    p3::bindings::http::types::{ErrorCode, HostRequestWithStore, HostResponseWithStore},
};

use crate::runtime::imports::Context;

const MAX_CODE_BYTES: usize = 512;

type CodeResult<T> = Result<T, ErrorCode>;
type Host<'a> = Access<'a, Context, WasiHttp>;

/// Redefines the functions that take a future of an error code. `response.new` is left as it is,
/// because the host reads only one of the responses that a guest creates.
pub fn add_to_linker(linker: &mut Linker<Context>) -> Result<()> {
    let mut types = linker.instance("wasi:http/types@0.3.0")?;
    types.func_wrap(
        "[static]request.new",
        |mut store, (headers, contents, trailers, options)| {
            let trailers = limit_future(&mut store, trailers)?;
            let host = Host::new(store, Context::http);
            Ok((HostRequestWithStore::new(
                host, headers, contents, trailers, options,
            )?,))
        },
    )?;
    types.func_wrap(
        "[static]request.consume-body",
        |mut store, (request, result)| {
            let result = limit_future(&mut store, result)?;
            let host = Host::new(store, Context::http);
            Ok((HostRequestWithStore::consume_body(host, request, result)?,))
        },
    )?;
    types.func_wrap(
        "[static]response.consume-body",
        |mut store, (response, result)| {
            let result = limit_future(&mut store, result)?;
            let host = Host::new(store, Context::http);
            Ok((HostResponseWithStore::consume_body(host, response, result)?,))
        },
    )
}

/// Returns a future that resolves to the value of `future`, with any error code limited in size.
fn limit_future<T: Lift + Lower + Send + Sync + 'static>(
    store: &mut StoreContextMut<'_, Context>,
    future: FutureReader<CodeResult<T>>,
) -> Result<FutureReader<CodeResult<T>>> {
    let (sender, receiver) = oneshot::channel();
    future.pipe(store.as_context_mut(), LimitingConsumer(Some(sender)))?;
    FutureReader::new(store, receiver)
}

struct LimitingConsumer<T>(Option<oneshot::Sender<CodeResult<T>>>);

impl<T: Lift + Send + Sync + 'static> FutureConsumer<Context> for LimitingConsumer<T> {
    type Item = CodeResult<T>;

    fn poll_consume(
        mut self: Pin<&mut Self>,
        _: &mut task::Context<'_>,
        store: StoreContextMut<'_, Context>,
        mut source: Source<'_, Self::Item>,
        _: bool,
    ) -> Poll<Result<()>> {
        let mut written = None;
        source.read(store, &mut written)?;
        if let Some((result, sender)) = written.zip(self.0.take()) {
            // The receiving future may have been dropped.
            let _ = sender.send(result.map_err(limit_error_code));
        }
        Poll::Ready(Ok(()))
    }
}

/// Replaces `code` with a plain internal error if its text exceeds `MAX_CODE_BYTES`.
fn limit_error_code(code: ErrorCode) -> ErrorCode {
    match write!(&mut [0; MAX_CODE_BYTES][..], "{code:?}") {
        Ok(()) => code,
        Err(_) => ErrorCode::InternalError(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_long_code_loses_its_text() {
        let limit_text_of_length =
            |length| limit_error_code(ErrorCode::InternalError(Some("x".repeat(length))));
        assert!(matches!(
            limit_text_of_length(100),
            ErrorCode::InternalError(Some(_))
        ));
        assert!(matches!(
            limit_text_of_length(1000),
            ErrorCode::InternalError(None)
        ));
    }
}
