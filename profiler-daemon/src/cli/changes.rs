//! `profilerd changes`: what got slower or grew, as a table or as the API's JSON.

use std::{
    io::{self, Write},
    process::ExitCode,
};

use anyhow::{Context, Result};
use jiff::{Timestamp, tz::TimeZone};

use super::{
    remote::{DEFAULT_URL, Remote, RemoteArgs},
    times,
    warning::warn,
};
use crate::{
    changes::{Change, Report},
    profile::{ProfileType, printable},
};

#[derive(clap::Args)]
pub struct Args {
    /// The start, such as 7d, 03:12, 'yesterday 14:00' or RFC 3339 [default: a day before --to]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<String>,

    /// The end [default: now]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: Option<String>,

    /// Search the samples whose labels match, as in '{service="nginx"}'
    #[arg(long = "match", value_name = "SELECTOR")]
    selector: Option<String>,

    /// cpu, off_cpu, resident or heap [default: all but off_cpu]
    #[arg(long = "type", value_name = "TYPE")]
    profile_type: Option<ProfileType>,

    /// The format
    #[arg(long, value_enum, ignore_case = true, default_value = "table")]
    format: Format,

    #[command(flatten)]
    remote: RemoteArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// For people, in local time
    #[value(alias = "top")]
    Table,
    /// As the API gives it
    Json,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let now = jiff::ZonedDateTime::now();
    let [from, to] = times::range(("--from", args.from.as_deref()), ("--to", args.to.as_deref()), &now)?;
    let profile_type = args.profile_type.map(|it| it.name.into());
    let parameters = vec![("from", from), ("to", to), ("match", args.selector.clone()), ("type", profile_type)];
    let (reply, mut out) = (Remote::new(&args.remote)?.get("/api/v1/changes", &parameters)?, io::stdout().lock());
    match args.format {
        Format::Json => out.write_all(&[reply.body, b"\n".into()].concat())?,
        Format::Table => {
            let report: Report = serde_json::from_slice(&reply.body).context("the answer is not a list of changes")?;
            write_table(&report.changes, now.time_zone(), &mut out)?;
            if let Some(first) = report.changes.first() {
                writeln!(out, "\nTo compare the first:\n{}", comparing_command(first, &args.remote.url.to_string()))?;
            }
            report.comments.iter().for_each(|comment| warn(comment));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn write_table(changes: &[Change], zone: &TimeZone, out: &mut dyn Write) -> io::Result<()> {
    if changes.is_empty() {
        return writeln!(out, "No change was found.");
    }
    let row = |change: &Change| {
        let time = Timestamp::from_second(change.time).unwrap_or_default().to_zoned_datetime(zone.clone());
        let [before, after] = [change.before, change.after].map(|value| change.in_words(value));
        let build = if change.new_build { "new" } else { "same" };
        let cells = [
            &time.strftime("%F %T").to_string(),
            &change.service,
            &change.profile_type,
            &before,
            &after,
            build,
            &change.function,
        ];
        cells.map(printable)
    };
    let heading = ["time", "service", "type", "before", "after", "build", "function"].map(String::from);
    let rows: Vec<_> = [heading].into_iter().chain(changes.iter().map(row)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let [w0, w1, w2, w3, w4] = [0, 1, 2, 3, 4].map(width);
    for [time, service, kind, before, after, build, function] in &rows {
        writeln!(out, "{time:w0$}  {service:w1$}  {kind:w2$}  {before:>w3$}  {after:>w4$}  {build:5}  {function}")?;
    }
    Ok(())
}

fn comparing_command(Change { service, profile_type, base_from, base_to, from, to, .. }: &Change, url: &str) -> String {
    // A process chooses its name, and this may be pasted into a shell.
    let quoted = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let selector = quoted(&format!("{{service={}}}", serde_json::Value::from(printable(service))));
    let profile_type = profile_type.parse::<ProfileType>().unwrap_or_default().name;
    let ranges = format!("--base-from {base_from} --base-to {base_to} --from {from} --to {to}");
    let url = if url == DEFAULT_URL { String::new() } else { format!(" --url {}", quoted(url)) };
    format!("profilerd query --match {selector} --type {profile_type} {ranges}{url}")
}
