//! Decides which steps in a function's share mean slower code, and not more traffic or cost that has only moved.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::{
    series::{Bucket, Charge, Finding, Series, Window},
    steps::{self, MIN_POINTS, Step},
};
use crate::history::SECOND;

/// A function must grow by this part of its service's total.
const MIN_SHARE: f64 = 0.01;
/// How often sampling noise alone may make a step in one service.
const FALSE_STEP_PROBABILITY: f64 = 0.001;
/// A new level must last this long, or a tenth as long as the old one.
const LASTING_NANOS: i64 = 600 * SECOND;
/// No function has more than this weight in the measure of traffic, so that one that got faster cannot decide it.
const MAX_WEIGHT: f64 = 0.1;
/// A function with less has no weight there. Longer spans leave more of those out, so they seem to grow in shorter
/// ones.
const RARE_SHARE: f64 = 0.002;
/// A library's function is blamed in place of its callers if it grew this many times as much as any of them.
const SHARED_CAUSE_FACTOR: f64 = 1.3;
/// A binary's unnamed code is worth a comment from this part of a service on.
const NOTABLE_SHARE: f64 = 0.1;

/// `least` is the smallest growth that is reported, in the timeline's unit.
pub fn find(series: &Series, least: f64) -> Vec<Finding> {
    let [mut own, leaves] = [Charge::Own, Charge::Leaf].map(|charge| find_by(series, charge, least));
    for leaf in leaves {
        let is_simultaneous = |other: &Finding| other.charge == Charge::Own && other.at.abs_diff(leaf.at) <= MIN_POINTS;
        let callers = || own.iter().filter(|other| is_simultaneous(other)).map(|other| other.excess);
        let is_known = own.iter().any(|other| other.key == leaf.key);
        if !is_known && callers().all(|excess| leaf.excess >= SHARED_CAUSE_FACTOR * excess) {
            if leaf.excess >= 0.8 * callers().sum::<f64>() {
                own.retain(|other| !is_simultaneous(other));
            }
            own.push(leaf);
        }
    }
    own
}

fn find_by(series: &Series, charge: Charge, least: f64) -> Vec<Finding> {
    let columns = series.columns(charge, MIN_SHARE / 2.0);
    let threshold = steps::threshold(2 * columns.len() * series.buckets.len(), FALSE_STEP_PROBABILITY);
    let mut findings = Vec::new();
    for (key, column) in columns {
        let points: Vec<_> =
            series.buckets.iter().zip(column).map(|(it, cost)| Bucket::point(&it.costs, cost.into())).collect();
        findings
            .extend(steps::find(&points, threshold).iter().filter_map(|step| judge(series, charge, key, step, least)));
    }
    findings
}

fn judge(series: &Series, charge: Charge, key: u32, step: &Step, least: f64) -> Option<Finding> {
    if series.recorded_nanos(&step.after) < LASTING_NANOS.min(series.recorded_nanos(&step.before) / 10) {
        return None;
    }
    let [before, after] = [&step.before, &step.after].map(|range| series.window(range, charge));
    let (old, new) = (before.cost(key), after.cost(key));
    let rest_growth = (after.total - new) / (before.total - old).max(f64::MIN_POSITIVE);
    let traffic = traffic_growth(key, &before, &after)?.max(rest_growth);
    let (excess, expected_total) = (new - old * traffic, before.total * traffic);
    let net = excess - moved_cost(key, &before, &after, traffic);
    // When traffic falls, the share of a function with a fixed cost rises.
    let noise = (old * before.total / before.samples + new * after.total / after.samples).sqrt();
    let has_grown = new - old >= (3.0 * noise).max(MIN_SHARE / 4.0 * before.total).max(least);
    if !has_grown || net < (MIN_SHARE * expected_total).max((new - old * rest_growth) / 3.0) {
        return None;
    }
    let function = series.most_grown(key, &before, &after)?;
    let described = series.catalog.function(function);
    if described.is_unnamed && !series.builds(step.before.start..step.before.end - 1).contains(&described.build) {
        return None;
    }
    let change = series.change(function, step.at, [&step.before, &step.after], [old, new]);
    let middle_share = (old / before.total).midpoint(new / after.total);
    Some(Finding { change, key, charge, excess, at: step.at, middle_share })
}

/// By what factor the service's other functions typically grew. `None` if no other runs on both sides.
fn traffic_growth(key: u32, before: &Window, after: &Window) -> Option<f64> {
    let common = after.by_key.iter().filter(|(other, _)| **other != key && before.cost(**other) > 0.0);
    let weight = |other: u32, cost: f64| {
        if before.cost(other) < RARE_SHARE * before.total { 0.0 } else { (cost / after.total).min(MAX_WEIGHT) }
    };
    let mut factors: Vec<_> = common.map(|(other, cost)| (cost / before.cost(*other), weight(*other, *cost))).collect();
    factors.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut left = factors.iter().map(|(_, weight)| weight).sum::<f64>() / 2.0;
    let median = factors.into_iter().find(|(_, weight)| {
        left -= weight;
        left <= 0.0
    });
    median.map(|(factor, _)| factor)
}

/// What the function may only have taken over: from one that was inlined or renamed, from one that it was split off, or
/// from stacks that used to be shortened.
fn moved_cost(key: u32, before: &Window, after: &Window, traffic: f64) -> f64 {
    let is_new = before.cost(key) < after.cost(key) / 10.0;
    let kept_share = if is_new { 0.75 } else { 0.1 };
    let falls = before.by_key.iter().map(|(other, cost)| (cost * traffic, after.cost(*other)));
    // Among thousands of rare functions, many fall by chance.
    let noise = |expected: f64| (2.0 * expected * after.total / after.samples).sqrt();
    let real = falls.filter(|(expected, seen)| *seen < (kept_share * expected).min(expected - 3.0 * noise(*expected)));
    let fallen: f64 = real.map(|(expected, seen)| expected - seen).sum();
    fallen + (before.shortened * traffic - after.shortened).max(0.0)
}

/// A comment for each binary without symbols of which the service ran several builds.
pub fn unmatched_builds(series: &Series) -> Vec<String> {
    let mut versions = HashMap::<u32, BTreeSet<u32>>::default();
    for Bucket { costs, .. } in &series.buckets {
        let mut unnamed = HashMap::<_, f64>::default();
        for (function, cost) in
            costs.own.iter().map(|(id, cost)| (series.catalog.function(*id), cost)).filter(|it| it.0.is_unnamed)
        {
            *unnamed.entry(function.build).or_default() += f64::from(*cost);
        }
        for (build, _) in unnamed.into_iter().filter(|(_, cost)| *cost >= NOTABLE_SHARE * costs.total) {
            versions.entry(build.file).or_default().insert(build.version);
        }
    }
    let rebuilt =
        versions.into_iter().filter(|(_, versions)| versions.len() > 1).map(|(file, _)| series.catalog.text(file));
    let service = series.service;
    rebuilt
        .map(|file| {
            format!("In {service}, {file} was rebuilt, so its functions without symbols cannot be matched across that.")
        })
        .collect()
}
