//! CRuby: the daemon's end of the walk in `profiler_common::runtimes::ruby`.

mod layouts;

use profiler_common::runtimes::ruby::{self, Field, Layout, Target};

use super::{
    interface::Role,
    interpreter::{About, Binary, Description, Exports, Interpreter, Roles, layout_of, text_after},
};
use crate::binary::{Image, code, relocated_words, thread_local};

/// Ruby has over 200 instructions, but a compiler may give half of them a cold part of their own.
const MIN_INSTRUCTIONS: usize = 64;

/// How many built-in IDs a patch release may add.
const MAX_NEW_IDS: u64 = 3;

pub struct Ruby;

impl Interpreter for Ruby {
    const ABOUT: About = About {
        language: "Ruby",
        supported: "CRuby 3.1 to 4.0",
        frame_type: "ruby",
        symbol: "ruby_version",
        file_names: &["ruby", "libruby"],
        generated_code: Some(Role::LoopPart),
    };

    type Steps = ruby::Ruby;

    fn inspect(image: &Image, exports: &Exports) -> Result<Binary<Target>, String> {
        let text = exports.content("ruby_version").unwrap_or_default();
        let number = text_after(&text, "").unwrap_or("of an unknown version");
        let version = format!("Ruby {number}");
        let minor = number.rsplit_once('.').map_or(number, |(minor, _)| minor);
        let layout = layout_of(minor, layouts::VERSIONS, layouts::fill).ok_or(&version)?;
        let unusual = || format!("an unusual build of {version}");
        let context = thread_local(image, exports.find("ruby_current_ec")).ok_or_else(unusual)?;
        let vm = exports.address("ruby_current_vm_ptr").unwrap_or(0);
        let roles = roles(image, exports).ok_or_else(unusual)?;
        Ok(Binary {
            version,
            target: Target { context, symbols: symbols(image, &layout).unwrap_or(0), vm, layout },
            roles,
        })
    }

    /// As Ruby's own backtraces have it from 3.4 on.
    fn name(description: &Description) -> (String, String) {
        let mut label = description.text(Field::Label as u8).unwrap_or_default();
        let method_start = label.rfind(" in ").map_or(0, |start| start + " in ".len());
        // An anonymous class is named by its address, and a label in angle brackets is no method's.
        let is_method = label[method_start..].strip_prefix('<').is_none_or(|rest| !rest.contains(char::is_alphabetic));
        if let Some(class) = description.text(Field::Class as u8).filter(|class| is_method && !class.starts_with("#<"))
        {
            let is_singleton = description.item(Field::Class as u8).is_some_and(|class| class.value != 0);
            label.insert_str(method_start, &format!("{class}{}", if is_singleton { '.' } else { '#' }));
        }
        (label, description.text(Field::File as u8).unwrap_or_default())
    }
}

/// The variable that will hold the names of all IDs. It has no exported symbol. But it is the third word of a structure
/// whose first starts as the number of built-in IDs, and whose others start as zeros.
fn symbols(image: &Image, layout: &Layout) -> Option<u64> {
    let words = relocated_words(image, ".data")?;
    let candidates = words.windows(3).zip(0..).filter(|(fields, _)| fields[1..] == [0, 0]);
    let (distance, index) =
        candidates.map(|(fields, index)| (fields[0].abs_diff(layout.first_free_serial.into()), index)).min()?;
    (distance <= MAX_NEW_IDS).then_some(image.section(".data")?.address.wrapping_add((index + 2) * 8))
}

/// `vm_exec` runs the frames from one entry on, in `vm_exec_core` or in compiled code.
fn roles(image: &Image, exports: &Exports) -> Option<Roles> {
    let cores = code::dispatch_loops(image, MIN_INSTRUCTIONS);
    let candidates = match exports.find("rb_vm_exec") {
        Some(exported) => vec![exported],
        None => code::callees(image, &exports.find("rb_iseq_eval")?),
    };
    candidates.into_iter().find_map(|function| {
        let core = code::callees(image, &function).into_iter().find(|callee| cores.contains(callee))?;
        Some(Roles { loops: vec![function], loop_parts: code::with_cold_parts(image, &core), steered: Vec::new() })
    })
}
