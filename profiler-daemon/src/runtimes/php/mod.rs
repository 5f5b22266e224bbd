//! PHP: the daemon's end of the walk in `profiler_common::runtimes::php`.

mod layouts;

use std::collections::BTreeSet;

use object::elf;
use profiler_common::runtimes::php::{self, Field, Layout, Target};

use super::{
    interface::Role,
    interpreter::{About, Binary, Description, Exports, Interpreter, Roles, layout_of, text_after},
};
use crate::binary::{Image, code, thread_local, u32_at};

/// A loop that holds the opcodes' code, as GCC builds it, has over 30 KiB. One that calls them has under 1 KiB.
const MIN_HYBRID_LOOP_BYTES: u64 = 8 << 10;

pub struct Php;

impl Interpreter for Php {
    const ABOUT: About = About {
        language: "PHP",
        supported: "PHP 8.0 to 8.5",
        frame_type: "php",
        symbol: "execute_ex",
        file_names: &["php", "libphp"],
        generated_code: Some(Role::Loop),
    };

    type Steps = php::Php;

    fn inspect(image: &Image, exports: &Exports) -> Result<Binary<Target>, String> {
        let constants = image.section(".rodata").unwrap_or_default().bytes;
        let number = text_after(&constants, "X-Powered-By: PHP/").unwrap_or("of an unknown version");
        let version = format!("PHP {number}");
        let layout = layout(image, exports, number.rsplit_once('.').map_or(number, |(minor, _)| minor));
        let mut target = Target { layout: layout.ok_or(&version)?, ..Target::default() };
        let unusual = || format!("an unusual build of {version}");
        if let Some(globals) = exports.address("executor_globals") {
            target.globals = globals;
        } else {
            target.globals = exports.address("executor_globals_offset").ok_or_else(unusual)?;
            target.resources = thread_local(image, exports.find("_tsrm_ls_cache")).ok_or_else(unusual)?;
        }
        let main_part = exports.find("execute_ex").ok_or_else(unusual)?;
        if main_part.end - main_part.start >= MIN_HYBRID_LOOP_BYTES {
            let rule = code::rule_at(image, main_part.start.midpoint(main_part.end));
            target.loop_rule = rule.map_or(0, |rule| rule.to_row(0));
        }
        let roles = Roles { loops: code::with_cold_parts(image, &main_part), ..Roles::default() };
        Ok(Binary { version, target, roles })
    }

    fn name(description: &Description) -> (String, String) {
        let function = description.text(Field::Function as u8).unwrap_or_else(|| "{main}".into());
        // From 8.4 on a closure's name has its class. That of an anonymous class goes on after a zero byte.
        let class = description.text(Field::Class as u8).filter(|_| !function.starts_with("{closure:"));
        let name = match class.as_deref().and_then(|class| class.split('\0').next()) {
            Some(class) => format!("{class}::{function}"),
            None => function,
        };
        (name, description.text(Field::File as u8).unwrap_or_default())
    }
}

/// 8.3 has no column. The versions on both sides of it differ in one offset, which its own code gives.
fn layout(image: &Image, exports: &Exports, minor: &str) -> Option<Layout> {
    let column = |minor| layout_of(minor, layouts::VERSIONS, layouts::fill);
    column(minor).or_else(|| {
        let before = column("8.2").filter(|_| minor == "8.3")?;
        Some(Layout { function_file: file_offset(image, exports)?, ..before })
    })
}

/// The function that returns the current file loads only one word from so far into a structure.
fn file_offset(image: &Image, exports: &Exports) -> Option<u16> {
    let code = exports.content("zend_get_executed_filename_ex")?;
    let loaded_offset = |at: usize| match (image.machine(), code.get(at..)?) {
        (elf::EM_X86_64, [0x48, 0x8b, 0x80..=0xbf, ..]) => u32_at(&code, at + 3),
        (elf::EM_AARCH64, [_, _, 0x40, 0xf9, ..]) if at.is_multiple_of(4) => {
            Some((u32_at(&code, at)? >> 10 & 0xfff) * 8)
        }
        _ => None,
    };
    let offsets: BTreeSet<_> = (0..code.len()).filter_map(loaded_offset).filter(|it| (128..192).contains(it)).collect();
    offsets.first().filter(|_| offsets.len() == 1).map(|offset| *offset as u16)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_offset_in_the_code_is_that_of_the_headers() {
        let image = Image::map(&std::fs::File::open("/usr/bin/php").expect("run `cargo xtask tools`")).unwrap();
        let exports = Exports::of(&image, Php::ABOUT.symbol).unwrap();
        let layout = Php::inspect(&image, &exports).unwrap().target.layout;
        assert_eq!(file_offset(&image, &exports), Some(layout.function_file));
    }

    #[test]
    fn the_versions_around_the_one_without_a_column_differ_in_nothing_else() {
        let [before, after] = ["8.2", "8.4"].map(|it| layout_of(it, layouts::VERSIONS, layouts::fill).unwrap());
        assert_eq!(Layout { function_file: after.function_file, ..before }, after);
    }
}
