//! The labels in a range, and their values.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    Error, Query, Snapshot,
    coverage::whole_seconds,
    span::Span,
    usage::{Ranking, Usage},
};

const MAX_VALUES_PER_LABEL: usize = 1_000;

#[derive(Serialize)]
pub struct LabelValues {
    pub from: i64,
    pub to: i64,
    pub labels: BTreeMap<String, Vec<String>>,
    /// The labels of which only the heaviest values are listed.
    pub truncated: Vec<String>,
}

impl Snapshot {
    pub fn labels(&self, query: &Query) -> Result<LabelValues, Error> {
        let spans = self.forest(&self.measure(query.profile_type)?, query.time.clone())?.cover(|_| false);
        let mut rankings: BTreeMap<String, Ranking> = BTreeMap::new();
        for span in &spans {
            let totals = span.totals(&self.connection)?;
            let usage = Usage::of(&totals, &query.selector).ok_or_else(Error::damaged_span)?;
            for name in usage.names() {
                let ranking = rankings.entry(name.into()).or_default();
                usage.by(name).filter(|(value, _)| !value.is_empty()).for_each(|(value, sum)| ranking.add(value, sum));
            }
        }
        let seconds = whole_seconds(&Span::union(&spans).map_or(query.time.clone(), |all| all.coverage.time));
        let mut answer =
            LabelValues { from: seconds.start, to: seconds.end, labels: BTreeMap::new(), truncated: vec![] };
        for (name, ranking) in rankings.into_iter().filter(|(_, ranking)| ranking.count() > 0) {
            if ranking.count() > MAX_VALUES_PER_LABEL {
                answer.truncated.push(name.clone());
            }
            let mut values: Vec<_> = ranking.top(MAX_VALUES_PER_LABEL).map(|(value, _)| value).collect();
            values.sort();
            answer.labels.insert(name, values);
        }
        Ok(answer)
    }
}
