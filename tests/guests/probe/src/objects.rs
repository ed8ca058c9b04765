//! Streams objects into and out of the bucket `files`.

use sillo_guest::prelude::*;

const FILES: Bucket = Bucket::from_static("files");

pub async fn put_object(Path(key): Path<String>, request: Request) -> Result<Response> {
    let info = FILES.receive(key, request).await?;
    Ok(Response::new("").header("etag", info.etag))
}

pub async fn get_object(Path(key): Path<String>) -> Result<Response> {
    FILES.serve(key).await
}
