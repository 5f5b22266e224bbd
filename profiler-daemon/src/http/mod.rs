//! The HTTP server. `docs/http.md` describes its routes and limits.

mod server;

mod api;
mod debug;
mod status;

mod access;
mod app;
mod listener;
mod parameters;
mod process_metrics;
mod reply;

#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use access::{Access, Options};
use app::App;
pub use app::Sources;
use axum::{
    Router,
    http::{StatusCode, Uri, header},
    response::{Html, IntoResponse},
    routing::get,
};
pub use listener::{Address, Listener};
pub use process_metrics::register_process_metrics;
use reply::Failure;
pub use server::Server;

use crate::profile;

/// The only routes that the second listener serves.
fn status_routes() -> Router<Arc<App>> {
    Router::new()
        .route("/metrics", get(status::metrics))
        .route("/healthz", get(status::healthy))
        .route("/readyz", get(status::ready))
}

fn all_routes() -> Router<Arc<App>> {
    Router::new()
        .route("/", get(page))
        .route("/api/v1/profile", get(api::profile))
        .route("/api/v1/diff", get(api::diff))
        .route("/api/v1/labels", get(api::labels))
        .route("/api/v1/timeline", get(api::timeline))
        .route("/api/v1/changes", get(api::changes))
        .route("/debug/cache", get(debug::cache))
        .route("/debug/cache/pid", get(debug::pid_cache))
        .route("/debug/cache/elf", get(debug::elf_cache))
        .route("/debug/pprof/profile", get(debug::capture))
        .route("/debug/pprof/symbol", get(debug::symbol).post(debug::symbol))
        .merge(status_routes())
}

fn with_fallbacks(routes: Router<Arc<App>>, app: &Arc<App>) -> Router {
    routes
        .fallback(async |uri: Uri| Failure::new(StatusCode::NOT_FOUND, format!("there is no route {}", uri.path())))
        .method_not_allowed_fallback(async || Failure::new(StatusCode::METHOD_NOT_ALLOWED, "this route takes GET"))
        .with_state(app.clone())
}

async fn page() -> impl IntoResponse {
    ([(header::CONTENT_SECURITY_POLICY, reply::CONTENT_POLICY)], Html(profile::html::page()))
}
