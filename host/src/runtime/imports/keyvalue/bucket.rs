//! Implements `wasi:keyvalue/store`.

use wasmtime::component::{ComponentType, LinkerInstance, Lower, Resource};

use super::{Context, Draft, Error, add_resource, link_functions};
use crate::{
    capabilities::{state::KEYS_PER_PAGE, stores::AnyStore},
    quota::Reservation,
    runtime::imports::state::APP_STORE_ID,
    telemetry::log::{Level, LogOrigin},
};

pub(super) struct Bucket {
    pub store: u32,
    scan_position: Option<ScanPosition>,
}

/// The position after the last listed page. The first draft's cursor is a number, which cannot hold
/// a key.
struct ScanPosition {
    page_count: u64,
    last_key: String,
    _reservation: Reservation,
}

pub(super) type BucketHandle = Resource<Bucket>;

#[derive(ComponentType, Lower)]
#[component(record)]
struct Page<Cursor> {
    keys: Vec<String>,
    cursor: Option<Cursor>,
}

pub(super) fn add_to_interface(
    interface: &mut LinkerInstance<'_, Context>,
    draft: Draft,
) -> wasmtime::Result<()> {
    add_resource::<Bucket>(interface, "bucket")?;
    link_functions! { interface:
        "open" => open(name);
        "[method]bucket.get" => get(bucket, key);
        "[method]bucket.set" => set(bucket, key, value);
        "[method]bucket.delete" => delete(bucket, key);
        "[method]bucket.exists" => exists(bucket, key);
    }
    match draft {
        Draft::First => {
            link_functions! { interface: "[method]bucket.list-keys" => list_page(bucket, cursor); }
        }
        Draft::Second => {
            link_functions! { interface: "[method]bucket.list-keys" => list_keys(bucket, cursor); }
        }
    }
    Ok(())
}

pub(super) fn get_bucket_store<'a>(
    context: &'a Context,
    bucket: &BucketHandle,
) -> Result<AnyStore<'a>, Error> {
    Ok(context.get_store(context.table.get(bucket)?.store)?)
}

async fn open(context: &mut Context, name: String) -> Result<BucketHandle, Error> {
    let store_id = match &*name {
        // Guests that were written for a host with one bucket open it with an empty name.
        "" => context.find_store_id("default").or(Ok(APP_STORE_ID)),
        name => context.find_store_id(name),
    };
    let store = store_id.map_err(|error| {
        // `no-such-store` has no payload, so the message is logged instead.
        (context.guest.logger).log_rate_limited(LogOrigin::Host, Level::Warn, &error, &[]);
        Error::NoSuchStore
    })?;
    let scan_position = None;
    Ok(context.table.push(Bucket {
        store,
        scan_position,
    })?)
}

async fn get(
    context: &mut Context,
    bucket: BucketHandle,
    key: String,
) -> Result<Option<Vec<u8>>, Error> {
    let store = get_bucket_store(context, &bucket)?;
    Ok(store.get(&key).await?)
}

async fn set(
    context: &mut Context,
    bucket: BucketHandle,
    key: String,
    value: Vec<u8>,
) -> Result<(), Error> {
    let store = get_bucket_store(context, &bucket)?;
    Ok(store.set(&key, value, None).await?)
}

async fn delete(context: &mut Context, bucket: BucketHandle, key: String) -> Result<(), Error> {
    let store = get_bucket_store(context, &bucket)?;
    store.delete(&key).await?;
    Ok(())
}

async fn exists(context: &mut Context, bucket: BucketHandle, key: String) -> Result<bool, Error> {
    Ok(get(context, bucket, key).await?.is_some())
}

async fn list_keys(
    context: &mut Context,
    bucket: BucketHandle,
    after: Option<String>,
) -> Result<Page<String>, Error> {
    let store = get_bucket_store(context, &bucket)?;
    fetch_page(store, after.as_deref()).await
}

/// Lists the page whose index is `cursor`. The scan resumes from the saved position, or from the
/// first page if that position is past `cursor`.
async fn list_page(
    context: &mut Context,
    bucket: BucketHandle,
    cursor: Option<u64>,
) -> Result<Page<u64>, Error> {
    let page_index = cursor.unwrap_or(0);
    let (mut page_count, mut after) = match context.table.get_mut(&bucket)?.scan_position.take() {
        Some(scan_position) if scan_position.page_count <= page_index => {
            (scan_position.page_count, Some(scan_position.last_key))
        }
        _ => (0, None),
    };
    let store = get_bucket_store(context, &bucket)?;
    let (keys, last_key) = loop {
        let Page { keys, cursor } = fetch_page(store, after.as_deref()).await?;
        page_count += 1;
        match cursor {
            last_key if page_count > page_index => break (keys, last_key),
            None => break (Vec::new(), None),
            last_key => after = last_key,
        }
        tokio::task::yield_now().await;
    };
    let cursor = last_key.is_some().then_some(page_count);
    let mut reservation = context.guest.app.quota.memory.new_reservation();
    let last_key = last_key.filter(|key| reservation.try_grow(key.len()).is_ok());
    context.table.get_mut(&bucket)?.scan_position = last_key.map(|last_key| ScanPosition {
        page_count,
        last_key,
        _reservation: reservation,
    });
    Ok(Page { keys, cursor })
}

async fn fetch_page(store: AnyStore<'_>, after: Option<&str>) -> Result<Page<String>, Error> {
    let keys = store.keys("", after).await?;
    let cursor = keys.get(KEYS_PER_PAGE - 1).cloned();
    Ok(Page { keys, cursor })
}
