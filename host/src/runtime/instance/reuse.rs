//! Decides whether a pooled instance may serve another request.

use std::fmt::{self, Display};

use bytesize::ByteSize;

use super::{Inner, Instance};
use crate::runtime::imports::MAX_HANDLES;

const MAX_RETAINED_HANDLES: usize = MAX_HANDLES / 4;

/// Why an instance could make a later request fail, or expose an earlier request to it.
pub(in crate::runtime) enum DiscardReason {
    MemoryGrowth {
        bytes: usize,
        max_bytes: usize,
    },
    RetainedHandles(usize),
    /// The string describes the resource.
    RetainedHttpResource(&'static str),
}

impl Instance {
    /// Returns `None` if the instance can be reused.
    pub(in crate::runtime) fn find_discard_reason(&mut self) -> Option<DiscardReason> {
        let Inner {
            guest,
            store,
            instantiated,
            ..
        } = &mut *self.0;
        let baseline_bytes = instantiated
            .as_ref()
            .map_or(0, |instantiated| instantiated.baseline_bytes);
        let stream_count = (store.concurrent_resource_table()).map_or(0, |table| table.len());
        let context = store.data_mut();
        let bytes = context.memory.used() - baseline_bytes;
        let max_bytes = (guest.app.limits.memory - baseline_bytes) / 4;
        if bytes > max_bytes {
            return Some(DiscardReason::MemoryGrowth { bytes, max_bytes });
        }
        let handle_count = context.count_handles() + stream_count;
        if handle_count > MAX_RETAINED_HANDLES {
            return Some(DiscardReason::RetainedHandles(handle_count));
        }
        (context.retained_http_resource()).map(DiscardReason::RetainedHttpResource)
    }
}

impl Display for DiscardReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::MemoryGrowth { bytes, max_bytes } => write!(
                f,
                "its memory grew by {}, more than a quarter of what --memory-limit left it ({})",
                ByteSize(bytes as u64),
                ByteSize(max_bytes as u64)
            ),
            Self::RetainedHandles(count) => write!(
                f,
                "it holds {count} resource handles, more than {MAX_RETAINED_HANDLES}"
            ),
            Self::RetainedHttpResource(resource) => write!(
                f,
                "it did not drop a wasi:http {resource} before its call ended, and a later request \
                 could access it"
            ),
        }
    }
}
