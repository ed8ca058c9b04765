//! Checks the dependency order of the host's modules, and that only `runtime` names Wasmtime.

use std::{collections::BTreeSet, fs, path::PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

use crate::support::workspace;

/// The names that one source file refers to, outside its comments and string literals.
#[derive(Default)]
struct References {
    /// The first segment of each path from the crate's root.
    root_items: BTreeSet<String>,
    identifiers: BTreeSet<String>,
}

impl References {
    /// `depth` is the number of `super` segments that lead from the file to the crate's root.
    fn parse(source: &str, depth: usize) -> Self {
        let mut references = Self::default();
        references.visit_tokens(source.parse().unwrap(), depth);
        references
    }

    fn visit_tokens(&mut self, stream: TokenStream, depth: usize) {
        let tokens = Vec::from_iter(stream);
        let mut super_count = 0;
        for (index, token) in tokens.iter().enumerate() {
            match token {
                TokenTree::Ident(name) => {
                    super_count = if name == "super" { super_count + 1 } else { 0 };
                    if (name == "crate" || super_count == depth)
                        && let [TokenTree::Punct(_), TokenTree::Punct(_), next, ..] =
                            &tokens[index + 1..]
                    {
                        self.add_root_items(next);
                    }
                    self.identifiers.insert(name.to_string());
                }
                TokenTree::Group(group) => {
                    let is_inline_module = group.delimiter() == Delimiter::Brace
                        && index >= 2
                        && matches!(&tokens[index - 2], TokenTree::Ident(keyword) if keyword == "mod");
                    self.visit_tokens(group.stream(), depth + usize::from(is_inline_module));
                    super_count = 0;
                }
                TokenTree::Punct(_) | TokenTree::Literal(_) => {}
            }
        }
    }

    /// `token` follows `crate::`, and is a name or a braced list of paths.
    fn add_root_items(&mut self, token: &TokenTree) {
        let TokenTree::Group(list) = token else {
            self.root_items.insert(token.to_string());
            return;
        };
        let tokens = Vec::from_iter(list.stream());
        let paths = tokens
            .split(|token| matches!(token, TokenTree::Punct(punct) if punct.as_char() == ','));
        self.root_items
            .extend(paths.filter_map(|path| Some(path.first()?.to_string())));
    }
}

fn get_source_directory() -> PathBuf {
    workspace().join("host/src")
}

/// Returns the top-level modules in the order in which `lib.rs` declares them.
fn list_modules() -> Vec<String> {
    let source = fs::read_to_string(get_source_directory().join("lib.rs")).unwrap();
    let names = source.lines().filter_map(|line| {
        line.trim_start_matches("pub ")
            .strip_prefix("mod ")?
            .strip_suffix(';')
    });
    names.map(String::from).collect()
}

fn parse_module_files(module: &str) -> Vec<(PathBuf, References)> {
    let directory = glob::Pattern::escape(get_source_directory().to_str().unwrap());
    let patterns = [
        format!("{directory}/{module}.rs"),
        format!("{directory}/{module}/**/*.rs"),
    ];
    let paths = patterns
        .iter()
        .flat_map(|pattern| glob::glob(pattern).unwrap().map(Result::unwrap));
    let files = Vec::from_iter(paths.map(|path| {
        let segments = path.strip_prefix(get_source_directory()).unwrap().iter();
        let depth = segments.filter(|segment| *segment != "mod.rs").count();
        let references = References::parse(&fs::read_to_string(&path).unwrap(), depth);
        (path, references)
    }));
    assert!(!files.is_empty(), "module `{module}` has no source file");
    files
}

#[test]
fn a_module_uses_only_the_modules_that_are_declared_after_it() {
    let modules = list_modules();
    assert!(modules.iter().any(|module| module == "runtime"));
    for (index, module) in modules.iter().enumerate() {
        for (path, references) in parse_module_files(module) {
            // A re-export from the root, such as `crate::Host`, would hide its module.
            let forbidden = Vec::from_iter(
                references
                    .root_items
                    .iter()
                    .filter(|name| !modules[index..].contains(name)),
            );
            assert!(
                forbidden.is_empty(),
                "{} uses {forbidden:?}",
                path.display()
            );
        }
    }
}

#[test]
fn only_the_runtime_module_names_wasmtime() {
    for module in list_modules() {
        let mut files = parse_module_files(&module).into_iter();
        let user = files.find(|(_, references)| {
            references
                .identifiers
                .iter()
                .any(|name| name.starts_with("wasmtime"))
        });
        let path = user.map(|(path, _)| path);
        assert_eq!(
            path.is_some(),
            module == "runtime",
            "module `{module}`: {path:?}"
        );
    }
}

#[test]
fn the_parser_finds_every_form_of_path_and_ignores_text() {
    let source = r#"
        use crate::{a::{x, y}, b};
        use super::{super_sibling, z};
        /// [`crate::comment`]
        pub(crate) fn f() { m!(crate::c::g("crate::string")); super::super::d::h(); }
        mod tests { use super::super::sibling; use super::super::super::e; }
    "#;
    let root_items = References::parse(source, 2).root_items;
    assert_eq!(Vec::from_iter(root_items), ["a", "b", "c", "d", "e"]);
}
