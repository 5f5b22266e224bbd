//! Posting to a backend: who we are, and which answers are worth another try.

use std::{
    path::PathBuf,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use ureq::{
    Agent, Body,
    http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode, header},
};

use super::{destination::Failure, options::BackendOptions};
use crate::client::{self, Url, secret};

const TENANT_HEADER: &str = "x-scope-orgid";
const MAX_ANSWER_BYTES: u64 = 64 << 10;
const MAX_TIMEOUT: Duration = Duration::from_hours(1);

pub struct Endpoint {
    url: Url,
    agent: Agent,
    headers: HeaderMap,
    credentials: Option<Credentials>,
}

enum Credentials {
    Basic { username: String, password_file: PathBuf },
    Bearer { token_file: PathBuf },
}

impl Endpoint {
    /// `path` and `protocol_headers` are the protocol's.
    pub fn new(options: &BackendOptions, path: &str, protocol_headers: &[(&str, &str)]) -> Result<Self> {
        let mut headers = HeaderMap::new();
        let configured = options.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let tenant = options.tenant.as_deref().map(|tenant| (TENANT_HEADER, tenant));
        for (name, value) in configured.chain(tenant).chain(protocol_headers.iter().copied()) {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, value) =
                header.with_context(|| format!("the header {name:?} has a character that HTTP forbids"))?;
            headers.insert(name, value);
        }
        let credentials = Credentials::new(options)?;
        credentials.as_ref().map(Credentials::header).transpose()?;
        let url = options.url.join(path)?;
        let agent = client::agent(&url, options.ca_file.as_deref(), options.timeout.min(MAX_TIMEOUT))?;
        Ok(Self { url, agent, headers, credentials })
    }

    /// The body of the answer, when that is a success.
    pub fn post(&self, body: &[u8]) -> Result<Vec<u8>, Failure> {
        let mut response = self.send(body).with_context(|| self.url.to_string()).map_err(Failure::passing)?;
        let status = response.status();
        if status.is_success() {
            // The profile has arrived. To try again because the answer broke off would count it twice.
            return Ok(response.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_vec().unwrap_or_default());
        }
        let retry_after = retry_after(response.headers(), SystemTime::now());
        let reason = format!("{}: {}", self.url, client::complaint(response));
        Err(if may_pass_later(status) { Failure::Passing { reason, retry_after } } else { Failure::Rejected(reason) })
    }

    fn send(&self, body: &[u8]) -> Result<Response<Body>> {
        // A redirect would turn the POST into a GET, whose success means nothing.
        let mut request = self.agent.post(self.url.uri()).config().max_redirects(0).build();
        if let Some(headers) = request.headers_mut() {
            headers.extend(self.headers.clone());
            if let Some(credentials) = &self.credentials {
                headers.insert(header::AUTHORIZATION, credentials.header()?);
            }
        }
        request.send(body).map_err(client::plain)
    }
}

impl Credentials {
    fn new(options: &BackendOptions) -> Result<Option<Self>> {
        Ok(match (options.username.clone(), options.password_file.clone(), options.bearer_token_file.clone()) {
            (None, None, None) => None,
            (Some(username), Some(password_file), None) => Some(Self::Basic { username, password_file }),
            (None, None, Some(token_file)) => Some(Self::Bearer { token_file }),
            _ => bail!("give either username with password_file, or bearer_token_file"),
        })
    }

    fn header(&self) -> Result<HeaderValue> {
        let value = match self {
            Self::Basic { username, password_file } => {
                format!("Basic {}", BASE64_STANDARD.encode(format!("{username}:{}", secret(password_file)?)))
            }
            Self::Bearer { token_file } => format!("Bearer {}", secret(token_file)?),
        };
        let mut value = HeaderValue::try_from(value).ok().context("the token has a character that HTTP forbids")?;
        value.set_sensitive(true);
        Ok(value)
    }
}

/// OTLP counts 500 as final, but backends and their proxies answer it while they restart.
fn may_pass_later(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 429 | 500 | 502..=504 | 506..)
}

fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let value = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    let seconds = value.parse().ok().map(Duration::from_secs);
    seconds.or_else(|| httpdate::parse_http_date(value).ok()?.duration_since(now).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(60);
        for (value, seconds) in [
            ("7", Some(7)),
            ("Thu, 01 Jan 1970 00:02:00 GMT", Some(60)),
            ("Thu, 01 Jan 1970 00:00:01 GMT", None),
            ("soon", None),
        ] {
            let headers = HeaderMap::from_iter([(header::RETRY_AFTER, HeaderValue::from_static(value))]);
            assert_eq!(retry_after(&headers, now), seconds.map(Duration::from_secs), "{value}");
        }
    }
}
