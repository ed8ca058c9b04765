//! Presigns URLs with AWS Signature Version 4. object_store's signer refuses `Content-Length`,
//! without which nothing limits the size of an upload.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime},
};

use hmac::{Hmac, KeyInit, Mac};
use object_store::aws::AwsCredential;
use percent_encoding::utf8_percent_encode;
use sha2::{Digest, Sha256};
use url::Url;

use crate::capabilities::buckets::{
    ESCAPED_BYTES, Permission, response::format_content_disposition,
};

const ALGORITHM: &str = "AWS4-HMAC-SHA256";

/// Returns `object_url` with its query replaced by one that grants `permission` for `lifetime`.
pub(super) fn presign_url(
    mut object_url: Url,
    permission: Permission,
    lifetime: Duration,
    credential: &AwsCredential,
    region: &str,
) -> String {
    let mut headers = BTreeMap::from([("host", object_url.authority().to_owned())]);
    let mut query = BTreeMap::<&str, String>::new();
    let method = match permission {
        Permission::Get { file_name } => {
            let disposition = file_name.as_deref().map(format_content_disposition);
            query.extend(disposition.map(|value| ("response-content-disposition", value)));
            "GET"
        }
        Permission::Put {
            content_type,
            length,
        } => {
            headers.extend(content_type.map(|value| ("content-type", collapse_spaces(&value))));
            headers.extend(length.map(|length| ("content-length", length.to_string())));
            "PUT"
        }
    };
    let time = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let time = time.replace(['-', ':'], "");
    let scope_parts = [&time[..8], region, "s3", "aws4_request"];
    let scope = scope_parts.join("/");
    let header_names = Vec::from_iter(headers.keys().copied()).join(";");
    query.extend([
        ("X-Amz-Algorithm", ALGORITHM.to_owned()),
        ("X-Amz-Credential", format!("{}/{scope}", credential.key_id)),
        ("X-Amz-Date", time.clone()),
        ("X-Amz-Expires", lifetime.as_secs().to_string()),
        ("X-Amz-SignedHeaders", header_names.clone()),
    ]);
    query.extend((credential.token.clone()).map(|token| ("X-Amz-Security-Token", token)));
    let pairs = (query.iter())
        .map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, ESCAPED_BYTES)));
    let query = Vec::from_iter(pairs).join("&");
    let header_lines = (headers.iter()).map(|(name, value)| format!("{name}:{value}\n"));
    let canonical_request = format!(
        "{method}\n{}\n{query}\n{}\n{header_names}\nUNSIGNED-PAYLOAD",
        object_url.path(),
        Vec::from_iter(header_lines).concat()
    );
    let digest = hex::encode(Sha256::digest(canonical_request.as_bytes()));
    let mut signing_key = format!("AWS4{}", credential.secret_key).into_bytes();
    for part in scope_parts {
        signing_key = compute_hmac(&signing_key, part);
    }
    let message = format!("{ALGORITHM}\n{time}\n{scope}\n{digest}");
    let signature = hex::encode(compute_hmac(&signing_key, &message));
    object_url.set_query(None);
    format!("{object_url}?{query}&X-Amz-Signature={signature}")
}

fn collapse_spaces(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}

fn compute_hmac(key: &[u8], message: &str) -> Vec<u8> {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.chain_update(message).finalize().into_bytes().to_vec()
}
