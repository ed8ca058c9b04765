//! Tests that `Query`, `Form` and `Header` read what browsers and other clients send.

mod attributes;
mod controls;
mod documentation;
mod encodings;

use url::form_urlencoded::Serializer;

use super::fixture::*;

const URL_ENCODED: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data; boundary=cut";

/// A source selects how fields are submitted to a model of the guest `forms`.
#[derive(Clone, Copy, Debug)]
enum Source {
    Query,
    UrlEncoded,
    Multipart,
    Header,
}

const FORM_SOURCES: &[Source] = &[Source::Query, Source::UrlEncoded, Source::Multipart];
const ALL_SOURCES: &[Source] = &[
    Source::Query,
    Source::UrlEncoded,
    Source::Multipart,
    Source::Header,
];

impl Source {
    /// Submits `fields`, which are written as `name=value&…` with nothing escaped.
    #[track_caller]
    fn submit(self, client: &Client, model: &str, fields: &str) -> Reply {
        let pairs = Vec::from_iter(fields.split('&').filter_map(|pair| pair.split_once('=')));
        let encoded = Serializer::new(String::new()).extend_pairs(&pairs).finish();
        let form_path = format!("/{model}/form");
        match self {
            Self::Query => client.get(format!("/{model}/query?{encoded}")),
            Self::UrlEncoded => post_as(client, &form_path, URL_ENCODED, encoded),
            Self::Multipart => {
                let encode =
                    |(name, value): &(&str, &str)| encode_part(&format!("name=\"{name}\""), value);
                post_multipart(
                    client,
                    &form_path,
                    &Vec::from_iter(pairs.iter().map(encode)),
                )
            }
            Self::Header => {
                let mut request = client.request("GET", format!("/{model}/header"));
                for (name, value) in pairs {
                    request = request.header(&name.replace('_', "-"), value);
                }
                request.send()
            }
        }
    }
}

fn encode_part(parameters: &str, content: impl AsRef<[u8]>) -> Vec<u8> {
    let head = format!("--cut\r\nContent-Disposition: form-data; {parameters}\r\n\r\n");
    [head.as_bytes(), content.as_ref(), b"\r\n"].concat()
}

fn join_parts(parts: &[Vec<u8>]) -> Vec<u8> {
    [&parts.concat()[..], b"--cut--\r\n"].concat()
}

#[track_caller]
fn post_multipart(client: &Client, path: &str, parts: &[Vec<u8>]) -> Reply {
    post_as(client, path, MULTIPART, join_parts(parts))
}

#[track_caller]
fn post_as(
    client: &Client,
    path: &str,
    content_type: &str,
    body: impl Into<bytes::Bytes>,
) -> Reply {
    let request = client.request("POST", path);
    request
        .header("content-type", content_type)
        .body(body)
        .send()
}

/// Asserts that each of `sources` reads `fields` into a `model` with the members of `expected`.
#[track_caller]
fn assert_reads(client: &Client, sources: &[Source], model: &str, fields: &str, expected: Value) {
    for source in sources {
        let reply = source.submit(client, model, fields);
        assert_eq!(reply.status, 200, "{source:?} {fields}: {:?}", reply.body);
        let actual = reply.json();
        for (name, value) in expected.as_object().unwrap() {
            assert_eq!(
                actual[name], *value,
                "{source:?} {fields}: `{name}` of {actual}"
            );
        }
    }
}

/// Asserts that each of `sources` rejects `fields` with an error at `path` that contains `message`.
#[track_caller]
fn assert_rejects(
    client: &Client,
    sources: &[Source],
    model: &str,
    fields: &str,
    (path, message): (&str, &str),
) {
    for source in sources {
        let reply = source.submit(client, model, fields);
        assert_eq!(reply.status, 422, "{source:?} {fields}: {:?}", reply.body);
        let error = &reply.assert_problem(422)["errors"][0];
        let location = match source {
            Source::Query => format!("query.{path}"),
            Source::UrlEncoded | Source::Multipart => format!("body.{path}"),
            Source::Header => format!("header.{}", path.replace('_', "-")),
        };
        assert_eq!(
            error["location"],
            location.trim_end_matches('.'),
            "{fields}: {error}"
        );
        assert_contains(error["message"].as_str().unwrap(), message);
    }
}
