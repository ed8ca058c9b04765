//! `sillo-host logs`: prints an app's recent log, and optionally its new records.

use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result, ensure};
use http_body_util::BodyExt;

use crate::{
    cli::{Exit, admin_client, args::RemoteAppArgs, output::Output},
    telemetry::log::{escape_json_controls, format_json_line_as_text},
};

#[derive(clap::Args)]
pub struct LogsArgs {
    /// Keep printing new records until interrupted
    #[arg(long, short)]
    follow: bool,
    /// The number of recent records to print
    #[arg(long, short = 'n', value_name = "N", default_value_t = 100)]
    limit: usize,
    #[command(flatten)]
    target: RemoteAppArgs,
}

pub fn main(args: &LogsArgs) -> Result<Exit> {
    admin_client::run_command(&args.target.admin, async |client, output| {
        let resource = format!("logs?limit={}&follow={}", args.limit, args.follow);
        let path = args.target.format_path(&resource);
        let mut body = client.open_stream(&path).await?;
        let mut buffer = Vec::new();
        while let Some(frame) = body.frame().await {
            let frame = frame.context("the connection to the host was lost")?;
            buffer.extend_from_slice(&frame.into_data().unwrap_or_default());
            let Some(end) = memchr::memrchr(b'\n', &buffer) else {
                continue;
            };
            let text = format_records(&String::from_utf8_lossy(&buffer[..end]), output)?;
            buffer.drain(..=end);
            match io::stdout().write_all(text.as_bytes()) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(Exit::Clean),
                other => other?,
            }
        }
        ensure!(buffer.trim_ascii().is_empty(), INVALID_RECORD_MESSAGE);
        ensure!(
            !args.follow,
            "the log has ended: the host is stopping, the app was removed, or the token was revoked"
        );
        Ok(Exit::Clean)
    })
}

const INVALID_RECORD_MESSAGE: &str = "the response is not a log from the admin port of sillo-host";

fn format_records(json_lines: &str, output: Output) -> Result<String> {
    // The host sends spaces to keep an idle connection open.
    (json_lines.lines().map(str::trim))
        .map(|line| {
            let text = format_json_line_as_text(line).context(INVALID_RECORD_MESSAGE)?;
            Ok(match output.is_json {
                true => escape_json_controls(line.into()) + "\n",
                false => text,
            })
        })
        .collect()
}
