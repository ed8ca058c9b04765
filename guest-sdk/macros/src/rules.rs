//! Translates a field's `#[garde(...)]` rules to code that validates `value`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{
    Attribute, Error, Expr, Field, Ident, Member, Meta, MetaList, Result, Token,
    meta::ParseNestedMeta, parenthesized, parse_quote, punctuated::Punctuated, spanned::Spanned,
};

const UNKNOWN_RULE_MESSAGE: &str = "unknown rule; the rules are length, range, pattern, contains, prefix, suffix, ascii, alphanumeric, email, url, ip, ipv4, ipv6, required, matches, custom, inner and skip";

/// The fields of a struct or variant, each with its binding in the match arm.
type Siblings<'a> = [(&'a Member, &'a Ident)];

/// Returns the statements that validate `field`. `is_input` is false if serde does not read it.
pub fn expand_field_rules(
    field: &Field,
    is_input: bool,
    siblings: &Siblings<'_>,
) -> Result<TokenStream> {
    let (mut checks, mut validates_nested) = (TokenStream::new(), is_input);
    for attr in field
        .attrs
        .iter()
        .filter(|attr| attr.path().is_ident("garde"))
    {
        attr.parse_nested_meta(|rule| {
            match rule.path.is_ident("skip") {
                true => validates_nested = false,
                false => checks.extend(expand_rule(&rule, siblings)?),
            }
            Ok(())
        })?;
    }
    for attr in field.attrs.iter().filter(|attr| is_unenforced_rule(attr)) {
        let message = "schemars would document this rule, but nothing would enforce it; write `#[garde(...)]`";
        checks.extend(Error::new_spanned(attr, message).into_compile_error());
    }
    if validates_nested {
        checks.extend(
            quote_spanned!(field.ty.span()=> ::sillo_guest::Model::check(value, at, mistakes);),
        );
    }
    Ok(checks)
}

/// Fails if `attrs`, which belong to a type or variant, contain a rule. It would not be enforced.
pub fn reject_non_field_rules(attrs: &[Attribute]) -> Result<()> {
    let is_rule = |attr: &&Attribute| attr.path().is_ident("garde") || is_unenforced_rule(attr);
    let message = "rules are only supported on fields; to validate several fields together, use `custom` on a field that contains them";
    attrs
        .iter()
        .find(is_rule)
        .map_or(Ok(()), |rule| Err(Error::new_spanned(rule, message)))
}

