//! Finds where a function's share of its service's samples steps up and stays there.
//!
//! The series is first divided wherever its level changes at all. A rise between two of those segments must then stand
//! out from how the share really varies within them, which is often far more than sampling explains.

use std::ops::Range;

/// A level has to last this many points.
pub const MIN_POINTS: usize = 4;
/// The most points on each side by which a step is judged.
const MAX_WINDOW_POINTS: usize = 120;
const MAX_STRETCH_POINTS: usize = 12;
const MEDIAN_OF_NORMAL_SQUARES: f64 = 0.455;
/// By how many variances two levels must fit better than a slope.
const ABRUPT_MARGIN: f64 = 8.0;
const MAX_SEGMENTS: usize = 32;
/// A function that falls this often by half as much as it rises is only going up and down, as a periodic job does.
const ORDINARY_FALLS: usize = 2;

/// One span's samples.
#[derive(Clone, Copy, Default)]
pub struct Point {
    pub function: f64,
    pub service: f64,
}

/// Indexes of points. Those between the two windows were in transition.
pub struct Step {
    pub before: Range<usize>,
    /// The first point at the new level.
    pub at: usize,
    pub after: Range<usize>,
}

/// How many standard deviations a step needs, if chance may give any of `tests` one with this `probability`.
pub fn threshold(tests: usize, probability: f64) -> f64 {
    (2.0 * (tests.max(1) as f64 / probability).ln()).sqrt()
}

pub fn find(points: &[Point], threshold: f64) -> Vec<Step> {
    let series = Series::new(points);
    // Most functions end here.
    if series.clearest_change(&(0..points.len())).is_none_or(|(_, square)| square < threshold * threshold) {
        return Vec::new();
    }
    let mut segments = series.segments(threshold * series.dispersion().sqrt());
    segments.retain(|segment| segment.len() >= MIN_POINTS);
    let rise = |[before, after]: &[Range<usize>; 2]| series.share(after) - series.share(before);
    let pairs: Vec<_> = segments.windows(2).map(|pair| [pair[0].clone(), pair[1].clone()]).collect();
    let is_unusual = |size: f64| pairs.iter().filter(|pair| -rise(pair) > size / 2.0).count() < ORDINARY_FALLS;
    let rises = pairs.iter().filter(|pair| rise(pair) > 0.0 && is_unusual(rise(pair)));
    let steps = rises.filter_map(|[before, after]| {
        let before = before.end.saturating_sub(MAX_WINDOW_POINTS).max(before.start)..before.end;
        let after = after.start..after.end.min(after.start + MAX_WINDOW_POINTS);
        let middle = series.share(&before).midpoint(series.share(&after));
        let at = before.end + likeliest_split(&points[before.end..after.start], middle);
        series.is_step(&before, &after, threshold).then_some(Step { before, at, after })
    });
    steps.collect()
}

/// The index from which on the share is most clearly above `middle`. It may be the length.
pub fn likeliest_split(points: &[Point], middle: f64) -> usize {
    let (mut best, mut sum) = ((points.len(), 0.0), 0.0);
    for (index, point) in points.iter().enumerate().rev() {
        sum += point.function - middle * point.service;
        best = if sum > best.1 { (index, sum) } else { best };
    }
    best.0
}

struct Series<'a> {
    points: &'a [Point],
    /// The sum of the points before each index.
    sums: Vec<Point>,
}

impl<'a> Series<'a> {
    fn new(points: &'a [Point]) -> Self {
        let add = |sum: &mut Point, point: &Point| {
            *sum = Point { function: sum.function + point.function, service: sum.service + point.service };
            Some(*sum)
        };
        Self { points, sums: [Point::default()].into_iter().chain(points.iter().scan(Point::default(), add)).collect() }
    }

    fn sum(&self, range: &Range<usize>) -> Point {
        let (first, last) = (self.sums[range.start], self.sums[range.end]);
        Point { function: last.function - first.function, service: last.service - first.service }
    }

    fn share(&self, range: &Range<usize>) -> f64 {
        let sum = self.sum(range);
        sum.function / sum.service
    }

    /// How many times the variance of sampling the share varies by: from point to point, where the two largest jumps
    /// may be steps, or typically from one stretch to the next.
    fn dispersion(&self) -> f64 {
        let jumps = |width: usize| {
            let jump = |at: usize| squared_deviations(self.sum(&(at - width..at)), self.sum(&(at..at + width)));
            let mut squares: Vec<_> = (width..=self.points.len().saturating_sub(width)).map(jump).collect();
            squares.sort_unstable_by(f64::total_cmp);
            squares
        };
        let (mut near, far) = (jumps(1), jumps((self.points.len() / 16).clamp(1, MAX_STRETCH_POINTS)));
        near.truncate(near.len().saturating_sub(2));
        let typical = far.get(far.len() / 2).map_or(0.0, |median| median / MEDIAN_OF_NORMAL_SQUARES);
        (near.iter().sum::<f64>() / near.len().max(1) as f64).max(typical).max(1.0)
    }

