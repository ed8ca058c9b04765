//! Builds the tree of submitted values, using the model's schema.

use std::{borrow::Cow, cell::Cell, collections::BTreeMap};

use serde_json::Value;

use super::{
    Field, FieldValue, MAX_FIELD_COUNT, Source,
    node::{Node, TextType, UNTYPED},
    root::strip_parent,
    scalar,
};
use crate::{
    auth::CSRF_FIELD,
    model::{
        annotations::IS_CUSTOM,
        dates::normalize_date,
        schema::{Definitions, ObjectSchema, Property, SchemaType, has_type, list_items},
    },
};

/// Maximum nesting of objects and lists in a field's name.
const MAX_DEPTH: usize = 32;

/// A field, relative to the value that is being built.
#[derive(Clone, Copy)]
pub(super) struct Entry<'a> {
    /// The unresolved suffix of the field's name. At the root it is the full name. Below, it starts
    /// with `.` or `[`, or is empty if the field is the value itself.
    pub path: &'a str,
    pub value: &'a FieldValue<'a>,
}

impl Entry<'_> {
    /// Returns whether the field is the value itself, rather than a member of it, and is not blank.
    fn is_filled_value(&self) -> bool {
        self.path.is_empty() && !self.value.is_blank()
    }
}

pub(super) struct Builder<'a> {
    pub definitions: Definitions<'a>,
    pub source: Source,
    /// Number of values found so far within fields, as JSON or as comma-separated lists.
    pub inner_value_count: Cell<usize>,
}

impl<'a> Builder<'a> {
    pub fn build_root(&self, schema: &'a Value, fields: &'a [Field<'a>]) -> Node<'a> {
        let entries = fields.iter().map(|field| Entry {
            path: &field.name,
            value: &field.value,
        });
        self.build_object(schema, &Vec::from_iter(entries), 0)
    }

    fn build_object(&self, schema: &'a Value, entries: &[Entry<'a>], depth: usize) -> Node<'a> {
        let select = |variants: &[ObjectSchema<'a>]| match entries {
            // An omitted enum has no variant. A recursive one would otherwise expand exponentially.
            [] if depth > 0 => None,
            _ => self.select_variant(variants, entries, depth),
        };
        let object = self.definitions.flatten(schema, &select);
        let mut members: Vec<(Cow<'a, str>, Node<'a>)> = Vec::new();
        for (name, entries) in self.group_by_member(&object, entries, depth) {
            let node = match object.selected_properties().find(|p| p.name == name) {
                Some(property) => {
                    self.build_value(property.schema, &entries, property.is_required, depth + 1)
                }
                None => self.build_undeclared(&object, name, &entries, depth + 1),
            };
            members.extend(node.map(|node| (name.into(), node)));
        }
        for property in object.selected_properties() {
            if members.iter().all(|(name, _)| name != property.name) {
                let node = self.build_absent(property, depth + 1);
                members.extend(node.map(|node| (property.name.into(), node)));
            }
        }
        Node::Object(members)
    }

