//! Reads `--database`, `[databases]` and the database limits from flags and the config file.

use std::time::Duration;

use super::urls::{self, RedactingParser};
use crate::{
    capabilities::sql::{Grants, Limits, Location},
    config::{
        document::Section,
        values::{parse_positive_count, parse_positive_duration, parse_size},
    },
};

#[derive(Clone, Default, PartialEq, clap::Args)]
pub struct DatabaseOptions {
    /// A database that the app may use, at sqlite:PATH or postgres://…; repeatable
    #[arg(long = "database", value_name = "NAME=URL", value_parser = RedactingParser(parse_named_database))]
    databases: Vec<(String, Location)>,
    /// Maximum number of connections to each database [default: 10]
    #[arg(long, value_name = "N", value_parser = parse_positive_count)]
    database_connections: Option<usize>,
    /// Timeout for one SQL statement or script [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = parse_positive_duration)]
    statement_timeout: Option<Duration>,
    /// Maximum size of one SQL result, and of one statement's parameters [default: 16MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    result_limit: Option<usize>,
    /// Maximum size of each SQLite database [default: 4GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    database_file_limit: Option<usize>,
}

impl DatabaseOptions {
    pub(super) fn read(app: &mut Section<'_>) -> Self {
        let mut options = Self {
            databases: urls::read_named_urls(app, "databases", Location::parse),
            ..Self::default()
        };
        if let Some(mut limits) = app.read_section("database_limits") {
            options.database_connections = limits.read_value("connections", parse_positive_count);
            options.statement_timeout =
                limits.read_value("statement_timeout", parse_positive_duration);
            options.result_limit = limits.read_value("result", parse_size);
            options.database_file_limit = limits.read_value("file", parse_size);
        }
        options
    }

    pub(super) fn merge_with_defaults(&self, defaults: &Self) -> Self {
        Self {
            databases: [&defaults.databases[..], &self.databases].concat(),
            database_connections: self.database_connections.or(defaults.database_connections),
            statement_timeout: self.statement_timeout.or(defaults.statement_timeout),
            result_limit: self.result_limit.or(defaults.result_limit),
            database_file_limit: self.database_file_limit.or(defaults.database_file_limit),
        }
    }

    pub(super) fn resolve_defaults(self) -> Grants {
        Grants {
            // If a name is granted twice, the last grant applies.
            locations: self.databases.into_iter().collect(),
            limits: Limits {
                max_connections: self.database_connections.unwrap_or(10),
                statement_timeout: self.statement_timeout.unwrap_or(Duration::from_secs(10)),
                max_result_size: self.result_limit.unwrap_or(16 << 20),
                max_file_size: self.database_file_limit.unwrap_or(4 << 30),
            },
        }
    }
}

fn parse_named_database(text: &str) -> Result<(String, Location), String> {
    urls::parse_named_url(text, Location::parse)
}
