//! Measures the host memory that a guest's wasi:http resources use. Wasmtime limits their number
//! and some of their sizes, but those limits multiply to gigabytes.

use std::any::{Any, TypeId};

use http::HeaderMap;
use wasmtime::component::ResourceTable;
use wasmtime_wasi_http::{
    FieldMap,
    p2::{
        bindings::http::types::Method,
        body::{HostFutureTrailers, HostIncomingBody, HostOutgoingBody, StreamContext},
        types::{
            HostFutureIncomingResponse, HostIncomingRequest, HostIncomingResponse,
            HostOutgoingRequest, HostOutgoingResponse, HostResponseOutparam,
        },
    },
    p3,
};

use super::CHUNK_BYTES;
use crate::http::MAX_HEAD_BYTES;

/// The buffer size of a wasi:http 0.2 body, which queues two writes.
const BODY_BYTES: usize = 2 * CHUNK_BYTES;
/// The bytes that a field's entry uses in a header map, which may be half empty.
const FIELD_OVERHEAD: usize = 256;

/// The resource types of HTTP messages, with their WIT names. Streams are children of these.
const MESSAGES: [(TypeId, &str); 11] = [
    (TypeId::of::<HostIncomingRequest>(), "`incoming-request`"),
    (TypeId::of::<HostIncomingResponse>(), "`incoming-response`"),
    (TypeId::of::<HostIncomingBody>(), "`incoming-body`"),
    (TypeId::of::<HostOutgoingRequest>(), "`outgoing-request`"),
    (TypeId::of::<HostOutgoingResponse>(), "`outgoing-response`"),
    (TypeId::of::<HostOutgoingBody>(), "`outgoing-body`"),
    (
        TypeId::of::<HostFutureIncomingResponse>(),
        "`future-incoming-response`",
    ),
    (TypeId::of::<HostFutureTrailers>(), "`future-trailers`"),
    (TypeId::of::<HostResponseOutparam>(), "`response-outparam`"),
    (TypeId::of::<p3::Request>(), "`request`"),
    (TypeId::of::<p3::Response>(), "`response`"),
];

/// Returns the WIT name of the first resource in `table` that belongs to an HTTP message.
pub(super) fn find_message(table: &mut ResourceTable) -> Option<&'static str> {
    iter_resources(table).find_map(|entry| {
        let entry_type = Any::type_id(&*entry);
        let message = MESSAGES.iter().find(|(type_id, _)| *type_id == entry_type);
        message.map(|(_, name)| *name)
    })
}

/// Aborts every outgoing 0.2 body. A body that is only dropped appears complete to its reader.
pub(super) fn abort_bodies(table: &mut ResourceTable) {
    for body in iter_resources(table).filter_map(|entry| entry.downcast_mut()) {
        let (placeholder, _) = HostOutgoingBody::new(StreamContext::Response, None, 1, 1);
        std::mem::replace(body, placeholder).abort();
    }
}

pub(super) fn measure_table(table: &mut ResourceTable) -> usize {
    iter_resources(table)
        .map(|entry| measure_resource(entry))
        .sum()
}

fn iter_resources(table: &mut ResourceTable) -> impl Iterator<Item = &mut (dyn Any + Send)> {
    table.iter_mut().map(|(_, entry)| entry.into_entry_mut())
}

fn measure_resource(entry: &dyn Any) -> usize {
    let measure_body = |is_present| usize::from(is_present) * BODY_BYTES;
    if let Some(fields) = entry.downcast_ref::<FieldMap>() {
        measure_fields(fields)
    } else if let Some(response) = entry.downcast_ref::<HostIncomingResponse>() {
        measure_fields(&response.headers)
    } else if let Some(request) = entry.downcast_ref::<HostOutgoingRequest>() {
        let method = match &request.method {
            Method::Other(name) => name.len(),
            _ => 0,
        };
        let target = [&request.authority, &request.path_with_query];
        let target: usize = target.into_iter().flatten().map(String::len).sum();
        method + target + measure_fields(&request.headers) + measure_body(request.body.is_some())
    } else if let Some(response) = entry.downcast_ref::<HostOutgoingResponse>() {
        measure_fields(&response.headers) + measure_body(response.body.is_some())
    } else if let Some(request) = entry.downcast_ref::<p3::Request>() {
        request.method.as_str().len()
            + (request.authority.as_ref()).map_or(0, |authority| authority.as_str().len())
            + (request.path_with_query.as_ref()).map_or(0, |target| target.as_str().len())
            + measure_fields(&request.headers)
    } else if let Some(response) = entry.downcast_ref::<p3::Response>() {
        measure_fields(&response.headers)
    } else if let Some(HostFutureTrailers::Done(Ok(Some(_)))) = entry.downcast_ref() {
        MAX_HEAD_BYTES
    } else {
        measure_body(entry.is::<HostOutgoingBody>())
    }
}

fn measure_fields(fields: &HeaderMap) -> usize {
    let field_sizes = fields
        .iter()
        .map(|(name, value)| name.as_str().len() + value.len());
    // A map does not shrink when fields are deleted.
    field_sizes.sum::<usize>() + fields.len().max(fields.capacity()) * FIELD_OVERHEAD
}
