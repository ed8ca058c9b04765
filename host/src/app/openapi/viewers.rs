//! Builds the documentation pages of an app: the OpenAPI document, Swagger UI and ReDoc.

use anyhow::{Result, ensure};
use askama_escape::{Html, escape};
use serde::Deserialize;

use super::assets;
use crate::{
    http::{CompressedBytes, path},
    manifest::{MAX_LAYERS, MAX_PATTERN_BYTES},
    pipeline::StaticPage,
};

const SCRIPT_CONTENT_TYPE: &str = "text/javascript; charset=utf-8";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PageSettings {
    pub openapi: Option<String>,
    swagger_ui: Option<String>,
    redoc: Option<String>,
    /// The ids of the guest's steps that run before each page, outermost first.
    #[serde(default)]
    pub layers: Vec<u32>,
}

impl PageSettings {
    /// Checks the limits. Paths are limited here because a link can be several times their length.
    pub fn validate(&self) -> Result<()> {
        let paths = [&self.openapi, &self.swagger_ui, &self.redoc];
        for length in paths.into_iter().flatten().map(String::len) {
            ensure!(
                length <= MAX_PATTERN_BYTES,
                "a documentation path has {length} bytes; the limit is {MAX_PATTERN_BYTES} bytes"
            );
        }
        ensure!(
            self.layers.len() <= MAX_LAYERS,
            "the documentation pages have {} layers; the limit is {MAX_LAYERS}",
            self.layers.len()
        );
        Ok(())
    }
}

struct Viewer {
    bundle: fn() -> &'static str,
    style: fn() -> &'static str,
    /// The script that starts the viewer. It can use the variables `root` and `url`.
    start_script: &'static str,
}

const VIEWERS: [Viewer; 2] = [
    Viewer {
        bundle: assets::get_swagger_ui_script,
        style: assets::get_swagger_ui_stylesheet,
        start_script: "SwaggerUIBundle({ url, domNode: root, deepLinking: true, validatorUrl: null });",
    },
    Viewer {
        bundle: assets::get_redoc_script,
        style: || "body { margin: 0; }",
        start_script: "Redoc.init(url, {}, root);",
    },
];

/// Returns the path and content of each enabled page and of its assets.
pub(super) fn build_pages(
    paths: &PageSettings,
    title: &str,
    document: &CompressedBytes,
) -> Vec<(String, StaticPage)> {
    let Some(document_path) = &paths.openapi else {
        return Vec::new();
    };
    let mut pages = vec![(
        document_path.clone(),
        StaticPage::Document("application/json", document.clone()),
    )];
    for (page, viewer) in [&paths.swagger_ui, &paths.redoc].into_iter().zip(VIEWERS) {
        let Some(page) = page else { continue };
        let [bundle, style, start] = ["bundle.js", "style.css", "start.js"]
            .map(|name| format!("{}/_{name}", page.trim_end_matches('/')));
        let link = |target| escape(&format_relative_link(page, target), Html).to_string();
        let html = format!(
            include_str!("viewer.html"),
            title = escape(title, Html),
            document = link(document_path),
            bundle = link(&bundle),
            style = link(&style),
            start = link(&start),
        );
        let script = format!(
            "const root = document.getElementById('viewer');\nconst url = new URL(root.dataset.url, location).href;\n{}\n",
            viewer.start_script
        );
        pages.extend([
            (
                page.clone(),
                StaticPage::PerApp("text/html; charset=utf-8", html.into()),
            ),
            (
                bundle,
                StaticPage::Asset(SCRIPT_CONTENT_TYPE, viewer.bundle),
            ),
            (
                style,
                StaticPage::Asset("text/css; charset=utf-8", viewer.style),
            ),
            (
                start,
                StaticPage::PerApp(SCRIPT_CONTENT_TYPE, script.into()),
            ),
        ]);
    }
    pages
}

/// Returns a relative link from the path `from` to the path `to`, which is valid under any prefix.
pub(super) fn format_relative_link(from: &str, to: &str) -> String {
    let parent_segments = match from.matches('/').count() {
        0 | 1 => "./".into(),
        depth => "../".repeat(depth - 1),
    };
    parent_segments + path::normalize(to).trim_start_matches('/')
}
