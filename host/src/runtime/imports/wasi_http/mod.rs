//! Links Wasmtime's implementation of wasi:http 0.2 and 0.3, backed by the app's outbound HTTP
//! client.

mod error_codes;
mod resource_accounting;
mod sending;

use std::sync::Arc;

use futures_util::TryFutureExt;
use http::{HeaderName, Request, Response};
use wasmtime::component::{Linker, ResourceTable};
use wasmtime_wasi_http::{
    DEFAULT_FORBIDDEN_HEADERS, Error, ForbiddenHeaderFilter, RequestOptions, WasiBody, WasiHttpCtx,
    WasiHttpCtxView, WasiHttpHooks, WasiHttpView,
};

use super::Context;
use crate::{
    capabilities::outbound::Caller,
    http::{MAX_HEAD_BYTES, app_call::CallSource},
    quota::Reservation,
    runtime::{
        Guest,
        limits::memory::{INSTANCE_MEMORY, ResourceExhausted},
    },
    telemetry::trace::Trace,
};

/// The maximum number of bytes that one write adds to an outgoing body.
const CHUNK_BYTES: usize = 64 * 1024;
/// Usage up to this size is not reserved, because it is comparable to an instance's fixed overhead.
const UNRESERVED_BYTES: usize = 16 * 1024;

const OVERSIZED_FIELDS: &str = "`fields` resource that exceeds its memory budget";

type Transfer = Box<dyn Future<Output = Result<(), Error>> + Send>;

pub(super) fn add_to_linker(linker: &mut Linker<Context>) -> wasmtime::Result<()> {
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(linker)?;
    if linker.engine().get_concurrency_support() {
        wasmtime_wasi_http::p3::add_to_linker(linker)?;
        error_codes::add_to_linker(linker.allow_shadowing(true))?;
        linker.allow_shadowing(false);
    }
    Ok(())
}

/// An instance's wasi:http state, created on first use. It must be dropped before the resource
/// table, or unfinished uploads would appear complete.
pub(super) struct WasiHttp {
    context: WasiHttpCtx,
    hooks: Hooks,
    /// Covers the host memory that the guest's resources use.
    reservation: Reservation,
    /// Describes the first resource that outlived the call into the guest that it belongs to.
    retained_resource: Option<&'static str>,
}

struct Hooks {
    guest: Arc<Guest>,
    caller: Option<Arc<Caller>>,
    /// The source of the current call into the guest. It is set while `is_used` is.
    call_source: CallSource,
    is_used: bool,
    trace: Option<Arc<Trace>>,
}

impl WasiHttp {
    fn new(guest: &Arc<Guest>) -> Box<Self> {
        let mut context = WasiHttpCtx::new();
        // Wasmtime's limit includes each field's overhead.
        context.set_field_size_limit(2 * MAX_HEAD_BYTES);
        Box::new(Self {
            context,
            hooks: Hooks {
                guest: Arc::clone(guest),
                caller: None,
                call_source: CallSource::default(),
                is_used: false,
                trace: None,
            },
            reservation: guest.app.quota.memory.new_reservation(),
            retained_resource: None,
        })
    }

    /// Resizes the reservation to the memory that the resources in `table` use.
    fn update_reservation(&mut self, table: &mut ResourceTable) -> Result<(), ResourceExhausted> {
        let bytes = resource_accounting::measure_table(table).saturating_sub(UNRESERVED_BYTES);
        let limit = self.hooks.guest.app.limits.memory;
        if bytes > limit {
            return Err(ResourceExhausted::InstanceMemory(
                INSTANCE_MEMORY.exceeded(limit),
            ));
        }
        Ok(self.reservation.try_resize(bytes)?)
    }

    /// Frees all of the guest's resources, so that it traps at its next use of one.
    fn revoke_all_resources(&mut self, table: &mut ResourceTable) {
        let resource = resource_accounting::find_message(table).unwrap_or(OVERSIZED_FIELDS);
        self.retained_resource.get_or_insert(resource);
        self.hooks.end_calls();
        resource_accounting::abort_bodies(table);
        *table = ResourceTable::new();
        table.set_max_capacity(0);
    }

