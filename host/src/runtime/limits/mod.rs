//! Enforces a running guest's memory, CPU time and time slice limits.

pub(super) mod memory;
pub(super) mod pagemap;
pub(super) mod supervise;
pub(super) mod ticker;
