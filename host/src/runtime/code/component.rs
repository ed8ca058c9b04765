//! A compiled component, whose code is unmapped while no instance uses it and mapped again on
//! demand.

use std::{
    collections::VecDeque,
    convert::identity,
    sync::{Arc, Weak, atomic::AtomicBool},
    time::{Duration, Instant},
};

use anyhow::Result;
use parking_lot::Mutex;
use wasmtime::component::Component;

use super::{backend::Backend, cache::CodeFile, linked::LinkedComponent};
use crate::{
    quota::{Backoff, Budget, LimitKind, QuotaExceeded, Reclaim, Reservation},
    runtime::{
        RequiredCapability,
        idle_pools::{COLD_IDLE_TIME, IdlePools, SAMPLE_SIZE},
        required_capabilities,
        world::Exports,
    },
};

static MAPPED_COMPONENTS: LimitKind = LimitKind::count(
    "loaded component limit",
    Some("its part of vm.max_map_count"),
);
static PINNED_COMPONENTS: LimitKind = LimitKind::count(
    "pinned component limit",
    Some("its part of vm.max_map_count"),
);

/// Mapping takes about a millisecond, so code with no instance is unmapped this long after it was last instantiated.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);
/// A snapshot has to be compiled again, so it is kept for longer.
const SNAPSHOT_IDLE_TIMEOUT: Duration = Duration::from_secs(600);
/// How long a new component waits for the others to release a mapping.
const MAPPING_TIMEOUT: Duration = Duration::from_secs(30);

/// Code that was mapped before cannot be mapped again, as when the process is out of descriptors.
#[derive(Debug, thiserror::Error)]
#[error("cannot map the component's code again: {0:#}")]
pub(in crate::runtime) struct MappingError(anyhow::Error);

/// Where a component's code comes from after it has been unmapped.
pub(super) enum CodeSource {
    /// An open file, which outlives the deletion of the cache entry and of the `.wasm` file.
    File {
        file: CodeFile,
        _descriptor: Reservation,
    },
    /// The code could not be written to a file, so it is never unmapped.
    Memory { _pin: Reservation },
    /// The code is a snapshot, which is discarded when it is unmapped.
    Snapshot,
}

/// The native code of one component. All tenants that use the component share it.
pub(in crate::runtime) struct ComponentCode {
    pub backend: Arc<Backend>,
    pub exports: Exports,
    pub required_capabilities: Vec<RequiredCapability>,
    /// The number of pool slots that one instance occupies.
    pub slot_count: usize,
    /// Whether the component uses Wasm GC or exceptions. Wasmtime shows this only on an instance.
    pub has_gc_heap: AtomicBool,
    source: CodeSource,
    /// The mapped code, with the time of its last instantiation.
    mapped: Mutex<Option<(Arc<MappedCode>, Instant)>>,
    /// Held while the code is being mapped, so that concurrent requests map it once.
    mapping_lock: tokio::sync::Mutex<()>,
    /// The reservation that the component's parked instances share.
    pin: Mutex<Weak<Reservation>>,
}

/// Code that stays mapped for as long as an instance holds it.
pub(in crate::runtime) struct MappedCode {
    pub linked: LinkedComponent,
    _reservations: Vec<Reservation>,
}

/// Limits the number of components that are mapped at once, and unmaps idle ones.
pub(in crate::runtime) struct CodeMappings {
    pub budget: Arc<Budget>,
    /// Counts the components that pressure cannot unmap, so that requests can always map others.
    pub pinned_budget: Arc<Budget>,
    list: Arc<MappedList>,
}

/// The components that are mapped, in the order in which they are considered for eviction.
#[derive(Default)]
struct MappedList(Mutex<VecDeque<Weak<ComponentCode>>>);

impl ComponentCode {
    /// Links `component`, and adds it to `mappings`. `reservations` last until it is unmapped.
    pub(super) fn new(
        component: &Component,
        backend: Arc<Backend>,
        source: CodeSource,
        reservations: Vec<Reservation>,
        mappings: &CodeMappings,
    ) -> Result<Arc<Self>> {
        let exports = Exports::from_component(&backend.engine, component)?;
        let linked = LinkedComponent::new(&backend, component, &exports)?;
        let code = Arc::new(Self {
            required_capabilities: required_capabilities::list_from_imports(component),
            slot_count: component.resources_required().map_or(1, |resources| {
                (resources.num_memories.max(resources.num_tables.div_ceil(2))).max(1) as usize
            }),
            has_gc_heap: AtomicBool::new(false),
            mapped: Mutex::default(),
            mapping_lock: tokio::sync::Mutex::default(),
            pin: Mutex::default(),
            backend,
            exports,
            source,
        });
        code.set_mapped(linked, reservations, mappings);
        Ok(code)
    }

    /// Returns the code if it is mapped.
    pub fn get_mapped(&self) -> Option<Arc<MappedCode>> {
        let mut mapped = self.mapped.lock();
        let (code, last_used) = mapped.as_mut()?;
        *last_used = Instant::now();
        Some(Arc::clone(code))
    }

    /// Returns the code, and maps it if it has been evicted. It waits until the mapping can reserve
    /// its file descriptor from `descriptors`, and `blocking_limit` is set for as long as it does.
    pub async fn get_or_map(
        self: &Arc<Self>,
        mappings: &CodeMappings,
        descriptors: &Arc<Budget>,
        blocking_limit: &mut Option<QuotaExceeded>,
    ) -> Result<Arc<MappedCode>, MappingError> {
        let mut backoff = Backoff::new();
        loop {
            *blocking_limit = None;
            let mapping_guard = self.mapping_lock.lock().await;
            if let Some(mapped) = self.get_mapped() {
                return Ok(mapped);
            }
            match mappings.try_reserve(descriptors) {
                Ok(reservations) => {
                    let linked = self.map_and_link().map_err(MappingError)?;
                    return Ok(self.set_mapped(linked, reservations, mappings));
                }
                Err(error) => *blocking_limit = Some(error),
            }
            // Another tenant of this component may have a descriptor to spare.
            drop(mapping_guard);
            backoff.wait().await;
        }
    }

