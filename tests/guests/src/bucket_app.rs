//! An SDK app with a route for each operation on the bucket `files`. Keys are in the query, where
//! the host does not normalize them.
#![cfg(target_arch = "wasm32")]

use std::time::{Duration, UNIX_EPOCH};

use sillo_guest::{
    buckets::ObjectInfo,
    prelude::*,
    serde_json::{Value, json},
};

const FILES: Bucket = Bucket::from_static("files");

#[model]
struct Params {
    key: String,
    start: Option<u64>,
    end: Option<u64>,
    after: Option<String>,
    limit: Option<u32>,
    seconds: Option<u64>,
    name: Option<String>,
    content_type: Option<String>,
    length: Option<u64>,
}

#[sillo_guest::app]
fn app() -> App {
    App::new()
        .on_startup(async || match std::env::var("HOOK_KEY") {
            Ok(key) => write_and_sign(key).await,
            Err(_) => Ok(()),
        })
        .task(write_and_sign)
        .command("write", async || write_and_sign("command".into()).await)
        .post("/task", async |Query(params): Query<Params>| {
            spawn(write_and_sign, params.key)
        })
        .put("/object", put)
        .get("/object", serve)
        .delete("/object", async |Query(params): Query<Params>| {
            FILES.delete(params.key).await
        })
        .get("/read", read)
        .get("/head", async |Query(params): Query<Params>| {
            Ok::<_, Error>(Json(FILES.head(params.key).await?.map(format_info)))
        })
        .get("/list", list)
        .post("/copy", copy)
        .post("/form", put_form)
        .put("/trap", trap_during_put)
        .get("/sign-get", sign_get)
        .get("/sign-put", sign_put)
}

fn format_info(info: ObjectInfo) -> Value {
    json!({
        "key": info.key,
        "size": info.size,
        "etag": info.etag,
        "modified": info.modified.duration_since(UNIX_EPOCH).unwrap().as_secs(),
        "content_type": info.content_type,
    })
}

/// Streams an object from a producer, reads it back, and logs it with a signed URL.
async fn write_and_sign(key: String) -> Result {
    let body = Body::writer(async |mut writer| writer.write("streamed").await);
    FILES.put(&key, body).await?;
    let content = String::from_utf8(FILES.get(&key).await?.bytes().await?)?;
    let url = FILES.sign_get(&key, Duration::from_secs(600)).await?;
    info!("wrote {key}: {content} at {url} .");
    Ok(())
}

async fn put(Query(params): Query<Params>, request: Request) -> Result<Json<Value>> {
    Ok(Json(format_info(FILES.receive(params.key, request).await?)))
}

async fn serve(Query(params): Query<Params>) -> Result<Response> {
    match params.name {
        Some(name) => FILES.serve(params.key).download_as(name).await,
        None => FILES.serve(params.key).await,
    }
}

async fn read(Query(params): Query<Params>) -> Result<Response> {
    let (get, start) = (FILES.get(params.key), params.start.unwrap_or(0));
    let object = match params.end {
        Some(end) => get.range(start..end).await?,
        None => get.range(start..).await?,
    };
    let size = object.info.size;
    Ok(Response::new(object.bytes().await?).header("x-size", size))
}

async fn list(Query(params): Query<Params>) -> Result<Json<Value>> {
    let request = FILES.list(params.key).after(params.after);
    let page = request.limit(params.limit.unwrap_or(1000)).await?;
    let objects = Vec::from_iter(page.objects.into_iter().map(format_info));
    Ok(Json(json!({ "objects": objects, "next": page.next })))
}

/// Copies the object `key` to `name`.
async fn copy(Query(params): Query<Params>) -> Result {
    let source = FILES.get(params.key).await?;
    let put = FILES.put(params.name.unwrap_or_default(), source);
    put.content_type("text/x-copy").if_absent().await.map(drop)
}

async fn put_form(mut form: Multipart) -> Result {
    while let Some(part) = form.next_part().await? {
        let key = format!("form/{}", part.name().unwrap_or_default());
        FILES.put_part(key, part).await?;
    }
    Ok(())
}

async fn trap_during_put(Query(params): Query<Params>) -> Result {
    let body = Body::writer(async |mut writer| {
        for _ in 0..10 {
            writer.write(vec![1; 1 << 20]).await?;
        }
        panic!("the producer traps");
    });
    FILES.put(params.key, body).await.map(drop)
}

async fn sign_get(Query(params): Query<Params>) -> Result<String> {
    let url = FILES.sign_get(
        params.key,
        Duration::from_secs(params.seconds.unwrap_or(600)),
    );
    match params.name {
        Some(name) => url.download_as(name).await,
        None => url.await,
    }
}

async fn sign_put(Query(params): Query<Params>) -> Result<String> {
    let url = FILES.sign_put(params.key, Duration::from_secs(600));
    match params.content_type.zip(params.length) {
        Some((content_type, length)) => url.content_type(content_type).length(length).await,
        None => url.await,
    }
}
