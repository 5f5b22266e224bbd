//! `profilerd query`: a client of the API. It writes the daemon's answer as it is.

use std::process::ExitCode;

use anyhow::Result;

use super::{
    output::{Output, OutputArgs},
    remote::{Parameters, Remote, RemoteArgs},
    table::TableArgs,
    times,
    warning::warn,
};
use crate::{
    profile::{Format, ProfileType},
    quantity::choice_name,
};

const PROFILE_FLAGS: [&str; 6] = ["base", "table", "sample_type", "binary", "limit", "frames"];

#[derive(clap::Args)]
pub struct Args {
    /// The start, such as 15m, 03:12, 'yesterday 14:00' or RFC 3339 [default: the last round, or an hour before --to]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<String>,

    /// The end [default: now]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: Option<String>,

    /// Keep the samples whose labels match, as in '{service="nginx"}'
    #[arg(long = "match", value_name = "SELECTOR")]
    selector: Option<String>,

    /// cpu, off_cpu, resident or heap [default: cpu]
    #[arg(long = "type", value_name = "TYPE")]
    profile_type: Option<ProfileType>,

    #[command(flatten)]
    base: BaseArgs,

    /// Scale the base to the same total, to compare shares
    #[arg(long, requires = "base")]
    normalize: bool,

    /// Show this value of the profile, such as samples or alloc_space
    #[arg(long, value_name = "NAME")]
    sample_type: Option<String>,

    /// List the labels and their values, as JSON
    #[arg(long, conflicts_with_all = PROFILE_FLAGS, conflicts_with = "timeline")]
    labels: bool,

    /// Give the total over time, as JSON
    #[arg(long, conflicts_with_all = PROFILE_FLAGS)]
    timeline: bool,

    /// The label that divides the timeline [default: service]
    #[arg(long, value_name = "LABEL", requires = "timeline")]
    group_by: Option<String>,

    /// The timeline's step, such as 5m
    #[arg(long, value_name = "TIME", requires = "timeline")]
    step: Option<String>,

    #[command(flatten)]
    table: TableArgs,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    remote: RemoteArgs,
}

#[derive(clap::Args)]
#[group(id = "base")]
struct BaseArgs {
    /// Compare with the range that starts then
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    base_from: Option<String>,

    /// Compare with the range that ends then; with only one end, it is as long as the other range
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    base_to: Option<String>,

    /// Compare with the samples whose labels match [default: --match]
    #[arg(long, value_name = "SELECTOR")]
    base_match: Option<String>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let now = jiff::ZonedDateTime::now();
    let [from, to] = times::range(("--from", args.from.as_deref()), ("--to", args.to.as_deref()), &now)?;
    let BaseArgs { base_from, base_to, base_match } = &args.base;
    let [base_from, base_to] =
        times::range(("--base-from", base_from.as_deref()), ("--base-to", base_to.as_deref()), &now)?;
    let base = [("base_from", base_from), ("base_to", base_to), ("base_match", base_match.clone())];
    let output = args.output.open(Format::Top)?;
    args.table.check(output.format())?;

    let profile_type = args.profile_type.map(|it| it.name.into());
    let mut parameters = vec![("from", from), ("to", to), ("match", args.selector.clone()), ("type", profile_type)];
    let path = if args.labels || args.timeline {
        args.output.allow_only(Format::Json, if args.labels { "--labels" } else { "--timeline" })?;
        parameters.extend([("group_by", args.group_by.clone()), ("step", args.step.clone())]);
        if args.labels { "/api/v1/labels" } else { "/api/v1/timeline" }
    } else {
        let is_comparison = base.iter().any(|(_, value)| value.is_some());
        parameters.extend(base.into_iter().chain(args.view(&output)));
        if is_comparison { "/api/v1/diff" } else { "/api/v1/profile" }
    };
    let reply = Remote::new(&args.remote)?.get(path, &parameters)?;
    for (header, prefix) in [("x-profilerd-comment", ""), ("x-profilerd-base-comment", "in the base: ")] {
        for comment in reply.headers.get_all(header) {
            warn(&format!(
                "{prefix}{}",
                String::from_utf8_lossy(comment.as_bytes()).replace("normalize=true", "--normalize")
            ));
        }
    }
    output.write_with(|out| Ok(out.write_all(&reply.body)?))?;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    /// The parameters that say how a profile is shown.
    fn view(&self, output: &Output) -> Parameters {
        let (style, switch) = (&output.style, |is_on: bool| is_on.then(|| "true".into()));
        let mut parameters = vec![
            ("format", Some(choice_name(&output.format()))),
            ("frames", Some(choice_name(&output.frames))),
            ("sample_type", self.sample_type.clone()),
            ("normalize", switch(self.normalize)),
            ("limit", style.max_rows.map(|rows| rows.to_string())),
            ("binary", style.binary.clone()),
            ("show_file", switch(style.detail.file)),
            ("show_line", switch(style.detail.line)),
            ("show_address", switch(style.detail.address)),
        ];
        parameters.extend(self.table.given().map(|(name, value)| (name, Some(value))));
        parameters
    }
}
