//! Records tick claims in the PostgreSQL table `sillo_schedules`, which has one row for each job.
//!
//! Each operation is one statement with no session state, so it works through a transaction pooler.

use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::OnceCell;

use super::ticks::{
    CLAIM_RETENTION, Claim, ClaimBackend, ClaimFailed, ClaimRequest, LEASE_DURATION,
    MisconfiguredBackend,
};
use crate::{
    capabilities::{
        CapabilityContext,
        sql::{self, Databases, ErrorKind, Limits, Location, Statement, Value},
    },
    quota::Budget,
    telemetry::log::{Level, LogOrigin, Logger},
};

/// The version of a row's layout.
const FORMAT: i64 = 1;
/// The name of the pool in log lines.
const POOL_NAME: &str = "replicas";
const POOL_LIMITS: Limits = Limits {
    max_connections: 2,
    statement_timeout: Duration::from_secs(3),
    max_result_size: 1 << 20,
    max_file_size: 0,
};
/// Under serializable isolation, each other replica's claim or release can fail one attempt.
const MAX_ATTEMPTS: usize = 16;

const SERIALIZATION_FAILURE: &str = "40001";
const UNDEFINED_TABLE: &str = "42P01";
const INSUFFICIENT_PRIVILEGE: &str = "42501";
/// No schema on the role's `search_path` is usable.
const INVALID_SCHEMA_NAME: &str = "3F000";
/// The SQLSTATE that this module gives to a row of an unknown format.
const PREREQUISITE_STATE: &str = "55000";
/// The SQLSTATEs that no retry would resolve.
const CONFIGURATION_ERRORS: [&str; 3] = [
    INSUFFICIENT_PRIVILEGE,
    INVALID_SCHEMA_NAME,
    PREREQUISITE_STATE,
];
/// The SQLSTATEs of a `create table if not exists` that loses a race with another one.
const CONCURRENT_CREATION: [&str; 3] = ["23505", "42P07", "42710"];

const CREATE_TABLE: &str = "
    create table if not exists sillo_schedules (
        namespace text not null,
        job text not null,
        format integer not null,
        tick bigint not null,
        claimed_at timestamptz not null,
        lease_id text not null,
        lease_expires_at timestamptz not null,
        primary key (namespace, job)
    )";

/// Returns whether the session is read-only, and whether the table exists.
const CHECK_SESSION: &str = "
    select current_setting('transaction_read_only') = 'on',
        to_regclass('sillo_schedules') is not null";

const CHECK_TABLE: &str = "
    select has_table_privilege('sillo_schedules', 'insert')
            and has_table_privilege('sillo_schedules', 'update'),
        max(format)
    from sillo_schedules where namespace = $1";

/// Returns whether the request holds the lease (null if the tick was taken), and the row's format.
const CLAIM_TICK: &str = "
    with claimed as (
        insert into sillo_schedules as stored
            (namespace, job, lease_id, format, tick, claimed_at, lease_expires_at)
        values ($1, $2, $3, $4, $5, now(), now() + make_interval(secs => $6))
        on conflict (namespace, job) do update set
            tick = case when stored.lease_id = excluded.lease_id
                then stored.tick else excluded.tick end,
            claimed_at = now(),
            lease_id = case when stored.lease_expires_at <= now()
                then excluded.lease_id else stored.lease_id end,
            lease_expires_at = case
                when stored.lease_expires_at <= now() or stored.lease_id = excluded.lease_id
                then excluded.lease_expires_at else stored.lease_expires_at end
        where stored.format = excluded.format and (
            stored.lease_id = excluded.lease_id
            or stored.tick < excluded.tick
            or stored.tick > excluded.tick and stored.claimed_at < now() - make_interval(secs => $7))
        returning lease_id
    )
    select (select lease_id = $3 from claimed),
        (select format from sillo_schedules where namespace = $1 and job = $2)";

const RELEASE_LEASE: &str = "
    update sillo_schedules set lease_id = '', lease_expires_at = 'epoch'
    where namespace = $1 and job = $2 and lease_id = $3 and format = $4";

