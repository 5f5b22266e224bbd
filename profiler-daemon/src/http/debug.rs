//! The routes under `/debug`, which ask the running collector.

use std::time::Duration;

use axum::{body::Body, http::StatusCode, response::Response};
use tokio::{sync::oneshot, time::timeout};

use super::{
    Failure, api,
    app::{App, State},
    parameters::Parameters,
    reply::{Draft, WAIT_TIMEOUT, body_limit},
};
use crate::{
    live::CachePart,
    memory::headroom::{self, LimitedBuffer},
    profile::Format,
    quantity,
    query::{ProfileQuery, Source},
};

/// The same default as in Go's `net/http/pprof`.
const DEFAULT_CAPTURE: Duration = Duration::from_secs(30);
const MAX_CAPTURE: Duration = Duration::from_secs(600);

pub async fn cache(app: State) -> Result<Response, Failure> {
    cache_part(&app, CachePart::Whole).await
}

pub async fn pid_cache(app: State) -> Result<Response, Failure> {
    cache_part(&app, CachePart::Pid).await
}

pub async fn elf_cache(app: State) -> Result<Response, Failure> {
    cache_part(&app, CachePart::Elf).await
}

async fn cache_part(app: &App, part: CachePart) -> Result<Response, Failure> {
    // With thousands of processes the dump is large, so the requests for it take turns.
    let _turn = timeout(WAIT_TIMEOUT, app.limits.cache_dump.lock()).await.map_err(|_| stalled())?;
    let max_bytes = app.limits.max_body_bytes;
    let empty = LimitedBuffer::new(body_limit(headroom::unused_bytes(max_bytes), max_bytes));
    let body = from_collector(app.sources.live.debug_cache(part, empty), Duration::ZERO).await?;
    app.limits.compute(move |draft| Draft { body, ..draft }.of(Format::Json).write(|_| Ok(()))).await
}

/// Unknown parameters are allowed here, because tools that were made for Go's endpoint send their own.
pub async fn capture(app: State, parameters: Parameters) -> Result<Response, Failure> {
    let length = parameters.get("seconds", |text| {
        let length = quantity::duration(text).ok().filter(|length| *length <= MAX_CAPTURE);
        length.ok_or_else(|| format!("give a number above 0, and at most {}", MAX_CAPTURE.as_secs()))
    });
    let length = length?.unwrap_or(DEFAULT_CAPTURE);
    let (view, profile_type, selector) =
        (parameters.view(Format::Pprof)?, parameters.profile_type()?, parameters.selector()?);
    let _slot = app.limits.captures.try_acquire().map_err(|_| {
        Failure::new(StatusCode::TOO_MANY_REQUESTS, "too many captures are running; try again when one has ended")
    })?;
    let round = from_collector(app.sources.live.capture(length), length).await?;
    let query = ProfileQuery { source: Source::Round(round), profile_type, selector, is_type_off: false };
    api::reply_with_profile(&app, query, view).await
}

/// `go tool pprof` posts the addresses of binaries that have no names here, and gives up if it gets an error.
pub async fn symbol(addresses: Body) -> &'static str {
    // Closing on a body that was not read would reset the connection.
    let _ = timeout(WAIT_TIMEOUT, axum::body::to_bytes(addresses, 512 << 10)).await;
    "num_symbols: 0\n"
}

async fn from_collector<T>(answer: oneshot::Receiver<T>, due: Duration) -> Result<T, Failure> {
    timeout(due + WAIT_TIMEOUT, answer)
        .await
        .map_err(|_| stalled())?
        .map_err(|_| Failure::unavailable("the collector is busy or stopping; try again"))
}

fn stalled() -> Failure {
    Failure::unavailable("the collector does not answer; /healthz may say why")
}
