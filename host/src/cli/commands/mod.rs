//! The subcommands. Each module has a `main` function, which `cli::main` calls.

pub mod apps;
pub mod audit;
pub mod backup;
pub mod check;
pub mod completions;
pub mod deploy;
pub mod dev;
pub mod exec;
pub mod inspect;
pub mod jobs;
pub mod logs;
pub mod migrate;
pub mod new;
pub mod openapi;
pub mod push;
pub mod reload;
pub mod rollback;
pub mod run;
pub mod status;
pub mod test_client;
pub mod tokens;
pub mod update_sdk;
pub mod versions;
pub mod wit;
