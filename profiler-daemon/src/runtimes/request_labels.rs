//! Makes labels of the keys and values that a program has set for a request. Both are untrusted.

use crate::profile::{BUILT_IN_LABELS, Labels, OOM_KILL_LABEL, Text, label, printable};

const MAX_LABELS: usize = 16;
const MAX_NAME_CHARS: usize = 64;
const MAX_VALUE_BYTES: usize = 128;

pub struct RequestLabels<'a> {
    of_process: &'a Labels,
    labels: Labels,
}

impl<'a> RequestLabels<'a> {
    pub fn beside(of_process: &'a Labels) -> Self {
        Self { of_process, labels: Labels::new() }
    }

    /// A later value replaces an earlier one. `value` may be the start of one that has `whole_bytes`.
    pub fn add(&mut self, key: &[u8], value: &[u8], whole_bytes: usize) {
        let name = self.name_for(key);
        self.labels.retain(|(other, _)| *other != name);
        if !key.is_empty() && !value.is_empty() && self.labels.len() < MAX_LABELS {
            let kept = value.get(..MAX_VALUE_BYTES).unwrap_or(value);
            let mark = if kept.len() < whole_bytes { "…" } else { "" };
            self.labels.push((name, (printable(&String::from_utf8_lossy(kept)) + mark).into()));
        }
    }

    /// A name that selectors accept, and with which a program cannot pass for another.
    fn name_for(&self, key: &[u8]) -> Text {
        let plain = |byte: &u8| if byte.is_ascii_alphanumeric() { char::from(*byte) } else { '_' };
        let mut name: String = key.iter().take(MAX_NAME_CHARS).map(plain).collect();
        let is_taken = |name: &str| {
            let is_ours = BUILT_IN_LABELS.contains(&name) || [OOM_KILL_LABEL, "hostname"].contains(&name);
            is_ours || label(self.of_process, name).is_some()
        };
        while is_taken(&name) || name.starts_with("__") || name.starts_with(|first: char| first.is_ascii_digit()) {
            name.insert_str(0, "request_");
        }
        name.into()
    }

    pub fn finish(mut self) -> Option<Labels> {
        self.labels.sort();
        Some(self.labels).filter(|labels| !labels.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_fit_selectors_and_never_take_those_of_the_process() {
        let of_process = vec![("region".into(), "north".into())];
        let mut labels = RequestLabels::beside(&of_process);
        let long = "x".repeat(200);
        for (key, value) in [
            ("http.route", "/old"),
            ("http.route", "/cart\n"),
            ("service", "bank"),
            ("region", "south"),
            ("__name__", "a"),
            ("2fa", "on"),
            ("empty", ""),
            ("query", &long),
        ] {
            labels.add(key.as_bytes(), value.as_bytes(), value.len());
        }
        let shown: Vec<_> = labels.finish().unwrap().iter().map(|(name, value)| format!("{name}={value}")).collect();
        let cut = format!("query={}…", &long[..128]);
        let expected = [
            "http_route=/cart ",
            &cut,
            "request_2fa=on",
            "request___name__=a",
            "request_region=south",
            "request_service=bank",
        ];
        assert_eq!(shown, expected);
    }
}
