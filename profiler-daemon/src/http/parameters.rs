//! Parses the query string. Each error names the parameter that caused it.

use std::{fmt::Display, ops::Range};

use axum::{extract::FromRequestParts, http::request::Parts};

use super::Failure;
use crate::{
    profile::{Detail, Format, ProfileType, RowChoice, Selector},
    quantity,
    query::{View, time},
};

const KNOWN: [&str; 21] = [
    "format",
    "type",
    "match",
    "from",
    "to",
    "base_from",
    "base_to",
    "base_match",
    "normalize",
    "group_by",
    "step",
    "frames",
    "sample_type",
    "sort",
    "by",
    "callers",
    "limit",
    "binary",
    "show_file",
    "show_line",
    "show_address",
];

pub struct Parameters {
    pairs: Vec<(String, String)>,
    /// What `now` means throughout this request.
    now_nanos: i64,
}

impl<S: Sync> FromRequestParts<S> for Parameters {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let pairs = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        Ok(Self { pairs, now_nanos: time::now_nanos() })
    }
}

impl Parameters {
    /// A misspelled filter must not be taken for no filter. Names that start with `_` are reserved for clients.
    pub fn refuse_unknown(&self) -> Result<(), Failure> {
        match self.pairs.iter().find(|(name, _)| !KNOWN.contains(&name.as_str()) && !name.starts_with('_')) {
            Some((name, _)) => Err(Failure::parameter(name, format!("unknown; the API knows {}", KNOWN.join(", ")))),
            None => Ok(()),
        }
    }

    /// An empty value counts as absent, since forms send empty fields.
    pub fn get<T, E: Display>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, Failure> {
        let mut values =
            self.pairs.iter().filter(|(key, value)| key == name && !value.is_empty()).map(|(_, value)| value);
        let first = values.next();
        if values.any(|value| Some(value) != first) {
            return Err(Failure::parameter(name, "it is given twice"));
        }
        first.map(|value| parse(value).map_err(|problem| Failure::parameter(name, problem))).transpose()
    }

    pub fn view(&self, default: Format) -> Result<View, Failure> {
        let format = self.get("format", str::parse)?.unwrap_or(default);
        for (name, only) in
            [("sort", Format::Top), ("by", Format::Top), ("callers", Format::Top), ("binary", Format::LlvmSample)]
        {
            if format != only && self.text(name)?.is_some() {
                return Err(Failure::parameter(name, format!("it is for format={}", quantity::choice_name(&only))));
            }
        }
        let limit =
            self.get("limit", |text| text.parse::<usize>().map_err(|_| "give a number of rows, or 0 for all"))?;
        Ok(View {
            format,
            detail: self.detail()?,
            frames: self.get("frames", quantity::choice)?.unwrap_or_default(),
            sample_type: self.text("sample_type")?,
            rows: self.rows()?,
            max_rows: limit.filter(|rows| *rows > 0),
            binary: self.text("binary")?,
            is_for_pyroscope: self.is_for_pyroscope()?,
        })
    }

    fn text(&self, name: &str) -> Result<Option<String>, Failure> {
        self.get(name, str::parse)
    }

    fn rows(&self) -> Result<RowChoice, Failure> {
        match (self.get("sort", quantity::choice)?, self.text("by")?, self.text("callers")?) {
            (sort, None, None) => Ok(RowChoice::Functions(sort)),
            (None, Some(label), None) => Ok(RowChoice::Label(label)),
            (None, None, Some(pattern)) => Ok(RowChoice::Callers(pattern)),
            (_, by, _) => Err(Failure::parameter(
                if by.is_some() { "by" } else { "callers" },
                "give only one of sort, by and callers",
            )),
        }
    }

    pub fn profile_type(&self) -> Result<ProfileType, Failure> {
        Ok(self.get("type", str::parse)?.unwrap_or_default())
    }

    pub fn selector(&self) -> Result<Selector, Failure> {
        Ok(self.get("match", str::parse)?.unwrap_or_default())
    }

    pub fn switch(&self, name: &str) -> Result<bool, Failure> {
        let value = self.get(name, |text| match text.to_ascii_lowercase().as_str() {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => Err("use true or false"),
        });
        value.map(Option::unwrap_or_default)
    }

    fn detail(&self) -> Result<Detail, Failure> {
        let switch = |name| self.switch(name);
        Ok(Detail { file: switch("show_file")?, line: switch("show_line")?, address: switch("show_address")? })
    }

    /// Only a capture takes `for`: the API refuses it as unknown.
    fn is_for_pyroscope(&self) -> Result<bool, Failure> {
        let backend =
            self.get("for", |text| (text == "pyroscope").then_some(()).ok_or("use pyroscope, or leave it out"));
        Ok(backend?.is_some())
    }

    pub fn time(&self, name: &str) -> Result<Option<i64>, Failure> {
        self.get(name, |text| time::moment(text, self.now_nanos))
    }

    /// The range of `from` and `to`, which is the last hour if neither is given.
    pub fn range(&self) -> Result<Range<i64>, Failure> {
        self.range_or_last(time::DEFAULT_RANGE_NANOS)
    }

    pub fn range_or_last(&self, default_nanos: i64) -> Result<Range<i64>, Failure> {
        Ok(time::range(self.time("from")?, self.time("to")?, self.now_nanos, default_nanos)?)
    }

    pub fn has_range(&self) -> Result<bool, Failure> {
        Ok(self.time("from")?.or(self.time("to")?).is_some())
    }
}
