//! Invoices, their payment, and the reminder for one that is overdue.

use std::time::Duration;

use sillo_guest::{mail::Attachment, prelude::*};

use crate::{
    MAIL_QUEUE, attachments, get_database, is_printable,
    users::{self, Owner},
    webhooks,
};

pub const NO_SUCH_INVOICE: &str = "You have no such invoice";

#[model]
struct NewInvoice {
    #[garde(length(min = 1, max = 200), custom(is_printable))]
    customer: String,
    #[garde(range(min = 1))]
    amount_cents: i64,
    /// You get a reminder if the invoice is unpaid after this many days. The default is 30.
    #[garde(range(min = 1, max = 365))]
    due_in_days: Option<u64>,
}

#[model]
pub struct Invoice {
    pub id: i64,
    customer: String,
    amount_cents: i64,
    is_paid: bool,
    pub attachment_name: Option<String>,
}

#[model]
struct Page {
    /// Only invoices that are older than the one with this id.
    before: Option<i64>,
}

pub fn build_router() -> Router {
    Router::new("/invoices")
        .get("/", list_invoices)
        .post("/", create_invoice)
        .route(Route::get("/{id:int}", read_invoice).error(404, NO_SUCH_INVOICE))
        .route(Route::post("/{id:int}/payment", record_payment).error(404, NO_SUCH_INVOICE))
        .job(Job::new("send-reminder").queue(MAIL_QUEUE), send_reminder)
}

/// Another user's invoice gives the same 404 as one that does not exist.
pub async fn find_invoice(owner_id: i64, id: i64) -> Result<Invoice> {
    let sql = "select * from invoices where owner_id = $1 and id = $2";
    let invoice = get_database().fetch_optional(sql, (owner_id, id)).await?;
    invoice.ok_or_else(|| Error::new(404, NO_SUCH_INVOICE))
}

async fn list_invoices(user: User<Owner>, page: Query<Page>) -> Result<Json<Vec<Invoice>>> {
    let sql = "select * from invoices where owner_id = $1 and id < $2 order by id desc limit 100";
    let params = (user.claims.owner_id, page.before.unwrap_or(i64::MAX));
    get_database().fetch_all(sql, params).await.map(Json)
}

async fn read_invoice(user: User<Owner>, Path(id): Path<i64>) -> Result<Json<Invoice>> {
    find_invoice(user.claims.owner_id, id).await.map(Json)
}

async fn create_invoice(
    user: User<Owner>,
    Json(input): Json<NewInvoice>,
) -> Result<Created<Json<Invoice>>> {
    let owner_id = user.claims.owner_id;
    let sql = "insert into invoices (owner_id, customer, amount_cents) values ($1, $2, $3)
               returning *";
    let params = (owner_id, input.customer, input.amount_cents);
    let transaction = get_database().begin().await?;
    let invoice: Invoice = transaction.fetch_one(sql, params).await?;
    enqueue(send_reminder, (owner_id, invoice.id))
        .delay(Duration::from_hours(24 * input.due_in_days.unwrap_or(30)))
        .transaction(&transaction)
        .await?;
    transaction.commit().await?;
    Ok(Created(Json(invoice)))
}

/// Only the request that changes the row sends the event, so a client can safely retry.
async fn record_payment(user: User<Owner>, Path(id): Path<i64>) -> Result<Json<Invoice>> {
    let owner_id = user.claims.owner_id;
    let sql = "update invoices set is_paid = true where owner_id = $1 and id = $2 and not is_paid
               returning *";
    let transaction = get_database().begin().await?;
    let paid: Option<Invoice> = transaction.fetch_optional(sql, (owner_id, id)).await?;
    if let Some(invoice) = &paid {
        webhooks::enqueue_event(&transaction, owner_id, "invoice.paid", invoice).await?;
    }
    transaction.commit().await?;
    find_invoice(owner_id, id).await.map(Json)
}

async fn send_reminder((owner_id, id): (i64, i64)) -> Result {
    let invoice = find_invoice(owner_id, id).await?;
    if invoice.is_paid {
        return Ok(());
    }
    let (name, email) = users::read_name_and_email(owner_id).await?;
    let mut mail = Mail::new()
        .to((name.as_str(), email.as_str()))
        .subject(format!("Invoice {id} is overdue"))
        .text(format!("{} has not paid yet.\n", invoice.customer));
    if let Some(file_name) = invoice.attachment_name {
        let content = attachments::read_content(id).await?;
        mail = mail.attach(Attachment::new(file_name, content));
    }
    mail.send().await
}
