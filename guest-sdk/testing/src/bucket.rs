//! Reads and writes the objects of the app's buckets.

use serde::Deserialize;

use crate::{TestClient, binary, error::Context, process::Request};

/// A bucket that is granted to the app. Every method panics if the bucket is not granted, the host
/// rejects the key, or the host has exited.
///
/// ```no_run
/// let client = sillo_test::TestClient::builder().bucket("files").start()?;
/// let files = client.bucket("files");
/// files.put("logo.svg", "image/svg+xml", "<svg/>");
/// assert_eq!(files.keys(), ["logo.svg"]);
/// assert_eq!(files.get("logo.svg").unwrap().bytes, b"<svg/>");
/// # sillo_test::Result::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct Bucket<'a> {
    client: &'a TestClient,
    name: String,
}

/// An object in a [`Bucket`].
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Object {
    /// The media type.
    pub content_type: String,
    /// The content.
    #[serde(deserialize_with = "binary::deserialize")]
    pub bytes: Vec<u8>,
}

impl TestClient {
    /// Returns the bucket `name`, as granted by [`Builder::bucket`](crate::Builder::bucket) or a flag.
    pub fn bucket(&self, name: &str) -> Bucket<'_> {
        Bucket {
            client: self,
            name: name.into(),
        }
    }
}

impl Bucket<'_> {
    /// Returns every key, in byte order.
    #[track_caller]
    pub fn keys(&self) -> Vec<String> {
        let request = Request::ListObjects { bucket: &self.name };
        self.client
            .call(&request)
            .or_panic("cannot list the bucket")
    }

    /// Returns the object under `key`, if there is one.
    #[track_caller]
    pub fn get(&self, key: &str) -> Option<Object> {
        let bucket = &self.name;
        let object = self.client.call(&Request::GetObject { bucket, key });
        object.or_panic(format_args!("cannot read the object `{key}`"))
    }

    /// Stores `content` under `key`, and replaces any object there.
    #[track_caller]
    pub fn put(&self, key: &str, content_type: &str, content: impl AsRef<[u8]>) {
        let result = self.client.call(&Request::PutObject {
            bucket: &self.name,
            key,
            content_type,
            bytes: binary::encode(content.as_ref()),
        });
        result.or_panic(format_args!("cannot write the object `{key}`"))
    }

    /// Removes the object under `key`, if there is one.
    #[track_caller]
    pub fn delete(&self, key: &str) {
        let bucket = &self.name;
        let result = self.client.call(&Request::DeleteObject { bucket, key });
        result.or_panic(format_args!("cannot delete the object `{key}`"))
    }
}