    /// Groups `entries` by the member of `object` that they belong to, with aliases resolved.
    pub fn group_by_member(
        &self,
        object: &ObjectSchema<'a>,
        entries: &[Entry<'a>],
        depth: usize,
    ) -> Vec<(&'a str, Vec<Entry<'a>>)> {
        let (mut groups, mut indexes) = (Vec::new(), BTreeMap::new());
        for entry in entries {
            let (name, path) = match depth {
                0 => self.split_root_name(object, entry.path),
                _ => split_segment(entry.path),
            };
            let mut properties = object.selected_properties();
            let property = properties.find(|p| p.names().any(|known| known == name));
            let name = property.map_or(name, |property| property.name);
            let index = *indexes.entry(name).or_insert_with(|| {
                groups.push((name, Vec::new()));
                groups.len() - 1
            });
            groups[index].1.push(Entry { path, ..*entry });
        }
        groups
    }

    /// Splits `name` only if it starts with a struct, map or list: other names can contain `.` too.
    fn split_root_name(&self, object: &ObjectSchema<'a>, name: &'a str) -> (&'a str, &'a str) {
        let Some(index) = name.find(['.', '[']) else {
            return (name, "");
        };
        if (object.properties.iter().flat_map(Property::names)).any(|known| known == name) {
            return (name, "");
        }
        for property in &object.properties {
            if let Some(path) = (property.names()).find_map(|parent| strip_parent(name, parent))
                && (self.definitions).has_alternative(property.schema, SchemaType::is_container)
            {
                return name.split_at(name.len() - path.len());
            }
        }
        let is_object = |schema_type| schema_type == SchemaType::Object;
        match object.additional {
            Some(values) if self.definitions.has_alternative(values, is_object) => {
                name.split_at(index)
            }
            _ => (name, ""),
        }
    }

    /// Builds a member that is not a selected property of `object`, or returns `None` to drop it.
    fn build_undeclared(
        &self,
        object: &ObjectSchema<'a>,
        name: &str,
        entries: &[Entry<'a>],
        depth: usize,
    ) -> Option<Node<'a>> {
        // A form submits the controls of every variant, and the token that `Sessions` has checked.
        let is_of_other_variant = object.properties.iter().any(|p| p.name == name);
        let is_body = matches!(self.source, Source::UrlEncodedBody | Source::MultipartBody);
        let is_csrf_token = object.is_closed && is_body && name == CSRF_FIELD;
        if is_csrf_token || (is_of_other_variant && is_blank(entries)) {
            return None;
        }
        match object.additional {
            Some(values) => self.build_value(values, entries, false, depth),
            None if object.is_closed => Some(build_untyped(entries)),
            // A hand-written `Deserialize` can read names that its schema lacks.
            None => (entries.iter().all(|entry| entry.value.as_text().is_some()))
                .then(|| build_untyped(entries)),
        }
    }

    /// Builds the value of a property that has no field, or returns `None` to leave it to serde.
    fn build_absent(&self, property: &Property<'a>, depth: usize) -> Option<Node<'a>> {
        let schema = property.schema;
        if property.has_default() || depth > MAX_DEPTH {
            return None;
        }
        // With `deserialize_with`, serde requires even an `Option` to be present.
        if schema[IS_CUSTOM] == true && !property.is_required {
            return Some(match self.definitions.is_nullable(schema) {
                true => Node::Literal(Value::Null),
                false => Node::Text("".into(), TextType::Declared(&UNTYPED)),
            });
        }
        let is_other_than_object = |schema_type| schema_type != SchemaType::Object;
        if property.is_required
            && !self.definitions.is_nullable(schema)
            && !(self.definitions).has_alternative(schema, is_other_than_object)
        {
            return Some(self.build_object(schema, &[], depth));
        }
        (self.definitions.get_implied_value(property)).map(Node::from_json)
    }

    /// Returns `None` if `entries` are blank, and the type of `schema` has no blank value.
    fn build_value(
        &self,
        schema: &'a Value,
        entries: &[Entry<'a>],
        is_required: bool,
        depth: usize,
    ) -> Option<Node<'a>> {
        if depth > MAX_DEPTH {
            let reason = format!("nested deeper than the limit of {MAX_DEPTH} levels");
            return Some(Node::Invalid(reason));
        }
        let alternatives = self.definitions.list_alternatives(schema);
        let alternative = if !is_blank(entries) {
            self.select_alternative(&alternatives, entries)
        } else if self.definitions.is_nullable(schema) {
            return Some(Node::Literal(Value::Null));
        } else {
            let is_nested = entries.iter().all(|entry| !entry.path.is_empty());
            let accepts_blank = |alternative: &&Value| match SchemaType::from_schema(alternative) {
                SchemaType::Object => is_required && is_nested,
                SchemaType::Array => true,
                _ => accepts_empty_string(alternative),
            };
            alternatives.into_iter().find(accepts_blank)?
        };
        Some(match (SchemaType::from_schema(alternative), entries) {
            (SchemaType::Null, _) => Node::Literal(Value::Null),
            (SchemaType::Any, _) => build_untyped(entries),
            (SchemaType::Array, _) => self.build_list(alternative, entries, depth),
            (SchemaType::Object, [Entry { path: "", value }]) => self.build_json(value),
            (SchemaType::Object, _) if entries.iter().any(Entry::is_filled_value) => {
                Node::Invalid("expected either one JSON value or nested fields".into())
            }
            (SchemaType::Object, _) => self.build_object(schema, entries, depth),
            (SchemaType::File, [Entry { path: "", value }]) => self.build_file(value),
            (_, [Entry { path: "", value }]) => build_scalar(alternative, value),
            (_, [Entry { path, .. }]) => {
                Node::Invalid(format!("expected a value, found the member `{path:.40}`"))
            }
            (SchemaType::Boolean, _) => build_checkbox(entries),
            _ => Node::from_repeated_count(entries.len()),
        })
    }

    fn build_list(&self, schema: &'a Value, entries: &[Entry<'a>], depth: usize) -> Node<'a> {
        if let [Entry { path: "", value }] = entries {
            if self.definitions.has_item(schema, SchemaType::is_container)
                && value.as_text().is_some_and(|text| text.starts_with('['))
            {
                return self.build_json(value);
            }
            if value.is_file() && schema["items"]["format"] == "uint8" {
                return Node::Invalid("found a file, which only `UploadedFile` can hold".into());
            }
        }
        // `<input type="email" multiple>` submits one comma-separated value, as a header does.
        let is_comma_separated = schema["items"]["format"] == "email"
            || (self.source == Source::Header
                && !self.definitions.has_item(schema, SchemaType::is_container));
        let groups = match group_by_item(entries) {
            Ok(groups) => groups,
            Err(reason) => return Node::Invalid(reason),
        };
        let get_item_schema = |index: usize| {
            (list_items(&schema["prefixItems"]).get(index)).unwrap_or(&schema["items"])
        };
        let mut items = Vec::new();
        for group in groups {
            let list = match group[..] {
                [Entry { path: "", value }] if is_comma_separated => value.as_text(),
                _ => None,
            };
            match list {
                Some(list) => {
                    if let Err(reason) = self.add_inner_values(scalar::split_list(list).count()) {
                        return Node::Invalid(reason);
                    }
                    for text in scalar::split_list(list) {
                        items.push(self.build_list_item(get_item_schema(items.len()), text));
                    }
                }
                None => {
                    let item_schema = get_item_schema(items.len());
                    items.extend(self.build_value(item_schema, &group, false, depth + 1));
                }
            }
        }
        Node::List(items)
    }

