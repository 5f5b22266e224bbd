//! The HTTP client that fetches and pushes profiles.

use std::{env, fmt, fs, io::Read, net::IpAddr, path::Path, str::FromStr, time::Duration};

use anyhow::{Context, Result, ensure};
use ureq::{
    Agent, Body,
    http::{Response, StatusCode, Uri},
    tls::{PemItem, RootCerts, TlsConfig, parse_pem},
};

use crate::profile::text;

/// Where Debian, Red Hat and SUSE keep the system's CA certificates.
const SYSTEM_CA_FILES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"];

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How much of an error response's body is quoted in a message.
const QUOTED_BYTES: usize = 300;

/// An `http` or `https` URL. It is displayed without its user and password.
#[derive(Clone, PartialEq, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Url(Uri);

impl Url {
    pub fn uri(&self) -> &Uri {
        &self.0
    }

    /// This URL with `path` appended, unless its path already ends with `path`.
    pub fn join(&self, path: &str) -> Result<Self> {
        let base = self.0.path().trim_end_matches('/').trim_end_matches(path);
        let query = self.0.query().map(|query| format!("?{query}")).unwrap_or_default();
        let mut parts = self.0.clone().into_parts();
        parts.path_and_query = Some(format!("{base}{path}{query}").parse()?);
        Ok(Self(Uri::from_parts(parts)?))
    }

    pub fn is_loopback(&self) -> bool {
        let host = self.0.host().unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }
}

impl FromStr for Url {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // Accept a selector in the query without escaping, as a browser does.
        const UNSAFE: &percent_encoding::AsciiSet =
            &percent_encoding::CONTROLS.add(b' ').add(b'"').add(b'`').add(b'<').add(b'>').add(b'{').add(b'}');
        let uri = percent_encoding::utf8_percent_encode(text.trim(), UNSAFE).to_string().parse::<Uri>().ok();
        uri.filter(|uri| {
            matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some_and(|h| !h.is_empty())
        })
        .map(Self)
        .ok_or("give a URL that starts with http:// or https://, such as http://127.0.0.1:4040")
    }
}

impl TryFrom<String> for Url {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for Url {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let host = self.0.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default();
        let path = self.0.path_and_query().map_or("", |path| path.as_str());
        write!(formatter, "{}://{host}{path}", self.0.scheme_str().unwrap_or_default())
    }
}

/// A client for `url` that returns error statuses as ordinary responses. It trusts the CA certificates in `ca_file`, or
/// else the system's. It uses the proxy from the environment, except for loopback addresses.
pub fn agent(url: &Url, ca_file: Option<&Path>, timeout: Duration) -> Result<Agent> {
    let mut config = Agent::config_builder()
        .http_status_as_error(false)
        .user_agent(concat!("profilerd/", env!("CARGO_PKG_VERSION")))
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_global(Some(timeout));
    if url.is_loopback() {
        config = config.proxy(None);
    }
    if url.0.scheme_str() == Some("https") {
        let named = env::var_os("SSL_CERT_FILE").filter(|path| !path.is_empty());
        let system = || SYSTEM_CA_FILES.into_iter().map(Path::new).find(|path| path.exists());
        // A minimal container has no CA file. The built-in certificates are used then.
        if let Some(path) = ca_file.or(named.as_deref().map(Path::new)).or_else(system) {
            let roots = read_ca_file(path).with_context(|| format!("cannot use the CA file {}", path.display()))?;
            config = config.tls_config(TlsConfig::builder().root_certs(roots).build());
        }
    }
    Ok(config.build().into())
}

fn read_ca_file(path: &Path) -> Result<RootCerts> {
    let mut certificates = Vec::new();
    for item in parse_pem(&fs::read(path)?) {
        if let PemItem::Certificate(certificate) = item? {
            certificates.push(certificate);
        }
    }
    ensure!(!certificates.is_empty(), "it holds no certificate in PEM form");
    Ok(RootCerts::new_with_certs(&certificates))
}

/// Reads a password or token from a file.
pub fn read_secret(path: &Path) -> Result<String> {
    let read = || {
        let lines = text::lines(&fs::read(path)?)?;
        let secret = lines.as_str().trim();
        ensure!(!secret.is_empty() && !secret.contains('\n'), "it must hold one line");
        Ok(secret.to_owned())
    };
    read().with_context(|| format!("cannot use {}", path.display()))
}

/// The cause of a failed request, as text. If it stayed an `io::Error`, a socket's broken pipe would be mistaken for a
/// closed stdout.
pub fn request_error(error: ureq::Error) -> anyhow::Error {
    anyhow::anyhow!("{}", error.to_string().trim_start_matches("io: "))
}

/// Describes an error response in one line: its status and the start of its body, which usually gives the reason.
pub fn describe_error_response(response: Response<Body>) -> String {
    let status = response.status();
    describe_error_body(status, &start_of_body(response, QUOTED_BYTES))
}

/// Reads up to `max_bytes` of the body. After a read error it returns what has arrived.
pub fn start_of_body(response: Response<Body>, max_bytes: usize) -> Vec<u8> {
    let mut start = Vec::new();
    let _ = response.into_body().into_reader().take(max_bytes as u64).read_to_end(&mut start);
    start
}

/// Like [`describe_error_response`], for a body that has already been read.
pub fn describe_error_body(status: StatusCode, text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text.get(..QUOTED_BYTES).unwrap_or(text));
    let words: Vec<_> = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|w| !w.is_empty()).collect();
    if words.is_empty() {
        format!("it answered {status}")
    } else {
        format!("it answered {status}: {}", words.join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_added_once_and_no_password_is_shown() {
        for (base, joined) in [
            ("http://host:1", "http://host:1/v1/push"),
            ("https://me:secret@host/prefix/?a=b", "https://host/prefix/v1/push?a=b"),
            ("http://[::1]/v1/push", "http://[::1]/v1/push"),
        ] {
            assert_eq!(base.parse::<Url>().unwrap().join("/v1/push").unwrap().to_string(), joined);
        }
        assert!(["host:4040", "grpc://host", "http://", ""].iter().all(|text| text.parse::<Url>().is_err()));
    }
}
