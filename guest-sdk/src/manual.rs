//! The manual's pages that have Rust samples, so that these compile as doctests.

#[doc = include_str!("../../README.md")]
mod readme {}

#[doc = include_str!("../../docs/writing-apps.md")]
mod writing_apps {}

#[doc = include_str!("../../docs/routing.md")]
mod routing {}

#[doc = include_str!("../../docs/lifespan.md")]
mod lifespan {}

#[doc = include_str!("../../docs/validation-and-openapi.md")]
mod validation_and_openapi {}

#[doc = include_str!("../../docs/authentication.md")]
mod authentication {}

#[doc = include_str!("../../docs/dependencies.md")]
mod dependencies {}

#[doc = include_str!("../../docs/from-sillo.md")]
mod from_sillo {}

#[doc = include_str!("../../docs/built-in-middleware.md")]
mod built_in_middleware {}

#[doc = include_str!("../../docs/databases.md")]
mod databases {}

#[doc = include_str!("../../docs/migrations.md")]
mod migrations {}

#[doc = include_str!("../../docs/stores.md")]
mod stores {}

#[doc = include_str!("../../docs/mail.md")]
mod mail {}

#[doc = include_str!("../../docs/outbound-http.md")]
mod outbound_http {}

#[doc = include_str!("../../docs/app-calls.md")]
mod app_calls {}

#[doc = include_str!("../../docs/tutorial.md")]
mod tutorial {}

#[doc = include_str!("../../docs/realtime.md")]
mod realtime {}

#[doc = include_str!("../../docs/background-work.md")]
mod background_work {}

#[doc = include_str!("../../docs/jobs.md")]
mod jobs {}

#[doc = include_str!("../../docs/bodies.md")]
mod bodies {}

#[doc = include_str!("../../docs/buckets.md")]
mod buckets {}