/// The PostgreSQL database that coordinates an app's schedules.
#[derive(Clone, PartialEq)]
pub struct ScheduleDatabase {
    pub location: Location,
    /// Whether the `replicas` setting names the database. One that `auto` selected is used only if
    /// it is writable.
    pub is_required: bool,
}

pub(super) struct PostgresClaims {
    pools: Databases,
    is_required: bool,
    /// The result of the first conclusive check. If it is `false`, schedules are per host.
    is_usable: OnceCell<bool>,
    namespace: String,
    logger: Logger,
}

/// Returns the grants of the pool that coordinates schedules through `location`.
pub(in crate::capabilities::stores) fn build_pool_grants(location: &Location) -> sql::Grants {
    sql::Grants {
        locations: [(POOL_NAME.into(), location.clone())].into(),
        limits: POOL_LIMITS,
    }
}

impl PostgresClaims {
    /// Creates a pool with its own memory budget, so that the app cannot starve a lease renewal.
    pub fn new(database: &ScheduleDatabase, namespace: &str, context: &CapabilityContext) -> Self {
        let context = CapabilityContext {
            memory: Budget::unlimited(),
            ..context.clone()
        };
        Self {
            pools: Databases::new(&build_pool_grants(&database.location), &context),
            is_required: database.is_required,
            is_usable: OnceCell::new(),
            namespace: namespace.into(),
            logger: context.logger,
        }
    }

    /// Returns the first row of `query`, if any. Creates the table if it is missing.
    async fn fetch_row(
        &self,
        query: &str,
        build_params: impl Fn() -> Vec<Value>,
    ) -> sql::Result<Vec<Value>> {
        let database = self.pools.get(POOL_NAME)?;
        let mut attempt = 1;
        loop {
            let statement = Statement::query(query.into(), build_params(), Some(1));
            let error = match database.run(statement).await {
                // The column names precede the rows.
                Ok(outcome) => {
                    let row = sql::decode_rows(&outcome.rows)?.into_iter().nth(1);
                    return Ok(row.unwrap_or_default());
                }
                Err(error) => error,
            };
            match error.sqlstate.as_deref() {
                _ if attempt == MAX_ATTEMPTS => return Err(error),
                Some(SERIALIZATION_FAILURE) => {}
                Some(UNDEFINED_TABLE) => {
                    if let Err(error) = database.run(Statement::script(CREATE_TABLE)).await
                        && !has_sqlstate(&error, &CONCURRENT_CREATION)
                    {
                        return Err(error);
                    }
                }
                _ => return Err(error),
            }
            attempt += 1;
        }
    }

    /// Returns whether ticks are claimed in the database. If not, logs the reason once.
    async fn check_usable(&self) -> sql::Result<bool> {
        let checked = self.is_usable.get_or_try_init(|| async {
            let reason = match self.check_table().await {
                Ok(true) => return Ok(true),
                Ok(false) => "the app's PostgreSQL database is read-only; set `--replicas` or the \
                              key `replicas` to a writable server's URL, or to `off` for a single \
                              host"
                    .into(),
                Err(error) if !self.is_required && is_permission_error(&error) => {
                    describe_error(&error)
                }
                Err(error) => return Err(error),
            };
            let message =
                format!("schedules are per host, so each replica runs every tick: {reason}");
            self.logger.warn(message, &[]);
            Ok(false)
        });
        checked.await.copied()
    }

    /// Creates the table if it is missing, and checks its privileges and format. Returns `false`
    /// for an optional database that is read-only and has no row of the namespace. A read-only
    /// database that has such a row was writable before, so it is in a failover.
    async fn check_table(&self) -> sql::Result<bool> {
        let session = self.fetch_row(CHECK_SESSION, Vec::new).await?;
        let is_read_only = !self.is_required && matches!(session[..], [Value::Boolean(true), _]);
        if is_read_only && matches!(session[..], [_, Value::Boolean(false)]) {
            return Ok(false);
        }
        let build_params = || vec![Value::Text(self.namespace.clone())];
        match self.fetch_row(CHECK_TABLE, build_params).await?[..] {
            [_, Value::Integer(format)] if format != FORMAT => Err(build_format_error(format)),
            [_, Value::Null] if is_read_only => Ok(false),
            [Value::Boolean(false), _] => Err(sql::Error::new(
                ErrorKind::Rejected,
                "the role lacks the `insert` or `update` privilege",
            )
            .with_sqlstate(INSUFFICIENT_PRIVILEGE)),
            _ => Ok(true),
        }
    }

