//! One file for each invoice, in a bucket. Its key comes from the invoice's id, and never from the
//! client's file name.

use std::time::Duration;

use sillo_guest::prelude::*;

use crate::{
    get_database,
    invoices::{Invoice, NO_SUCH_INVOICE, find_invoice},
    users::Owner,
};

const FILES: Bucket = Bucket::from_static("files");
const MAX_FILE_BYTES: u64 = 10 << 20;
const MAX_NAME_BYTES: usize = 200;
const LINK_LIFETIME: Duration = Duration::from_mins(15);

#[model]
struct Upload {
    /// The file's name.
    name: String,
}

#[model]
struct Link {
    /// A URL at which anyone can download the file for 15 minutes.
    url: String,
}

pub fn build_router() -> Router {
    Router::new("/invoices/{id:int}/attachment")
        .error(404, NO_SUCH_INVOICE)
        .route(Route::put("/", upload_body).body_limit(MAX_FILE_BYTES))
        .route(Route::post("/", upload_form).body_limit(MAX_FILE_BYTES))
        .get("/", download_file)
        .post("/links", create_link)
}

/// The body goes from the client to the bucket without entering the guest's memory.
async fn upload_body(
    user: User<Owner>,
    Path(id): Path<i64>,
    Query(Upload { name }): Query<Upload>,
    request: Request,
) -> Result<Json<Invoice>> {
    find_invoice(user.claims.owner_id, id).await?;
    check_file_name(&name)?;
    FILES.receive(format_key(id), request).await?;
    store_file_name(id, &name).await
}

/// Stores the first file of a browser's form, one chunk at a time.
async fn upload_form(
    user: User<Owner>,
    Path(id): Path<i64>,
    mut form: Multipart,
) -> Result<Json<Invoice>> {
    find_invoice(user.claims.owner_id, id).await?;
    while let Some(part) = form.next_part().await? {
        if let Some(name) = part.file_name().map(String::from) {
            check_file_name(&name)?;
            FILES.put_part(format_key(id), part).await?;
            return store_file_name(id, &name).await;
        }
    }
    Err(Error::new(422, "The form has no file"))
}

async fn download_file(user: User<Owner>, Path(id): Path<i64>) -> Result<Response> {
    let name = find_file_name(user.claims.owner_id, id).await?;
    FILES.serve(format_key(id)).download_as(name).await
}

async fn create_link(user: User<Owner>, Path(id): Path<i64>) -> Result<Created<Json<Link>>> {
    let name = find_file_name(user.claims.owner_id, id).await?;
    let signing = FILES.sign_get(format_key(id), LINK_LIFETIME);
    let url = signing.download_as(name).await?;
    Ok(Created(Json(Link { url })))
}

pub async fn read_content(invoice_id: i64) -> Result<Vec<u8>> {
    FILES.get(format_key(invoice_id)).await?.bytes().await
}

fn format_key(invoice_id: i64) -> String {
    format!("invoices/{invoice_id}")
}

fn check_file_name(name: &str) -> Result {
    if name.trim().is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        let rule = format!("A file name has 1 to {MAX_NAME_BYTES} bytes, and no control character");
        return Err(Error::new(422, rule));
    }
    Ok(())
}

async fn find_file_name(owner_id: i64, invoice_id: i64) -> Result<String> {
    let name = find_invoice(owner_id, invoice_id).await?.attachment_name;
    name.ok_or_else(|| Error::new(404, "The invoice has no attachment"))
}

/// The caller stores the object first, so that a row never names a missing one.
async fn store_file_name(invoice_id: i64, name: &str) -> Result<Json<Invoice>> {
    let sql = "update invoices set attachment_name = $2 where id = $1 returning *";
    let invoice = get_database().fetch_one(sql, (invoice_id, name)).await;
    invoice.map(Json)
}
