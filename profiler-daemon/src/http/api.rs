//! The routes under `/api/v1`. Each turns its parameters into a query, and the answer into a reply.

use std::{sync::Arc, time::Duration};

use axum::{
    http::{HeaderName, HeaderValue},
    response::Response,
};
use serde::Serialize;
use tokio::time::timeout;

use super::{
    Failure,
    app::{App, State},
    parameters::Parameters,
    reply::Draft,
};
use crate::{
    changes::{self, Search},
    history::History,
    profile::{self, Format, ProfileType},
    quantity,
    query::{self, Answer, Base, Diff, ProfileQuery, RangeQuery, Source, TimelineQuery, View},
};

/// A request that arrives just before the first round ends waits this long for it.
const FIRST_ROUND_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn profile(app: State, parameters: Parameters) -> Result<Response, Failure> {
    parameters.refuse_unknown()?;
    let view = parameters.view(Format::Folded)?;
    reply_with_profile(&app, profile_query(&app, &parameters).await?, view).await
}

pub async fn reply_with_profile(app: &App, query: ProfileQuery, view: View) -> Result<Response, Failure> {
    let reply = move |draft: Draft| {
        let [answer] = view.prepare([query.run(&draft.claim)?], &draft.claim)?;
        let style = view.style(&[&answer.profile])?;
        let mut draft = draft.of(view.format);
        describe(&mut draft, "x-profilerd", &answer);
        draft.write(|body| profile::write(&answer.profile, view.format, &style, body))
    };
    app.limits.compute(reply).await
}

pub async fn diff(app: State, parameters: Parameters) -> Result<Response, Failure> {
    parameters.refuse_unknown()?;
    let view = parameters.view(Format::Folded)?;
    let (from, to) = (parameters.time("base_from")?, parameters.time("base_to")?);
    let base = Base::new(from, to, parameters.get("base_match", str::parse)?, parameters.switch("normalize")?)?;
    let diff = Diff::new(profile_query(&app, &parameters).await?, base, app.sources.history.clone())?;
    let reply = move |draft: Draft| {
        let [base, new] = diff.run(&view, &draft.claim)?;
        let style = view.style(&[&new.profile, &base.profile])?;
        let mut draft = draft.of(view.format);
        describe(&mut draft, "x-profilerd", &new);
        describe(&mut draft, "x-profilerd-base", &base);
        // It is no comment of the profile's, since the page compares shares without asking again.
        if let Some(advice) = new.profile.advice_on_totals(&base.profile, "normalize=true") {
            add_header(&mut draft, "x-profilerd-comment", advice);
        }
        draft.write(|body| profile::write_diff(&base.profile, &new.profile, view.format, &style, body))
    };
    app.limits.compute(reply).await
}

pub async fn labels(app: State, parameters: Parameters) -> Result<Response, Failure> {
    let (query, history) = (range_query(&parameters)?, history(&app)?);
    app.limits.compute(move |draft| write_json(draft, query::labels(&history, &query)?)).await
}

pub async fn timeline(app: State, parameters: Parameters) -> Result<Response, Failure> {
    let query = range_query(&parameters)?;
    let (group_by, step) = (parameters.get("group_by", str::parse)?, parameters.get("step", quantity::duration)?);
    let (query, history) = (TimelineQuery::new(query, group_by, step)?, history(&app)?);
    app.limits.compute(move |draft| write_json(draft, query.run(&history)?)).await
}

pub async fn changes(app: State, parameters: Parameters) -> Result<Response, Failure> {
    parameters.refuse_unknown()?;
    let time = parameters.range_or_last(changes::DEFAULT_RANGE_NANOS)?;
    let search = Search::new(time, parameters.get("type", str::parse)?, parameters.selector()?);
    let history = history(&app)?;
    let reply = move |draft: Draft| {
        let report = query::changes(&history, &search, &draft.claim)?;
        write_json(draft, report)
    };
    app.limits.compute(reply).await
}

/// Without a range, the query is of the last round.
async fn profile_query(app: &App, parameters: &Parameters) -> Result<ProfileQuery, Failure> {
    let (profile_type, selector) = (parameters.profile_type()?, parameters.selector()?);
    let source = if parameters.has_range()? {
        let range = parameters.range()?;
        Source::Range(history(app)?, range)
    } else {
        let mut rounds = app.sources.last_round.clone();
        let last = timeout(FIRST_ROUND_TIMEOUT, rounds.wait_for(Option::is_some)).await;
        let last = last.ok().and_then(|last| last.ok()?.clone());
        Source::Round(last.ok_or_else(|| Failure::unavailable("the first round has not finished yet; try again"))?)
    };
    let is_type_off = app.sources.last_round.borrow().as_ref().is_some_and(|round| round.get(profile_type).is_none());
    Ok(ProfileQuery { source, profile_type, selector, is_type_off })
}

fn range_query(parameters: &Parameters) -> Result<RangeQuery, Failure> {
    parameters.refuse_unknown()?;
    Ok(RangeQuery {
        time: parameters.range()?,
        profile_type: parameters.profile_type()?,
        selector: parameters.selector()?,
    })
}

fn history(app: &App) -> Result<Arc<History>, query::Error> {
    app.sources.history.clone().ok_or(query::Error::HistoryOff)
}

/// Adds the fields that every JSON answer has.
fn write_json(draft: Draft, answer: impl Serialize) -> Result<Draft, Failure> {
    #[derive(Serialize)]
    struct Document<T> {
        version: u32,
        #[serde(flatten)]
        answer: T,
        types: Vec<ProfileType>,
    }
    draft.json(&Document { version: 1, answer, types: ProfileType::all().collect() })
}

/// Puts the range and the comments in headers, because folded stacks have no place for them.
fn describe(draft: &mut Draft, prefix: &str, Answer { profile, .. }: &Answer) {
    let [from, to] = query::time::ends(profile);
    let facts =
        [("from", from), ("to", to), ("recorded-seconds", format!("{:.3}", profile.recorded_nanos() as f64 / 1e9))];
    for (name, value) in facts.into_iter().chain(profile.comments.iter().map(|comment| ("comment", comment.clone()))) {
        add_header(draft, &format!("{prefix}-{name}"), value);
    }
}

fn add_header(draft: &mut Draft, name: &str, value: String) {
    if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) {
        draft.headers.append(name, value);
    }
}
