//! Tests how tenants share the host's resources, and how the host behaves when one runs out.

mod connections;

mod fleet;

mod instances;

mod threads;
