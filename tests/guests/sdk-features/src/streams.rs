//! Streamed bodies in both directions.

use std::{
    ops::Range,
    pin::Pin,
    task::{Context, Poll},
};

use futures_core::Stream;
use sillo_guest::prelude::*;

use crate::waits::wait_for_gate_key;

pub fn router() -> Router {
    Router::new("/streams")
        .post("/pass", async |body: Body| body)
        .post("/copy", copy_body)
        .post("/gated-count", count_bytes_after_gate)
        .get("/flood", write_until_error)
        .get("/numbers", async || Body::stream(Numbers(0..5)))
        .get("/declared/{length:int}", async |Path(length): Path<u64>| {
            Body::writer(async |mut writer| writer.write("0123456789").await).with_length(length)
        })
        .get("/overlong", async || {
            let produce = async |mut writer: sillo_guest::BodyWriter| {
                writer.write("abc").await?;
                let _ = writer.write("def").await;
                Ok(())
            };
            Body::writer(produce).with_length(3)
        })
        .get("/failing", async || {
            Body::writer(async |mut writer| {
                writer.write("first").await?;
                Err("the source dried up".into())
            })
        })
        .get("/spinning", async || {
            Body::writer(async |mut writer| {
                writer.write("first").await?;
                while std::hint::black_box(true) {}
                Ok(())
            })
        })
}

/// Copies every chunk through guest memory, unlike `/pass`.
async fn copy_body(mut body: Body) -> Body {
    Body::writer(async move |mut writer| {
        while let Some(chunk) = body.chunk().await? {
            writer.write(chunk).await?;
        }
        Ok(())
    })
}

async fn count_bytes_after_gate(state: State, mut body: Body) -> Result<String> {
    wait_for_gate_key(&state).await?;
    let mut bytes = 0;
    while let Some(chunk) = body.chunk().await? {
        bytes += chunk.len();
    }
    Ok(bytes.to_string())
}

/// Writes until a write fails, and counts the bytes under the key `flooded`.
async fn write_until_error(state: State) -> Body {
    Body::writer(async move |mut writer| {
        let chunk = vec![b'x'; 64 * 1024];
        while writer.write(&chunk).await.is_ok() {
            state.increment("flooded", chunk.len() as i64)?;
        }
        println!("the flood ends");
        Ok(())
    })
}

struct Numbers(Range<u8>);

impl Stream for Numbers {
    type Item = Result<String>;

    fn poll_next(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        Poll::Ready(self.0.next().map(|number| Ok(number.to_string())))
    }
}
