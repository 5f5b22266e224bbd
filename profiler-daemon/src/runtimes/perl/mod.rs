//! Perl: the daemon's end of the walk in `profiler_common::runtimes::perl`.

mod layouts;

use object::elf;
use profiler_common::runtimes::{
    interpreter::ThreadLocal,
    perl::{self, Field, Layout, Target},
};

use super::interpreter::{About, Binary, Description, Exports, Interpreter, Roles, layout_of};
use crate::binary::{Image, thread_local};

/// More than glibc's thread structure, which holds the values of a thread's first keys.
const CONTROL_BLOCK_BYTES: u16 = 2304;

pub struct Perl;

impl Interpreter for Perl {
    const ABOUT: About = About {
        language: "Perl",
        supported: "a stable release from 5.32 to 5.44",
        frame_type: "perl",
        symbol: "Perl_runops_standard",
        file_names: &["perl", "libperl"],
        generated_code: None,
    };

    type Steps = perl::Perl;

    fn inspect(image: &Image, exports: &Exports) -> Result<Binary<Target>, String> {
        let part = |name| exports.content(name).and_then(|bytes| bytes.first().copied()).unwrap_or(0);
        let minor = format!("{}.{}", part("PL_revision"), part("PL_version"));
        let version = format!("Perl {minor}.{}", part("PL_subversion"));
        let layout = layout_of(&minor, layouts::VERSIONS, layouts::fill).ok_or(&version)?;
        let is_threaded = exports.find("PL_thr_key").is_some();
        let target = if is_threaded { threaded(image, exports, layout) } else { unthreaded(exports, layout) };
        let target = target.ok_or_else(|| format!("an unusual build of {version}"))?;
        let mut loops: Vec<_> =
            ["Perl_runops_standard", "Perl_runops_debug"].iter().filter_map(|it| exports.find(it)).collect();
        loops.sort_by_key(|function| function.start);
        Ok(Binary { version, target, roles: Roles { loops, ..Roles::default() } })
    }

    fn name(description: &Description) -> (String, String) {
        // Perl stores a name in Latin-1 if it can.
        let text = |field: Field| {
            let bytes = description.item(field as u8)?.bytes;
            Some(str::from_utf8(bytes).map_or_else(|_| encoding_rs::mem::decode_latin1(bytes), Into::into).into_owned())
        };
        let name = match (text(Field::Package), text(Field::Sub)) {
            (Some(package), Some(sub)) => format!("{package}::{sub}"),
            (_, sub) => sub.unwrap_or_else(|| "<main>".into()),
        };
        (name, description.text(Field::File as u8).unwrap_or_default())
    }
}

fn threaded(image: &Image, exports: &Exports, layout: Layout) -> Option<Target> {
    // Before 5.36 a thread has its interpreter under a pthread key.
    let interpreter = match exports.find("PL_current_context") {
        Some(variable) => thread_local(image, Some(variable))?,
        None => {
            let offset = if image.machine() == elf::EM_AARCH64 { -i32::from(CONTROL_BLOCK_BYTES) } else { 0 };
            let words = CONTROL_BLOCK_BYTES / 8;
            ThreadLocal { offset, words, model: ThreadLocal::LOCAL_EXEC, ..ThreadLocal::default() }
        }
    };
    Some(Target {
        interpreter,
        main_interpreter: exports.address("PL_curinterp")?,
        stack_info: layout.interpreter_stack_info.into(),
        stack: layout.interpreter_stack.into(),
        statement: layout.interpreter_statement.into(),
        jump_buffer: layout.interpreter_jump_buffer.into(),
        layout,
    })
}

fn unthreaded(exports: &Exports, layout: Layout) -> Option<Target> {
    Some(Target {
        stack_info: exports.address("PL_curstackinfo")?,
        stack: exports.address("PL_curstack")?,
        statement: exports.address("PL_curcop")?,
        jump_buffer: exports.address("PL_top_env")?,
        layout,
        ..Target::default()
    })
}
