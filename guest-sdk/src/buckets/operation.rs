//! The arguments that all operations share, and the wait for an operation's outcome.

use std::{borrow::Cow, panic::Location};

use super::{error::convert_error, host};
use crate::{Result, runtime::executor::wait_for_output};

pub(super) type Caller = &'static Location<'static>;

#[derive(Debug)]
pub(super) struct Target {
    pub bucket: Cow<'static, str>,
    /// The object's key, or the prefix of a listing.
    pub key: String,
    pub caller: Caller,
}

pub(super) async fn wait_for_outcome(
    operation: host::Operation,
    caller: Caller,
) -> Result<host::Outcome> {
    let result = wait_for_output(operation, host::Operation::subscribe, host::Operation::get);
    result.await.map_err(|error| convert_error(error, caller))
}