    pub fn end_call(&mut self, table: &mut ResourceTable) {
        if std::mem::take(&mut self.hooks.is_used) {
            let has_open_stream = self.hooks.end_calls();
            self.hooks.call_source = CallSource::default();
            let exceeds_limit = self.update_reservation(table).is_err();
            self.retained_resource = (self.retained_resource)
                .or_else(|| resource_accounting::find_message(table))
                .or(has_open_stream.then_some("body stream"))
                .or(exceeds_limit.then_some(OVERSIZED_FIELDS));
        }
    }
}

impl Hooks {
    fn get_or_create_caller(&mut self) -> Arc<Caller> {
        let create_caller = || Caller::new(self.call_source.clone());
        Arc::clone(self.caller.get_or_insert_with(create_caller))
    }

    /// Ends the outbound calls, and returns whether any call or body stream was still open.
    fn end_calls(&mut self) -> bool {
        let caller = self.caller.take().inspect(|caller| caller.end());
        caller.is_some_and(|caller| Arc::strong_count(&caller) > 1)
    }
}

impl Drop for Hooks {
    fn drop(&mut self) {
        self.end_calls();
    }
}

impl Context {
    /// Describes a request, response or body that the instance still holds from a call that has
    /// ended. Such an instance must not be reused.
    pub fn retained_http_resource(&self) -> Option<&'static str> {
        self.http.as_ref()?.retained_resource
    }

    /// Returns the `Caller`. If a clone outlives the call, the instance is discarded.
    pub fn get_or_create_http_caller(&mut self) -> Arc<Caller> {
        self.begin_http_use();
        let http = self.http.get_or_insert_with(|| WasiHttp::new(&self.guest));
        http.hooks.get_or_create_caller()
    }

    /// Ties the wasi:http state to the current call into the guest, unless it already is.
    fn begin_http_use(&mut self) {
        let http = self.http.get_or_insert_with(|| WasiHttp::new(&self.guest));
        if !std::mem::replace(&mut http.hooks.is_used, true) {
            http.hooks.trace.clone_from(&self.trace);
            http.hooks.call_source = match (&self.request, &self.socket) {
                (Some(request), _) => request.request_context.get_call_source(),
                (None, Some(_)) => CallSource::Client,
                (None, None) => CallSource::Background,
            };
        }
    }

    /// Aborts the 0.2 bodies that the guest has neither finished nor dropped. The guest must have
    /// returned.
    pub fn release_http_messages(&mut self) {
        if let Some(http) = &mut self.http
            && resource_accounting::find_message(&mut self.table).is_some()
        {
            http.revoke_all_resources(&mut self.table);
        }
    }
}

impl WasiHttpView for Context {
    /// Runs before each wasi:http call, so at most one call's arguments are not yet reserved.
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        self.begin_http_use();
        let http = self.http.get_or_insert_with(|| WasiHttp::new(&self.guest));
        if let Err(error) = http.update_reservation(&mut self.table) {
            self.trap_message = Some(format!(
                "cannot reserve memory for wasi:http resources: {error}"
            ));
            http.revoke_all_resources(&mut self.table);
        }
        WasiHttpCtxView {
            hooks: &mut http.hooks,
            table: &mut self.table,
            ctx: &mut http.context,
        }
    }
}

impl WasiHttpHooks for Hooks {
    fn send_request(
        &mut self,
        request: Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Transfer,
    ) -> Box<dyn Future<Output = Result<(Response<WasiBody>, Transfer), Error>> + Send> {
        let (app, caller) = (Arc::clone(&self.guest.app), self.get_or_create_caller());
        let options = options.unwrap_or_default();
        let sent = sending::send(app, caller, self.trace.as_ref(), request, options);
        // The pool drives its connections itself.
        Box::new(sent.map_ok(|response| (response, Box::new(async { Ok(()) }) as Transfer)))
    }

    /// The client adds `Host` itself if the connection's protocol requires it.
    fn set_host_header(&mut self) -> bool {
        false
    }

    /// Returns the default filter, but with a static list instead of one built for each header
    /// name.
    fn forbidden_header_filter(&mut self) -> ForbiddenHeaderFilter {
        Arc::new(is_forbidden)
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        CHUNK_BYTES
    }

    fn p3_outgoing_body_chunk_size(&mut self) -> usize {
        CHUNK_BYTES
    }
}

fn is_forbidden(name: &HeaderName) -> bool {
    static FORBIDDEN: [HeaderName; 9] = DEFAULT_FORBIDDEN_HEADERS;
    FORBIDDEN.contains(name)
}
