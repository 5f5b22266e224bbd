//! The list of runtimes.

use profiler_common::walker::Walker;

use super::{inquiry::Inquiry, interface::Runtime, interpreter::Interpreted, jit::Walked};
use crate::helper::{RuntimeFacts, RuntimeHooks};

pub static RUNTIMES: &[&dyn Runtime] = &[
    &super::perf_map::PerfMap,
    &super::python::CPython,
    &Walked::<super::hotspot::HotSpot>::RUNTIME,
    &Walked::<super::v8::V8>::RUNTIME,
    &Walked::<super::dotnet::DotNet>::RUNTIME,
    &Interpreted::<super::ruby::Ruby>::RUNTIME,
    &Interpreted::<super::php::Php>::RUNTIME,
    &Interpreted::<super::perl::Perl>::RUNTIME,
    &Walked::<super::beam::Beam>::RUNTIME,
    &Interpreted::<super::lua::Lua>::RUNTIME,
    &Interpreted::<super::luajit::LuaJit>::RUNTIME,
    &super::go_labels::GoLabels,
    &super::thread_context::ThreadContext,
];

pub const HELPER_HOOKS: RuntimeHooks = RuntimeHooks {
    inspect: |image| {
        let inspect =
            |runtime: &&dyn Runtime| Some(RuntimeFacts { walker: runtime.walker().id, facts: runtime.inspect(image)? });
        RUNTIMES.iter().filter_map(inspect).collect()
    },
    read: |walker, question, memory| {
        if walker == Walker::NATIVE.id {
            return Some(question.decode::<Inquiry>()?.answer(RUNTIMES, memory));
        }
        RUNTIMES.iter().find(|runtime| runtime.walker().id == walker)?.read(question, memory)
    },
};

/// The walkers of the runtimes whose programs are usually called `file_name`.
pub fn likely_walkers(file_name: &[u8]) -> impl Iterator<Item = Walker> {
    RUNTIMES.iter().filter(|runtime| runtime.is_likely_file(file_name)).map(|runtime| runtime.walker())
}

#[cfg(test)]
mod tests {
    use profiler_common::walker::MAX_WALKERS;

    use super::*;

    #[test]
    fn each_walker_has_an_id_of_its_own_and_one_takes_unclaimed_code() {
        let ids = RUNTIMES.iter().map(|runtime| runtime.walker().id).chain([Walker::NATIVE.id, Walker::ALL.id]);
        let distinct: std::collections::HashSet<_> = ids.filter(|id| *id < MAX_WALKERS).collect();
        assert_eq!(distinct.len(), RUNTIMES.len() + 2);
        assert_eq!(RUNTIMES.iter().filter(|runtime| runtime.takes_unclaimed_code()).count(), 1);
    }
}
