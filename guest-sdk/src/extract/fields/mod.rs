//! Reads named text fields into a model. Queries, forms and headers share these rules.
//!
//! The first pass lets the model's `Deserialize` request the type of each field, which is enough
//! for a plain struct with every field filled in. serde does not request types in flattened
//! structs and tagged or untagged enums, and never reports which fields are absent. Such input
//! gets a second pass, which takes the types from the model's schema.

mod builder;
mod deserializer;
mod node;
mod root;
mod scalar;
mod variants;

use std::{borrow::Cow, cell::Cell};

use percent_encoding::percent_decode;
use schemars::SchemaGenerator;
use serde::de::DeserializeOwned;

use self::{
    builder::Builder,
    deserializer::FieldError,
    node::{TextType, UNTYPED},
    root::Root,
};
use super::{
    UploadedFile,
    typed::{check_rules, make_input_error},
};
use crate::{
    Error, Mistakes, Model, Result,
    model::schema::{GenerateSchema, InputSchema},
};

/// Maximum number of fields. A field takes about 100 bytes of memory, and 2 bytes of input.
const MAX_FIELD_COUNT: usize = 100_000;

/// The part of the request that fields come from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    Query,
    Header,
    UrlEncodedBody,
    MultipartBody,
}

impl Source {
    /// Returns the first segment of an error's location.
    fn location(self) -> &'static str {
        match self {
            Self::Query => "query",
            Self::Header => "header",
            Self::UrlEncodedBody | Self::MultipartBody => "body",
        }
    }
}

pub(super) struct Field<'a> {
    pub name: Cow<'a, str>,
    pub value: FieldValue<'a>,
}

pub(super) enum FieldValue<'a> {
    Text(Cow<'a, str>),
    File(Box<UploadedFile>),
    /// The value percent-decodes to invalid UTF-8, which is an error only if the model reads it.
    InvalidUtf8,
}

impl FieldValue<'_> {
    fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::File(file) => str::from_utf8(&file.bytes).ok(),
            Self::InvalidUtf8 => None,
        }
    }

    fn is_blank(&self) -> bool {
        matches!(self, Self::Text(text) if text.is_empty())
    }

    fn is_file(&self) -> bool {
        matches!(self, Self::File(_))
    }
}

/// Appends `field` to `fields`, or fails if that would exceed `MAX_FIELD_COUNT`.
pub(super) fn push_field<'a>(
    source: Source,
    fields: &mut Vec<Field<'a>>,
    field: Field<'a>,
) -> Result {
    if fields.len() == MAX_FIELD_COUNT {
        let message = format_args!("more than the limit of {MAX_FIELD_COUNT} fields");
        return Err(Mistakes::make_single_error(&source.location(), &message));
    }
    fields.push(field);
    Ok(())
}

/// Parses `application/x-www-form-urlencoded`. Unlike `form_urlencoded::parse`, it does not replace
/// invalid UTF-8 in a value, which would lose the text without an error.
pub(super) fn parse_url_encoded(source: Source, input: &[u8]) -> Result<Vec<Field<'_>>> {
    let mut fields = Vec::new();
    for pair in input.split(|byte| *byte == b'&').filter(|p| !p.is_empty()) {
        let mut halves = pair.splitn(2, |byte| *byte == b'=');
        let (name, value) = (halves.next().unwrap_or(&[]), halves.next().unwrap_or(&[]));
        let field = Field {
            name: decode_component(name).unwrap_or_else(|| String::from_utf8_lossy(name)),
            value: decode_component(value).map_or(FieldValue::InvalidUtf8, FieldValue::Text),
        };
        push_field(source, &mut fields, field)?;
    }
    Ok(fields)
}

fn decode_component(encoded: &[u8]) -> Option<Cow<'_, str>> {
    if !encoded.contains(&b'+') {
        return percent_decode(encoded).decode_utf8().ok();
    }
    let replace_plus = |byte: &u8| if *byte == b'+' { b' ' } else { *byte };
    let spaced = Vec::from_iter(encoded.iter().map(replace_plus));
    let decoded = match Cow::from(percent_decode(&spaced)) {
        Cow::Owned(decoded) => decoded,
        Cow::Borrowed(_) => spaced,
    };
    String::from_utf8(decoded).ok().map(Cow::Owned)
}

/// Deserializes `fields` as a `T`, and checks its rules.
pub(super) fn read_fields<T: Model + DeserializeOwned>(
    source: Source,
    fields: &[Field<'_>],
) -> Result<T> {
    if !fields.iter().any(|field| field.value.is_file()) {
        let needs_schema = &Cell::new(false);
        let text_type = TextType::Requested {
            needs_schema,
            is_header: source == Source::Header,
        };
        if let Ok(value) = T::deserialize(Root::from_fields(fields, text_type))
            && !needs_schema.get()
            && let Ok(value) = check_rules(source.location(), value)
        {
            return Ok(value);
        }
    }
    let root = build_typed_root(source, fields, SchemaGenerator::subschema_for::<T>);
    let value = T::deserialize(root).map_err(|error| convert_error(source, fields, error))?;
    check_rules(source.location(), value)
}

fn build_typed_root<'a>(
    source: Source,
    fields: &'a [Field<'a>],
    generate: GenerateSchema,
) -> Root<'a> {
    let schema = InputSchema::get_cached(generate);
    let builder = Builder {
        definitions: schema.definitions(),
        source,
        inner_value_count: Cell::new(0),
    };
    Root {
        fields,
        node: builder.build_root(&schema.root, fields),
        text_type: TextType::Declared(&UNTYPED),
    }
}

fn convert_error(source: Source, fields: &[Field<'_>], error: FieldError) -> Error {
    let FieldError { mut path, reason } = error;
    // An error within a flattened struct or an enum has no path, but its message quotes the value.
    let is_quoted = |field: &&Field<'_>| {
        let quoted = (reason.strip_prefix("unknown variant `"))
            .or_else(|| reason.strip_prefix("invalid value: string \""));
        (quoted.zip(field.value.as_text()))
            .and_then(|(quoted, text)| quoted.strip_prefix(text))
            .is_some_and(|rest| rest.starts_with(['`', '"']))
    };
    if path.is_empty()
        && let Some(field) = fields.iter().find(is_quoted)
    {
        path = field.name.to_string();
    }
    make_input_error(source.location(), path, reason)
}
