//! A body that is rarely requested, and therefore stored compressed until its first use.

use std::{
    io::Read,
    sync::{Arc, LazyLock},
};

use bytes::Bytes;
use flate2::{Compression, bufread};

type Inflate = Box<dyn FnOnce() -> Bytes + Send>;

#[derive(Clone)]
pub struct CompressedBytes {
    data: Arc<LazyLock<Bytes, Inflate>>,
    inflated_length: usize,
}

impl CompressedBytes {
    pub fn new(data: &[u8]) -> Self {
        let inflated_length = data.len();
        let encoder = bufread::DeflateEncoder::new(data, Compression::fast());
        // This copy has no spare capacity.
        let deflated = Box::<[u8]>::from(&*read_all(encoder, 0));
        let inflate =
            move || read_all(bufread::DeflateDecoder::new(&*deflated), inflated_length).into();
        Self {
            data: Arc::new(LazyLock::new(Box::new(inflate))),
            inflated_length,
        }
    }

    pub fn inflated_length(&self) -> usize {
        self.inflated_length
    }

    pub fn get_or_inflate(&self) -> &Bytes {
        &self.data
    }
}

fn read_all(mut reader: impl Read, capacity: usize) -> Vec<u8> {
    let mut output = Vec::with_capacity(capacity);
    reader
        .read_to_end(&mut output)
        .expect("the input is in memory, and valid");
    output
}
