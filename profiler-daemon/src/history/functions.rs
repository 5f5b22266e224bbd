//! The cost of each function of each service, span by span. It reads the stored columns without building a tree, since
//! a search for changes goes through hundreds of spans.

use std::ops::Range;

use foldhash::HashMap;

use super::{
    Error, Query, Snapshot,
    catalog::{Catalog, FunctionId, Stored},
    encoding::{KINDS, Stacks, Totals},
    span::{LEVELS, Span},
};
use crate::profile::{Mapping, Origin, Role, Selector};

/// A span is replaced by its children until it ends this many of its lengths before the latest. A recent change then
/// has enough spans after it.
const RECENT_LENGTHS: i64 = 3;
/// A function with less of its service's total is left out.
const LEAST_SHARE: f64 = 0.0005;

/// A span, for those outside the history.
#[derive(Clone)]
pub struct Part(Span);

impl Part {
    pub fn id(&self) -> i64 {
        self.0.id
    }

    pub fn time(&self) -> Range<i64> {
        self.0.coverage.time.clone()
    }

    pub fn recorded_nanos(&self) -> i64 {
        self.0.coverage.recorded_nanos
    }

    pub fn rounds(&self) -> i64 {
        self.0.rounds
    }

    pub fn bytes(&self) -> usize {
        self.0.bytes as usize
    }

    /// 0 for a round.
    pub fn level(&self) -> u8 {
        self.0.level
    }
}

pub type Costs = Vec<(FunctionId, f32)>;

/// One service in one span. All but `samples` are in the unit of the type's quantity.
#[derive(Default)]
pub struct ServiceCosts {
    /// For [`Catalog::text`].
    pub service: u32,
    pub total: f64,
    pub samples: f64,
    /// The part whose stacks were cut, so that its functions are unknown.
    pub shortened: f64,
    /// By the innermost of the program's own functions.
    pub own: Costs,
    /// By the innermost function, which in an interpreter is the innermost of its own.
    pub leaf: Costs,
    /// The versions of the service's busiest executable.
    pub executables: Vec<u32>,
}

impl Snapshot {
    /// The finest spans of the range that are within both limits, oldest first.
    pub fn parts(&self, query: &Query, max_count: usize, max_bytes: usize) -> Result<Vec<Part>, Error> {
        let forest = self.forest(&self.measure(query.profile_type)?, query.time.clone())?;
        let latest = forest.cover(|_| false).iter().map(|span| span.coverage.time.end).max().unwrap_or(0);
        let is_recent =
            |span: &Span| latest.saturating_sub(span.coverage.time.end) / RECENT_LENGTHS < span.coverage.length_nanos();
        let mut spans = Vec::new();
        for level in 0..LEVELS.len() as u8 {
            spans = forest.cover(|span| span.level > level || is_recent(span));
            if spans.len() <= max_count && spans.iter().map(|span| span.bytes as usize).sum::<usize>() <= max_bytes {
                break;
            }
        }
        Ok(in_order(spans))
    }

    /// The spans of the range that are no coarser than `level`, as far as they are still kept.
    pub fn parts_at(&self, query: &Query, level: u8) -> Result<Vec<Part>, Error> {
        let forest = self.forest(&self.measure(query.profile_type)?, query.time.clone())?;
        Ok(in_order(forest.cover(|span| span.level > level)))
    }

    pub fn costs(&self, part: &Part, selector: &Selector, catalog: &mut Catalog) -> Result<Vec<ServiceCosts>, Error> {
        let totals = part.0.totals(&self.connection)?;
        let matching = totals.matching(selector).ok_or_else(Error::damaged_span)?;
        if !matching.contains(&true) {
            return Ok(Vec::new());
        }
        sum(&totals, &matching, &part.0.stacks(&self.connection)?, catalog).ok_or_else(Error::damaged_span)
    }
}

fn in_order(mut spans: Vec<Span>) -> Vec<Part> {
    spans.retain(|span| span.coverage.recorded_nanos > 0);
    spans.sort_by_key(|span| span.coverage.time.start);
    spans.into_iter().map(Part).collect()
}

/// The functions to which a stack's cost goes. Each is the innermost of those with the greatest rank.
#[derive(Clone, Copy)]
struct Charged {
    own: (FunctionId, Role),
    /// The rank is whether it is managed, and whether it does any work.
    leaf: (FunctionId, (bool, bool)),
}

impl Charged {
    fn of(id: FunctionId, role: Role) -> Self {
        Self { own: (id, role), leaf: (id, (role.is_managed, role.origin >= Origin::Kernel)) }
    }

    fn calling(self, callee: Self) -> Self {
        Self {
            own: if callee.own.1 >= self.own.1 { callee.own } else { self.own },
            leaf: if callee.leaf.1 >= self.leaf.1 { callee.leaf } else { self.leaf },
        }
    }
}

