//! What an interpreter implements.

use bytemuck::Pod;
use profiler_common::{
    item::Data,
    runtimes::interpreter::{InterpreterSteps, MAX_TEXT_BYTES, Placement},
};

use super::{Exports, Roles};
use crate::{binary::Image, runtimes::interface::Role};

pub type Target<I> = <<I as Interpreter>::Steps as InterpreterSteps>::Target;

pub trait Interpreter: Sized + 'static {
    const ABOUT: About;

    type Steps: InterpreterSteps;

    /// In the parser, for each binary that exports [`About::symbol`]. An error is the name and version of an
    /// interpreter that cannot be walked.
    fn inspect(image: &Image, exports: &Exports) -> Result<Binary<Target<Self>>, String>;

    /// In the daemon: the function and the file that the walker has described. The description is untrusted.
    fn name(description: &Description) -> (String, String);
}

#[derive(Clone, Copy)]
pub struct About {
    /// For the user, such as `Ruby`.
    pub language: &'static str,
    /// What can be walked, such as `CRuby 3.1 to 4.0`.
    pub supported: &'static str,
    /// As OpenTelemetry's `profile.frame.type` spells it.
    pub frame_type: &'static str,
    /// A binary holds the interpreter if it exports this.
    pub symbol: &'static str,
    /// How the names of such binaries usually start.
    pub file_names: &'static [&'static str],
    /// What the code that it generates is to the merge, if it generates any.
    pub generated_code: Option<Role>,
}

impl About {
    pub(super) fn hint(&self, name: &str) -> String {
        format!("Only native frames are shown for {name}. {} frames need {}.", self.language, self.supported)
    }

    pub(super) fn unusual_build_hint(&self) -> String {
        self.hint(&format!("an unusual build of {}", self.language))
    }
}

/// What the parser has found in an interpreter's binary, in ELF addresses.
pub struct Binary<T> {
    /// For the user, such as `Ruby 3.4.1`.
    pub version: String,
    pub target: T,
    pub roles: Roles,
}

/// The data items before a frame, by their kind.
#[derive(Default)]
pub struct Description<'a>(pub(super) [Option<Data<'a>>; 3]);

impl Description<'_> {
    pub fn item(&self, kind: u8) -> Option<Data<'_>> {
        *self.0.get(usize::from(kind))?
    }

    /// A text that was cut ends in `…`.
    pub fn text(&self, kind: u8) -> Option<String> {
        let bytes = self.item(kind)?.bytes;
        Some(String::from_utf8_lossy(bytes).into_owned() + if bytes.len() == MAX_TEXT_BYTES { "…" } else { "" })
    }
}

/// The column of `version` in a table that `cargo xtask layouts` has generated.
pub fn layout_of<L: Default>(version: &str, versions: &[&str], fill: fn(usize, &mut L)) -> Option<L> {
    let mut layout = L::default();
    fill(versions.iter().position(|known| *known == version)?, &mut layout);
    Some(layout)
}

/// A walker's settings, as a process's table has them.
pub fn settings_words(binary: &Placement, target: &impl Pod) -> Vec<u64> {
    bytemuck::pod_collect_to_vec(&[bytemuck::bytes_of(binary), bytemuck::bytes_of(target)].concat())
}
