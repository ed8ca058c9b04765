//! Binary data in the control channel's JSON, as Base64.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, de::Error};

pub fn encode(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(bytes)
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    let text = String::deserialize(deserializer)?;
    BASE64_STANDARD.decode(text).map_err(D::Error::custom)
}
