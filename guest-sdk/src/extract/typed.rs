//! Extractors that deserialize a part of the request, and validate it.

use std::ops::{Deref, DerefMut};

use serde::de::DeserializeOwned;

use super::{
    fields::{Source, parse_url_encoded, read_fields},
    form::read_form,
    headers::read_headers,
    params::{ParamError, Params},
    read_json,
};
use crate::{Error, FromRequest, Location, Mistakes, Model, Operation, Request, Result};

/// The route's path parameters: one value, a tuple in the pattern's order, or a struct by name.
///
/// ```
/// # use sillo_guest::prelude::*;
/// // The route is `/users/{name}/posts/{id:int}`.
/// async fn get_post(Path((name, id)): Path<(String, u64)>) -> String {
///     format!("post {id} by {name}")
/// }
/// ```
#[derive(Debug)]
pub struct Path<T>(pub T);

/// The query string, deserialized by the same rules as a [`Form`].
///
/// ```
/// # use sillo_guest::prelude::*;
/// #[model]
/// struct Search {
///     term: String,
///     page: Option<u32>,
/// }
///
/// async fn search(Query(query): Query<Search>) -> String {
///     format!("{}, page {}", query.term, query.page.unwrap_or(1))
/// }
/// ```
#[derive(Debug)]
pub struct Query<T>(pub T);

/// Request headers, deserialized by the same rules as a [`Form`]. A field `x_token` reads the header
/// `x-token`, and a `Vec` reads a comma-separated list.
///
/// ```
/// # use sillo_guest::prelude::*;
/// #[model]
/// struct ClientInfo {
///     user_agent: Option<String>,
/// }
///
/// async fn get_user_agent(Header(info): Header<ClientInfo>) -> String {
///     info.user_agent.unwrap_or_default()
/// }
/// ```
#[derive(Debug)]
pub struct Header<T>(pub T);

/// A JSON body, as an argument or a response.
///
/// ```
/// # use sillo_guest::prelude::*;
/// #[model]
/// struct Note {
///     #[garde(length(min = 1, max = 200))]
///     text: String,
/// }
///
/// async fn echo_note(Json(note): Json<Note>) -> Json<Note> {
///     Json(note)
/// }
/// ```
#[derive(Debug)]
pub struct Json<T>(pub T);

/// The body of an HTML form, URL-encoded or multipart, as a struct, enum or map.
///
/// A repeated name fills a `Vec`. A blank field is `None`, an omitted `bool` is `false`, and an
/// omitted `Vec` is empty. A file is an [`UploadedFile`](crate::UploadedFile).
///
/// ```
/// # use sillo_guest::prelude::*;
/// #[model]
/// struct Signup {
///     name: String,
///     newsletter: bool,
/// }
///
/// async fn sign_up(Form(signup): Form<Signup>) -> String {
///     format!("{}: newsletter = {}", signup.name, signup.newsletter)
/// }
/// ```
#[derive(Debug)]
pub struct Form<T>(pub T);

impl<T: Model + DeserializeOwned> FromRequest for Path<T> {
    async fn from_request(request: &mut Request) -> Result<Self> {
        match T::deserialize(Params(request)) {
            Ok(value) => check_rules("path", value).map(Self),
            Err(ParamError::Value { index, reason }) => {
                let names = request.param_names();
                let name = index.and_then(|index| names.get(index));
                Err(make_input_error(
                    "path",
                    name.cloned().unwrap_or_default(),
                    reason,
                ))
            }
            Err(ParamError::RouteMismatch(reason)) => Err(Error::internal(format_args!(
                "`Path<{}>` does not match the route `{}`: {reason}",
                std::any::type_name::<T>(),
                request.route().unwrap_or_default(),
            ))),
        }
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.add_path_parameters::<T>();
    }
}

impl<T: Model + DeserializeOwned> FromRequest for Query<T> {
    async fn from_request(request: &mut Request) -> Result<Self> {
        let query = request.query().unwrap_or_default().as_bytes();
        read_fields(Source::Query, &parse_url_encoded(Source::Query, query)?).map(Self)
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.parameters::<T>("query");
    }
}

impl<T: Model + DeserializeOwned> FromRequest for Header<T> {
    async fn from_request(request: &mut Request) -> Result<Self> {
        read_headers(request.headers()).map(Self)
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.parameters::<T>("header");
    }
}

impl<T: Model + DeserializeOwned> FromRequest for Form<T> {
    async fn from_request(request: &mut Request) -> Result<Self> {
        read_form(request).await.map(Self)
    }

    fn describe(operation: &mut Operation<'_>) {
        operation.add_form_body::<T>();
    }
}

impl<T: Model + DeserializeOwned> FromRequest for Json<T> {
    async fn from_request(request: &mut Request) -> Result<Self> {
        read_json(request.bytes().await?).map(Self)
    }

    fn describe(operation: &mut Operation<'_>) {
        let schema = operation.schema::<T>();
        operation
            .request_body("application/json", schema)
            .validates();
    }
}

/// Returns `value` if it satisfies its rules, and otherwise a 422 with locations under `part`.
pub(super) fn check_rules<T: Model>(part: &str, value: T) -> Result<T> {
    let mut errors = Mistakes::default();
    value.check(&Location::root(&part), &mut errors);
    errors.into_result().map(|()| value)
}

/// Returns the 422 for the value at `path` in `part`, which failed to deserialize with `reason`.
pub(super) fn make_input_error(part: &str, path: String, reason: String) -> Error {
    // serde reports a missing field at the value that lacks it.
    let missing = reason
        .strip_prefix("missing field `")
        .and_then(|rest| rest.split('`').next());
    let mut location = part.to_owned();
    for segment in [path.trim_matches('.'), missing.unwrap_or("")] {
        location += if segment.is_empty() || segment.starts_with('[') {
            ""
        } else {
            "."
        };
        location += segment;
    }
    Mistakes::make_single_error(&location, &reason)
}

macro_rules! deref_to_inner {
    ($($wrapper:ident),*) => {$(
        impl<T> Deref for $wrapper<T> {
            type Target = T;

            fn deref(&self) -> &T {
                &self.0
            }
        }

        impl<T> DerefMut for $wrapper<T> {
            fn deref_mut(&mut self) -> &mut T {
                &mut self.0
            }
        }
    )*};
}

deref_to_inner!(Path, Query, Header, Json, Form);
