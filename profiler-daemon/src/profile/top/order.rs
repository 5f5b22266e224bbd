//! The cost of each function, and the order of the rows.

use std::cmp::Reverse;

use foldhash::HashSet;

use super::{
    blame,
    functions::{Functions, responsible},
};
use crate::profile::{Cost, Origin, Sort};

/// The function that grew most is shown no lower than this, even below larger falls.
const LOWEST_ROW_OF_GROWTH: usize = 3;
/// That holds only if it grew by this part of the largest change.
const NOTABLE_GROWTH: f64 = 0.02;

/// Without `sort`, the order is by self cost, except that a comparison opens with what its change is due to, and a
/// table of waits with those of the program's own code.
pub fn sorted(functions: &Functions, sort: Option<Sort>, is_difference: bool) -> Vec<(usize, Cost)> {
    let mut rows: Vec<_> = costs(functions).into_iter().enumerate().filter(|row| row.1 != Cost::default()).collect();
    rows.sort_unstable_by_key(|&(row, cost)| {
        let [own, total] = [cost.own, cost.total].map(i64::unsigned_abs);
        (Reverse(if sort == Some(Sort::Total) { (total, own) } else { (own, total) }), functions.name(row))
    });
    if sort.is_none() && is_difference {
        put_causes_first(&mut rows, &blame::of(functions));
    } else if sort.is_none() {
        let waiting = waiting_for_the_program(functions);
        rows.sort_by_key(|(row, _)| !waiting.contains(row));
    }
    rows
}

/// A wait is the self cost of the function that waited, and not of its state or the scheduler.
fn costs(functions: &Functions) -> Vec<Cost> {
    let mut costs: Vec<_> = functions.totals(|value| value).into_iter().map(|total| Cost { own: 0, total }).collect();
    functions.each_stack(|_, value, stack| {
        let own = if functions.is_wait(stack) { responsible(stack).map(|(own, _)| own) } else { stack.first() };
        if let Some(own) = own {
            costs[own.row].own = costs[own.row].own.saturating_add(value);
        }
    });
    costs
}

fn put_causes_first(rows: &mut [(usize, Cost)], blames: &[f64]) {
    let weight = |(row, cost): &(usize, Cost)| cost.own.unsigned_abs().max(blames[*row].abs().round() as u64);
    rows.sort_by_key(|row| Reverse(weight(row)));
    let least = NOTABLE_GROWTH * rows.first().map_or(0, weight) as f64;
    let grown = rows.iter().map(|(row, _)| blames[*row]).enumerate().filter(|(_, blame)| *blame > least);
    let most_grown = grown.rev().max_by(|a, b| a.1.total_cmp(&b.1));
    if let Some(between) = most_grown.and_then(|(at, _)| rows.get_mut(LOWEST_ROW_OF_GROWTH - 1..=at)) {
        between.rotate_right(between.len().min(1));
    }
}

/// The rows that wait in the program's code or a library's. The rest are a runtime's idle threads, which wait all the
/// time: a JVM has twenty.
fn waiting_for_the_program(functions: &Functions) -> HashSet<usize> {
    let (mut waits, mut managed_processes) = (HashSet::default(), HashSet::default());
    functions.each_stack(|sample, _, stack| {
        let Some((own, _)) = Some(stack).filter(|it| functions.is_wait(it)).and_then(responsible) else { return };
        let process = functions.profile.label_of(sample, "comm");
        managed_processes.extend(own.role.is_managed.then_some(process));
        waits.extend((own.role.origin >= Origin::Library).then_some((own.row, own.role.is_managed, process)));
    });
    let is_programs = |(_, is_managed, process): &(_, bool, _)| *is_managed || !managed_processes.contains(process);
    waits.into_iter().filter(is_programs).map(|(row, ..)| row).collect()
}
