//! Decodes and validates the parameters in a request's path and query.

use std::borrow::Cow;

use http::{StatusCode, Uri};
use percent_encoding::percent_decode_str;

use super::routes::Route;
use crate::{
    config::values::{check_app_name, parse_bool},
    http::Problem,
    jobs::management::StateSelector,
};

/// A parameter that the route does not have is empty.
#[derive(Default)]
pub(super) struct Parameters {
    pub app_name: String,
    pub token_id: String,
    /// The query parameter `app`.
    pub app_filter: Option<String>,
    pub limit: Option<u32>,
    pub should_follow: bool,
    pub job_id: Option<u64>,
    pub task_name: String,
    /// The query parameters `job`, `state` and `after`.
    pub job_filter: Option<String>,
    pub state_filter: Option<StateSelector>,
    pub after_id: Option<u64>,
    pub should_migrate: bool,
}

impl Parameters {
    pub fn parse(route: &Route, uri: &Uri) -> Result<Self, Box<Problem>> {
        let mut parameters = Self::default();
        (parameters.read_path(route, uri.path()))
            .and_then(|()| parameters.read_query(route, uri.query().unwrap_or_default()))
            .map_err(|detail| Problem::new(StatusCode::BAD_REQUEST, detail))?;
        Ok(parameters)
    }

    fn read_path(&mut self, route: &Route, path: &str) -> Result<(), String> {
        if let Some(name) = decode_app_name(route, path) {
            check_app_name(&name)?;
            self.app_name = name.into();
        }
        let job_id = decode_segment(route, path, "{job_id}");
        self.job_id = job_id.as_deref().map(parse_job_id).transpose()?;
        self.task_name = (decode_segment(route, path, "{task}").unwrap_or_default()).into();
        self.token_id = decode_segment(route, path, "{id}")
            .unwrap_or_default()
            .into();
        match self.token_id.bytes().all(|byte| byte.is_ascii_graphic()) {
            true => Ok(()),
            false => Err("a token's id must consist of visible ASCII characters".into()),
        }
    }

    fn read_query(&mut self, route: &Route, query: &str) -> Result<(), String> {
        let Some(known_names) = route.query else {
            return Ok(());
        };
        let mut seen_names = Vec::new();
        for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
            let Some(&name) = known_names.iter().find(|known| **known == name) else {
                let expected = match known_names {
                    [] => "none".into(),
                    names => format!("only `{}`", names.join("` and `")),
                };
                return Err(format!(
                    "unknown query parameter `{name:.100}`; this route accepts {expected}"
                ));
            };
            if seen_names.contains(&name) {
                return Err(format!("the query parameter `{name}` is repeated"));
            }
            seen_names.push(name);
            self.set_query_parameter(name, &value).map_err(|error| {
                format!("the query parameter `{name}` cannot be `{value:.100}`: {error}")
            })?;
        }
        Ok(())
    }

    fn set_query_parameter(&mut self, name: &str, value: &str) -> Result<(), String> {
        match name {
            "app" => self.app_filter = Some(check_app_name(value).map(|()| value.into())?),
            "follow" => self.should_follow = parse_bool(value)?,
            "migrate" => self.should_migrate = parse_bool(value)?,
            "job" => self.job_filter = Some(value.into()),
            "state" => self.state_filter = Some(value.parse()?),
            "after" => self.after_id = Some(parse_job_id(value)?),
            "limit" => {
                let describe_error = |_| format!("expected an integer from 0 to {}", u32::MAX);
                self.limit = Some(value.parse().map_err(describe_error)?);
            }
            _ => unreachable!("the route table has the unknown query parameter `{name}`"),
        }
        Ok(())
    }
}

fn parse_job_id(text: &str) -> Result<u64, String> {
    (text.parse()).map_err(|_| "a job's id must be a non-negative integer".into())
}

/// Returns the name of the app in `path`, which may be invalid.
pub(super) fn decode_app_name<'a>(route: &Route, path: &'a str) -> Option<Cow<'a, str>> {
    decode_segment(route, path, "{name}")
}

fn decode_segment<'a>(route: &Route, path: &'a str, placeholder: &str) -> Option<Cow<'a, str>> {
    let index = route.path.split('/').position(|part| part == placeholder)?;
    Some(percent_decode_str(path.split('/').nth(index)?).decode_utf8_lossy())
}