    /// Returns `$1` to `$4`, which identify a lease.
    fn build_lease_params(&self, request: &ClaimRequest) -> Vec<Value> {
        let texts = [&self.namespace, &request.job, &request.lease_id];
        let texts = texts.into_iter().cloned().map(Value::Text);
        texts.chain([Value::Integer(FORMAT)]).collect()
    }

    fn log_error(&self, error: &sql::Error) {
        // The pool has logged timeouts and connection errors.
        if !matches!(
            error.kind,
            ErrorKind::Unavailable | ErrorKind::Busy | ErrorKind::TimedOut
        ) {
            let message = describe_error(error);
            (self.logger).log_rate_limited(LogOrigin::Host, Level::Error, &message, &[]);
        }
    }
}

#[async_trait]
impl ClaimBackend for PostgresClaims {
    fn name(&self) -> &'static str {
        "PostgreSQL"
    }

    async fn prepare(&self) -> Result<bool, MisconfiguredBackend> {
        match self.check_usable().await {
            Ok(is_usable) => Ok(is_usable),
            Err(error) if has_sqlstate(&error, &CONFIGURATION_ERRORS) => {
                Err(MisconfiguredBackend(describe_error(&error)))
            }
            // An outage or a failover must not prevent the start, and each claim tries again.
            Err(error) => {
                self.log_error(&error);
                Ok(true)
            }
        }
    }

    async fn claim_tick(&self, request: &ClaimRequest) -> Result<Claim<()>, ClaimFailed> {
        let checked = self.check_usable().await;
        if !(checked.inspect_err(|error| self.log_error(error))).map_err(|_| ClaimFailed)? {
            return Ok(Claim::PerHost);
        }
        let build_params = || {
            let mut params = self.build_lease_params(request);
            let (lease, retention) = (LEASE_DURATION.as_secs(), CLAIM_RETENTION.as_secs());
            params.extend([request.tick, lease, retention].map(|n| Value::Integer(n as i64)));
            params
        };
        let error = match self.fetch_row(CLAIM_TICK, build_params).await.as_deref() {
            Ok([_, Value::Integer(format)]) if *format != FORMAT => build_format_error(*format),
            Ok([Value::Boolean(true), _]) => return Ok(Claim::Won(())),
            Ok([Value::Boolean(false), _]) => return Ok(Claim::Running),
            Ok(_) => return Ok(Claim::Taken),
            Err(error) => error.clone(),
        };
        self.log_error(&error);
        Err(ClaimFailed)
    }

    async fn release_lease(&self, request: &ClaimRequest) {
        let build_params = || self.build_lease_params(request);
        if let Err(error) = self.fetch_row(RELEASE_LEASE, build_params).await {
            self.log_error(&error);
        }
    }

    async fn close(&self) {
        self.pools.close().await;
    }
}

fn has_sqlstate(error: &sql::Error, sqlstates: &[&str]) -> bool {
    (error.sqlstate.as_deref()).is_some_and(|sqlstate| sqlstates.contains(&sqlstate))
}

fn is_permission_error(error: &sql::Error) -> bool {
    error.kind == ErrorKind::Rejected
        && has_sqlstate(error, &[INSUFFICIENT_PRIVILEGE, INVALID_SCHEMA_NAME])
}

fn build_format_error(format: i64) -> sql::Error {
    let message = format!(
        "a row has format {format}, and this sillo-host reads format {FORMAT}; upgrade the host"
    );
    sql::Error::new(ErrorKind::Rejected, message).with_sqlstate(PREREQUISITE_STATE)
}

fn describe_error(error: &sql::Error) -> String {
    let advice = match is_permission_error(error) {
        true => {
            "; grant the role `create` on its schema, or create the table as docs/replicas.md \
             shows, or set `--replicas` or the key `replicas` to another server's URL, or to `off` \
             for a single host"
        }
        false => "",
    };
    format!(
        "cannot coordinate schedules through the PostgreSQL table `sillo_schedules`: {}{advice}",
        error.message
    )
}
