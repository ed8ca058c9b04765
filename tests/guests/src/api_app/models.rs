//! Validation and uploads.

use std::collections::BTreeMap;

use sillo_guest::{garde, prelude::*};

pub fn router() -> Router {
    Router::new("/models")
        .post("/rules", async |body: Json<Rules>| body)
        .post("/order", async |body: Json<Order>| body)
        .post("/tree", async |_: Json<Tree>| ())
        .post("/form", async |Form(page): Form<Page>| Json(page))
        .post("/all/{shelf}", extract_all)
        .post("/upload", describe_parts)
        .post("/upload/count", count_parts)
}

#[model]
struct Rules {
    #[garde(length(min = 2, max = 3))]
    length: Option<String>,
    #[garde(length(equal = 2))]
    pair: Option<Vec<u8>>,
    #[garde(range(min = 1, max = 5))]
    range: Option<i32>,
    #[garde(range(min = 0.0, max = 1.0))]
    share: Option<f32>,
    #[garde(pattern(r"^\w\d$"))]
    pattern: Option<String>,
    #[garde(contains("b"))]
    contains: Option<String>,
    #[garde(prefix("a."))]
    prefix: Option<String>,
    #[garde(suffix("z"))]
    suffix: Option<String>,
    #[garde(ascii)]
    ascii: Option<String>,
    #[garde(alphanumeric)]
    alphanumeric: Option<String>,
    #[garde(email)]
    email: Option<String>,
    #[garde(ip)]
    ip: Option<String>,
    #[garde(ipv4)]
    ipv4: Option<String>,
    #[garde(ipv6)]
    ipv6: Option<String>,
    #[garde(required)]
    required: Option<bool>,
    #[garde(matches(length))]
    matches: Option<String>,
    #[serde(default)]
    #[garde(custom(validate_even))]
    custom: u8,
    #[serde(default)]
    #[garde(inner(length(max = 2), prefix("#")))]
    inner: Vec<String>,
}

fn validate_even(number: &u8, (): &()) -> garde::Result {
    let is_even = number.is_multiple_of(2);
    is_even.ok_or_else(|| garde::Error::new("odd"))
}

#[model]
#[serde(rename_all = "camelCase")]
struct Order {
    #[serde(default)]
    line_items: Vec<Item>,
    #[serde(default, rename = "extras")]
    by_name: BTreeMap<String, Item>,
    payment: Option<Payment>,
    delivery: Option<Delivery>,
    size: Option<Size>,
    #[serde(flatten)]
    remark: Remark,
}

#[model]
#[serde(rename_all = "camelCase")]
struct Item {
    #[garde(range(min = 1))]
    unit_count: u8,
}

#[model]
#[serde(rename_all = "snake_case")]
enum Payment {
    Cash,
    GiftCard(Item),
}

#[model]
#[serde(tag = "by")]
enum Delivery {
    Post {
        #[garde(length(equal = 5))]
        zip: String,
    },
}

#[model]
struct Size(u8, #[garde(range(max = 9))] u8);

#[model]
struct Remark {
    #[garde(length(max = 3))]
    remark: Option<String>,
}

#[model]
struct Tree {
    children: Vec<Tree>,
}

#[model]
pub struct Page {
    /// How many to list.
    #[garde(range(min = 1, max = 100))]
    limit: u8,
    #[garde(range(min = 0.0, max = 1.0))]
    score: Option<f64>,
}

#[model]
struct Shelf {
    #[garde(range(max = 9))]
    shelf: u8,
}

#[model]
struct Trace {
    #[garde(length(min = 2))]
    x_trace_id: String,
}

async fn extract_all(
    _: Path<Shelf>,
    _: Query<Page>,
    trace: Header<Trace>,
    _: Json<Item>,
) -> String {
    trace.0.x_trace_id
}

/// Returns a line for each part: a file's size, or a field's text. A part named `skip` is not read.
async fn describe_parts(mut upload: Multipart) -> Result<String> {
    let mut lines = Vec::new();
    while let Some(mut part) = upload.next_part().await? {
        let name = part.name().unwrap_or_default().to_owned();
        if let Some(file) = part.file_name().map(String::from) {
            println!("receiving {file}");
            let mut size = 0;
            while let Some(chunk) = part.chunk().await? {
                size += chunk.len();
            }
            lines.push(format!("{name}: {file}, {size} bytes"));
        } else if name != "skip" {
            lines.push(format!("{name}: {}", part.text().await?));
        }
    }
    Ok(lines.join("\n"))
}

async fn count_parts(mut upload: Multipart) -> Result<String> {
    let mut parts = 0;
    while upload.next_part().await?.is_some() {
        parts += 1;
    }
    Ok(parts.to_string())
}
