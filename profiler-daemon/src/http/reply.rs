//! Making answers, within bounds on the time and the memory that they take from the daemon.

use std::{io::Write, sync::Arc, time::Duration};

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

use crate::{history, profile::Format};

/// The page and the flame graphs carry their own script and style, and may fetch from the daemon alone.
pub const CONTENT_POLICY: &str = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; \
    img-src data:; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

/// How long a request waits for its turn, or for the collector.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// The part of the memory budget that one answer may take, and likewise all that slow clients have yet to take.
const BODY_SHARE: u64 = 8;
/// As many as the collector takes.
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

impl From<history::Error> for Failure {
    fn from(error: history::Error) -> Self {
        Self::unavailable(format!("cannot read the history: {error}"))
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, format!("{error:#}"))
    }
}

/// An answer in the making.
pub struct Draft {
    pub headers: HeaderMap,
    body: Vec<u8>,
    limit_bytes: usize,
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
        let mut draft = self.of(Format::Json);
        serde_json::to_writer(&mut draft, value).map_err(anyhow::Error::from)?;
        Ok(draft)
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        if self.body.len() + bytes.len() > self.limit_bytes {
            let limit = self.limit_bytes >> 20;
            return Err(std::io::Error::other(format!(
                "the answer is over {limit} MiB; narrow it, ask for format=pprof, or raise memory_budget"
            )));
        }
        self.body.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// A body that counts against [`Limits::body_bytes`] until the client has it.
struct Held {
    body: Vec<u8>,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Held {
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
        let max_body_bytes = (memory_budget_bytes / BODY_SHARE).min(1 << 30) as usize;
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
        let turn = timeout(PATIENCE, self.turn.clone().acquire_owned()).await.map_err(|_| busy())?;
        let empty = Draft { headers: HeaderMap::new(), body: Vec::new(), limit_bytes: self.max_body_bytes };
        // The turn moves along, since the work goes on even when its client has left.
        let done = spawn_blocking(move || {
            let draft = work(empty);
            crate::heap::trim();
            (draft, turn)
        });
        let (draft, _turn) = done
            .await
            .map_err(|_| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "the request failed; see the log"))?;
        let Draft { headers, body, .. } = draft?;
        let room = self.body_bytes.clone().try_acquire_many_owned(body.len() as u32).map_err(|_| busy())?;
        Ok((headers, Body::from(Bytes::from_owner(Held { body, _room: room }))).into_response())
    }
}