    /// Builds one item of a comma-separated list.
    fn build_list_item(&self, schema: &'a Value, text: &'a str) -> Node<'a> {
        let value = &FieldValue::Text(text.into());
        let alternatives = self.definitions.list_alternatives(schema);
        let alternative = self.select_alternative(&alternatives, &[Entry { path: "", value }]);
        build_text(alternative, text)
    }

    fn build_json(&self, value: &FieldValue<'_>) -> Node<'a> {
        let json = value.as_text().unwrap_or_default();
        // One of these bytes precedes each item and member, so their count is an upper bound.
        let delimiters = json.bytes().filter(|byte| b",[{".contains(byte));
        if let Err(reason) = self.add_inner_values(delimiters.count()) {
            return Node::Invalid(reason);
        }
        match serde_json::from_str(json) {
            Ok(json) => Node::from_json(json),
            Err(error) => Node::Invalid(format!("expected JSON or nested fields: {error}")),
        }
    }

    /// Adds `count` to `inner_value_count`, and fails if the sum exceeds `MAX_FIELD_COUNT`.
    fn add_inner_values(&self, count: usize) -> Result<(), String> {
        self.inner_value_count.update(|total| total + count);
        match self.inner_value_count.get() {
            ..=MAX_FIELD_COUNT => Ok(()),
            _ => Err(format!(
                "more than the limit of {MAX_FIELD_COUNT} values in JSON and comma-separated fields"
            )),
        }
    }

    /// Builds the fields of an `UploadedFile`.
    fn build_file(&self, value: &'a FieldValue<'a>) -> Node<'a> {
        let (file_name, content_type, bytes) = match value {
            FieldValue::File(file) => {
                let content_type = file.content_type.as_deref();
                (&*file.file_name, content_type, &*file.bytes)
            }
            FieldValue::Text(text) if self.source == Source::MultipartBody => {
                ("", None, text.as_bytes())
            }
            _ => return Node::Invalid("expected a file; send it as multipart/form-data".into()),
        };
        Node::Object(vec![
            ("file_name".into(), Node::Literal(file_name.into())),
            ("content_type".into(), Node::Literal(content_type.into())),
            ("bytes".into(), Node::Bytes(bytes)),
        ])
    }
}

