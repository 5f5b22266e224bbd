//! Log lines on stderr, in the form that suits where they go: a terminal, a file or the journal.

use std::{env, fmt, io::IsTerminal};

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    layer::SubscriberExt,
    registry::LookupSpan,
    util::SubscriberInitExt,
};

/// Logs `default_level` and above, unless `PROFILERD_LOG` names another level or a list such as
/// `info,profiler_daemon::http=debug`. Records of the `log` crate, which aya uses, come the same way.
pub fn init(default_level: Level) {
    let asked = env::var("PROFILERD_LOG").ok().filter(|text| !text.is_empty());
    // A lone word that is no level would parse as a module's name, and silence everything else.
    let parsed = asked.as_deref().filter(|text| text.contains('=') || text.parse::<LevelFilter>().is_ok());
    let parsed = parsed.and_then(|text| text.parse::<Targets>().ok());
    let refused = asked.filter(|_| parsed.is_none());
    let filter = match parsed {
        Some(filter) if filter.default_level().is_some() => filter,
        // aya warns of every kernel feature that it probes for in vain.
        other => other
            .unwrap_or_else(|| Targets::new().with_target("aya::", Level::ERROR).with_target("aya_obj", Level::ERROR))
            .with_default(default_level),
    };
    let layer = tracing_subscriber::fmt::layer()
        .with_ansi(false)
        .log_internal_errors(false)
        .event_format(Destination::of_stderr())
        .with_writer(std::io::stderr);
    // It fails only when a subscriber is set already, which then does the job.
    let _ = tracing_subscriber::registry().with(filter).with(layer).try_init();
    if let Some(text) = refused {
        tracing::warn!("PROFILERD_LOG={text} is ignored; use off, error, warn, info, debug or trace");
    }
}

#[derive(Clone, Copy)]
enum Destination {
    /// It stamps the time itself, and takes a `<N>` prefix as the line's priority.
    Journal,
    Terminal,
    File,
}

impl Destination {
    fn of_stderr() -> Self {
        let stderr = std::io::stderr();
        // Children inherit the variable, so systemd.exec(5) says to compare it with the stream itself.
        let identity = rustix::fs::fstat(&stderr).map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
        if identity.is_ok_and(|identity| env::var("JOURNAL_STREAM") == Ok(identity)) {
            Self::Journal
        } else if stderr.is_terminal() {
            Self::Terminal
        } else {
            Self::File
        }
    }
}

impl<S, N> FormatEvent<S, N> for Destination
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(&self, context: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let level = *event.metadata().level();
        let (priority, word) = match level {
            Level::ERROR => (3, "error: "),
            Level::WARN => (4, "warning: "),
            Level::INFO => (6, ""),
            _ => (7, "debug: "),
        };
        match self {
            Self::Journal => write!(writer, "<{priority}>")?,
            Self::Terminal => write!(writer, "profilerd: {word}")?,
            Self::File => write!(writer, "{:.3} {level:<5} ", jiff::Timestamp::now())?,
        }
        // Messages quote the names of other users' files, whose line breaks must not forge a log entry.
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        writeln!(writer, "{}", message.replace(char::is_control, " "))
    }
}