    /// Splits at the clearest change, and then each part, until none has `threshold` standard deviations.
    fn segments(&self, threshold: f64) -> Vec<Range<usize>> {
        let (mut unsplit, mut segments) = (Vec::from_iter(Some(0..self.points.len())), Vec::new());
        while let Some(range) = unsplit.pop() {
            let has_space = segments.len() + unsplit.len() < MAX_SEGMENTS;
            match self.clearest_change(&range).filter(|(_, square)| has_space && *square >= threshold * threshold) {
                Some((at, _)) => unsplit.extend([at..range.end, range.start..at]),
                None => segments.push(range),
            }
        }
        segments
    }

    /// Windows of several widths are compared, since a rise and a fall hide each other in a wide one.
    fn clearest_change(&self, range: &Range<usize>) -> Option<(usize, f64)> {
        let widths =
            std::iter::successors(Some(range.len()), |width| Some(width / 3)).take_while(|it| *it >= MIN_POINTS);
        let candidates = widths.flat_map(|width| {
            (range.start + 1..range.end).map(move |at| {
                let (before, after) = (at.saturating_sub(width).max(range.start)..at, at..range.end.min(at + width));
                (at, squared_deviations(self.sum(&before), self.sum(&after)))
            })
        });
        candidates.max_by(|a, b| a.1.total_cmp(&b.1))
    }

    fn is_step(&self, before: &Range<usize>, after: &Range<usize>, threshold: f64) -> bool {
        let variance = self.variance_of_share(before) + self.variance_of_share(after);
        // A variance from few points is itself uncertain.
        let allowance = 1.0 + 3.0 / (before.len() + after.len() - 2) as f64;
        let deviations = (self.share(after) - self.share(before)) / (allowance * variance.sqrt());
        deviations >= threshold
            && deviations * deviations * (1.0 - self.part_that_a_slope_explains(before, after)) >= ABRUPT_MARGIN
            && deviance(self.sum(before), self.sum(after)) >= threshold * threshold
    }

    /// From how the points scatter, and how far each follows the one before. It is never below that of sampling.
    fn variance_of_share(&self, range: &Range<usize>) -> f64 {
        let (share, samples, count) = (self.share(range), self.sum(range).service, range.len() as f64);
        let errors: Vec<_> = self.points[range.clone()].iter().map(|it| it.function - share * it.service).collect();
        let squares = errors.iter().map(|error| error * error).sum::<f64>().max(f64::MIN_POSITIVE);
        let correlation = (errors.windows(2).map(|pair| pair[0] * pair[1]).sum::<f64>() / squares).clamp(0.0, 0.9);
        let seen = squares * count / (count - 1.0) * (1.0 + correlation) / (1.0 - correlation) / (samples * samples);
        seen.max(share * (1.0 - share) / samples)
    }

    /// Of what two levels explain. It is above 1 for a drift, as in the mix of requests over a day.
    fn part_that_a_slope_explains(&self, before: &Range<usize>, after: &Range<usize>) -> f64 {
        let rows = before
            .clone()
            .chain(after.clone())
            .map(|at| (self.sums[at].service.midpoint(self.sums[at + 1].service), self.points[at]));
        let (first, second) = (self.sum(before), self.sum(after));
        let samples = first.service + second.service;
        let mean_position = rows.clone().map(|(position, point)| position * point.service).sum::<f64>() / samples;
        let (covariance, spread) = rows.fold((0.0, 0.0), |(covariance, spread), (position, point)| {
            let distance = position - mean_position;
            (covariance + distance * point.function, spread + distance * distance * point.service)
        });
        let by_levels = (self.share(after) - self.share(before)).powi(2) * first.service * second.service / samples;
        covariance * covariance / spread / by_levels
    }
}

/// The squared difference of two shares, in variances of sampling.
fn squared_deviations(first: Point, second: Point) -> f64 {
    // Multiplied out, since a search spends much of its time here.
    let (function, service) = (first.function + second.function, first.service + second.service);
    let variance = function * (service - function) * first.service * second.service;
    let difference = second.function * first.service - first.function * second.service;
    if variance > 1e-3 { difference * difference * service / variance } else { 0.0 }
}

/// The same by the ratio of likelihoods, which is slower to compute but also right for a handful of samples.
fn deviance(first: Point, second: Point) -> f64 {
    let term = |part: f64, whole: f64| if part > 0.0 { part * (part / whole).ln() } else { 0.0 };
    let likelihood = |it: Point| term(it.function, it.service) + term(it.service - it.function, it.service);
    let both = Point { function: first.function + second.function, service: first.service + second.service };
    2.0 * (likelihood(first) + likelihood(second) - likelihood(both))
}
