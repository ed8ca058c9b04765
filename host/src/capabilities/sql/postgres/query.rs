//! Runs one parameterized statement, in a single round trip whenever that is known to be safe.
//!
//! Most parameters are sent as text that every type parses alike. The encoding of bytes, JSON lists
//! and text with a backslash depends on the type. For those, the host either sends Describe first,
//! which costs a round trip, or assumes the last run's types if a wrong assumption can be rolled
//! back.

use std::time::Instant;

use fallible_iterator::FallibleIterator;
use postgres_protocol::{Oid, message::backend::Message};

use super::{
    effects::{self, Commands, LOCK_GUARD, SessionState},
    errors::{self, rejection_error},
    history::{MAX_CACHED_ENCODINGS, StatementHistory, StatementRecord},
    params::{Encoding, Param, depends_on_type},
    result::{ResultReader, get_decoders},
    session::{IMPLICIT_COMMIT, Session},
    types::TypeCache,
};
use crate::capabilities::sql::{Error, Outcome, Result, Statement, connection::ConnectionFactory};

/// Aborts the implicit transaction with SQLSTATE 22012 if the statement before it wrote.
const WRITE_GUARD: &str =
    "select 1 / (pg_catalog.txid_current_if_assigned() is null)::int as expected_no_write";
/// The commands that `StatementHistory` records. Any other command may change the session.
const REPEATABLE_COMMANDS: [&str; 5] = ["SELECT", "INSERT", "UPDATE", "DELETE", "MERGE"];
/// The commands after which a parameter of another statement may have a new type.
const SCHEMA_COMMANDS: [&str; 5] = ["ALTER", "CALL", "CREATE", "DO", "DROP"];
/// Maximum number of Describe attempts. Two suffice unless concurrent migrations keep adding types.
const MAX_DESCRIBE_ATTEMPTS: usize = 4;

#[derive(Default)]
pub(super) struct QueryCache {
    types: TypeCache,
    history: StatementHistory,
}

impl QueryCache {
    /// Clears cached encodings, so that a transaction that has changed the schema assumes no stale
    /// type.
    pub fn clear_parameter_types(&mut self) {
        self.history.clear_encodings();
    }
}

struct Query<'a> {
    session: &'a mut Session,
    types: &'a mut TypeCache,
    statement: &'a Statement,
    factory: &'a ConnectionFactory,
    record: StatementRecord,
    /// The statement is not in the history, so its effects on the session are unknown.
    is_new: bool,
    /// The statement runs outside a guest's transaction.
    is_standalone: bool,
    /// The encoding of a parameter depends on its type.
    needs_encodings: bool,
    is_repeatable: bool,
    may_change_types: bool,
}

/// The source of the parameter encodings for one attempt.
#[derive(Clone, Copy)]
enum EncodingSource<'a> {
    NotNeeded,
    /// `describe` has parsed the statement in the open batch.
    Described,
    /// The encodings of an earlier run, which this one must verify.
    Assumed(&'a [Encoding]),
}

/// The result of an attempt that did not fail.
enum Attempt {
    Completed(Outcome),
    /// The assumed encodings were unverified or unsafe. The attempt has had no effect: it wrote
    /// nothing, or `WRITE_GUARD` rolled it back. Responses to its pipeline are still unread.
    NeedsDescribe,
}

impl Attempt {
    /// Returns the outcome of an attempt that assumed no encodings, and so cannot need a retry.
    fn into_outcome(self) -> Result<Outcome> {
        match self {
            Self::Completed(outcome) => Ok(outcome),
            Self::NeedsDescribe => Err(schema_change_error()),
        }
    }
}

/// Accumulates the server's response to the guest's statement.
struct Response<'a> {
    result: ResultReader<'a>,
    commands: Commands,
    /// The parameters' type OIDs and assumed encodings, if they are not known to match.
    unverified_types: Option<(Vec<Oid>, &'a [Encoding])>,
}

