//! Starts one host that serves an SDK app and a stock component of each wasi:http version.

use crate::support::*;

pub const PACKAGES: [&str; 3] = ["streaming-app", "stock-wstd", "stock-spin"];

/// Serves each of `PACKAGES` at the prefix `/PACKAGE`. `defaults` is the body of `[defaults]`.
pub fn start_apps(defaults: &str, flags: &str) -> Host {
    let mut config = format!("[defaults]\n{defaults}\n");
    for package in PACKAGES {
        let component = guest(package);
        config += &format!(
            "[apps.{package}]\ncomponent = {component:?}\nprefix = '/{package}'\n\
             trust_group = 'all'\nrequired = true\n"
        );
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config).unwrap();
    let launch = run_config(file.path());
    launch.flags(flags).start()
}

/// Serves the apps behind built-in compression, built-in ETags and `body-middleware`.
pub fn start_apps_behind_middleware() -> Host {
    let body_middleware = guest("body-middleware");
    let builtins = "{ builtin = 'compression' }, { builtin = 'etag' }";
    start_apps(
        &format!("middleware = [{builtins}, {body_middleware:?}]"),
        "",
    )
}
