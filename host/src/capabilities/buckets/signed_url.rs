//! Signed URLs. S3's are presigned, and the host itself serves a directory's.

use std::{collections::BTreeMap, time::Duration};

use hmac::{Hmac, KeyInit, Mac};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header::*};
use percent_encoding::utf8_percent_encode;
use serde::Serialize;
use sha2::Sha256;
use url::form_urlencoded;

use super::{
    Bucket, Buckets, Condition, ESCAPED_BYTES, Error, ErrorKind, PutOptions, Result, ServeRequest,
    bucket::Backend,
    get_unix_seconds,
    validation::{check_key, parse_header_value},
};
use crate::http::{Body, Outcome, Problem, RequestHead, Response, path};

/// The path of a directory's signed URLs, below the app's own prefix.
const PATH_PREFIX: &str = "/.sillo/objects/";
/// S3's limit of seven days.
const MAX_LIFETIME_SECONDS: u64 = 7 * 24 * 60 * 60;
const MAX_FILE_NAME_BYTES: usize = 1024;

/// What a signed URL allows. A directory's signature covers its JSON form, which must not change.
#[derive(Serialize)]
pub enum Permission {
    Get {
        file_name: Option<String>,
    },
    Put {
        content_type: Option<String>,
        length: Option<u64>,
    },
}

impl Permission {
    fn normalize(&mut self) -> Result<()> {
        match self {
            Self::Get {
                file_name: Some(name),
            } => name.truncate(name.floor_char_boundary(MAX_FILE_NAME_BYTES)),
            Self::Put {
                content_type: Some(content_type),
                ..
            } => *content_type = parse_header_value("the content type", content_type)?.into(),
            _ => {}
        }
        Ok(())
    }

    fn list_query_pairs(&self) -> Vec<(&'static str, String)> {
        let pairs = match self {
            Self::Get { file_name } => vec![("name", file_name.clone())],
            Self::Put {
                content_type,
                length,
            } => vec![
                ("type", content_type.clone()),
                ("length", length.map(|length| length.to_string())),
            ],
        };
        let present = (pairs.into_iter()).filter_map(|(name, value)| Some((name, value?)));
        present.collect()
    }
}

fn create_mac(
    signing_key: &[u8],
    key: &str,
    expires: u64,
    permission: &Permission,
) -> Hmac<Sha256> {
    let message = serde_json::to_vec(&(key, expires, permission)).expect("the fields are plain");
    let mac = Hmac::<Sha256>::new_from_slice(signing_key).expect("HMAC takes a key of any length");
    mac.chain_update(message)
}

/// Returns the URL at which the client of `head` reaches the app, or `None` for another app's call.
pub fn format_base_url(head: &RequestHead) -> Option<String> {
    let host = head.headers.get(HOST).filter(|_| head.app_call.is_none())?;
    let scheme = if head.client.is_secure {
        "https"
    } else {
        "http"
    };
    let prefix = head.prefix.as_deref().unwrap_or_default();
    Some(format!("{scheme}://{}{prefix}", host.to_str().ok()?))
}

