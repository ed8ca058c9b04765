//! Converts the DataRow messages of one statement to an `Outcome`.

use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::{DataRowBody, RowDescriptionBody};

use super::{
    columns::Decoder,
    errors::{FEATURE_NOT_SUPPORTED, protocol_error, rejection_error},
    session::Session,
    types::TypeCache,
};
use crate::{
    capabilities::sql::{
        Error, Outcome, Result, connection::ConnectionFactory, row_writer::RowWriter,
    },
    quota::Reservation,
};

pub(super) struct ResultReader<'a> {
    factory: &'a ConnectionFactory,
    rows: RowWriter,
    columns: Option<RowDescriptionBody>,
    /// This is `None` if a migration has given a column a type that is unsupported or not loaded.
    decoders: Option<Vec<Decoder>>,
    /// The rows that arrive while `decoders` is `None`, with their memory reservation.
    deferred: Option<(Vec<DataRowBody>, Reservation)>,
    /// Number of further rows to return before the guest's `max_rows` is reached.
    remaining_row_count: u64,
    has_written_names: bool,
}

impl<'a> ResultReader<'a> {
    pub fn new(max_rows: u64, factory: &'a ConnectionFactory) -> Self {
        Self {
            factory,
            rows: RowWriter::new(&factory.context.memory, factory.limits.max_result_size),
            columns: None,
            decoders: None,
            deferred: None,
            remaining_row_count: max_rows,
            has_written_names: false,
        }
    }

    /// Sets the columns. `finish` reports an unsupported one, so that it masks no statement error.
    pub fn set_columns(&mut self, columns: RowDescriptionBody, types: &TypeCache) {
        if self.remaining_row_count > 0 {
            self.decoders = get_decoders(&columns, types).unwrap_or_default();
        }
        self.columns = Some(columns);
    }

    pub fn has_columns(&self) -> bool {
        self.columns.is_some()
    }

    /// Returns whether any column is an expression rather than a column of a table or view.
    pub fn has_computed_columns(&self) -> Result<bool> {
        let Some(columns) = &self.columns else {
            return Ok(false);
        };
        Ok(columns.fields().any(|field| Ok(field.table_oid() == 0))?)
    }

    pub fn push_row(&mut self, row: DataRowBody) -> Result<()> {
        if self.remaining_row_count == 0 {
            return Ok(());
        }
        self.remaining_row_count -= 1;
        match self.decoders {
            Some(_) => self.write_row(&row),
            None => self.defer_row(row),
        }
    }

    /// Decodes any deferred rows and returns the outcome. `session` must be ready for a query.
    pub async fn finish(
        mut self,
        affected: u64,
        session: &mut Session,
        types: &mut TypeCache,
    ) -> Result<Outcome> {
        if let (Some((rows, _reservation)), Some(columns)) = (self.deferred.take(), &self.columns) {
            let oids = columns.fields().map(|field| Ok(field.type_oid()));
            let oids: Vec<_> = oids.collect()?;
            Box::pin(types.load(session, &oids)).await?;
            self.decoders = get_decoders(columns, types).map_err(append_execution_notice)?;
            rows.iter().try_for_each(|row| self.write_row(row))?;
        }
        Ok(self.rows.finish(affected))
    }

    fn write_row(&mut self, row: &DataRowBody) -> Result<()> {
        let (Some(columns), Some(decoders)) = (&self.columns, &self.decoders) else {
            return Err(protocol_error());
        };
        if !std::mem::replace(&mut self.has_written_names, true) {
            let fields: Vec<_> = columns.fields().collect()?;
            self.rows
                .write_column_names(fields.iter().map(|field| field.name()))?;
        }
        self.rows.write_array_header(decoders.len())?;
        let mut ranges = row.ranges();
        for decoder in decoders {
            match ranges.next()?.ok_or_else(protocol_error)? {
                Some(range) => decoder.write_value(&mut self.rows, &row.buffer()[range])?,
                None => self.rows.write_null()?,
            }
        }
        Ok(())
    }

    #[cold]
    fn defer_row(&mut self, row: DataRowBody) -> Result<()> {
        let new_buffer = || (Vec::new(), self.factory.context.memory.new_reservation());
        let (rows, reservation) = self.deferred.get_or_insert_with(new_buffer);
        let (size, limit) = (row.buffer().len(), self.factory.limits.max_result_size);
        // A row is smaller on the wire than in the result, apart from its `DataRowBody`.
        if reservation.amount() - rows.len() * size_of::<DataRowBody>() + size > limit {
            return Err(Error::too_large("the result", limit));
        }
        reservation.try_grow(size + size_of::<DataRowBody>())?;
        rows.push(row);
        Ok(())
    }
}

/// Tells the guest that the statement ran, although a migration has made a column unreadable.
fn append_execution_notice(mut error: Error) -> Error {
    error.message += ". The statement has been executed";
    error
}

/// Returns a decoder for each of `columns`, or `None` if a column's type is not loaded yet.
pub(super) fn get_decoders(
    columns: &RowDescriptionBody,
    types: &TypeCache,
) -> Result<Option<Vec<Decoder>>> {
    let mut fields = columns.fields();
    let mut decoders = Vec::with_capacity(fields.size_hint().0);
    while let Some(field) = fields.next()? {
        let Some(column_type) = types.get(field.type_oid()) else {
            return Ok(None);
        };
        decoders.push(Decoder::from_type(&column_type).ok_or_else(|| {
            let (name, type_name) = (field.name(), column_type.name());
            let message = format_args!(
                "column `{name}` has the type `{type_name}`, which cannot be read; cast it to text"
            );
            rejection_error(FEATURE_NOT_SUPPORTED, message)
        })?);
    }
    Ok(Some(decoders))
}
