//! Sends SQL to the guest `sql-app`.

use tempfile::TempDir;

pub use crate::support::*;

pub const INFINITE_QUERY: &str =
    "with recursive n(i) as (select 1 union all select 1 from n) select count(*) from n";

pub fn run_sql_app(url: &str) -> Launch {
    run("sql-app").arg(format!("--database=main={url}"))
}

pub fn format_sqlite_url(directory: &TempDir) -> String {
    format!("sqlite:{}", directory.path().join("main.db").display())
}

/// Returns a CTE `n` whose column `i` holds the integers from 1 to `count`.
pub fn format_series_cte(count: usize) -> String {
    format!("with recursive n(i) as (select 1 union all select i + 1 from n where i < {count})")
}

impl Client {
    /// Runs `steps` in one request, and returns the result of each.
    #[track_caller]
    pub(super) fn run_steps(&self, steps: Value) -> Value {
        self.post("/steps", steps.to_string()).json()
    }

    #[track_caller]
    pub(super) fn run_step(&self, step: Value) -> Value {
        self.run_steps(json!([step]))[0].take()
    }

    /// Returns the first row, or its value if it has one column.
    #[track_caller]
    pub(super) fn fetch_one(&self, sql: &str) -> Value {
        self.run_step(json!(["one", sql]))
    }

    /// Returns every row of a query that has one column.
    #[track_caller]
    pub(super) fn fetch_column(&self, sql: &str) -> Value {
        self.fetch_typed("json", sql, json!([]))
    }

    /// Returns every row of a query with one column. `params` and the rows have the Rust type
    /// `type_name`.
    #[track_caller]
    pub(super) fn fetch_typed(&self, type_name: &str, sql: &str, params: Value) -> Value {
        self.post_typed(
            type_name,
            json!({ "fetch": { "sql": sql, "params": params } }),
        )
    }

    /// Returns every row of a query with one integer column. `params` have the Rust type
    /// `type_name`.
    #[track_caller]
    pub(super) fn fetch_ids(&self, type_name: &str, sql: &str, params: Value) -> Value {
        self.post_typed(
            type_name,
            json!({ "fetch_ids": { "sql": sql, "params": params } }),
        )
    }

    #[track_caller]
    pub(super) fn post_typed(&self, type_name: &str, request: Value) -> Value {
        self.post(format!("/typed/{type_name}"), request.to_string())
            .json()
    }

    #[track_caller]
    pub(super) fn run_script(&self, sql: &str) {
        assert_eq!(self.run_step(json!(["script", sql])), Value::Null);
    }
}

#[track_caller]
pub fn assert_fails(result: &Value, kind: &str, message: &str) {
    assert_eq!(result["error"], kind, "{:.500}", result.to_string());
    assert_contains(result["message"].as_str().unwrap(), message);
}
