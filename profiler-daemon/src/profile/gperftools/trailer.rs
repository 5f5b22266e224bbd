//! The text at the end of a gperftools profile.

use foldhash::HashMap;

use crate::profile::{Line, Mapping, base_name};

/// The executable mappings among lines like those of /proc/PID/maps, the main binary first. A line `build=PATH` gives
/// the value of `$build` in the lines after it.
pub fn mappings(text: &str) -> Vec<Mapping> {
    let (mut build, mut mappings) = ("", Vec::new());
    for line in text.lines().map(str::trim) {
        build = line.strip_prefix("build=").unwrap_or(build);
        mappings.extend(mapping(line, build));
    }
    mappings.sort_by_key(|it| it.path.is_empty() || it.path.starts_with('[') || base_name(&it.path).contains(".so"));
    // Go wrote none. One without an extent stands for the binary of `--exe`.
    mappings.extend(mappings.is_empty().then(Mapping::default));
    mappings
}

fn mapping(line: &str, build: &str) -> Option<Mapping> {
    let mut fields = line.splitn(6, ' ');
    let ((start, limit), permissions, offset) = (fields.next()?.split_once('-')?, fields.next()?, fields.next()?);
    let path = fields.nth(2).unwrap_or_default().trim().replacen("$build", build, 1).into();
    let mapping =
        Mapping { path, start: hex(start)?, limit: hex(limit)?, file_offset: hex(offset)?, ..Mapping::default() };
    permissions.contains('x').then_some(mapping)
}

/// Lines of the form `0xID METHOD (FILE:LINE)`, `0xID FUNCTION (LIBRARY)` or `0xID STATE`.
pub fn java_methods(text: &str) -> HashMap<u64, Line> {
    let entry = |line: &str| {
        let (id, text) = line.trim().strip_prefix("0x")?.split_once(char::is_whitespace)?;
        Some((hex(id)?, method(text.trim())))
    };
    text.lines().filter_map(entry).collect()
}

fn method(text: &str) -> Line {
    let Some((name, place)) = text.strip_suffix(')').and_then(|text| text.rsplit_once(" (")) else {
        // Each stub has its address in its name.
        return Line::named(if text.contains("generated stub/JIT") { "STUB" } else { text });
    };
    let numbered = place.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse::<i64>().ok()?)));
    let (file, line) = numbered.unwrap_or((base_name(place), 0));
    Line { file: file.into(), line: line.try_into().unwrap_or(0), ..Line::named(name.trim_end()) }
}

fn hex(digits: &str) -> Option<u64> {
    u64::from_str_radix(digits, 16).ok()
}
