//! Shares a version's limit on running jobs between its named queues.
//!
//! A queue may use every slot that the others do not need. One slot stays free for each queue that
//! runs nothing, up to half of all. A released slot goes to the waiting queue that holds the fewest.

use std::sync::Arc;

use tokio::sync::watch;

/// One queue's access to the slots.
pub(super) struct Slots {
    table: Arc<watch::Sender<SlotTable>>,
    /// Receives only the changes that may let a waiting queue proceed.
    changes: watch::Receiver<SlotTable>,
    queue_index: usize,
}

struct SlotTable {
    limit: usize,
    queues: Vec<QueueUsage>,
}

#[derive(Clone, Copy, Default)]
struct QueueUsage {
    held_count: usize,
    is_waiting: bool,
}

impl SlotTable {
    /// Returns how many more slots the queue `index` may take now.
    fn count_available(&self, index: usize) -> usize {
        let held_count = self.queues[index].held_count;
        let (mut free_count, mut idle_count) = (self.limit, 0);
        for queue in &self.queues {
            if queue.is_waiting && queue.held_count < held_count {
                return 0;
            }
            free_count -= queue.held_count;
            idle_count += usize::from(queue.held_count == 0);
        }
        let own_reserve = usize::from(held_count == 0);
        let other_reserve = (idle_count - own_reserve).min(self.limit / 2);
        (free_count.saturating_sub(other_reserve)).max(own_reserve.min(free_count))
    }
}

impl Slots {
    /// Returns the handles of `queue_count` queues that share `limit` slots.
    pub fn new(limit: usize, queue_count: usize) -> Vec<Self> {
        let queues = vec![QueueUsage::default(); queue_count];
        let table = Arc::new(watch::Sender::new(SlotTable { limit, queues }));
        let new_handle = |queue_index| Self {
            changes: table.subscribe(),
            table: Arc::clone(&table),
            queue_index,
        };
        (0..queue_count).map(new_handle).collect()
    }

    /// Returns how many more slots the queue may take now. If there is none and `is_needed`, the
    /// queue waits: it has precedence over those that hold more, until the next call.
    pub fn count_available(&mut self, is_needed: bool) -> usize {
        let mut available_count = 0;
        self.changes.mark_unchanged();
        self.table.send_if_modified(|table| {
            available_count = table.count_available(self.queue_index);
            let is_waiting = is_needed && available_count == 0;
            let usage = &mut table.queues[self.queue_index];
            std::mem::replace(&mut usage.is_waiting, is_waiting) && !is_waiting
        });
        available_count
    }

    /// Takes a slot if one is available, and otherwise makes the queue wait.
    pub fn try_acquire(&mut self) -> bool {
        let mut is_acquired = false;
        self.changes.mark_unchanged();
        self.table.send_if_modified(|table| {
            is_acquired = table.count_available(self.queue_index) > 0;
            let usage = &mut table.queues[self.queue_index];
            usage.held_count += usize::from(is_acquired);
            std::mem::replace(&mut usage.is_waiting, !is_acquired) && is_acquired
        });
        is_acquired
    }

    pub fn release(&self) {
        self.table.send_if_modified(|table| {
            table.queues[self.queue_index].held_count -= 1;
            table.queues.iter().any(|queue| queue.is_waiting)
        });
    }

    /// Completes when a queue that waits should try again.
    pub async fn wait_for_change(&mut self) {
        // This cannot fail, because `self.table` is a sender.
        let _ = self.changes.changed().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn acquire_all(slots: &mut Slots) -> usize {
        std::iter::from_fn(|| slots.try_acquire().then_some(())).count()
    }

    #[test]
    fn one_slot_stays_free_for_each_idle_queue() {
        let counts = Vec::from_iter(Slots::new(8, 3).iter_mut().map(acquire_all));
        assert_eq!(counts, [6, 1, 1]);
        let counts = Vec::from_iter(Slots::new(4, 6).iter_mut().map(acquire_all));
        assert_eq!(counts, [2, 1, 1, 0, 0, 0]);
    }

    #[test]
    fn queues_with_backlogs_converge_on_equal_shares() {
        let [mut first, mut second] = Slots::new(8, 2).try_into().ok().unwrap();
        assert_eq!([acquire_all(&mut first), acquire_all(&mut second)], [7, 1]);
        let counts = [(); 5].map(|()| {
            first.release();
            [acquire_all(&mut first), acquire_all(&mut second)]
        });
        assert_eq!(counts, [[0, 1], [0, 1], [0, 1], [1, 0], [1, 0]]);
    }
}
