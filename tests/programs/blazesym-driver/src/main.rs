//! Names the addresses on stdin in the ELF file that is the only argument.

use std::error::Error;
use std::io::{self, BufWriter, Write};

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{Input, Symbolizer};

fn main() -> Result<(), Box<dyn Error>> {
    let source = Source::Elf(Elf::new(std::env::args_os().nth(1).ok_or("which file?")?));
    let input = io::read_to_string(io::stdin())?;
    let addresses = input.lines().map(|line| u64::from_str_radix(line.trim_start_matches("0x"), 16));
    let addresses = addresses.collect::<Result<Vec<_>, _>>()?;
    let symbolizer = Symbolizer::new();
    let mut out = BufWriter::new(io::stdout().lock());
    for (address, found) in addresses.iter().zip(symbolizer.symbolize(&source, Input::VirtOffset(&addresses))?) {
        let Some(symbol) = found.as_sym() else { continue };
        let inlined = symbol.inlined.iter().rev().map(|call| (&call.name, call.code_info.as_ref()));
        for (name, place) in inlined.chain([(&symbol.name, symbol.code_info.as_deref())]) {
            let (file, line) = place.map(|place| (place.to_path(), place.line.unwrap_or(0))).unwrap_or_default();
            writeln!(out, "{address:#x} {} {line} {name}", file.display())?;
        }
    }
    Ok(out.flush()?)
}