pub(super) async fn run_query(
    session: &mut Session,
    cache: &mut QueryCache,
    statement: &Statement,
    factory: &ConnectionFactory,
) -> Result<Outcome> {
    let key = cache.history.get_key(&statement.sql);
    let record = cache.history.remove(key);
    let mut query = Query {
        is_new: record.is_none(),
        is_standalone: !session.wire.is_in_transaction(),
        needs_encodings: statement.params.iter().any(depends_on_type),
        is_repeatable: false,
        may_change_types: false,
        record: record.unwrap_or_default(),
        types: &mut cache.types,
        session,
        statement,
        factory,
    };
    let outcome = query.run().await?;
    if query.is_repeatable {
        cache.history.insert(key, query.record);
    } else if query.may_change_types {
        cache.clear_parameter_types();
    }
    Ok(outcome)
}

impl Query<'_> {
    async fn run(&mut self) -> Result<Outcome> {
        // A write must not commit before the host knows that it can decode the returned columns.
        if self.record.is_readable || self.statement.max_rows == 0 {
            if !self.needs_encodings {
                let params = encode_params(self.statement, &[])?;
                return self
                    .execute(params, EncodingSource::NotNeeded)
                    .await?
                    .into_outcome();
            }
            let can_roll_back = !self.is_standalone || self.record.has_written == Some(false);
            if let Some(encodings) = self.record.encodings.clone().filter(|_| can_roll_back)
                && let Ok(params) = encode_params(self.statement, &encodings)
            {
                let source = EncodingSource::Assumed(&encodings);
                if let Attempt::Completed(outcome) = self.execute(params, source).await? {
                    return Ok(outcome);
                }
                self.session.wire.drain().await?;
            }
        }
        let encodings = Box::pin(self.describe()).await?;
        let params = encode_params(self.statement, &encodings)?;
        self.execute(params, EncodingSource::Described)
            .await?
            .into_outcome()
    }

    /// Returns the statement's parameter encodings. Its batch stays open, so that its locks prevent
    /// a schema change before `execute`.
    async fn describe(&mut self) -> Result<Box<[Encoding]>> {
        for _ in 0..MAX_DESCRIBE_ATTEMPTS {
            let reset_command_count = self.session.queue_leading_reset()?;
            let wire = &mut self.session.wire;
            wire.queue_parse(&self.statement.sql)?;
            wire.queue_describe()?;
            wire.queue_flush();
            self.session.read_leading_reset(reset_command_count).await?;

            let (mut oids, mut columns) = (Vec::<Oid>::new(), None);
            loop {
                match self.session.wire.receive().await? {
                    Message::ParameterDescription(description) => {
                        oids = description.parameters().collect()?;
                    }
                    Message::RowDescription(description) if self.statement.max_rows > 0 => {
                        columns = Some(description);
                        break;
                    }
                    Message::RowDescription(_) | Message::NoData => break,
                    _ => {}
                }
            }
            self.check_parameter_count(oids.len())?;
            oids.retain(|_| self.needs_encodings);
            let encodings = self.get_encodings(&oids);
            let mut is_readable = true;
            if let Some(columns) = &columns {
                is_readable = get_decoders(columns, self.types)?.is_some();
                let column_oids = columns.fields().map(|field| Ok(field.type_oid()));
                oids.extend(column_oids.collect::<Vec<_>>()?);
            }
            if let Some(encodings) = encodings.filter(|_| is_readable) {
                if self.needs_encodings && encodings.len() <= MAX_CACHED_ENCODINGS {
                    self.record.encodings = Some(encodings.clone());
                }
                self.record.is_readable = columns.is_some();
                return Ok(encodings);
            }
            self.session.wire.drain().await?;
            self.types.load(self.session, &oids).await?;
        }
        Err(schema_change_error())
    }

    /// Sends the statement in one pipeline with its guards, commit and reset, and reads the
    /// responses.
    async fn execute(
        &mut self,
        params: Vec<Param<'_>>,
        source: EncodingSource<'_>,
    ) -> Result<Attempt> {
        let plan = PipelinePlan::new(self, source);
        let reset_command_count = self.queue_statement(&params, &plan)?;
        drop(params);
        match plan.defers_commit {
            true => self.session.wire.queue_flush(),
            false => self.queue_commit_and_reset(&plan)?,
        }
        self.session.read_leading_reset(reset_command_count).await?;

        let mut response = Response {
            result: ResultReader::new(self.statement.max_rows, self.factory),
            commands: Commands::default(),
            unverified_types: None,
        };
        let completion = self.read_response(&mut response, source).await;
        // This precedes the check for an error, which a wrong encoding may have caused.
        if self.is_standalone && response.unverified_types.is_some() {
            return Ok(Attempt::NeedsDescribe);
        }
        let affected = completion?;
        // A lock in a `where` clause is taken for each matching row, and one in the select list
        // gives a computed column. So only a run that returns or changes rows, with no computed
        // column, shows that the statement takes no lock.
        let is_conclusive = affected > 0 && !response.result.has_computed_columns()?;
        if plan.has_write_guard && self.read_write_guard().await? {
            return Ok(Attempt::NeedsDescribe);
        }
        let holds_locks = plan.has_lock_guard && self.read_lock_guard(is_conclusive).await?;

        match self.is_standalone {
            true => {
                self.finish_standalone(&plan, &response.commands, holds_locks)
                    .await?
            }
            false => self.finish_in_transaction(&mut response).await?,
        }
        self.record.is_readable |= self.statement.max_rows > 0;
        let outcome = response.result.finish(affected, self.session, self.types);
        outcome.await.map(Attempt::Completed)
    }

    /// Reads messages into `response` until the statement completes, and returns its row count.
    async fn read_response<'r>(
        &mut self,
        response: &mut Response<'r>,
        source: EncodingSource<'r>,
    ) -> Result<u64> {
        loop {
            match self.session.wire.receive().await {
                Ok(Message::ParameterDescription(description)) => {
                    let oids = description.parameters();
                    self.check_parameter_count(oids.size_hint().0)?;
                    if let EncodingSource::Assumed(encodings) = source {
                        let oids: Vec<_> = oids.collect()?;
                        if self.has_encodings(&oids, encodings) != Some(true) {
                            response.unverified_types = Some((oids, encodings));
                            self.record.encodings = None;
                        }
                    }
                }
                Ok(Message::RowDescription(description)) => {
                    response.commands.record_columns(&description)?;
                    response.result.set_columns(description, self.types);
                }
                Ok(Message::DataRow(row)) => response.result.push_row(row)?,
                Ok(Message::CommandComplete(completion)) => {
                    let tag = completion.tag()?;
                    response.commands.record_completion(tag);
                    self.record_command_tag(tag, response.result.has_columns());
                    let row_count = tag.rsplit(' ').next().and_then(|count| count.parse().ok());
                    return Ok(row_count.unwrap_or(0));
                }
                Ok(Message::EmptyQueryResponse) => return Ok(0),
                Ok(_) => {}
                Err(error) => {
                    let has_stale_encodings = error.sqlstate.is_some()
                        && response
                            .unverified_types
                            .as_ref()
                            .is_some_and(|(oids, encodings)| {
                                self.has_encodings(oids, encodings) == Some(false)
                            });
                    return match has_stale_encodings {
                        true => Err(schema_change_error()),
                        false => Err(error),
                    };
                }
            }
        }
    }

    /// Classifies the statement by the `tag` of its CommandComplete message.
    fn record_command_tag(&mut self, tag: &str, has_columns: bool) {
        self.is_repeatable = match tag.split(' ').next() {
            Some("SELECT") => has_columns,
            command => command.is_some_and(|name| REPEATABLE_COMMANDS.contains(&name)),
        };
        if self.is_repeatable && !tag.starts_with("SELECT") {
            self.record.has_written = Some(true);
        }
        self.may_change_types = SCHEMA_COMMANDS.iter().any(|name| tag.starts_with(name));
    }

    /// Completes the commit and the reset, and rejects `commands` if the reset discarded their
    /// effect.
    async fn finish_standalone(
        &mut self,
        plan: &PipelinePlan,
        commands: &Commands,
        holds_locks: bool,
    ) -> Result<()> {
        if plan.defers_commit {
            self.queue_commit_and_reset(plan)?;
        }
        let mut state = self.read_commit_and_reset(plan).await?;
        state.has_written = self.record.has_written == Some(true);
        state.has_advisory_locks = holds_locks && !state.has_written;
        commands.check_standalone(&state)
    }

    /// Reads to the end of the batch, and checks any unverified encodings against the catalog.
    async fn finish_in_transaction(&mut self, response: &mut Response<'_>) -> Result<()> {
        self.session.skip_to_ready().await?;
        self.session.wire.drain().await?;
        response.commands.check_in_transaction()?;
        if let Some((oids, encodings)) = response.unverified_types.take() {
            Box::pin(self.types.load(self.session, &oids)).await?;
            if self.has_encodings(&oids, encodings) != Some(true) {
                return Err(schema_change_error());
            }
        }
        Ok(())
    }

    /// Queues the statement and its guards. Returns the number of commands in the leading reset.
    fn queue_statement(&mut self, params: &[Param<'_>], plan: &PipelinePlan) -> Result<usize> {
        let session = &mut *self.session;
        let mut reset_command_count = 0;
        if !plan.is_parsed {
            reset_command_count = session.queue_leading_reset()?;
            session.wire.queue_parse(&self.statement.sql)?;
        }
        session.wire.queue_describe()?;
        session.wire.queue_execute(params)?;
        if plan.has_write_guard {
            session.wire.queue_command(WRITE_GUARD)?;
        }
        if plan.has_lock_guard {
            session.wire.queue_command(LOCK_GUARD)?;
        }
        Ok(reset_command_count)
    }

    /// Queues the commit and the session reset. In a guest's transaction, it only ends the batch.
    fn queue_commit_and_reset(&mut self, plan: &PipelinePlan) -> Result<()> {
        if plan.resets_in_batch {
            return self.session.queue_commit_and_reset_in_batch();
        }
        self.session.wire.queue_sync();
        if self.is_standalone {
            if self.is_new {
                SessionState::queue_probe(self.session, false)?;
            }
            self.session.queue_reset_query()?;
        }
        Ok(())
    }

    async fn read_commit_and_reset(&mut self, plan: &PipelinePlan) -> Result<SessionState> {
        match plan.resets_in_batch {
            true => self.session.skip_commands(IMPLICIT_COMMIT.len()).await?,
            false => self.session.skip_to_ready().await?,
        }
        let state = match self.is_new {
            true => Box::pin(SessionState::read_probe(self.session)).await,
            false => SessionState::default(),
        };
        self.session.read_trailing_reset().await;
        Ok(state)
    }

    /// Returns whether `WRITE_GUARD` rolled the statement back because it wrote.
    async fn read_write_guard(&mut self) -> Result<bool> {
        match self.session.skip_commands(1).await {
            Ok(()) => Ok(false),
            Err(error) if error.has_sqlstate(errors::DIVISION_BY_ZERO) => {
                (self.record.has_written, self.record.encodings) = (Some(true), None);
                Ok(true)
            }
            Err(error) => Err(error),
        }
    }

    /// Returns whether `LOCK_GUARD` found that the statement holds transaction-level advisory
    /// locks.
    async fn read_lock_guard(&mut self, is_conclusive: bool) -> Result<bool> {
        let mut holds_locks = false;
        loop {
            match self.session.wire.receive().await {
                Ok(Message::DataRow(row)) => {
                    // The row has two booleans, each after its 4-byte length.
                    let is_true = |offset| row.buffer().get(offset) == Some(&1);
                    *self.record.has_written.get_or_insert_default() |= is_true(4);
                    holds_locks = is_true(9);
                }
                Ok(Message::CommandComplete(_)) => {
                    self.record.lock_free_at = is_conclusive.then(Instant::now);
                    return Ok(holds_locks);
                }
                Ok(_) => {}
                Err(error) if error.has_sqlstate(errors::INVALID_TEXT_REPRESENTATION) => {
                    return Err(effects::advisory_lock_error());
                }
                Err(error) => {
                    // The privilege has been revoked since the connection was opened.
                    let is_denied = error.has_sqlstate(errors::INSUFFICIENT_PRIVILEGE);
                    self.session.properties.can_inspect_locks &= !is_denied;
                    return Err(error);
                }
            }
        }
    }

    /// Returns the encoding for each of `oids`, or `None` if a type is not loaded yet.
    fn get_encodings(&self, oids: &[Oid]) -> Option<Box<[Encoding]>> {
        oids.iter().map(|oid| self.get_encoding(*oid)).collect()
    }

    fn get_encoding(&self, oid: Oid) -> Option<Encoding> {
        self.types.get(oid).as_ref().map(Encoding::from_type)
    }

    /// Returns whether `encodings` are correct for each parameter that depends on its type, or
    /// `None` if such a parameter's type is not loaded yet.
    fn has_encodings(&self, oids: &[Oid], encodings: &[Encoding]) -> Option<bool> {
        for ((value, oid), encoding) in self.statement.params.iter().zip(oids).zip(encodings) {
            if depends_on_type(value) && self.get_encoding(*oid)? != *encoding {
                return Some(false);
            }
        }
        Some(true)
    }

    fn check_parameter_count(&self, expected: usize) -> Result<()> {
        match self.statement.params.len() {
            actual if actual == expected => Ok(()),
            actual => Err(Error::parameter_count_mismatch(expected, actual)
                .with_sqlstate(errors::INVALID_PARAMETER_VALUE)),
        }
    }
}

