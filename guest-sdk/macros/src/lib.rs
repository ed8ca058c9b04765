//! The macros of `sillo-guest`. Use them through that crate.

mod annotations;
mod migrations;
mod model;
mod rules;

use proc_macro::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Ident, ItemFn, ReturnType, Signature, parse::Nothing, spanned::Spanned};

/// Exports the `App` that the annotated `fn() -> App` returns.
///
/// The function runs in every instance, and must build the same app each time.
///
/// ```
/// use sillo_guest::prelude::*;
///
/// #[sillo_guest::app]
/// fn app() -> App {
///     App::new().get("/", async || "Hello")
/// }
/// ```
#[proc_macro_attribute]
pub fn app(args: TokenStream, item: TokenStream) -> TokenStream {
    export("App", args, item)
}

/// Exports the annotated `fn() -> HookComponent` as a component for `--hook`.
///
/// ```
/// use sillo_guest::prelude::*;
///
/// #[sillo_guest::hook]
/// fn hooks() -> HookComponent {
///     HookComponent::new().on_startup(|| info!("starting"))
/// }
/// ```
#[proc_macro_attribute]
pub fn hook(args: TokenStream, item: TokenStream) -> TokenStream {
    export("HookComponent", args, item)
}

/// Exports the annotated `fn() -> MiddlewareComponent` as a component for `--middleware`.
///
/// ```
/// use sillo_guest::prelude::*;
///
/// #[sillo_guest::middleware]
/// fn layers() -> MiddlewareComponent {
///     MiddlewareComponent::new().middleware(RequestId::new())
/// }
/// ```
#[proc_macro_attribute]
pub fn middleware(args: TokenStream, item: TokenStream) -> TokenStream {
    export("MiddlewareComponent", args, item)
}

/// Implements `Model` for a struct or enum, so that extractors accept it.
///
/// The macro derives `Serialize`, `Deserialize` and `JsonSchema`, so serde's attributes apply. A
/// field's `#[garde(...)]` rules are both enforced and documented in the OpenAPI schema.
///
/// ```
/// use sillo_guest::prelude::*;
///
/// #[model]
/// struct NewNote {
///     #[garde(length(min = 1, max = 80))]
///     title: String,
///     #[serde(default)]
///     tags: Vec<String>,
/// }
///
/// async fn create_note(Json(note): Json<NewNote>) -> Created<String> {
///     Created(note.title)
/// }
/// ```
#[proc_macro_attribute]
pub fn model(args: TokenStream, item: TokenStream) -> TokenStream {
    syn::parse_macro_input!(args as Nothing);
    let expanded = model::expand(&syn::parse_macro_input!(item));
    expanded
        .unwrap_or_else(syn::Error::into_compile_error)
        .into()
}

/// Embeds the numbered SQL files of a directory, for `App::migrations`. The path is relative to the
/// crate's `Cargo.toml`.
///
/// A file is named as in `0001_users.sql`, or `0001_users.sqlite.sql` and `0001_users.postgres.sql`
/// if the dialects differ. The crate's `build.rs` must print `cargo::rerun-if-changed=DIRECTORY`,
/// so that cargo rebuilds when a file is added.
#[proc_macro]
pub fn migrations(input: TokenStream) -> TokenStream {
    let directory = syn::parse_macro_input!(input as syn::LitStr);
    migrations::expand(&directory.value())
        .unwrap_or_else(|message| syn::Error::new(directory.span(), message).into_compile_error())
        .into()
}

/// Exports the component that the function `item` builds. `builder` names its return type.
fn export(builder: &str, args: TokenStream, item: TokenStream) -> TokenStream {
    syn::parse_macro_input!(args as Nothing);
    let function = syn::parse_macro_input!(item as ItemFn);
    let signature = &function.sig;
    let name = &signature.ident;
    if let ReturnType::Default = signature.output {
        let message =
            format!("expected `fn {name}() -> {builder}`, but the function has no return type");
        return make_compile_error(signature, &message);
    }
    if signature.asyncness.is_some() || !signature.inputs.is_empty() {
        let message = format!(
            "expected `fn {name}() -> {builder}`, without `async` or parameters; use a startup hook for async work or to access state"
        );
        return make_compile_error(signature, &message);
    }
    let builder = Ident::new(builder, signature.output.span());
    let build = quote_spanned! {signature.output.span()=>
        let component: ::sillo_guest::#builder = #name();
    };
    quote! {
        #function

        const _: () = {
            struct SilloComponent;

            impl ::sillo_guest::__private::Component for SilloComponent {
                fn build() -> ::sillo_guest::__private::Manifest {
                    #build
                    component.into()
                }
            }

            // A native build exports nothing, so without this use the app would be dead code.
            let _ = <SilloComponent as ::sillo_guest::__private::Component>::build;

            #[cfg(target_arch = "wasm32")]
            ::sillo_guest::__private::export!(SilloComponent);
        };
    }
    .into()
}

fn make_compile_error(signature: &Signature, message: &str) -> TokenStream {
    let error = syn::Error::new_spanned(signature, message);
    error.into_compile_error().into()
}
