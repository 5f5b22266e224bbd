//! The labels of a sample's process, and whether they exclude it.

use std::rc::Rc;

use profiler_common::record::Header;

use super::Need;
use crate::{
    collector::options::Options,
    process::Labeler,
    profile::{self, Labels, Selector, Text},
    sampler::comm_bytes,
    symbols::{ProcTable, ProcessLabels},
};

#[derive(Default)]
pub struct SampleLabeler {
    labeler: Labeler,
    static_labels: Labels,
    own_labels: Rc<Labels>,
    include: Vec<Selector>,
    exclude: Vec<Selector>,
}

impl SampleLabeler {
    pub fn configure(&mut self, options: &Options) {
        self.static_labels.clone_from(&options.static_labels);
        self.include.clone_from(&options.include);
        self.exclude.clone_from(&options.exclude);
        let others = self.static_labels.iter().filter(|(name, _)| &**name != "service").cloned();
        self.own_labels = Rc::new(others.chain([("service".into(), "profilerd".into())]).collect());
    }

    pub fn own_labels(&self) -> &Rc<Labels> {
        &self.own_labels
    }

    /// `None` for a process that is excluded. They are kept in `table`, and worked out again in each `round`.
    pub fn labels(
        &mut self,
        header: &Header,
        table: &mut ProcTable,
        round: u64,
        may_wait: bool,
    ) -> Result<Option<Rc<Labels>>, Need> {
        let process = table.process.borrow();
        let (comm, cgroup_id, had_exe) = (header.comm, header.cgroup_id, process.exe().is_some());
        let may_ask = may_wait && process.may_ask_for_program_name(header.time);
        let mut known = table.labels.as_mut().filter(|it| {
            let can_be_improved =
                it.lacks_program_name && (may_ask || process.program_name(comm_bytes(&comm)).is_some());
            (it.comm, it.cgroup_id, it.had_exe) == (comm, cgroup_id, had_exe) && !can_be_improved
        });
        let is_new_round = known.as_mut().is_some_and(|known| std::mem::replace(&mut known.round, round) != round);
        let new_workload = match known {
            None => Some(self.labeler.workload(&process, cgroup_id)),
            Some(known) if is_new_round => self.labeler.refreshed_workload(&process, &known.workload),
            Some(_) => None,
        };
        if let Some(workload) = new_workload {
            let mut labels = self.labeler.labels(&process, &workload);
            let name = Text::from(String::from_utf8_lossy(comm_bytes(&comm)));
            let program =
                profile::label(&labels, "service").cloned().or_else(|| process.program_name(comm_bytes(&comm)));
            let lacks_program_name = program.is_none();
            if lacks_program_name && may_ask {
                return Err(Need::ProgramName);
            }
            let service =
                program.or_else(|| process.guess_program_name(comm_bytes(&comm))).unwrap_or_else(|| name.clone());
            let defaults = [("comm".into(), name), ("service".into(), service)];
            for (label, value) in defaults.iter().chain(&self.static_labels) {
                if profile::label(&labels, label).is_none() {
                    labels.push((label.clone(), value.clone()));
                }
            }
            labels.sort();
            let is_excluded = self.excludes(&labels);
            // A round counts each `Rc` by itself.
            let unchanged = table.labels.take().map(|old| old.labels).filter(|old| **old == labels);
            table.labels = Some(ProcessLabels {
                labels: unchanged.unwrap_or_else(|| Rc::new(labels)),
                workload,
                is_excluded,
                comm,
                cgroup_id,
                had_exe,
                lacks_program_name,
                round,
            });
        }
        Ok(table.labels.as_ref().filter(|known| !known.is_excluded).map(|known| known.labels.clone()))
    }

    fn excludes(&self, labels: &Labels) -> bool {
        let any_matches = |selectors: &[Selector]| selectors.iter().any(|selector| selector.matches(labels));
        any_matches(&self.exclude) || !self.include.is_empty() && !any_matches(&self.include)
    }
}
