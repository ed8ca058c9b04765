//! Implements `wasi:keyvalue/atomics`.

use wasmtime::component::{ComponentType, LinkerInstance, Lower, Resource};

use super::{
    Context, Draft, Error, add_resource,
    bucket::{BucketHandle, get_bucket_store},
    link_functions,
};
use crate::{capabilities::state, quota::Reservation};

/// A compare-and-swap in progress, with the value that its key had when the guest read it.
struct Cas {
    store: u32,
    key: String,
    expected: Option<Vec<u8>>,
    _reservation: Reservation,
}

#[derive(ComponentType, Lower)]
#[component(variant)]
enum CasError {
    #[component(name = "store-error")]
    Store(Error),
    /// The value has changed. The resource holds the result of reading the key again.
    #[component(name = "cas-failed")]
    Changed(Resource<Cas>),
}

impl<E: Into<Error>> From<E> for CasError {
    fn from(error: E) -> Self {
        Self::Store(error.into())
    }
}

pub(super) fn add_to_interface(
    interface: &mut LinkerInstance<'_, Context>,
    draft: Draft,
) -> wasmtime::Result<()> {
    match draft {
        Draft::First => {
            link_functions! { interface: "increment" => increment_unsigned(bucket, key, delta); }
        }
        Draft::Second => {
            add_resource::<Cas>(interface, "cas")?;
            link_functions! { interface:
                "increment" => increment(bucket, key, delta);
                "[static]cas.new" => create_cas(bucket, key);
                "[method]cas.current" => get_cas_value(cas);
                "swap" => swap(cas, value);
            }
        }
    }
    Ok(())
}

async fn increment(
    context: &mut Context,
    bucket: BucketHandle,
    key: String,
    delta: i64,
) -> Result<i64, Error> {
    let store = get_bucket_store(context, &bucket)?;
    Ok(store.increment(&key, delta, None).await?)
}

async fn increment_unsigned(
    context: &mut Context,
    bucket: BucketHandle,
    key: String,
    delta: u64,
) -> Result<u64, Error> {
    let delta = delta.try_into().map_err(|_| state::Error::NotACounter)?;
    let sum = increment(context, bucket, key, delta).await?;
    sum.try_into().map_err(|_| {
        Error::Other(format!(
            "the counter is now {sum}, but `increment` returns an unsigned integer"
        ))
    })
}

async fn create_cas(
    context: &mut Context,
    bucket: BucketHandle,
    key: String,
) -> Result<Resource<Cas>, Error> {
    let store = context.table.get(&bucket)?.store;
    read_for_swap(context, store, key).await
}

async fn get_cas_value(
    context: &mut Context,
    cas: Resource<Cas>,
) -> Result<Option<Vec<u8>>, Error> {
    Ok(context.table.get(&cas)?.expected.clone())
}

async fn swap(context: &mut Context, cas: Resource<Cas>, value: Vec<u8>) -> Result<(), CasError> {
    let Cas {
        store,
        key,
        expected,
        ..
    } = context.table.delete(cas)?;
    let swapping = context
        .get_store(store)?
        .compare_and_swap(&key, expected, Some(value), None);
    match swapping.await? {
        true => Ok(()),
        false => Err(CasError::Changed(read_for_swap(context, store, key).await?)),
    }
}

async fn read_for_swap(
    context: &mut Context,
    store: u32,
    key: String,
) -> Result<Resource<Cas>, Error> {
    let get_value = context.get_store(store)?.get(&key);
    let expected = get_value.await?;
    let bytes = key.len() + expected.as_ref().map_or(0, Vec::len);
    let reservation = context.guest.app.quota.memory.try_reserve(bytes)?;
    Ok(context.table.push(Cas {
        store,
        key,
        expected,
        _reservation: reservation,
    })?)
}
