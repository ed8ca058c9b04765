//! Maps each channel to its members. The map outlives a reload, so that two versions of an app
//! reach each other's subscribers.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{Close, Event, Outbox, outbox::PushOutcome};
use crate::quota::{LimitKind, QuotaExceeded};

static CHANNEL_LIMIT: LimitKind = LimitKind::count("channel limit", Some("--max-channels"));

/// The outboxes of a channel's members, by subscriber id.
type Members = BTreeMap<u64, Arc<Outbox>>;

/// All channels of an app. They share one lock, so that all members see events in the same order.
#[derive(Default)]
pub struct Channels(Mutex<HashMap<Box<str>, Members>>);

impl Channels {
    pub fn count_members(&self, channel: &str) -> usize {
        self.0.lock().get(channel).map_or(0, Members::len)
    }

    /// Queues `event` for each member but `except`. Returns the number of outboxes that overflowed.
    pub(super) fn deliver(&self, channel: &str, event: &Arc<Event>, except: Option<u64>) -> usize {
        let channels = self.0.lock();
        let members = channels.get(channel).into_iter().flatten();
        members
            .filter(|(id, _)| Some(**id) != except)
            .filter(|(_, outbox)| outbox.push(event) == PushOutcome::Overflowed)
            .count()
    }

    /// Closes the members of `channel`, or of all channels for `None`. Returns how many were open.
    pub(super) fn close(&self, channel: Option<&str>, close: &Close) -> usize {
        let channels = self.0.lock();
        let selected = match channel {
            Some(channel) => Vec::from_iter(channels.get(channel)),
            None => channels.values().collect(),
        };
        let mut closed_count = 0;
        for outbox in selected.into_iter().flat_map(Members::values) {
            closed_count += usize::from(!outbox.is_closed());
            outbox.close(close.clone());
        }
        closed_count
    }

    pub(super) fn join(
        &self,
        channel: &str,
        id: u64,
        outbox: &Arc<Outbox>,
        max_channels: usize,
    ) -> Result<(), QuotaExceeded> {
        let mut channels = self.0.lock();
        if channels.len() >= max_channels && !channels.contains_key(channel) {
            return Err(CHANNEL_LIMIT.exceeded(max_channels));
        }
        channels
            .entry(channel.into())
            .or_default()
            .insert(id, Arc::clone(outbox));
        Ok(())
    }

    pub(super) fn leave(&self, channel: &str, id: u64) {
        let mut channels = self.0.lock();
        let Some(members) = channels.get_mut(channel) else {
            return;
        };
        members.remove(&id);
        if members.is_empty() {
            channels.remove(channel);
        }
    }
}
