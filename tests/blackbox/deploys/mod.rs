//! Tests the apps that are managed through the admin API, and the commands that use it.

mod admin_access;
mod admin_limits;
mod admin_requests;
mod calls;
mod calls_logs;
mod cli_client;
mod cli_commands;
mod cli_registries;
mod cli_support;
mod control_fleet;
mod control_store;
mod control_support;
mod fixture;
mod tenants_failures;
mod tenants_origins;
