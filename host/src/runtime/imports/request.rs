//! Implements the `request` and `routes` interfaces: the current request's head, and the route
//! table.

use http::{HeaderMap, uri::PathAndQuery};
use wasmtime::Result;

use super::Context;
use crate::{
    http::{MAX_HEAD_BYTES, RequestHead, check_head_size},
    runtime::{
        bindings::sillo::host::{http as wit, request, routes},
        convert,
    },
};

impl request::Host for Context {
    fn header(&mut self, name: String) -> Result<Vec<Vec<u8>>> {
        let head = self.request_context()?.head().lock();
        let values = head.headers.get_all(name).into_iter();
        Ok(values.map(|value| value.as_bytes().to_vec()).collect())
    }

    fn first_header(&mut self, name: String) -> Result<Option<Vec<u8>>> {
        let head = self.request_context()?.head().lock();
        Ok(head
            .headers
            .get(name)
            .map(|value| value.as_bytes().to_vec()))
    }

    fn headers(&mut self) -> Result<Vec<wit::Field>> {
        Ok(convert::lower_headers(
            &self.request_context()?.head().lock().headers,
        ))
    }

    fn set_header(&mut self, name: String, values: Vec<Vec<u8>>) -> Result<Result<(), String>> {
        let mut head = self.request_context()?.head().lock();
        Ok(replace_header(&mut head.headers, &name, values))
    }

    fn rewrite(&mut self, method: wit::Method, target: String) -> Result<Result<String, String>> {
        let mut head = self.request_context()?.head().lock();
        let method = convert::lift_method(method).map_err(|error| error.to_string());
        Ok(method.and_then(|method| {
            replace_target(&mut head, &target)?;
            head.method = method;
            head.is_rewritten = true;
            Ok(head.target.clone())
        }))
    }

    fn escaped_target(&mut self) -> Result<String> {
        Ok(self.request_context()?.head().lock().get_escaped_target())
    }

    fn prefix(&mut self) -> Result<String> {
        Ok(self
            .request_context()?
            .head()
            .lock()
            .prefix
            .as_deref()
            .unwrap_or("")
            .into())
    }

    fn scheme(&mut self) -> Result<String> {
        let is_secure = self.request_context()?.head().lock().client.is_secure;
        Ok(if is_secure { "https" } else { "http" }.into())
    }

    fn client_address(&mut self) -> Result<String> {
        Ok(self
            .request_context()?
            .head()
            .lock()
            .client
            .address
            .to_string())
    }
}

impl routes::Host for Context {
    fn openapi(&mut self) -> Result<Option<String>> {
        let document = self.guest.app.capabilities.openapi.get();
        Ok(document.map(|(json, _)| String::from_utf8_lossy(json.get_or_inflate()).into_owned()))
    }

    fn matched(&mut self) -> Result<Option<routes::Route>> {
        Ok(self
            .request_context()?
            .get_matched_route()
            .map(|route| routes::Route {
                pattern: route.pattern,
                param_names: route.param_names,
            }))
    }

    fn url_for(
        &mut self,
        name: String,
        params: Vec<(String, String)>,
    ) -> Result<Result<String, String>> {
        let size: usize = params.iter().map(|(_, value)| 1 + value.len()).sum();
        if size > MAX_HEAD_BYTES {
            return Ok(Err(format!(
                "url_for: the parameters are too long for a URL ({size} bytes; the limit is {MAX_HEAD_BYTES})"
            )));
        }
        Ok(self
            .request_context()?
            .url_for(&name, &params)
            .map_err(|error| error.to_string()))
    }
}

fn replace_header(headers: &mut HeaderMap, name: &str, values: Vec<Vec<u8>>) -> Result<(), String> {
    let name = convert::lift_header_name(name).map_err(|error| error.to_string())?;
    let retained = headers.iter().filter(|(other, _)| **other != name);
    let retained = retained.map(|(name, value)| name.as_str().len() + value.len());
    let added = values.iter().map(|value| name.as_str().len() + value.len());
    check_head_size(retained.chain(added))
        .map_err(|excess| format!("the request would have {excess}"))?;
    let values = values
        .into_iter()
        .map(|value| convert::lift_header_value(&name, value).map_err(|error| error.to_string()));
    let values: Vec<_> = values.collect::<Result<_, _>>()?;
    headers.remove(&name);
    for value in values {
        headers.append(&name, value);
    }
    Ok(())
}

fn replace_target(head: &mut RequestHead, target: &str) -> Result<(), String> {
    let format_error =
        |reason: &dyn std::fmt::Display| format!("`{target:.200}` is not a valid target: {reason}");
    if target.len() > MAX_HEAD_BYTES {
        let length = target.len();
        return Err(format_error(&format_args!(
            "it is too long ({length} bytes; the limit is {MAX_HEAD_BYTES})"
        )));
    }
    let parsed = PathAndQuery::try_from(target).map_err(|error| format_error(&error))?;
    head.set_target(&parsed)
        .map_err(|problem| format_error(&problem.detail.unwrap_or_default()))
}
