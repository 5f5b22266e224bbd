//! Searches a range of the history. It reads coarse spans throughout, and finer ones around each step.

use std::{cmp::Reverse, collections::hash_map::Entry, ops::Range};

use foldhash::HashMap;

use super::{
    leaks,
    report::{Change, Report},
    series::{Bucket, Finding, Series},
    slowdowns, steps,
};
use crate::{
    history::{Catalog, Error, Part, Query, SECOND, ServiceCosts, Snapshot, whole_seconds},
    memory::LimitScale,
    profile::{ProfileType, Selector},
};

pub const DEFAULT_RANGE_NANOS: i64 = 24 * 3600 * SECOND;
/// This much before and after the range is read too, so that a change near its edge has both sides.
const MARGIN_NANOS: i64 = 3600 * SECOND;

const MAX_SPANS: usize = 800;
/// Of stored spans, which is what a search's time and memory follow from.
const MAX_BYTES: usize = 96 << 20;
const MAX_REFINING_BYTES: usize = 32 << 20;
const MAX_CATALOG_BYTES: usize = 24 << 20;
const MAX_CHANGES: usize = 200;
/// Less growth is not reported, in cores or threads.
const LEAST_GROWTH: f64 = 0.002;

pub struct Search {
    time: Range<i64>,
    types: Vec<ProfileType>,
    selector: Selector,
    max_spans: usize,
}

impl Search {
    /// Without a type, it is for CPU time and memory. Waits follow the load too closely to be searched unasked.
    pub fn new(time: Range<i64>, profile_type: Option<ProfileType>, selector: Selector) -> Self {
        let is_wanted = |it: &ProfileType| profile_type.map_or(*it != ProfileType::OFF_CPU, |wanted| *it == wanted);
        Self { time, types: ProfileType::all().filter(is_wanted).collect(), selector, max_spans: MAX_SPANS }
    }

    /// Makes it cheaper and coarser.
    pub(super) fn with_max_spans(self, max_spans: usize) -> Self {
        Self { max_spans, ..self }
    }

    pub fn run(&self, snapshot: &Snapshot, scale: LimitScale) -> Result<Report, Error> {
        let mut report = Report::default();
        for profile_type in &self.types {
            let time = self.time.start.saturating_sub(MARGIN_NANOS)..self.time.end.saturating_add(MARGIN_NANOS);
            let query = Query { time, profile_type: *profile_type, selector: self.selector.clone() };
            let parts = snapshot.parts(&query, self.max_spans, scale.apply(MAX_BYTES))?;
            let (found, needed) = (parts.len(), 2 * steps::MIN_POINTS);
            if found < needed && self.types.first() == Some(profile_type) {
                report.comments.push(match found {
                    0 => "Nothing was recorded in this range.".into(),
                    _ => format!("Too little was recorded to judge: {found} of the {needed} rounds that it takes."),
                });
            }
            let catalog = Catalog::new(scale.apply(MAX_CATALOG_BYTES));
            let reader = Reader {
                snapshot,
                query,
                catalog,
                finer: HashMap::default(),
                left_bytes: scale.apply(MAX_REFINING_BYTES),
            };
            let changes = reader.search(&parts, &mut report.comments)?;
            // A step is at a moment, and growth goes on until the end of its comparison.
            let asked = whole_seconds(&self.time);
            let is_asked = |it: &Change| {
                it.time < asked.end && asked.start <= if profile_type.is_snapshot { it.to } else { it.time }
            };
            report.changes.extend(changes.into_iter().filter(is_asked));
        }
        if report.changes.len() > MAX_CHANGES {
            report.comments.push(format!("Only {MAX_CHANGES} of {} changes are listed.", report.changes.len()));
            report.changes.truncate(MAX_CHANGES);
        }
        report.comments.sort();
        Ok(report)
    }
}

/// The search of one profile type.
struct Reader<'a> {
    snapshot: &'a Snapshot,
    query: Query,
    catalog: Catalog,
    /// The spans that were read to time a step, by their ID. Services are often released together.
    finer: HashMap<i64, Vec<ServiceCosts>>,
    left_bytes: usize,
}

