//! Tests stock components, which export wasi:http's handler and do not use the SDK.

mod entropy;
mod gc;
mod limits;
mod serving;

use crate::support::*;

/// These guests use wasi:http 0.2 and 0.3, and have the same routes.
const STOCK_GUESTS: [&str; 2] = ["stock-wstd", "stock-spin"];

fn start_stock_hosts(flags: &str) -> impl Iterator<Item = Host> {
    STOCK_GUESTS
        .into_iter()
        .map(move |package| run(package).flags(flags).start())
}
