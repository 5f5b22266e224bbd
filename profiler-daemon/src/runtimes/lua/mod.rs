//! Lua 5.4: the daemon's end of the walk in `profiler_common::runtimes::lua`.

mod layouts;

use std::ops::Range;

use profiler_common::runtimes::lua::{self, Field, Layout};

use super::interpreter::{About, Binary, Description, Exports, Interpreter, Roles, layout_of, text_after};
use crate::binary::{Image, code};

/// `luaV_execute` has over 12 KiB, and nothing else on the way to it a tenth of that.
const MIN_LOOP_BYTES: u64 = 8 << 10;
/// From `lua_callk` to it.
const MAX_CALLS: usize = 3;

pub struct Lua;

impl Interpreter for Lua {
    const ABOUT: About = About {
        language: "Lua",
        supported: "Lua 5.4.2 or a later 5.4, or LuaJIT 2.1",
        frame_type: "lua",
        symbol: "lua_ident",
        file_names: &["lua", "liblua"],
        generated_code: None,
    };

    type Steps = lua::Lua;

    fn inspect(image: &Image, exports: &Exports) -> Result<Binary<Layout>, String> {
        let identity = exports.content("lua_ident").unwrap_or_default();
        let number = text_after(&identity, "Lua ").unwrap_or("of an unknown version");
        let version = format!("Lua {number}");
        // Nothing has moved from 5.4.3 to the last column.
        let column = match number.strip_prefix("5.4.").and_then(|patch| patch.parse().ok()) {
            Some(4u32..) => layouts::VERSIONS.last().unwrap_or(&number),
            _ => number,
        };
        let target = layout_of(column, layouts::VERSIONS, layouts::fill).ok_or(&version)?;
        let main_part = interpreter_loop(image, exports).ok_or_else(|| format!("an unusual build of {version}"))?;
        Ok(Binary {
            version,
            target,
            roles: Roles { loops: code::with_cold_parts(image, &main_part), ..Roles::default() },
        })
    }

    fn name(description: &Description) -> (String, String) {
        let first_line = description.item(Field::Source as u8).map(|source| source.value);
        let name = description.text(Field::Name as u8).unwrap_or_else(|| match first_line {
            Some(line @ 1..) => format!("<function:{line}>"),
            _ => "<main>".into(),
        });
        let source = description.text(Field::Source as u8).unwrap_or_default();
        // A chunk without a name has its text in its place, which may hold the program's data.
        let file = source.strip_prefix(['@', '=']).unwrap_or(if source.is_empty() { "" } else { "[string]" });
        (name, file.to_owned())
    }
}

fn interpreter_loop(image: &Image, exports: &Exports) -> Option<Range<u64>> {
    let mut functions = vec![exports.find("lua_callk")?];
    (0..MAX_CALLS).find_map(|_| {
        functions = functions.iter().flat_map(|function| code::callees(image, function)).take(64).collect();
        functions.iter().find(|function| function.end - function.start >= MIN_LOOP_BYTES).cloned()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_releases_without_a_column_lie_between_two_that_are_equal() {
        let column = |version| layout_of(version, layouts::VERSIONS, layouts::fill).unwrap();
        assert_eq!(column("5.4.3"), column(layouts::VERSIONS.last().unwrap()));
    }
}
