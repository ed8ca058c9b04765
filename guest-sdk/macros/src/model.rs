//! Expands `#[model]` to the derives and to a `Model` implementation that calls garde's rules.
//!
//! garde's own derive is not used. It counts bytes where JSON Schema counts characters, skips a
//! nested value that lacks `dive`, and reports Rust field names rather than serialized names.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use serde_derive_internals::{
    Ctxt, Derive,
    ast::{Container, Data, Field, Style},
    attr::TagType,
};
use syn::{DeriveInput, Error, Member, Result, parse_quote};

use crate::{annotations, rules};

pub fn expand(input: &DeriveInput) -> Result<TokenStream> {
    let context = Ctxt::new();
    let container = Container::from_ast(
        &context,
        input,
        Derive::Deserialize,
        &syn::parse_quote!(__private),
    );
    context.check()?;
    let container = container
        .ok_or_else(|| Error::new(Span::call_site(), "`#[model]` requires a struct or an enum"))?;
    rules::reject_non_field_rules(&input.attrs)?;

    let arms = match &container.data {
        Data::Struct(style, fields) => {
            let is_wrapper = matches!(style, Style::Newtype) || container.attrs.transparent();
            vec![expand_match_arm(quote!(Self), fields, is_wrapper, None)?]
        }
        Data::Enum(variants) => (variants.iter())
            .map(|variant| {
                rules::reject_non_field_rules(&variant.original.attrs)?;
                let (ident, name) = (&variant.ident, variant.attrs.name().deserialize_name());
                let key = match container.attrs.tag() {
                    _ if variant.attrs.untagged() => None,
                    TagType::External => Some(name.to_string()),
                    TagType::Adjacent { content, .. } => Some(content.clone()),
                    TagType::Internal { .. } | TagType::None => None,
                };
                expand_match_arm(
                    quote!(Self::#ident),
                    &variant.fields,
                    matches!(variant.style, Style::Newtype),
                    key,
                )
            })
            .collect::<Result<_>>()?,
    };

    let mut generics = input.generics.clone();
    for parameter in generics.type_params_mut() {
        parameter.bounds.push(parse_quote!(::sillo_guest::Model));
    }
    let (impl_generics, type_generics, where_clause) = generics.split_for_impl();
    let name = &input.ident;
    let mut input = input.clone();
    match &mut input.data {
        syn::Data::Struct(data) => data.fields.iter_mut().for_each(rules::add_schema_patterns),
        syn::Data::Enum(data) => (data.variants.iter_mut())
            .flat_map(|variant| &mut variant.fields)
            .for_each(rules::add_schema_patterns),
        syn::Data::Union(_) => {}
    }
    annotations::annotate(&container, &mut input);
    Ok(quote! {
        #[derive(
            ::sillo_guest::serde::Serialize,
            ::sillo_guest::serde::Deserialize,
            ::sillo_guest::schemars::JsonSchema,
        )]
        #[serde(crate = "::sillo_guest::serde")]
        #[schemars(crate = "::sillo_guest::schemars")]
        #input

        impl #impl_generics ::sillo_guest::Model for #name #type_generics #where_clause {
            fn check(&self, at: &::sillo_guest::Location<'_>, mistakes: &mut ::sillo_guest::Mistakes) {
                match *self { #(#arms)* }
            }
        }
    })
}

/// Returns a match arm that validates the `fields` of a struct or variant. `key` is the JSON key
/// that contains them, if any. The field of a wrapper has the wrapper's own error location.
fn expand_match_arm(
    path: TokenStream,
    fields: &[Field<'_>],
    is_wrapper: bool,
    key: Option<String>,
) -> Result<TokenStream> {
    let members = fields.iter().map(|field| &field.member);
    let bindings: Vec<_> = (0..fields.len())
        .map(|index| format_ident!("field_{index}"))
        .collect();
    let siblings: Vec<_> = fields
        .iter()
        .map(|field| &field.member)
        .zip(&bindings)
        .collect();
    let checks = fields.iter().zip(&bindings).map(|(field, binding)| {
        let name = field.attrs.name().deserialize_name().to_string();
        let segment = match &field.member {
            Member::Named(_) => quote!(child(&#name)),
            Member::Unnamed(index) => quote!(item(#index)),
        };
        let bind_location =
            (!is_wrapper && !field.attrs.flatten()).then(|| quote!(let at = &at.#segment;));
        let checks = rules::expand_field_rules(
            field.original,
            !field.attrs.skip_deserializing(),
            &siblings,
        )?;
        Ok(quote!({ let value = #binding; #bind_location let _ = (value, at); #checks }))
    });
    let checks = checks.collect::<Result<Vec<_>>>()?;
    let bind_location = key.map(|key| quote!(let at = &at.child(&#key);));
    Ok(
        quote!(#path { #(#members: ref #bindings,)* } => { #bind_location let _ = (at, &mistakes); #(#checks)* }),
    )
}