/// Specifies what one attempt's pipeline contains besides the statement's execution.
struct PipelinePlan {
    is_parsed: bool,
    has_write_guard: bool,
    has_lock_guard: bool,
    defers_commit: bool,
    resets_in_batch: bool,
}

impl PipelinePlan {
    fn new(query: &Query<'_>, source: EncodingSource<'_>) -> Self {
        let is_standalone = query.is_standalone;
        Self {
            is_parsed: matches!(source, EncodingSource::Described),
            has_write_guard: is_standalone && matches!(source, EncodingSource::Assumed(_)),
            has_lock_guard: is_standalone
                && query.session.properties.can_inspect_locks
                && query.record.needs_lock_guard(),
            // The statement may be a `copy`, which can write before the host rejects its output.
            defers_commit: is_standalone
                && query.is_new
                && query.statement.params.is_empty()
                && !query.record.is_readable,
            // After an error the reset is a further round trip, which a pooler would give to
            // another backend.
            resets_in_batch: is_standalone && !query.is_new && !query.session.is_behind_pooler(),
        }
    }
}

/// Encodes the parameters of `statement`. A parameter with no entry in `encodings` is text.
fn encode_params<'a>(statement: &'a Statement, encodings: &[Encoding]) -> Result<Vec<Param<'a>>> {
    let params = statement.params.iter().enumerate().map(|(index, value)| {
        let encoding = encodings.get(index).copied().unwrap_or(Encoding::Text);
        Param::new(value, encoding).map_err(|cause| {
            let message = format_args!("parameter ${}: {cause}", index + 1);
            rejection_error(errors::INVALID_PARAMETER_VALUE, message)
        })
    });
    params.collect()
}

fn schema_change_error() -> Error {
    let message = "a migration has changed the type of a parameter; try the transaction again";
    rejection_error(errors::SERIALIZATION_FAILURE, message)
}
