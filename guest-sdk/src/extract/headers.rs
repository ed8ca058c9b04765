//! Reads request headers into a model.

use std::borrow::Cow;

use schemars::SchemaGenerator;
use serde::de::DeserializeOwned;

use super::{
    encoding::decode_header_text,
    field_names::get_field_names,
    fields::{Field, FieldValue, Source, read_fields},
};
use crate::{
    Error, Headers, Model, Result,
    model::schema::{GenerateSchema, InputSchema, Property},
};

pub(super) fn read_headers<T: Model + DeserializeOwned>(headers: Headers) -> Result<T> {
    let fields = match get_field_names::<T>() {
        Some(names) => collect_named(headers, names),
        None => collect_by_schema(headers, SchemaGenerator::subschema_for::<T>)?,
    };
    read_fields(Source::Header, &fields).map_err(|error| match error.into_validation_errors() {
        Ok(errors) => (errors.with_header_names().into_result()).expect_err("a 422 has an entry"),
        Err(other) => other,
    })
}

/// Collects the headers of a type that is not a plain struct. A map receives every other header.
fn collect_by_schema(headers: Headers, generate: GenerateSchema) -> Result<Vec<Field<'static>>> {
    let schema = InputSchema::get_cached(generate);
    let object = schema.definitions().flatten(&schema.root, &|_| None);
    if object.properties.is_empty() && object.additional.is_none() {
        return Err(Error::internal(
            "the `T` of `Header<T>` must be a struct, a map or an enum with fields",
        ));
    }
    let names = Vec::from_iter(object.properties.iter().flat_map(Property::names));
    let mut fields = collect_named(headers, &names);
    if object.additional.is_some() {
        for (header, value) in headers.to_vec() {
            if !names.iter().any(|name| is_same_header(name, &header)) {
                fields.push(make_field(header.into(), value));
            }
        }
    }
    Ok(fields)
}

/// Collects each header once, even if several of `names` denote it, as a field and its alias can.
fn collect_named(headers: Headers, names: &[&'static str]) -> Vec<Field<'static>> {
    let mut fields = Vec::new();
    for (index, name) in names.iter().copied().enumerate() {
        if !names[..index].iter().any(|seen| is_same_header(seen, name)) {
            let values = headers.get_all(&name.replace('_', "-")).into_iter();
            fields.extend(values.map(|value| make_field(name.into(), value)));
        }
    }
    fields
}

fn is_same_header(left: &str, right: &str) -> bool {
    let normalize = |byte: u8| match byte {
        b'_' => b'-',
        other => other.to_ascii_lowercase(),
    };
    left.bytes().map(normalize).eq(right.bytes().map(normalize))
}

fn make_field(name: Cow<'static, str>, value: Vec<u8>) -> Field<'static> {
    let value = FieldValue::Text(decode_header_text(value).into());
    Field { name, value }
}
