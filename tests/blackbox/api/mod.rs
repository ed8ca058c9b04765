//! Tests validation, OpenAPI, dependencies, authentication, events and commands.

mod commands;
mod cookies;
mod dependencies;
mod document;
mod events;
mod fixture;
mod forms;
mod gates;
mod pages;
mod sessions;
mod tokens;
mod uploads;
mod validation;