pub(super) fn is_blank(entries: &[Entry<'_>]) -> bool {
    entries.iter().all(|entry| entry.value.is_blank())
}

/// Returns whether the empty string is a value of the type of `schema`, whatever its rules.
pub(super) fn accepts_empty_string(schema: &Value) -> bool {
    match SchemaType::from_schema(schema) {
        SchemaType::Any => true,
        SchemaType::String if schema["enum"].is_array() => {
            list_items(&schema["enum"]).iter().any(|value| value == "")
        }
        SchemaType::String if schema["const"].is_string() => schema["const"] == "",
        SchemaType::String => {
            let is_char = schema["minLength"] == 1 && schema["maxLength"] == 1;
            // These two formats come from rules on a `String`; the others from types.
            let is_text = matches!(schema["format"].as_str(), None | Some("email" | "uri"));
            is_text && !is_char && !has_type(schema, "number")
        }
        _ => false,
    }
}

/// Splits `[a].b` or `.a.b` into `a` and `.b`.
fn split_segment(path: &str) -> (&str, &str) {
    match path.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']').unwrap_or((bracketed, "")),
        None => {
            let dotted = path.strip_prefix('.').unwrap_or(path);
            dotted.split_at(dotted.find(['.', '[']).unwrap_or(dotted.len()))
        }
    }
}

/// Groups the entries of a list by item: indexed items in index order, then the others.
fn group_by_item<'a>(entries: &[Entry<'a>]) -> Result<Vec<Vec<Entry<'a>>>, String> {
    let (mut indexed, mut appended) = (BTreeMap::<u64, Vec<_>>::new(), Vec::new());
    for entry in entries {
        let (segment, path) = split_segment(entry.path);
        let item_entry = Entry { path, ..*entry };
        match segment.parse() {
            Ok(index) => indexed.entry(index).or_default().push(item_entry),
            Err(_) if segment.is_empty() && path.is_empty() => appended.push(vec![item_entry]),
            Err(_) => return Err(format!("expected a list index, found `{:.40}`", entry.path)),
        }
    }
    Ok(indexed.into_values().chain(appended).collect())
}

fn build_scalar<'a>(schema: &'a Value, value: &'a FieldValue<'a>) -> Node<'a> {
    match value.as_text() {
        Some(text) => build_text(schema, text),
        None => Node::from_field_value(value, TextType::Declared(schema)),
    }
}

fn build_text<'a>(schema: &'a Value, text: &'a str) -> Node<'a> {
    let text_type = TextType::Declared(schema);
    normalize_date(text, schema).map_or_else(Node::Invalid, |text| Node::Text(text, text_type))
}

/// Builds a checkbox that follows a hidden input of the same name, which submits its `false`.
fn build_checkbox<'a>(entries: &[Entry<'a>]) -> Node<'a> {
    let mut filled = entries.iter().filter(|entry| !entry.value.is_blank());
    let is_checked = filled.try_fold(false, |is_checked, entry| {
        scalar::parse_bool(entry.value.as_text().unwrap_or_default()).map(|b| b || is_checked)
    });
    is_checked.map_or_else(Node::Invalid, |value| Node::Literal(value.into()))
}

fn build_untyped<'a>(entries: &[Entry<'a>]) -> Node<'a> {
    let build =
        |entry: &Entry<'a>| Node::from_field_value(entry.value, TextType::Declared(&UNTYPED));
    match entries {
        [entry] => build(entry),
        _ => Node::List(entries.iter().map(build).collect()),
    }
}
