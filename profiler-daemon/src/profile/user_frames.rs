//! `--frames user`: folds a runtime's internals into the function that ran them.

use super::{Detail, Frame, FrameId, FrameKind, Origin, Profile, Role, frame_names};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Frames {
    /// Every frame
    #[default]
    All,
    /// Fold the interpreter, the C library and the kernel into the function that ran them
    User,
}

/// What is left of a frame without its internals.
#[derive(Clone, Copy)]
struct Kept {
    id: FrameId,
    is_managed: bool,
    is_marker: bool,
    /// Native code of which only the name is known, as in folded stacks.
    is_bare: bool,
}

impl Profile {
    /// No total changes. A stack that has nothing but internals, such as a garbage collector's, stays as it is.
    #[must_use]
    pub fn with_frames(mut self, frames: Frames) -> Self {
        if frames == Frames::All {
            return self;
        }
        let mut kept = Vec::with_capacity(self.frames.len());
        for id in 0..self.frames.len() {
            kept.push(self.keep_of(id));
        }
        for stack in &mut self.stacks {
            let mut left: Vec<_> = stack.iter().filter_map(|id| *kept.get(*id as usize)?).collect();
            // In folded stacks the root is the process's name.
            let root = left.pop_if(|root| root.is_bare && stack.last() == Some(&root.id));
            // Nothing tells an interpreter's functions from those of an extension there.
            if left.iter().any(|frame| frame.is_managed) {
                left.retain(|frame| !frame.is_bare);
            }
            if left.iter().any(|frame| !frame.is_marker) {
                *stack = left.into_iter().chain(root).map(|frame| frame.id).collect();
            }
        }
        self.with_samples(&self.samples)
    }

    /// A frame that loses some of its inlined functions is added as a new one.
    fn keep_of(&mut self, id: usize) -> Option<Kept> {
        let frame = &self.frames[id];
        let binary = self.mapping_of(frame).map_or("", |mapping| &mapping.path);
        let role_if_kept = |function: &str, file: &str| {
            Some(Role::of(frame.kind, function, file, binary))
                .filter(|it| !it.is_internal(frame.kind, function, file, binary))
        };
        let (lines, roles): (Vec<_>, Vec<_>) = frame
            .lines
            .iter()
            .filter_map(|line| Some((line.clone(), role_if_kept(&line.function, &line.file)?)))
            .unzip();
        let role = match frame.lines.is_empty() {
            true => role_if_kept(&frame_names(self, frame, Detail::default()).pop()?.text, ""),
            false => roles.into_iter().max(),
        }?;
        let (is_managed, is_marker) = (role.is_managed, role.origin == Origin::None);
        let is_bare = frame.kind == FrameKind::Native && frame.mapping.is_none() && !is_managed && !is_marker;
        let mut id = id as FrameId;
        if lines.len() < frame.lines.len() {
            id = self.frames.len() as FrameId;
            self.frames.push(Frame { lines, ..*frame });
        }
        Some(Kept { id, is_managed, is_marker, is_bare })
    }
}
