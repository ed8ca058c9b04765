//! Tests several apps in one host, configured by a file.

mod budgets;
mod compilation;
mod config_errors;
mod config_file;
mod cookies;
mod fairness;
mod hostile;
mod lifespans;
mod operations;
mod proxies;
mod reload_command;
mod reloads;
mod routing;
mod secrets;
mod tls;
