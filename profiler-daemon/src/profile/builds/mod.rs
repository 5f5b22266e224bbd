//! Makes the two sides of a comparison agree on names, so that a new build does not look like code that came and went.
//!
//! Only what differs between the sides is renamed. Code that has the same build ID on both is left as it is.

mod folders;
mod lines;
mod names;
mod unnamed;

pub use self::names::{stable_name, without_suffix};
use super::Profile;

/// Returns comments on what was matched and what cannot be. `new` gets them too.
pub fn align(base: &mut Profile, new: &mut Profile) -> Vec<String> {
    let mut comments = unnamed::merge_in_rebuilt_binaries([base, new]);
    comments.extend(folders::follow_releases([base, new]));
    comments.extend(names::merge_renumbered([base, new]));
    new.comments.extend(comments.iter().cloned());
    comments
}
