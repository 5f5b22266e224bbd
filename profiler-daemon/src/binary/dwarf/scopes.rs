//! Finds the function and the inlined calls that contain each address of a unit.

use std::rc::Rc;

use gimli::{AttributeSpecification, AttributeValue, EntriesRaw, UnitOffset};

use super::lines::SourceLocation;
use super::sections::{Reader, Unit};

/// Rust's iterators nest about fifty deep. Calls inlined deeper than this count as their caller's own code.
const MAX_INLINE_DEPTH: usize = 256;

/// A function, or a call that was inlined.
pub struct Scope {
    pub entry: UnitOffset,
    /// `None` for a function.
    pub caller: Option<Rc<Scope>>,
    pub call_site: Option<SourceLocation>,
}

/// A scope whose children are being read.
struct OpenScope {
    depth: isize,
    /// The outermost function, which is the scope itself unless it is inlined.
    function: UnitOffset,
    /// `None` in a function that contains none of the addresses.
    scope: Option<Rc<Scope>>,
}

/// The innermost scope of each of `addresses`, which are sorted.
pub fn innermost(unit: Unit, addresses: &[u64], code_start: u64) -> gimli::Result<Vec<Option<Rc<Scope>>>> {
    let mut found: Vec<Option<(UnitOffset, Rc<Scope>)>> = vec![None; addresses.len()];
    let mut missing = addresses.len();
    let mut open = Vec::<OpenScope>::new();
    let mut ranges = Vec::new();
    // Entries can share one long list of ranges, which would make the work quadratic.
    let mut range_budget = unit.header.unit_length().saturating_mul(4).saturating_add(1 << 20);
    let mut entries = unit.entries_raw(None)?;
    while !entries.is_empty() {
        let (depth, entry) = (entries.next_depth(), entries.next_offset());
        let Some(abbreviation) = entries.read_abbreviation()? else { continue };
        while open.pop_if(|scope| scope.depth >= depth).is_some() {}
        if missing == 0 && open.is_empty() {
            break;
        }
        // Functions nest too: GCC describes a lambda inside the function that defines it.
        let (function, caller) = match (abbreviation.tag(), open.last()) {
            _ if open.len() > MAX_INLINE_DEPTH => (None, None),
            (gimli::DW_TAG_subprogram, _) => (Some(entry), None),
            (gimli::DW_TAG_inlined_subroutine, Some(OpenScope { function, scope: Some(scope), .. })) => {
                (Some(*function), Some(scope.clone()))
            }
            _ => (None, None),
        };
        let Some(function) = function else {
            entries.skip_attributes(abbreviation.attributes())?;
            continue;
        };

        let call_site =
            read_ranges_and_call_site(unit, &mut entries, abbreviation.attributes(), &mut ranges, range_budget)?;
        range_budget = range_budget.checked_sub(ranges.len()).ok_or(gimli::Error::TooManyIterations)?;
        let is_function = caller.is_none();
        let mut scope = caller.map(|caller| Rc::new(Scope { entry, caller: Some(caller), call_site }));
        for range in ranges.iter().filter(|range| range.begin >= code_start) {
            for slot in found.get_mut(super::lines::within(addresses, range.begin..range.end)).unwrap_or_default() {
                // If the linker folded identical functions into one, the first function gets the address.
                if slot.as_ref().map_or(is_function, |(owner, _)| *owner == function) {
                    let scope = scope.get_or_insert_with(|| Rc::new(Scope { entry, caller: None, call_site: None }));
                    missing -= usize::from(slot.replace((function, scope.clone())).is_none());
                }
            }
        }
        if abbreviation.has_children() {
            open.push(OpenScope { depth, function, scope });
        }
    }
    Ok(found.into_iter().map(|slot| slot.map(|(_, scope)| scope)).collect())
}

/// Reads an entry's address ranges into `ranges`, and returns its call site.
fn read_ranges_and_call_site<'a>(
    unit: Unit<'_, 'a>,
    entries: &mut EntriesRaw<Reader<'a>>,
    attributes: &[AttributeSpecification],
    ranges: &mut Vec<gimli::Range>,
    max_ranges: usize,
) -> gimli::Result<Option<SourceLocation>> {
    ranges.clear();
    if !attributes.iter().any(|it| matches!(it.name(), gimli::DW_AT_low_pc | gimli::DW_AT_ranges)) {
        return entries.skip_attributes(attributes).map(|()| None);
    }
    let (mut start, mut end, mut size, mut file) = (None, None, None, None);
    let (mut line, mut discriminator) = (0, 0);
    for &specification in attributes {
        let attribute = entries.read_attribute(specification)?;
        match attribute.name() {
            gimli::DW_AT_low_pc => start = unit.attr_address(attribute.value())?,
            gimli::DW_AT_high_pc => match attribute.value() {
                AttributeValue::Udata(bytes) => size = Some(bytes),
                address => end = unit.attr_address(address)?,
            },
            gimli::DW_AT_ranges => {
                let list = unit.attr_ranges(attribute.value())?.into_iter().flatten();
                ranges.extend(list.map_while(Result::ok).take(max_ranges.min(1 << 20) + 1));
            }
            gimli::DW_AT_call_file => file = attribute.udata_value(),
            gimli::DW_AT_call_line => line = attribute.udata_value().and_then(|it| it.try_into().ok()).unwrap_or(0),
            gimli::DW_AT_GNU_discriminator => discriminator = attribute.udata_value().unwrap_or(0) as u32,
            _ => {}
        }
    }
    if let Some(begin) = start
        && let Some(end) = end.or_else(|| begin.checked_add(size?))
    {
        ranges.push(gimli::Range { begin, end });
    }
    Ok(file.map(|file| SourceLocation { file, line, discriminator }))
}
