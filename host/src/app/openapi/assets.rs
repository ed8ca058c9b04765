//! Provides the scripts and stylesheet of Swagger UI and ReDoc, from the crates that embed them.
//! `THIRD_PARTY_NOTICES.md` has the notices for these versions.

use std::{io, sync::LazyLock};

use anyhow::{Context, Result};
use flate2::bufread::DeflateDecoder;
use rawzip::ZipArchive;
use utoipa_swagger_ui_vendored::SWAGGER_UI_VENDORED;

const SWAGGER_UI_VERSION: &str = "5.32.6";
/// ReDoc fetches this image from another origin, and hides it if it fails to load.
const REDOC_LOGO_URL: &str = "https://cdn.redoc.ly/redoc/logo-mini.svg";

pub(super) fn get_swagger_ui_script() -> &'static str {
    static SCRIPT: LazyLock<String> =
        LazyLock::new(|| extract_swagger_ui_file("swagger-ui-bundle.js"));
    &SCRIPT
}

pub(super) fn get_swagger_ui_stylesheet() -> &'static str {
    static STYLESHEET: LazyLock<String> =
        LazyLock::new(|| extract_swagger_ui_file("swagger-ui.css"));
    &STYLESHEET
}

pub(super) fn get_redoc_script() -> &'static str {
    static SCRIPT: LazyLock<String> = LazyLock::new(|| {
        // aide exposes the bundle only inside an HTML page, followed by a call that starts it.
        let page = aide::redoc::Redoc::new("").html();
        let (script, _) = (page.split_once("<script>"))
            .and_then(|(_, rest)| rest.rsplit_once("Redoc.init(\""))
            .expect("aide's page has an inline script that calls `Redoc.init`");
        script.trim().replace(REDOC_LOGO_URL, "data:,")
    });
    &SCRIPT
}

/// Decompresses `dist/{name}` from the Swagger UI release archive.
fn extract_swagger_ui_file(name: &str) -> String {
    let path = format!("swagger-ui-{SWAGGER_UI_VERSION}/dist/{name}");
    let read_file = || -> Result<String> {
        let archive = ZipArchive::from_slice(SWAGGER_UI_VENDORED)?;
        let header = (archive.entries().map_while(Result::ok))
            .find(|header| header.file_path().as_bytes() == path.as_bytes())
            .with_context(|| format!("no entry `{path}`"))?;
        let entry = archive.get_entry(header.wayfinder())?;
        Ok(io::read_to_string(DeflateDecoder::new(entry.data()))?)
    };
    read_file().expect("the embedded archive contains the file for `SWAGGER_UI_VERSION`")
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use super::*;

    // The expected digests are those of the files in the npm packages that `THIRD_PARTY_NOTICES.md`
    // names. When one changes, update the notices too.

    #[test]
    fn swagger_ui_files_equal_the_published_files() {
        let script = get_swagger_ui_script();
        assert!(script.starts_with("/*! For license information"));
        assert_eq!(
            hex::encode(Sha256::digest(script)),
            "4b5a9b35a1adf37f00d39c0bae23cdb37007e2946240ef035137cc85b4d55349"
        );
        assert_eq!(
            hex::encode(Sha256::digest(get_swagger_ui_stylesheet())),
            "ca238f7d7c2cf4480c1e77a9c3b9da915ab216e96ffd354e69076560c650c6de"
        );
    }

    #[test]
    fn the_redoc_script_equals_the_published_file_except_for_the_logo_url() {
        let script = get_redoc_script();
        assert!(script.starts_with("/*! For license information"));
        assert!(!script.contains(REDOC_LOGO_URL));
        let original = script.replace("\"data:,\"", &format!("\"{REDOC_LOGO_URL}\""));
        assert_eq!(
            hex::encode(Sha256::digest(original)),
            "c7f107f5259486ec29f726db25e31a46a563b09f5209fd90c0371677e576d311"
        );
    }
}
