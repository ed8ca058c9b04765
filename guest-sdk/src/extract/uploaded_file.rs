//! The model type of a file in a form.

use std::{borrow::Cow, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{SeqAccess, Visitor, value::SeqAccessDeserializer},
};

use crate::Model;

/// The value of an `<input type="file">`, as a field of a [`Form`](crate::Form). With no file
/// chosen, an `Option` of it is `None` and a `Vec` of it is empty.
///
/// The entire file is in memory. [`Multipart`](crate::Multipart) streams an upload instead.
///
/// ```
/// # use sillo_guest::prelude::*;
/// #[model]
/// struct Profile {
///     avatar: UploadedFile,
/// }
///
/// async fn set_avatar(Form(profile): Form<Profile>) -> String {
///     format!("received {} bytes", profile.avatar.bytes.len())
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UploadedFile {
    /// The name that the client declares, which may be empty. Never use it as a path.
    pub file_name: String,
    /// The media type that the client declares.
    pub content_type: Option<String>,
    /// The content of the file.
    #[serde(deserialize_with = "deserialize_bytes")]
    pub bytes: Vec<u8>,
}

impl Model for UploadedFile {}

impl JsonSchema for UploadedFile {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "UploadedFile".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        if generator.contract().is_deserialize() {
            return json_schema!({
                "type": "string",
                "format": "binary",
                "contentMediaType": "application/octet-stream",
            });
        }
        json_schema!({
            "type": "object",
            "required": ["file_name", "content_type", "bytes"],
            "properties": {
                "file_name": { "type": "string" },
                "content_type": { "type": ["string", "null"] },
                "bytes": generator.subschema_for::<Vec<u8>>(),
            },
        })
    }
}

/// Reads a byte string from a form, or the list of numbers that `Serialize` writes.
fn deserialize_bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    struct BytesVisitor;

    impl<'de> Visitor<'de> for BytesVisitor {
        type Value = Vec<u8>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("bytes")
        }

        fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Vec<u8>, E> {
            Ok(bytes.to_vec())
        }

        fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Vec<u8>, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(items))
        }
    }

    deserializer.deserialize_byte_buf(BytesVisitor)
}
