//! Which profile each kind of sample belongs to.

use profiler_common::record::{
    KIND_EVENT, KIND_HEAP_BLOCK, KIND_HEAP_RECORD, KIND_OWN_WORK, KIND_PAGES, KIND_RUNNABLE, KIND_SLEEPING,
    KIND_UNINTERRUPTIBLE,
};

use crate::live::ProfileType;

pub struct SampleKind {
    kind: u8,
    pub profile_type: ProfileType,
    /// For a wait: the value of the `state` label, which is also the stack's leaf.
    pub wait_state: Option<&'static str>,
}

static KINDS: [SampleKind; 8] = [
    SampleKind { kind: KIND_EVENT, profile_type: ProfileType::CPU, wait_state: None },
    SampleKind { kind: KIND_SLEEPING, profile_type: ProfileType::OFF_CPU, wait_state: Some("sleeping") },
    SampleKind { kind: KIND_UNINTERRUPTIBLE, profile_type: ProfileType::OFF_CPU, wait_state: Some("uninterruptible") },
    SampleKind { kind: KIND_RUNNABLE, profile_type: ProfileType::OFF_CPU, wait_state: Some("runnable") },
    SampleKind { kind: KIND_OWN_WORK, profile_type: ProfileType::CPU, wait_state: None },
    SampleKind { kind: KIND_PAGES, profile_type: ProfileType::RESIDENT, wait_state: None },
    SampleKind { kind: KIND_HEAP_BLOCK, profile_type: ProfileType::HEAP, wait_state: None },
    SampleKind { kind: KIND_HEAP_RECORD, profile_type: ProfileType::HEAP, wait_state: None },
];

/// `None` for a record that is not a sample.
pub fn sample_kind(kind: u8) -> Option<&'static SampleKind> {
    KINDS.iter().find(|known| known.kind == kind)
}
