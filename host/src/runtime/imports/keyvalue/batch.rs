//! Implements `wasi:keyvalue/batch`. As the interface allows, a batch is not atomic.

use bytesize::ByteSize;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::task::coop::consume_budget;
use wasmtime::component::LinkerInstance;

use super::{
    Context, Draft, Error,
    bucket::{BucketHandle, get_bucket_store},
    link_functions,
};
use crate::quota::Reservation;

/// Number of reads or deletions that run concurrently, and so share a round trip.
const MAX_CONCURRENT_OPERATIONS: usize = 16;

type Pair = (String, Vec<u8>);

pub(super) fn add_to_interface(
    interface: &mut LinkerInstance<'_, Context>,
    draft: Draft,
) -> wasmtime::Result<()> {
    link_functions! { interface:
        "set-many" => set_many(bucket, pairs);
        "delete-many" => delete_many(bucket, keys);
    }
    match draft {
        Draft::First => {
            link_functions! { interface: "get-many" => get_pairs(bucket, keys); }
        }
        Draft::Second => {
            link_functions! { interface: "get-many" => get_many(bucket, keys); }
        }
    }
    Ok(())
}

async fn get_many(
    context: &mut Context,
    bucket: BucketHandle,
    keys: Vec<String>,
) -> Result<Vec<(String, Option<Vec<u8>>)>, Error> {
    let mut reservation = reserve_list(context, keys.iter().map(String::len))?;
    let max_bytes = context.guest.app.limits.memory;
    let store = get_bucket_store(context, &bucket)?;
    let get = |key: String| async move {
        consume_budget().await;
        let value = store.get(&key).await?;
        Ok::<_, Error>((key, value))
    };
    let mut results = stream::iter(keys)
        .map(get)
        .buffered(MAX_CONCURRENT_OPERATIONS);
    let mut entries = Vec::new();
    while let Some((key, value)) = results.try_next().await? {
        reservation.try_grow(value.as_ref().map_or(0, Vec::len))?;
        if reservation.amount() > max_bytes {
            return Err(Error::Other(format!(
                "the values would not fit in the guest's memory (--memory-limit = {}); request \
                 fewer keys in each batch",
                ByteSize(max_bytes as u64)
            )));
        }
        entries.push((key, value));
    }
    Ok(entries)
}

async fn get_pairs(
    context: &mut Context,
    bucket: BucketHandle,
    keys: Vec<String>,
) -> Result<Vec<Option<Pair>>, Error> {
    let entries = get_many(context, bucket, keys).await?.into_iter();
    Ok(entries.map(|(key, value)| Some((key, value?))).collect())
}

/// Writes `pairs` sequentially, so that the last value for a key is the one that is stored.
async fn set_many(
    context: &mut Context,
    bucket: BucketHandle,
    pairs: Vec<Pair>,
) -> Result<(), Error> {
    let sizes = pairs.iter().map(|(key, value)| key.len() + value.len());
    let _reservation = reserve_list(context, sizes)?;
    let store = get_bucket_store(context, &bucket)?;
    for (key, value) in pairs {
        consume_budget().await;
        store.set(&key, value, None).await?;
    }
    Ok(())
}

async fn delete_many(
    context: &mut Context,
    bucket: BucketHandle,
    keys: Vec<String>,
) -> Result<(), Error> {
    let _reservation = reserve_list(context, keys.iter().map(String::len))?;
    let store = get_bucket_store(context, &bucket)?;
    let delete = |key: String| async move {
        consume_budget().await;
        store.delete(&key).await.map(drop)
    };
    let deletions = stream::iter(keys)
        .map(delete)
        .buffered(MAX_CONCURRENT_OPERATIONS);
    Ok(deletions.try_collect().await?)
}

/// Reserves app memory for a list with entries of `sizes`, which the host holds during a batch.
fn reserve_list(
    context: &Context,
    sizes: impl Iterator<Item = usize>,
) -> Result<Reservation, Error> {
    let bytes = sizes.map(|size| size + size_of::<Pair>()).sum();
    Ok(context.guest.app.quota.memory.try_reserve(bytes)?)
}