/// Adds a schema `pattern` to `field` for each rule that schemars does not read.
pub fn add_schema_patterns(field: &mut Field) {
    let lists = field
        .attrs
        .iter()
        .filter_map(|attr| find_list("garde", attr));
    let mut rules: Vec<_> = lists.flat_map(parse_items).collect();
    while let Some(rule) = rules.pop() {
        let name = rule.path().get_ident().map(Ident::to_string);
        let pattern = match (name.as_deref(), &rule) {
            (Some("inner"), Meta::List(list)) => {
                rules.extend(parse_items(list));
                continue;
            }
            (Some("prefix"), Meta::List(MetaList { tokens, .. })) => quote!("^", #tokens, ""),
            (Some("suffix"), Meta::List(MetaList { tokens, .. })) => quote!("", #tokens, "$"),
            (Some("ascii"), _) => quote!(r"^[\x00-\x7f]*", "", "$"),
            // Some schema consumers lack `\p{L}`, so the pattern excludes only ASCII characters.
            (Some("alphanumeric"), _) => quote!(r"^[^\x00-/:-@\[-`{-\x7f]*", "", "$"),
            _ => continue,
        };
        let transform = quote!(::sillo_guest::__private::make_pattern_transform(#pattern));
        field
            .attrs
            .push(parse_quote!(#[schemars(transform = #transform)]));
    }
}

/// Returns whether `attr` has a rule that would appear in the schema without being enforced.
fn is_unenforced_rule(attr: &Attribute) -> bool {
    const RULES: [&str; 12] = [
        "length", "range", "pattern", "regex", "contains", "required", "inner", "email", "url",
        "ip", "ipv4", "ipv6",
    ];
    let is_rule = |item: &Meta| RULES.iter().any(|rule| item.path().is_ident(rule));
    let is_conditional = |list| {
        parse_items(list)
            .iter()
            .any(|item| item.path().is_ident("garde"))
    };
    attr.path().is_ident("validate")
        || find_list("cfg_attr", attr).is_some_and(is_conditional)
        || find_list("schemars", attr).is_some_and(|list| parse_items(list).iter().any(is_rule))
}

/// Returns whether `attrs` include `#[list(item)]`, with or without a value for `item`.
pub fn has_item(attrs: &[Attribute], list: &str, item: &str) -> bool {
    let lists = attrs.iter().filter_map(|attr| find_list(list, attr));
    lists
        .flat_map(parse_items)
        .any(|meta| meta.path().is_ident(item))
}

fn find_list<'a>(name: &str, attr: &'a Attribute) -> Option<&'a MetaList> {
    attr.meta
        .require_list()
        .ok()
        .filter(|list| list.path.is_ident(name))
}

/// Parses the items of `list`. A malformed list yields none; the macro that owns it reports it.
fn parse_items(list: &MetaList) -> Punctuated<Meta, Token![,]> {
    list.parse_args_with(Punctuated::parse_terminated)
        .unwrap_or_default()
}

/// Returns the statement that applies `rule` to `value` and records a violation in `mistakes`.
fn expand_rule(rule: &ParseNestedMeta<'_>, siblings: &Siblings<'_>) -> Result<TokenStream> {
    let name = rule.path.require_ident()?;
    let rules = quote!(::sillo_guest::garde::rules);
    let result = match name.to_string().as_str() {
        // Nested models are always checked.
        "dive" => return Ok(TokenStream::new()),
        "inner" => {
            let mut checks = TokenStream::new();
            rule.parse_nested_meta(|rule| {
                expand_rule(&rule, siblings).map(|check| checks.extend(check))
            })?;
            return Ok(
                quote!(::sillo_guest::__private::Elements::for_each_element(value, at, &mut |value, at| { #checks });),
            );
        }
        "length" => {
            let (min, max) = parse_bounds(rule)?;
            let (min, max) = (min.unwrap_or(quote!(0)), max.unwrap_or(quote!(usize::MAX)));
            quote!(::sillo_guest::__private::Length::check_length(value, (#min, #max)))
        }
        "range" => {
            let (min, max) = parse_bounds(rule)?;
            let [min, max] =
                [min, max].map(|bound| bound.map_or(quote!(None), |bound| quote!(Some(#bound))));
            quote!(#rules::range::apply(value, (#min, #max)))
        }
        "pattern" => {
            let pattern = parse_argument(rule)?;
            quote!({
                static PATTERN: ::std::sync::LazyLock<#rules::pattern::regex::Regex> = ::std::sync::LazyLock::new(|| {
                    #rules::pattern::regex::Regex::new(#pattern).expect("`pattern` must be a valid regular expression")
                });
                #rules::pattern::apply(value, (&*PATTERN,))
            })
        }
        "contains" | "prefix" | "suffix" => {
            let text = parse_argument(rule)?;
            quote!(#rules::#name::apply(value, (#text,)))
        }
        "ascii" | "alphanumeric" | "email" | "url" | "required" => {
            quote!(#rules::#name::apply(value, ()))
        }
        "ip" => quote!(#rules::ip::apply(value, (#rules::ip::IpKind::Any,))),
        "ipv4" => quote!(#rules::ip::apply(value, (#rules::ip::IpKind::V4,))),
        "ipv6" => quote!(#rules::ip::apply(value, (#rules::ip::IpKind::V6,))),
        "matches" => {
            let other = parse_argument(rule)?;
            let other_name = quote!(#other).to_string();
            let sibling = siblings
                .iter()
                .find(|(member, _)| quote!(#member).to_string() == other_name);
            let (_, binding) = sibling
                .ok_or_else(|| rule.error(format_args!("no field is named `{other_name}`")))?;
            quote!(#rules::matches::apply(value, (#other_name, #binding)))
        }
        "custom" => {
            let function = parse_argument(rule)?;
            quote!((#function)(value, &()))
        }
        _ => return Err(rule.error(UNKNOWN_RULE_MESSAGE)),
    };
    Ok(quote!(if let Err(violation) = #result { mistakes.add(at, &violation); }))
}

fn parse_argument(rule: &ParseNestedMeta<'_>) -> Result<Expr> {
    let content;
    parenthesized!(content in rule.input);
    content.parse()
}

fn parse_bounds(rule: &ParseNestedMeta<'_>) -> Result<(Option<TokenStream>, Option<TokenStream>)> {
    let (mut min, mut max) = (None, None);
    rule.parse_nested_meta(|bound| {
        let value = || {
            bound
                .value()?
                .parse::<Expr>()
                .map(|value| Some(quote!(#value)))
        };
        match bound.path.require_ident()?.to_string().as_str() {
            "min" => min = value()?,
            "max" => max = value()?,
            "equal" => {
                min = value()?;
                max.clone_from(&min);
            }
            "chars" => {}
            _ => {
                return Err(
                    bound.error("expected `min`, `max` or `equal`; text is measured in characters")
                );
            }
        }
        Ok(())
    })?;
    Ok((min, max))
}
