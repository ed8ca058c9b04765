//! The `static_files` layer, which serves files from a directory that the operator has granted.

#[cfg(feature = "fuzzing")]
pub mod fuzz;
mod lookup;
mod validator_cache;

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use http::{Method, StatusCode, header::*};
use serde::Deserialize;

use self::lookup::Lookup;
use super::{
    Builtin, BuiltinBuildContext, BuiltinRef, MiddlewareAction, header_values,
    settings::{Parsed, Settings},
};
use crate::{
    http::{Body, FileReader, Outcome, Problem, RequestHead, Response, conditions, path},
    quota::{Account, AppQuota, QuotaExceeded},
    telemetry::log::Logger,
};

/// The size of one read. Each open file also reserves this much.
const CHUNK_BYTES: usize = 128 * 1024;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Options {
    prefix: String,
    #[serde(rename = "folder")]
    directory_name: String,
    cache_control: Option<Parsed<HeaderValue>>,
}

impl Settings for Options {
    fn validate(&self) -> Result<()> {
        ensure!(
            self.prefix.starts_with('/') && !self.prefix.contains(['{', '*', '?', '#']),
            "`prefix` is `{}`, but must start with `/` and contain only literal segments, \
             like `/assets`",
            self.prefix
        );
        Ok(())
    }

    fn build(self: Box<Self>, context: &mut BuiltinBuildContext) -> Result<BuiltinRef> {
        let name = &self.directory_name;
        let root = context.directories.get(name).with_context(|| {
            format!(
                "`static_files` needs the directory `{name}`; grant it with `--folder {name}=DIR`, \
                 or under `folders` in the config"
            )
        })?;
        ensure!(
            root.is_dir(),
            "`--folder {name}` is granted as {}, which is not a directory",
            root.display()
        );
        let default_cache_control = HeaderValue::from_static("no-cache");
        Ok(Arc::new(StaticFiles {
            prefix: path::normalize(&self.prefix).trim_end_matches('/').into(),
            root: root.clone(),
            cache_control: self
                .cache_control
                .map_or(default_cache_control, |value| value.0),
            quota: context.quota.clone(),
            descriptors: Arc::clone(&context.descriptors),
            logger: context.logger.clone(),
        }))
    }
}

struct StaticFiles {
    prefix: String,
    root: PathBuf,
    cache_control: HeaderValue,
    quota: AppQuota,
    descriptors: Arc<Account>,
    logger: Logger,
}

impl Builtin for StaticFiles {
    fn on_request(self: Arc<Self>, head: &mut RequestHead) -> MiddlewareAction {
        let names = path::strip_prefix(head.path(), &self.prefix)
            .filter(|_| matches!(head.method, Method::GET | Method::HEAD))
            .and_then(lookup::decode_segments);
        let Some(names) = names else {
            return MiddlewareAction::Continue(None);
        };
        let (target, has_trailing_slash) = (head.target.clone(), head.path().ends_with('/'));
        let conditions = conditions::copy_conditional_headers(head);
        MiddlewareAction::Pending(Box::pin(async move {
            self.descriptors.resource().wait_for_revocation().await;
            let cpu_account = Arc::clone(&self.quota.cpu);
            let outcome = cpu_account.run_blocking(move || {
                Ok(
                    match lookup::find_file(&self.root, &names, has_trailing_slash)? {
                        Lookup::File(file, name) => {
                            let mut path = self.root.clone();
                            path.extend(&names);
                            path.extend(has_trailing_slash.then_some(name));
                            Some(self.serve_file(file, &path, &conditions)?)
                        }
                        Lookup::Directory => Some(Ok(redirect_to_directory(&target))),
                        Lookup::NotFound => None,
                    },
                )
            });
            let to_problem =
                |_: io::Error| Some(Err(Problem::overloaded("the file could not be read")));
            let outcome = outcome.await.flatten().unwrap_or_else(to_problem);
            outcome.map_or(MiddlewareAction::Continue(None), MiddlewareAction::Respond)
        }))
    }
}

impl StaticFiles {
    /// Returns the response for `file`, which was opened at `path`. Performs blocking I/O.
    fn serve_file(&self, file: File, path: &Path, conditions: &HeaderMap) -> io::Result<Outcome> {
        let metadata = file.metadata()?;
        let validators = validator_cache::get_validators(path, &file, &metadata)?;
        let cache_control = self.cache_control.clone();
        let (mut response, range) =
            match validators.build_response(conditions, metadata.len(), cache_control) {
                Ok((response, Some(range))) => (response, range),
                Ok((not_modified, None)) => return Ok(Ok(not_modified)),
                Err(problem) => return Ok(Err(problem)),
            };
        // Downloads bypass admission, so they leave half of the budget to admitted requests.
        let memory = &self.quota.memory;
        let mut reservation =
            match memory.try_reserve_with_headroom(CHUNK_BYTES, memory.limit() / 2) {
                Ok(reservation) => reservation,
                Err(error) => {
                    let detail = "not enough memory to serve the file";
                    return Ok(Err(self.refuse_request(error, detail)));
                }
            };
        (response.headers_mut()).insert(CONTENT_TYPE, guess_content_type(path));
        let reader = FileReader {
            file,
            chunk_bytes: CHUNK_BYTES,
            quota: self.quota.clone(),
            logger: self.logger.clone(),
            subject: "the rest of a static file",
        };
        *response.body_mut() = if range.end - range.start <= CHUNK_BYTES as u64 {
            let bytes = reader.read_chunk(range)?;
            reservation.shrink_to(bytes.len());
            Body::Full(reservation.attach(bytes))
        } else {
            let reservations = match self.descriptors.try_reserve_long_lived(1, 0) {
                Ok(descriptor) => [reservation, descriptor],
                Err(error) => {
                    return Ok(Err(self.refuse_request(error, "too many files are open")));
                }
            };
            Body::Streamed(reader.into_stream(range, reservations))
        };
        Ok(Ok(response))
    }

    /// Reports `error`, and returns a 503. The client sees `detail`, so it must omit the limit.
    fn refuse_request(&self, error: QuotaExceeded, detail: &str) -> Box<Problem> {
        error.report(&self.logger, "a static file");
        Problem::overloaded(detail)
    }
}

fn guess_content_type(path: &Path) -> HeaderValue {
    let media_type = mime_guess::from_path(path).first_raw();
    match media_type.unwrap_or("application/octet-stream") {
        text if text.starts_with("text/") => {
            header_values::to_header_value(format!("{text}; charset=utf-8"))
        }
        other => HeaderValue::from_static(other),
    }
}

/// Redirects to `target` with a trailing slash, which an index page's relative links need. The
/// location is relative, so it is valid under any prefix.
fn redirect_to_directory(target: &str) -> Response {
    let (path, query) = target.split_at(target.find('?').unwrap_or(target.len()));
    let name = path.rsplit('/').next().unwrap_or_default();
    let mut response = Response::default();
    *response.status_mut() = StatusCode::TEMPORARY_REDIRECT;
    if let Ok(location) = HeaderValue::try_from(format!("./{name}/{query}")) {
        response.headers_mut().insert(LOCATION, location);
    }
    response
}
