//! Finds the offsets of kernel structure members in the kernel's BTF.
//!
//! aya does not expose members, and a full parser takes ten times as long as this one pass over the type headers.

use anyhow::{Context, Result};
use profiler_common::config::Offsets;

/// How many structures one search for a member may enter. In a damaged file they can contain each other.
const MAX_NESTED_STRUCTS: u32 = 256;

const POINTER: u32 = 2;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const TYPEDEF: u32 = 8;
/// Typedefs, qualifiers and type tags, which stand for the type that they name.
const ALIASES: [u32; 5] = [TYPEDEF, 9, 10, 11, 18];

pub struct Btf<'a> {
    types: &'a [u8],
    strings: &'a [u8],
    /// Where each type starts in `types`; type IDs count from 1.
    starts: Vec<usize>,
    structs: Vec<usize>,
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?))
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let section = |at| {
            bytes.get(word(bytes, 4)? as usize + word(bytes, at)? as usize..)?.get(..word(bytes, at + 4)? as usize)
        };
        let mut btf = Self { types: section(8)?, strings: section(16)?, starts: Vec::new(), structs: Vec::new() };
        let mut at = 0;
        while at < btf.types.len() {
            let (kind, count) = btf.shape(at)?;
            btf.starts.push(at);
            if kind == STRUCT {
                btf.structs.push(at);
            }
            at += 12
                + match kind {
                    1 | 14 | 17 => 4,
                    3 => 12,
                    STRUCT | UNION | 15 | 19 => 12 * count,
                    ENUM | 13 => 8 * count,
                    _ => 0,
                };
        }
        Some(btf)
    }

    /// The offsets that the eBPF programs need.
    pub fn offsets(&self) -> Result<Offsets> {
        let task = |path| self.offset("task_struct", path);
        Ok(Offsets {
            task_flags: task("flags")?,
            task_stack: task("stack")?,
            task_mm: task("mm")?,
            task_pid: task("pid")?,
            task_group_leader: task("group_leader")?,
            task_thread_pid: task("thread_pid")?,
            task_start_time: task("start_time")?,
            task_exec_count: task("self_exec_id")?,
            task_comm: task("comm")?,
            task_cgroups: task("cgroups")?,
            task_thread_pointer: task(if cfg!(target_arch = "x86_64") {
                "thread.fsbase"
            } else {
                "thread.uw.tp_value"
            })?,
            task_signal_stack: task("sas_ss_sp")?,
            task_signal_stack_bytes: task("sas_ss_size")?,
            task_run_delay: task("sched_info.run_delay").unwrap_or(0),
            task_state: task("__state").or_else(|_| task("state"))?,
            switched_task_state: 0,
            task_on_cpu: task("on_cpu").unwrap_or(0),
            task_voluntary_switches: task("nvcsw")?,
            task_involuntary_switches: task("nivcsw")?,
            stack_registers: 0,
            mm_end_code: self.offset("mm_struct", "end_code")?,
            mm_end_data: self.offset("mm_struct", "end_data")?,
            mm_start_stack: self.offset("mm_struct", "start_stack")?,
            pid_level: self.offset("pid", "level")?,
            pid_numbers: self.offset("pid", "numbers")?,
            upid_bytes: self.size_of("upid")?,
            upid_nr: self.offset("upid", "nr")?,
            upid_namespace: self.offset("upid", "ns")?,
            namespace_inode: self.offset("pid_namespace", "ns.inum")?,
            css_cgroup: self.offset("cgroup_subsys_state", "cgroup")?,
            css_parent: self.offset("cgroup_subsys_state", "parent")?,
            cgroup_node: self.offset("cgroup", "kn")?,
            node_id: self.offset("kernfs_node", "id")?,
            unified_cgroup: self.offset("css_set", "dfl_cgrp")?,
            page_mapping: self.offset("page", "mapping").unwrap_or(0),
            page_struct_bytes: self.size_of("page").unwrap_or(0),
        })
    }

    fn size_of(&self, structure: &str) -> Result<u32> {
        let size = self.find_struct(structure).and_then(|at| word(self.types, at + 8));
        size.with_context(|| format!("the kernel's BTF has no {structure}"))
    }

    /// The byte offset of a member, or with dots of a member's member.
    pub fn offset(&self, structure: &str, path: &str) -> Result<u32> {
        let follow = |(offset, at), name| {
            self.member(at, name, &mut { MAX_NESTED_STRUCTS }).map(|(inner, at)| (offset + inner, at))
        };
        let found = self.find_struct(structure).and_then(|at| path.split('.').try_fold((0, at), follow));
        found.map(|(offset, _)| offset).with_context(|| format!("the kernel's BTF has no {structure}.{path}"))
    }

    pub fn has_struct(&self, name: &str) -> bool {
        self.find_struct(name).is_some()
    }

    /// How many arguments a tracepoint passes to an eBPF program.
    pub fn tracepoint_arguments(&self, tracepoint: &str) -> Option<usize> {
        let name = format!("btf_trace_{tracepoint}");
        let is_kind = |at: &usize, wanted| self.shape(*at).is_some_and(|(kind, _)| kind == wanted);
        let target = |at: usize| self.resolve(word(self.types, at + 8)?);
        let typedef = self.starts.iter().find(|at| is_kind(at, TYPEDEF) && self.is_named(**at, &name))?;
        let prototype = target(target(*typedef).filter(|at| is_kind(at, POINTER))?)?;
        // The first parameter is the kernel's own.
        self.shape(prototype)?.1.checked_sub(1)
    }

    /// The value of an enumeration constant.
    pub fn constant(&self, name: &str) -> Option<u32> {
        self.starts.iter().find_map(|at| {
            let (_, count) = self.shape(*at).filter(|(kind, _)| *kind == ENUM)?;
            let entry = (0..count).map(|index| at + 12 + 8 * index).find(|entry| self.is_named(*entry, name))?;
            word(self.types, entry + 4)
        })
    }

    /// A type's kind and its number of members.
    fn shape(&self, at: usize) -> Option<(u32, usize)> {
        word(self.types, at + 4).map(|info| (info >> 24 & 0x1f, (info & 0xffff) as usize))
    }

    fn is_named(&self, at: usize, name: &str) -> bool {
        let text = word(self.types, at).and_then(|offset| self.strings.get(offset as usize..));
        text.and_then(|text| text.strip_prefix(name.as_bytes())).is_some_and(|rest| rest.first() == Some(&0))
    }

    fn find_struct(&self, name: &str) -> Option<usize> {
        self.structs.iter().copied().find(|at| self.is_named(*at, name))
    }

    /// Where the type `id` starts, seen through aliases.
    fn resolve(&self, mut id: u32) -> Option<usize> {
        for _ in 0..16 {
            let at = *self.starts.get(id.checked_sub(1)? as usize)?;
            if !ALIASES.contains(&self.shape(at)?.0) {
                return Some(at);
            }
            id = word(self.types, at + 8)?;
        }
        None
    }

    /// The offset and type of a member, which may be inside anonymous members.
    fn member(&self, at: usize, name: &str, structs_left: &mut u32) -> Option<(u32, usize)> {
        *structs_left = structs_left.checked_sub(1)?;
        let (_, count) = self.shape(at).filter(|(kind, _)| [STRUCT, UNION].contains(kind))?;
        (0..count).map(|index| at + 12 + 12 * index).find_map(|member| {
            let offset = (word(self.types, member + 8)? & 0xff_ffff) / 8;
            let member_type = || self.resolve(word(self.types, member + 4)?);
            if self.is_named(member, name) {
                Some((offset, member_type()?))
            } else if self.is_named(member, "") {
                self.member(member_type()?, name, structs_left).map(|(inner, at)| (offset + inner, at))
            } else {
                None
            }
        })
    }
}
