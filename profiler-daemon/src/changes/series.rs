//! One service's costs over time.

use std::{collections::BTreeMap, ops::Range};

use foldhash::{HashMap, HashSet};

use super::{report::Change, steps::Point};
use crate::history::{Build, Catalog, Costs, FunctionId, Part, SECOND, ServiceCosts};

/// A new build belongs to a change if it first ran within this many spans of it.
const NEAR_SPANS: usize = 2;

/// Which function a stack's cost goes to.
#[derive(Clone, Copy, PartialEq)]
pub enum Charge {
    Own,
    Leaf,
}

impl Charge {
    pub fn costs(self, service: &ServiceCosts) -> &Costs {
        if self == Self::Own { &service.own } else { &service.leaf }
    }
}

/// A span in which the service had samples.
pub struct Bucket {
    pub part: Part,
    pub costs: ServiceCosts,
    /// Dividing a sum by this gives the timeline's unit.
    pub divisor: f64,
}

impl Bucket {
    /// The samples that `cost` stands for. A lowered rate makes them worth more each.
    pub fn point(costs: &ServiceCosts, cost: f64) -> Point {
        let service = costs.samples.max(1.0);
        Point { function: (cost / costs.total).min(1.0) * service, service }
    }
}

pub struct Series<'a> {
    pub service: &'a str,
    pub buckets: Vec<Bucket>,
    pub catalog: &'a Catalog,
}

/// The means of some buckets.
#[derive(Default)]
pub struct Window {
    pub total: f64,
    pub shortened: f64,
    pub samples: f64,
    pub by_key: HashMap<u32, f64>,
    by_function: HashMap<FunctionId, f64>,
}

impl Window {
    pub fn cost(&self, key: u32) -> f64 {
        self.by_key.get(&key).copied().unwrap_or(0.0)
    }
}

/// A change, and what is needed to compare it with others and to time it more exactly.
pub struct Finding {
    pub change: Change,
    pub key: u32,
    pub charge: Charge,
    /// The part of the growth that more traffic does not explain.
    pub excess: f64,
    /// The first bucket after it.
    pub at: usize,
    /// Halfway between the function's two shares.
    pub middle_share: f64,
}

impl Series<'_> {
    /// For each key with `least_share` of some bucket, its cost in every bucket.
    pub fn columns(&self, charge: Charge, least_share: f64) -> BTreeMap<u32, Vec<f32>> {
        let entries = || {
            let buckets = self.buckets.iter().enumerate();
            buckets.flat_map(|(at, it)| {
                charge.costs(&it.costs).iter().map(move |(id, cost)| (at, self.catalog.function(*id).key, *cost))
            })
        };
        let mut columns = HashMap::default();
        for (_, key, _) in
            entries().filter(|(at, _, cost)| f64::from(*cost) >= least_share * self.buckets[*at].costs.total)
        {
            columns.entry(key).or_insert_with(|| vec![0.0; self.buckets.len()]);
        }
        for (at, key, cost) in entries() {
            columns.get_mut(&key).into_iter().for_each(|column| column[at] += cost);
        }
        columns.into_iter().collect()
    }

    pub fn window(&self, range: &Range<usize>, charge: Charge) -> Window {
        let (buckets, mut window) = (&self.buckets[range.clone()], Window::default());
        let divisor: f64 = buckets.iter().map(|bucket| bucket.divisor).sum();
        for Bucket { costs, .. } in buckets {
            window.total += costs.total / divisor;
            window.shortened += costs.shortened / divisor;
            window.samples += costs.samples;
            for (function, cost) in charge.costs(costs) {
                *window.by_function.entry(*function).or_default() += f64::from(*cost) / divisor;
                *window.by_key.entry(self.catalog.function(*function).key).or_default() += f64::from(*cost) / divisor;
            }
        }
        window
    }

    pub fn recorded_nanos(&self, range: &Range<usize>) -> i64 {
        self.buckets[range.clone()].iter().map(|bucket| bucket.part.recorded_nanos()).sum()
    }

    /// Of the functions that share `key`, the one that grew most.
    pub fn most_grown(&self, key: u32, before: &Window, after: &Window) -> Option<FunctionId> {
        let growth = |(id, cost): (&FunctionId, &f64)| (*id, cost - before.by_function.get(id).unwrap_or(&0.0));
        let members = after.by_function.iter().filter(|(id, _)| self.catalog.function(**id).key == key);
        members.map(growth).max_by(|a, b| a.1.total_cmp(&b.1)).map(|(id, _)| id)
    }

    /// The builds of all functions with any cost in `range`.
    pub fn builds(&self, range: Range<usize>) -> HashSet<Build> {
        let costs = self.buckets[range].iter().flat_map(|bucket| bucket.costs.own.iter().chain(&bucket.costs.leaf));
        costs.map(|(function, _)| self.catalog.function(*function).build).collect()
    }

    /// Whether the executable or the file of `function` was replaced at about the bucket `at`.
    fn has_new_build(&self, function: FunctionId, before: &Range<usize>, at: usize) -> bool {
        let earlier = before.start..at.saturating_sub(NEAR_SPANS).max(before.start + 1);
        let near = earlier.end..self.buckets.len().min(at + NEAR_SPANS + 1);
        let executables = |range: Range<usize>| -> HashSet<u32> {
            self.buckets[range].iter().flat_map(|bucket| bucket.costs.executables.iter().copied()).collect()
        };
        let (own, old_builds, old_executables) =
            (self.catalog.function(function).build, self.builds(earlier.clone()), executables(earlier));
        let is_new = |build: &Build| build.file == own.file && !old_builds.contains(build);
        !old_executables.is_empty() && !executables(near.clone()).is_subset(&old_executables)
            || old_builds.iter().any(|build| build.file == own.file) && self.builds(near).iter().any(is_new)
    }

    /// The change of `function` at the bucket `at`, without its type and unit.
    pub fn change(
        &self,
        function: FunctionId,
        at: usize,
        ranges: [&Range<usize>; 2],
        [before, after]: [f64; 2],
    ) -> Change {
        // Whole seconds inside the spans, so that a comparison takes in no neighbours.
        let [[base_from, base_to], [from, to]] = ranges.map(|range| {
            let (start, end) =
                (self.buckets[range.start].part.time().start, self.buckets[range.end - 1].part.time().end);
            let from = start.saturating_add(SECOND - 1) / SECOND;
            [from, from.max(end / SECOND)]
        });
        let rounded = |value: f64| (value * 1e6).round() / 1e6;
        Change {
            service: self.service.into(),
            function: self.catalog.function(function).name.clone(),
            profile_type: String::new(),
            time: self.buckets[at].part.time().start / SECOND,
            before: rounded(before),
            after: rounded(after),
            unit: String::new(),
            new_build: self.has_new_build(function, ranges[0], at),
            base_from,
            base_to,
            from,
            to,
        }
    }
}
