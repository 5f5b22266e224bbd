//! The caches as `/debug/cache` shows them, under the field names of Pyroscope's eBPF debug information.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::{Binary, Code, File, ProcTable, SymbolCache, counted::Counted};
use crate::binary::hex;

impl SymbolCache {
    pub fn debug_info(&self, kernel_release: &str) -> Value {
        let elf = |binary: &Binary, round| describe_elf(&binary.richest, Some(binary), round);
        json!({
            // Go's names, as Pyroscope has them.
            "arch": if cfg!(target_arch = "x86_64") { "amd64" } else { "arm64" },
            "kernel": kernel_release,
            "pid_cache": describe(&self.pids, |table, round| self.describe_process(table, round)),
            "elf_cache": {
                "build_id_cache": describe(&self.by_build_id, elf),
                "same_file_cache": describe(&self.by_file, elf),
            },
        })
    }

    fn describe_process(&self, table: &ProcTable, last_used_round: u64) -> Value {
        let files = table.code.values().filter_map(|code| match code {
            Code::File(file) => Some(file),
            Code::Generated => None,
        });
        let elfs: Map<String, Value> = files
            .map(|file| {
                let key = file.elf.as_ref().map_or(0, |elf| elf.key);
                let binary = self.by_build_id.cache.peek(&key).or_else(|| self.by_file.cache.peek(&key));
                let elf = describe_elf(file, binary.map(|binary| binary.borrow()).as_deref(), file.used_in_round.get());
                let locator = file.locator.borrow();
                (format!("{} {} {}", locator.device, locator.inode, file.path), elf)
            })
            .collect();
        json!({ "pid": table.process.borrow().pid, "size": elfs.len(), "last_used_round": last_used_round, "elfs": elfs })
    }
}

fn describe<V>(counted: &Counted<V>, entry: impl Fn(&V, u64) -> Value) -> Value {
    let (mut lru_dump, mut round_dump) = (Vec::new(), Vec::new());
    for held in counted.cache.iter() {
        let value = entry(&held.value.borrow(), held.last_used_round);
        lru_dump.extend(held.by_lru.then(|| value.clone()));
        round_dump.extend(held.by_round.then_some(value));
    }
    json!({
        "lru_size": lru_dump.len(),
        "round_size": round_dump.len(),
        "current_round": counted.cache.round(),
        "lru_dump": lru_dump,
        "round_dump": round_dump,
    })
}

fn describe_elf(file: &File, binary: Option<&Binary>, last_used_round: u64) -> Value {
    let info = binary.map(|binary| binary.info.clone()).unwrap_or_default();
    json!({
        "name": Path::new(&*file.path).file_name().map(|name| name.to_string_lossy()),
        "file": file.path,
        "build_id": file.elf.as_ref().and_then(|elf| elf.identity.build_id.as_deref()).map(hex),
        "symbol_count": info.symbol_count,
        "mini_debug_info": info.mini_debug_info,
        "debug_info": info.has_debug_info,
        "last_used_round": last_used_round,
    })
}
