//! Passes to the schema the serde attributes that schemars does not read.

use quote::quote;
use serde_derive_internals::{
    ast::{Container, Data, Field, Style, Variant},
    attr::TagType,
};
use syn::{Attribute, DeriveInput, parse_quote};

use crate::rules::has_item;

/// Adds a schemars transform to each field and variant of `input` that needs one. `container` is
/// serde's view of `input`.
pub fn annotate(container: &Container<'_>, input: &mut DeriveInput) {
    let annotate_fields = |fields: &[Field<'_>], targets: &mut syn::Fields| {
        for (field, target) in fields.iter().zip(targets) {
            target.attrs.extend(make_field_transform(container, field));
        }
    };
    match (&container.data, &mut input.data) {
        (Data::Struct(_, fields), syn::Data::Struct(data)) => {
            annotate_fields(fields, &mut data.fields);
        }
        (Data::Enum(variants), syn::Data::Enum(data)) => {
            for (variant, target) in variants.iter().zip(&mut data.variants) {
                annotate_fields(&variant.fields, &mut target.fields);
                (target.attrs).extend(make_variant_transform(container, variant));
            }
        }
        _ => {}
    }
}

fn make_field_transform(container: &Container<'_>, field: &Field<'_>) -> Option<Attribute> {
    let attributes = &field.attrs;
    let name = attributes.name().deserialize_name();
    let aliases = Vec::from_iter(attributes.aliases().iter().filter(|alias| *alias != name));
    let has_default = !attributes.default().is_none() || !container.attrs.default().is_none();
    // schemars omits a default that would not be serialized.
    let has_hidden_default = has_default
        && (attributes.skip_serializing() || attributes.skip_serializing_if().is_some());
    let has_attribute = |list, item| has_item(&field.original.attrs, list, item);
    let is_option = has_attribute("garde", "required");
    let has_explicit_schema = has_attribute("schemars", "with")
        || has_attribute("schemars", "schema_with")
        || has_attribute("serde", "with");
    let has_custom_serializer = attributes.serialize_with().is_some();
    let function = (attributes.deserialize_with()).filter(|_| !attributes.skip_deserializing());

    let is_needed = !aliases.is_empty()
        || has_hidden_default
        || is_option
        || has_custom_serializer
        || function.is_some();
    if !is_needed || attributes.flatten() {
        return None;
    }
    let field_type = field.ty;
    let custom_deserializer = match function {
        None => quote!(::core::option::Option::None),
        // The `JsonSchema` impl of a generic type lacks the bounds that the call would need.
        Some(_) if !container.generics.params.is_empty() => {
            quote!(::core::option::Option::Some(|_| {}))
        }
        Some(function) => quote!(::core::option::Option::Some(|probe| {
            let _: ::core::result::Result<#field_type, _> = #function(probe);
        })),
    };
    Some(parse_quote! {
        #[schemars(transform = ::sillo_guest::__private::FieldAttributes {
            aliases: &[#(#aliases),*],
            has_default: #has_default,
            is_option: #is_option,
            has_explicit_schema: #has_explicit_schema,
            has_custom_serializer: #has_custom_serializer,
            custom_deserializer: #custom_deserializer,
        })]
    })
}

fn make_variant_transform(container: &Container<'_>, variant: &Variant<'_>) -> Option<Attribute> {
    let name = variant.attrs.name().deserialize_name();
    let aliases = Vec::from_iter(variant.attrs.aliases().iter().filter(|a| *a != name));
    let property = match container.attrs.tag() {
        _ if aliases.is_empty() || variant.attrs.untagged() => return None,
        TagType::Internal { tag } | TagType::Adjacent { tag, .. } => tag,
        TagType::External if !matches!(variant.style, Style::Unit) => &name.value,
        TagType::External | TagType::None => return None,
    };
    Some(parse_quote! {
        #[schemars(transform = ::sillo_guest::__private::VariantAliases {
            property: #property,
            aliases: &[#(#aliases),*],
        })]
    })
}