impl Bucket {
    /// Returns a URL that grants `permission` on `key`. `request_base_url` is the result of
    /// `format_base_url` for the current request.
    pub async fn sign_url(
        &self,
        key: &str,
        lifetime_seconds: u64,
        mut permission: Permission,
        request_base_url: Option<&str>,
    ) -> Result<String> {
        check_key(key)?;
        permission.normalize()?;
        if !(1..=MAX_LIFETIME_SECONDS).contains(&lifetime_seconds) {
            let message = format!(
                "a signed URL's lifetime must be 1 to {MAX_LIFETIME_SECONDS} seconds, but is \
                 {lifetime_seconds}"
            );
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let signing_key = match &self.backend {
            Backend::Directory(directory) => {
                self.report_error(directory.create_signing_key().await)?
            }
            Backend::S3(bucket) => {
                let lifetime = Duration::from_secs(lifetime_seconds);
                return self.report_error(bucket.sign_url(key, lifetime, permission).await);
            }
        };
        let expires = get_unix_seconds() + lifetime_seconds;
        let signature = create_mac(&signing_key, key, expires, &permission).finalize();
        let query = form_urlencoded::Serializer::new(String::new())
            .append_pair("bucket", self.name())
            .append_pair("expires", &expires.to_string())
            .extend_pairs(permission.list_query_pairs())
            .append_pair("signature", &hex::encode(signature.into_bytes()))
            .finish();
        let grants = &self.context.grants;
        let base_url = (grants.public_url.as_deref())
            .or(request_base_url)
            .or(grants.path_prefix.as_deref())
            .unwrap_or_default();
        let encode = |segment| utf8_percent_encode(segment, ESCAPED_BYTES).to_string();
        let path = Vec::from_iter(key.split('/').map(encode)).join("/");
        Ok(format!("{base_url}{PATH_PREFIX}{path}?{query}"))
    }
}

/// A request for a directory's signed URL, whose signature has not been verified.
pub struct SignedRequest {
    bucket_name: String,
    key: String,
    expires: u64,
    permission: Permission,
    signature: Vec<u8>,
    serve_request: ServeRequest,
    put_options: PutOptions,
}

impl SignedRequest {
    /// Returns `None` if the method is not GET, HEAD or PUT, or the query is incomplete.
    pub fn from_head(head: &RequestHead) -> Option<Self> {
        let query = head.get_query_suffix().strip_prefix('?')?;
        let mut query = BTreeMap::from_iter(form_urlencoded::parse(query.as_bytes()).into_owned());
        let permission = match head.method {
            Method::GET | Method::HEAD => Permission::Get {
                file_name: query.remove("name"),
            },
            Method::PUT => Permission::Put {
                content_type: query.remove("type"),
                length: (query.get("length").map(|text| text.parse()))
                    .transpose()
                    .ok()?,
            },
            _ => return None,
        };
        Some(Self {
            bucket_name: query.remove("bucket")?,
            key: path::decode(head.path().strip_prefix(PATH_PREFIX)?),
            expires: query.get("expires")?.parse().ok()?,
            permission,
            signature: hex::decode(query.get("signature")?).ok()?,
            serve_request: ServeRequest::from_head(head),
            put_options: read_put_options(&head.headers),
        })
    }
}

fn read_put_options(headers: &HeaderMap) -> PutOptions {
    let get_text = |name: HeaderName| {
        let value = headers.get(name)?;
        Some(String::from_utf8_lossy(value.as_bytes()).into_owned())
    };
    PutOptions {
        content_type: get_text(CONTENT_TYPE),
        condition: match (get_text(IF_MATCH), get_text(IF_NONE_MATCH).as_deref()) {
            (Some(etag), _) => Condition::Matches(etag),
            (None, Some("*")) => Condition::Absent,
            (None, _) => Condition::Always,
        },
    }
}

impl Buckets {
    /// Returns whether `head` is for the path of signed URLs, in an app that has a directory.
    pub fn is_signed_url(&self, head: &RequestHead) -> bool {
        (self.0.iter()).any(|bucket| matches!(bucket.backend, Backend::Directory(_)))
            && head.target.starts_with(PATH_PREFIX)
    }

    /// Verifies `request`, and performs its download or upload.
    pub async fn serve_signed_url(&self, request: Option<SignedRequest>, body: Body) -> Outcome {
        let build_refusal = |detail: &str| Problem::new(StatusCode::FORBIDDEN, detail);
        let refuse_signature =
            || build_refusal("the URL's signature is not valid for this request");
        let request = request.ok_or_else(refuse_signature)?;
        let bucket = (self.get(&request.bucket_name)).map_err(|_| refuse_signature())?;
        let signing_key = match &bucket.backend {
            Backend::Directory(directory) => {
                bucket.report_error(directory.get_signing_key().await)?
            }
            Backend::S3(_) => None,
        };
        let (key, signing_key) = (&request.key, signing_key.ok_or_else(refuse_signature)?);
        create_mac(&signing_key, key, request.expires, &request.permission)
            .verify_slice(&request.signature)
            .map_err(|_| refuse_signature())?;
        if get_unix_seconds() > request.expires {
            return Err(build_refusal("the URL has expired"));
        }
        match request.permission {
            Permission::Get { file_name } => {
                (bucket.serve(key, &request.serve_request, file_name.as_deref())).await?
            }
            Permission::Put {
                content_type,
                length,
            } => {
                if content_type.is_some() && content_type != request.put_options.content_type {
                    return Err(build_refusal(
                        "`Content-Type` differs from the URL's `type`",
                    ));
                }
                if length.is_some() && length != body.length() {
                    return Err(build_refusal(
                        "`Content-Length` differs from the URL's `length`",
                    ));
                }
                let info = bucket.put(key, body, request.put_options).await?;
                let mut response = Response::default();
                let etag = HeaderValue::try_from(info.etag).ok();
                response.headers_mut().extend(etag.map(|etag| (ETAG, etag)));
                Ok(response)
            }
        }
    }
}
