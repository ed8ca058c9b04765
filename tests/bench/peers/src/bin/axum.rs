//! Serves the API of `bench_api` with axum and no sandbox.

use std::env;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::extract::FromRequestParts;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::routing::post;
use axum::serve::ListenerExt;
use axum::{Json, Router};
use garde::Validate;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tower::ServiceBuilder;
use tower_http::cors::CorsLayer;
use tower_http::request_id::{MakeRequestUuid, PropagateRequestIdLayer, SetRequestIdLayer};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Deserialize, Serialize, Validate)]
struct Batch {
    #[garde(length(min = 1, max = 100), dive)]
    orders: Vec<Order>,
}

#[derive(Deserialize, Serialize, Validate)]
struct Order {
    #[garde(range(min = 1))]
    id: i64,
    #[garde(length(chars, min = 1, max = 100))]
    customer: String,
    #[garde(range(min = 0.0))]
    total: f64,
    #[garde(skip)]
    paid: bool,
    #[garde(length(chars, max = 500))]
    note: Option<String>,
    #[garde(length(max = 10), inner(length(chars, min = 1, max = 30)))]
    tags: Vec<String>,
}

struct Verifier {
    key: DecodingKey,
    validation: Validation,
}

#[derive(Deserialize)]
struct Claims {
    #[serde(rename = "sub")]
    _id: String,
}

impl FromRequestParts<Arc<Verifier>> for Claims {
    type Rejection = StatusCode;

    async fn from_request_parts(
        parts: &mut Parts,
        verifier: &Arc<Verifier>,
    ) -> Result<Self, StatusCode> {
        parts
            .headers
            .get(AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "))
            .and_then(|token| jsonwebtoken::decode(token, &verifier.key, &verifier.validation).ok())
            .map(|token| token.claims)
            .ok_or(StatusCode::UNAUTHORIZED)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let address = env::args().nth(1).context("usage: bench-axum ADDR")?;
    let secret = env::var("JWT_SECRET").context("cannot read JWT_SECRET")?;
    let verifier = Verifier {
        key: DecodingKey::from_secret(secret.as_bytes())?,
        validation: Validation::new(Algorithm::HS256),
    };
    let cors = CorsLayer::new()
        .allow_origin([HeaderValue::from_static("https://shop.example")])
        .allow_methods([Method::POST])
        .allow_headers([AUTHORIZATION, CONTENT_TYPE]);
    let layers = ServiceBuilder::new()
        .layer(SetRequestIdLayer::x_request_id(MakeRequestUuid))
        .layer(PropagateRequestIdLayer::x_request_id())
        .layer(cors);
    let app = Router::new()
        .route("/orders", post(create_orders))
        .layer(layers)
        .with_state(Arc::new(verifier));
    let listener = TcpListener::bind(address).await?.tap_io(|stream| {
        if let Err(error) = stream.set_nodelay(true) {
            eprintln!("cannot set TCP_NODELAY: {error}");
        }
    });
    Ok(axum::serve(listener, app).await?)
}

async fn create_orders(
    _: Claims,
    Json(batch): Json<Batch>,
) -> Result<(StatusCode, Json<Batch>), (StatusCode, String)> {
    match batch.validate() {
        Ok(()) => Ok((StatusCode::CREATED, Json(batch))),
        Err(report) => Err((StatusCode::UNPROCESSABLE_ENTITY, report.to_string())),
    }
}