impl Reader<'_> {
    fn search(mut self, parts: &[Part], comments: &mut Vec<String>) -> Result<Vec<Change>, Error> {
        let (profile_type, measure) = (self.query.profile_type, self.snapshot.measure(self.query.profile_type)?);
        let is_time = &*measure.unit == "nanoseconds";
        let mut services = HashMap::<u32, Vec<Bucket>>::default();
        for part in parts {
            let seconds = part.recorded_nanos() as f64 / if is_time { 1.0 } else { SECOND as f64 };
            let divisor = if profile_type.is_snapshot { part.rounds().max(1) as f64 } else { seconds };
            for costs in self.snapshot.costs(part, &self.query.selector, &mut self.catalog)? {
                services.entry(costs.service).or_default().push(Bucket { part: part.clone(), costs, divisor });
            }
        }
        if services.is_empty()
            && !parts.is_empty()
            && !self.query.selector.is_empty()
            && profile_type == ProfileType::CPU
        {
            comments.push(format!("Nothing matches {}.", self.query.selector));
        }

        let (mut found, searched_nanos) = (Vec::new(), parts.iter().map(Part::recorded_nanos).sum());
        for (service, buckets) in services {
            let series = Series { service: self.catalog.text(service), buckets, catalog: &self.catalog };
            let findings = if profile_type.is_snapshot {
                leaks::find(&series, searched_nanos)
            } else {
                comments.extend(slowdowns::unmatched_builds(&series));
                slowdowns::find(&series, LEAST_GROWTH)
            };
            let around = |at: usize| [at - 1, at].map(|at| series.buckets[at].part.clone());
            found.extend(findings.into_iter().map(|finding| (service, around(finding.at), finding)));
        }
        let growth = |it: &Change| ((it.after - it.before) * 1e6) as i64;
        found.sort_by_cached_key(|(_, _, Finding { change, .. })| {
            (Reverse(growth(change)), change.service.clone(), change.time)
        });

        let unit = ProfileType::with_quantity(&measure.name).map_or("per_second", |it| it.timeline_unit);
        let mut changes = Vec::new();
        for (service, around, finding) in found {
            let exact = if profile_type.is_snapshot { None } else { self.time_exactly(service, &finding, around)? };
            let time = exact.map_or(finding.change.time, |nanos| nanos / SECOND);
            changes.push(Change { time, profile_type: profile_type.name.into(), unit: unit.into(), ..finding.change });
        }
        Ok(changes)
    }

    /// The step lies in one of the two spans `around` it. This goes down through their children to minutes, as far as
    /// those are kept and the limit allows.
    fn time_exactly(&mut self, service: u32, finding: &Finding, mut around: [Part; 2]) -> Result<Option<i64>, Error> {
        let mut exact = None;
        for level in (1..around[0].level().max(around[1].level())).rev() {
            let query = Query { time: around[0].time().start..around[1].time().end, ..self.query.clone() };
            let (mut parts, mut points) = (Vec::new(), Vec::new());
            for part in self.snapshot.parts_at(&query, level)? {
                let services = match self.finer.entry(part.id()) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(_) if part.bytes() > self.left_bytes => return Ok(exact),
                    Entry::Vacant(new) => {
                        self.left_bytes -= part.bytes();
                        new.insert(self.snapshot.costs(&part, &query.selector, &mut self.catalog)?)
                    }
                };
                let Some(costs) = services.iter().find(|costs| costs.service == service) else { continue };
                let members =
                    finding.charge.costs(costs).iter().filter(|(id, _)| self.catalog.function(*id).key == finding.key);
                points.push(Bucket::point(costs, members.map(|(_, cost)| f64::from(*cost)).sum()));
                parts.push(part);
            }
            let at = steps::likeliest_split(&points, finding.middle_share).min(parts.len().saturating_sub(1));
            let (Some(before), Some(after)) = (parts.get(at.saturating_sub(1)), parts.get(at)) else { break };
            (exact, around) = (Some(after.time().start), [before.clone(), after.clone()]);
            if around.iter().all(|part| part.level() > level) {
                break;
            }
        }
        Ok(exact)
    }
}
