//! `sillo-host tokens`: creates, lists and revokes an app's tokens.

use anyhow::Result;
use http::Method;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;

use crate::{
    cli::{
        Exit, admin_client,
        args::RemoteAppArgs,
        help,
        print::{format_table, print_diagnostic},
    },
    control::types::{CreatedToken, TokenInfo},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a token, and print it; it cannot be shown again
    #[command(after_help = help::TOKENS)]
    Create(RemoteAppArgs),
    /// List the IDs of an app's tokens
    #[command(after_help = help::TOKENS)]
    List(RemoteAppArgs),
    /// Revoke a token
    #[command(after_help = help::TOKENS)]
    Revoke {
        /// The token's ID, as `tokens list` shows it
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        id: String,
        #[command(flatten)]
        target: RemoteAppArgs,
    },
}

pub fn main(command: &Command) -> Result<Exit> {
    let (Command::Create(target) | Command::List(target) | Command::Revoke { target, .. }) =
        command;
    admin_client::run_command(&target.admin, async |client, output| {
        let (app, path) = (&target.app, target.format_path("tokens"));
        match command {
            Command::Create(_) => {
                let request = client.send_change(Method::POST, &path, None, "Creating a token");
                let document = request.await?;
                let CreatedToken { info, token } = client.parse_response(&document)?;
                if !output.is_json {
                    print_diagnostic(format!("{app}: created the token with ID {}", info.id));
                }
                output.print_result(&document, [token])?;
            }
            Command::List(_) => {
                let document = client.get_json(&path).await?;
                let tokens: Vec<TokenInfo> = client.parse_response(&document)?;
                let rows = tokens.into_iter().map(|token| [token.id, token.created_at]);
                output.print_result(&document, format_table(["ID", "CREATED"], rows))?;
            }
            Command::Revoke { id, .. } => {
                let path = format!("{path}/{}", utf8_percent_encode(id, NON_ALPHANUMERIC));
                (client.send_change(Method::DELETE, &path, None, "Revoking the token")).await?;
                let line = format!("{app}: revoked the token with ID {id}");
                output.print_result(&json!({ "id": id, "revoked": true }), [line])?;
            }
        }
        Ok(Exit::Clean)
    })
}
