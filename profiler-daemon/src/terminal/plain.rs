//! The table for `--once` and for pipes.

use std::io::{self, Write};

use super::rows::{Level, Row, rate, rows, unit};
use crate::profile::{Frames, Profile, Sort};

const MAX_SERVICES: usize = 20;
const MAX_FUNCTIONS: usize = 5;

/// Each service, and below it its costliest functions with their share of it.
pub fn write_table(profile: Profile, frames: Frames, out: &mut dyn Write) -> io::Result<()> {
    let (unit, seconds) = (unit(&profile), profile.recorded_nanos() as f64 / 1e9);
    writeln!(out, "Total: {:.2} {unit} over {seconds:.1}s", rate(&profile, profile.total(profile.default_value)))?;
    writeln!(out, "{unit:>9} {:>7}  service, and its functions by self cost", "share")?;
    let line =
        |Row { name, rate, share, .. }: &Row, indent| format!("{rate:>9.2} {:>6.1}%  {indent}{name}", 100.0 * share);
    let services = rows(&profile, &Level::Services, frames, Sort::Own);
    for service in services.iter().take(MAX_SERVICES) {
        writeln!(out, "{}", line(service, ""))?;
        let functions = rows(&profile, &Level::Functions { service: service.name.clone() }, frames, Sort::Own);
        let mut costliest = functions.iter().take(MAX_FUNCTIONS).filter(|row| row.share > 0.0);
        costliest.try_for_each(|row| writeln!(out, "{}", line(row, "  ")))?;
    }
    if services.len() > MAX_SERVICES {
        writeln!(out, "… and {} more services; narrow them with --match", services.len() - MAX_SERVICES)?;
    }
    Ok(())
}
