//! Builds replies, within limits on the time and memory that they take from the daemon.

use std::{sync::Arc, time::Duration};

use axum::{
    Json,
    body::{Body, Bytes},
    http::{HeaderMap, HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use tokio::{
    sync::{Mutex, OwnedSemaphorePermit, Semaphore},
    task::spawn_blocking,
    time::timeout,
};

use crate::{
    memory::{
        HTTP_BODY_DIVISOR,
        headroom::{self, Claim, LimitedBuffer},
    },
    profile::Format,
    query,
};

/// The page and the flame graphs carry their own script and style, and may fetch from the daemon alone.
pub const CONTENT_POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; \
    img-src data:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// How long a request waits for its turn, or for the collector.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(30);

/// The collector has the same limit.
const MAX_CAPTURES: usize = 4;

/// An answer other than 200, sent as `{"error": "…"}`.
#[derive(Debug)]
pub struct Failure {
    status: StatusCode,
    message: String,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn parameter(name: &str, problem: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, format!("parameter `{name}`: {problem}"))
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer realm=\"profilerd\"")]),
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => Some([(header::RETRY_AFTER, "5")]),
            _ => None,
        };
        (self.status, advice, Json(serde_json::json!({ "error": self.message }))).into_response()
    }
}

impl From<query::Error> for Failure {
    fn from(error: query::Error) -> Self {
        let status = match error {
            query::Error::Invalid { .. } => StatusCode::BAD_REQUEST,
            query::Error::HistoryOff => StatusCode::NOT_FOUND,
            query::Error::History(_) | query::Error::HistoryUnwritten(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error.to_string())
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}"))
    }
}

/// A reply that is being built.
pub struct Draft {
    pub headers: HeaderMap,
    pub body: LimitedBuffer,
    pub claim: Claim,
}

impl Draft {
    pub fn of(self, format: Format) -> Self {
        let mut headers = HeaderMap::new();
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(format.content_type()));
        let extra = match format {
            Format::Svg | Format::Html => Some((header::CONTENT_SECURITY_POLICY, CONTENT_POLICY)),
            Format::Pprof => Some((header::CONTENT_DISPOSITION, "attachment; filename=\"profile.pb.gz\"")),
            _ => None,
        };
        headers.extend(extra.map(|(name, value)| (name, HeaderValue::from_static(value))));
        Self { headers, ..self }
    }

    pub fn json(self, value: &impl serde::Serialize) -> Result<Self, Failure> {
        self.of(Format::Json).write(|body| Ok(serde_json::to_writer(body, value)?))
    }

    pub fn write(mut self, write: impl FnOnce(&mut LimitedBuffer) -> anyhow::Result<()>) -> Result<Self, Failure> {
        // The query has used part of the claim by now.
        self.body.limit_bytes = body_limit(self.claim.bytes(), self.body.limit_bytes);
        let outcome = write(&mut self.body);
        if self.body.has_overflowed {
            headroom::count_dropped_detail("answer");
            let limit = self.body.limit_bytes >> 20;
            let advice = "narrow it, ask for format=pprof, or raise memory_budget";
            return Err(anyhow::anyhow!("the answer is over {limit} MiB; {advice}").into());
        }
        Ok(outcome.map(|()| self)?)
    }
}

/// It is below `max_bytes` while memory is short.
pub fn body_limit(available_bytes: usize, max_bytes: usize) -> usize {
    available_bytes.clamp(max_bytes / 4, max_bytes)
}

/// A body that counts against [`Limits::body_bytes`] until the client has it.
struct UnsentBody {
    body: Vec<u8>,
    _permit: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for UnsentBody {
    fn as_ref(&self) -> &[u8] {
        &self.body
    }
}

pub struct Limits {
    /// One answer is computed at a time, so queries take at most one core and one tree's memory.
    turn: Arc<Semaphore>,
    body_bytes: Arc<Semaphore>,
    pub max_body_bytes: usize,
    pub captures: Semaphore,
    pub cache_dump: Mutex<()>,
}

impl Limits {
    pub fn new(memory_budget_bytes: u64) -> Self {
        let max_body_bytes = (memory_budget_bytes / HTTP_BODY_DIVISOR).min(1 << 30) as usize;
        Self {
            turn: Semaphore::new(1).into(),
            body_bytes: Semaphore::new(max_body_bytes).into(),
            max_body_bytes,
            captures: Semaphore::new(MAX_CAPTURES),
            cache_dump: Mutex::default(),
        }
    }

    /// Runs `work` on an empty draft, off the thread that serves metrics and health.
    pub async fn compute(
        &self,
        work: impl FnOnce(Draft) -> Result<Draft, Failure> + Send + 'static,
    ) -> Result<Response, Failure> {
        let busy = || Failure::unavailable("other requests keep the daemon busy; try again");
        let turn = timeout(WAIT_TIMEOUT, self.turn.clone().acquire_owned()).await.map_err(|_| busy())?;
        let max_body_bytes = self.max_body_bytes;
        // The task owns the permit, because the work goes on even when its client has left.
        let done = spawn_blocking(move || {
            let claim = Claim::wait();
            let draft = work(Draft { headers: HeaderMap::new(), body: LimitedBuffer::new(max_body_bytes), claim });
            let answer = draft.map(|draft| (draft.headers, draft.body.bytes));
            crate::memory::heap::trim();
            (answer, turn)
        });
        let (answer, _turn) = done
            .await
            .map_err(|_| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "the request failed; see the log"))?;
        let (headers, body) = answer?;
        let permit = self.body_bytes.clone().try_acquire_many_owned(body.len() as u32).map_err(|_| busy())?;
        Ok((headers, Body::from(Bytes::from_owner(UnsentBody { body, _permit: permit }))).into_response())
    }
}