    /// Maps the code on the calling worker. That takes about one time slice, and is charged to the
    /// tenant, whereas the blocking pool has a queue that other tenants can fill.
    fn map_and_link(&self) -> Result<LinkedComponent> {
        let CodeSource::File { file, .. } = &self.source else {
            unreachable!("other code is either never unmapped, or never used again");
        };
        LinkedComponent::new(
            &self.backend,
            &file.map(&self.backend.engine)?,
            &self.exports,
        )
    }

    /// Counts the component as one that a parked instance keeps mapped, if that leaves `headroom`.
    pub fn pin(
        &self,
        mappings: &CodeMappings,
        headroom: usize,
    ) -> Result<Arc<Reservation>, QuotaExceeded> {
        let mut pin = self.pin.lock();
        if let Some(reservation) = pin.upgrade() {
            return Ok(reservation);
        }
        let reservation =
            Arc::new((mappings.pinned_budget).try_reserve_with_headroom(1, headroom)?);
        *pin = Arc::downgrade(&reservation);
        Ok(reservation)
    }

    fn set_mapped(
        self: &Arc<Self>,
        linked: LinkedComponent,
        reservations: Vec<Reservation>,
        mappings: &CodeMappings,
    ) -> Arc<MappedCode> {
        let mapped = Arc::new(MappedCode {
            linked,
            _reservations: reservations,
        });
        *self.mapped.lock() = Some((Arc::clone(&mapped), Instant::now()));
        mappings.list.0.lock().push_back(Arc::downgrade(self));
        mapped
    }

    /// Unmaps the code if it has had no instance for `min_idle_time`, and returns whether it did.
    fn try_unmap(&self, min_idle_time: Duration) -> bool {
        let timeout = match self.source {
            CodeSource::File { .. } => min_idle_time,
            CodeSource::Snapshot => SNAPSHOT_IDLE_TIMEOUT,
            CodeSource::Memory { .. } => return false,
        };
        // Unmapping is slow, so the code is dropped after the lock is released.
        let unmapped = self.mapped.lock().take_if(|(code, last_used)| {
            Arc::strong_count(code) == 1 && last_used.elapsed() >= timeout
        });
        unmapped.is_some()
    }
}

impl CodeMappings {
    pub fn new(limit: usize, idle_pools: &Arc<IdlePools>) -> Self {
        let list = Arc::<MappedList>::default();
        let reclaimer = Arc::new(MappingReclaimer {
            list: Arc::clone(&list),
            idle_pools: Arc::clone(idle_pools),
        });
        Self {
            budget: Budget::new(&MAPPED_COMPONENTS, limit, None, Some(reclaimer)),
            pinned_budget: Budget::new(&PINNED_COMPONENTS, limit - limit / 8, None, None),
            list,
        }
    }

    /// Reserves the memory mappings and the file descriptor of one component.
    fn try_reserve(&self, descriptors: &Arc<Budget>) -> Result<Vec<Reservation>, QuotaExceeded> {
        Ok(vec![
            descriptors.try_reserve(1)?,
            self.budget.try_reserve(1)?,
        ])
    }

    /// Retries `try_reserve` for up to `MAPPING_TIMEOUT`.
    pub(super) async fn reserve(
        &self,
        descriptors: &Arc<Budget>,
    ) -> Result<Vec<Reservation>, QuotaExceeded> {
        let timeout = tokio::time::sleep(MAPPING_TIMEOUT);
        Backoff::retry_until(|| self.try_reserve(descriptors), timeout).await
    }

    /// Returns the cache whose eviction frees file descriptors, since mapped code holds one.
    pub fn get_descriptor_reclaimer(&self) -> Arc<dyn Reclaim> {
        Arc::clone(&self.list) as _
    }

    /// Unmaps the components that have been idle for long enough.
    pub fn unmap_expired(&self) {
        self.list.try_unmap_each(IDLE_TIMEOUT).for_each(drop);
    }
}

impl MappedList {
    /// Tries to unmap each component in turn, starting where the last call stopped, and yields the
    /// result for each.
    fn try_unmap_each(&self, min_idle_time: Duration) -> impl Iterator<Item = bool> {
        let component_count = self.0.lock().len();
        (0..component_count).filter_map(move |_| {
            let entry = self.0.lock().pop_front()?;
            let is_unmapped = entry.upgrade()?.try_unmap(min_idle_time);
            if !is_unmapped {
                self.0.lock().push_back(entry);
            }
            Some(is_unmapped)
        })
    }
}

impl Reclaim for MappedList {
    fn reclaim(&self) -> bool {
        self.try_unmap_each(Duration::ZERO).any(identity)
    }

    fn reclaim_cold(&self) -> bool {
        self.try_unmap_each(COLD_IDLE_TIME)
            .take(SAMPLE_SIZE)
            .any(identity)
    }
}

/// Frees a mapping, if necessary by evicting the idle instances that keep their code mapped.
struct MappingReclaimer {
    list: Arc<MappedList>,
    idle_pools: Arc<IdlePools>,
}

impl Reclaim for MappingReclaimer {
    fn reclaim(&self) -> bool {
        self.list.reclaim() || self.idle_pools.evict_one_pool()
    }
}