fn sum(totals: &Totals, matching: &[bool], stacks: &Stacks, catalog: &mut Catalog) -> Option<Vec<ServiceCosts>> {
    let (texts, labels) = (stacks.texts.split()?, totals.texts.split()?);
    let binaries = binaries(stacks, &texts)?;
    let nodes = charge_nodes(stacks, &charge_sites(stacks, &texts, &binaries, catalog)?)?;
    let label = |pairs: &[(u32, u32)], wanted| {
        let value = pairs.iter().find(|(name, _)| labels.get(*name as usize) == Some(&wanted));
        value.and_then(|(_, value)| labels.get(*value as usize)).copied().unwrap_or_default()
    };
    let workloads: Vec<_> =
        totals.workloads.iter().map(|it| (catalog.number(label(it, "service")), label(it, "exe"))).collect();

    #[derive(Default)]
    struct Sums<'a> {
        costs: ServiceCosts,
        own: HashMap<FunctionId, f64>,
        leaf: HashMap<FunctionId, f64>,
        by_executable: HashMap<&'a str, i64>,
    }
    let (mut services, mut node) = (HashMap::<u32, Sums>::default(), 0_u32);
    for ((step, owner), [samples, value]) in
        stacks.sample_steps.iter().zip(&stacks.sample_owners).zip(&stacks.sample_sums)
    {
        node = node.checked_add(*step)?;
        if !*matching.get(*owner as usize)? {
            continue;
        }
        let (service, executable) = *workloads.get(totals.owners.get(*owner as usize)?.workload as usize)?;
        let (sums, value) = (services.entry(service).or_default(), *value as f64);
        sums.costs.total += value;
        sums.costs.samples += *samples as f64;
        *sums.by_executable.entry(executable).or_default() += 1;
        match nodes.get(node as usize)? {
            Some(Charged { own: (own, _), leaf: (leaf, _) }) => {
                *sums.own.entry(*own).or_default() += value;
                *sums.leaf.entry(*leaf).or_default() += value;
            }
            None => sums.costs.shortened += value,
        }
    }
    let finish = |(service, Sums { costs, own, leaf, by_executable }): (u32, Sums)| {
        let notable = |sums: HashMap<_, f64>| {
            let notable = sums.into_iter().filter(|(_, sum)| *sum >= LEAST_SHARE * costs.total);
            notable.map(|(function, sum)| (function, sum as f32)).collect()
        };
        let busiest = by_executable.into_iter().max_by_key(|&(path, stacks)| (stacks, path)).map(|(path, _)| path);
        let executables =
            binaries.iter().filter(|it| Some(&*it.path) == busiest).map(|it| catalog.version_of(it)).collect();
        ServiceCosts { service, own: notable(own), leaf: notable(leaf), executables, ..costs }
    };
    Some(services.into_iter().filter(|(_, sums)| sums.costs.total > 0.0).map(finish).collect())
}

fn binaries(stacks: &Stacks, texts: &[&str]) -> Option<Vec<Mapping>> {
    let mapping = |&(names, [start, limit, file_offset]): &([u32; 2], [u64; 3])| {
        let [path, build_id] = names.map(|text| texts.get(text as usize).copied());
        Some(Mapping { path: path?.into(), build_id: build_id?.into(), start, limit, file_offset })
    };
    stacks.mappings.iter().map(mapping).collect()
}

/// An entry is `None` for the end of a shortened stack.
fn charge_sites(
    stacks: &Stacks,
    texts: &[&str],
    binaries: &[Mapping],
    catalog: &mut Catalog,
) -> Option<Vec<Option<Charged>>> {
    let line_texts = stacks.line_texts.indexes();
    let mut lines = line_texts.as_chunks::<3>().0;
    // A function has many sites. This is by its name's text, with the file and the binary that it was last seen in.
    let mut seen = vec![None; texts.len()];
    let mut sites = Vec::with_capacity(stacks.site_shapes.len());
    for (index, &(kind, mapping, line_count)) in stacks.site_shapes.iter().enumerate() {
        let (kind, binary) = (*KINDS.get(usize::from(kind))?, mapping.and_then(|id| binaries.get(id as usize)));
        let mut charge =
            |name| catalog.id_of(&Stored { kind, name, binary }).map(|id| Charged::of(id, catalog.function(id).role));
        let mut site = None;
        if line_count == 0 {
            site = charge(Err(stacks
                .site_addresses
                .get(index)?
                .wrapping_sub(stacks.site_offsets.get(index)?.unwrap_or(0))));
        }
        for &[function, _, file] in lines.split_off(..line_count as usize)?.iter().rev() {
            let (slot, name) =
                (seen.get_mut(function as usize)?, [texts.get(function as usize)?, texts.get(file as usize)?]);
            let known = slot.filter(|(place, _)| *place == (file, mapping));
            let (_, line) =
                *slot.insert(known.unwrap_or_else(|| ((file, mapping), charge(Ok(name.map(|text| *text))))));
            site = line.map(|line| site.map_or(line, |outer: Charged| outer.calling(line)));
        }
        sites.push(site);
    }
    Some(sites)
}

/// By node, the root first.
fn charge_nodes(stacks: &Stacks, sites: &[Option<Charged>]) -> Option<Vec<Option<Charged>>> {
    let mut nodes: Vec<Option<Charged>> = vec![None];
    for (step, site) in stacks.node_steps.iter().zip(stacks.node_sites.indexes()) {
        let caller = *nodes.get(nodes.len().checked_sub(*step as usize)?)?;
        nodes.push(sites.get(site as usize)?.map(|site| caller.map_or(site, |caller| caller.calling(site))));
    }
    Some(nodes)
}
