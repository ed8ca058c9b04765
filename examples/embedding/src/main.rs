//! Embeds the host in another program: serves each `NAME.wasm` in a directory at `NAME.localhost`.
//!
//! Usage: `embedding DIRECTORY [ADDRESS]`. Each line on standard input reloads the directory, and
//! the end of the input shuts the host down.

use std::{io::stdin, path::Path, time::Duration};

use anyhow::{Context, Result};
use sillo_host::{AppConfig, Error, Host};

fn main() -> Result<()> {
    // This must come first, because the host runs this executable again to compile components.
    sillo_host::init();

    let mut arguments = std::env::args().skip(1);
    let directory = arguments
        .next()
        .context("usage: embedding DIRECTORY [ADDRESS]")?;
    let address = arguments.next().unwrap_or("127.0.0.1:8000".into());

    let builder = Host::builder()
        .listen(address.parse()?)
        .host_memory_limit(512 << 20)
        .grace_period(Duration::from_secs(10));
    let builder = list_apps(directory.as_ref())?
        .into_iter()
        .fold(builder, |builder, app| builder.app(app));

    let runtime = tokio::runtime::Runtime::new()?;
    let host = runtime.block_on(builder.start())?;
    println!("listening on {}", host.local_addr());

    for _ in stdin().lines() {
        match runtime.block_on(host.reload(list_apps(directory.as_ref())?)) {
            Ok(()) => println!("reloaded"),
            // The previous version of an app that has failed is still serving.
            Err(Error::Reload {
                failed_apps,
                errors,
                ..
            }) => {
                println!(
                    "failed apps: {:?}, config errors: {errors:?}",
                    failed_apps.keys()
                );
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(runtime.block_on(host.shutdown())?)
}

fn list_apps(directory: &Path) -> Result<Vec<AppConfig>> {
    let mut apps = Vec::new();
    for entry in directory
        .read_dir()
        .with_context(|| format!("cannot read {}", directory.display()))?
    {
        let path = entry?.path();
        if let Some(name) = path
            .file_name()
            .and_then(|name| name.to_str()?.strip_suffix(".wasm"))
        {
            let app = AppConfig::new(name, &path)
                .host(format!("{name}.localhost"))
                .env("NAME", name)
                .memory_limit(32 << 20);
            apps.push(app);
        }
    }
    Ok(apps)
}
