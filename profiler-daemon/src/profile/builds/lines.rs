//! Reads and changes the name of a line, whichever format it came from.

use crate::profile::{Line, roles::split_script_function};

/// If one side has this many samples of something, chance does not explain that the other has none.
pub const SURELY_SEEN_SAMPLES: f64 = 10.0;

/// The function and its file. Folded stacks have both in the name.
pub fn function_and_file(line: &Line) -> (&str, &str) {
    split_script_function(&line.function).filter(|_| line.file.is_empty()).unwrap_or((&line.function, &line.file))
}

/// Gives `line` another function and file, in the form that it has.
pub fn rename(line: &mut Line, function: &str, file: &str) {
    let (name, file) = if line.file.is_empty() && !file.is_empty() {
        (format!("{function} ({file})"), "")
    } else {
        (function.into(), file)
    };
    if *name != *line.function {
        line.function = name.into();
        line.system_name = line.function.clone();
    }
    line.file = file.into();
}
