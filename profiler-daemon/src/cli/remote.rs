//! Asks a running daemon, for `query`, `top` and `changes`.

use std::{io::ErrorKind, path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow};
use ureq::{
    Agent, Body,
    http::{HeaderMap, Response, StatusCode},
};

use super::error::UsageError;
use crate::{
    client::{self, Url},
    profile::{printable, text},
};

pub const DEFAULT_URL: &str = "http://127.0.0.1:7411/";
/// The daemon lets a request wait for 30 s before it starts on it.
const TIMEOUT: Duration = Duration::from_secs(90);
const MAX_ERROR_BYTES: usize = 4096;

#[derive(clap::Args)]
pub struct RemoteArgs {
    /// The daemon
    #[arg(long, env = "PROFILERD_URL", default_value = DEFAULT_URL, value_parser = url)]
    pub url: Url,

    /// Send the bearer token in FILE
    #[arg(long, env = "PROFILERD_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
}

/// It may be written as for `--listen`.
fn url(text: &str) -> Result<Url, &'static str> {
    if text.starts_with("unix:") {
        return Err("only curl --unix-socket can ask a daemon on a Unix socket; give an http:// or https:// URL");
    }
    if text.contains("://") { text.parse() } else { format!("http://{}", text.trim()).parse() }
}

/// Nothing listens at the URL.
#[derive(Debug, thiserror::Error)]
#[error("no daemon answers at {0}; start one with `profilerd run`, or give --url")]
pub struct NoDaemon(String);

/// Names and values. Those without a value are left out.
pub type Parameters = Vec<(&'static str, Option<String>)>;

pub struct Remote {
    url: Url,
    agent: Agent,
    token: Option<String>,
}

pub struct Reply {
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Remote {
    pub fn new(RemoteArgs { url, token_file }: &RemoteArgs) -> Result<Self> {
        let token = token_file.as_deref().map(client::read_secret).transpose()?;
        Ok(Self { url: url.clone(), agent: client::agent(url, None, TIMEOUT)?, token })
    }

    pub fn get(&self, path: &str, parameters: &Parameters) -> Result<Reply> {
        let given = parameters.iter().filter_map(|(name, value)| Some((*name, value.as_deref()?)));
        let mut request = self.agent.get(self.url.join(path)?.uri()).query_pairs(given);
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let response = request.call().map_err(|error| match error {
            ureq::Error::Io(error) if error.kind() == ErrorKind::ConnectionRefused => {
                NoDaemon(self.url.to_string()).into()
            }
            error => client::request_error(error).context(format!("cannot ask {}", self.url)),
        })?;
        if !response.status().is_success() {
            return Err(self.refusal(response));
        }
        let (head, body) = response.into_parts();
        let body = text::read_bounded(body.into_reader())
            .with_context(|| format!("cannot read the answer of {}", self.url))?;
        Ok(Reply { headers: head.headers, body })
    }

    fn refusal(&self, response: Response<Body>) -> anyhow::Error {
        let (status, body) = (response.status(), client::start_of_body(response, MAX_ERROR_BYTES));
        let json: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        let Some(cause) = json["error"].as_str().map(printable) else {
            return anyhow!("cannot ask {}: {}", self.url, client::describe_error_body(status, &body));
        };
        match (status, cause.strip_prefix("parameter `").and_then(|rest| rest.split_once('`'))) {
            (StatusCode::BAD_REQUEST, Some((name, problem))) => {
                UsageError(format!("--{}{problem}", name.replace('_', "-"))).into()
            }
            (StatusCode::UNAUTHORIZED, _) if self.token.is_some() => {
                anyhow!("{} has refused the token of --token-file", self.url)
            }
            (StatusCode::UNAUTHORIZED, _) => anyhow!("{} needs a token; give --token-file", self.url),
            _ => anyhow!("{}: {cause}", self.url),
        }
    }
}
