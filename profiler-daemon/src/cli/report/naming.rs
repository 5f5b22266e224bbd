//! The flags that say where the names of raw addresses come from.

use std::path::PathBuf;

use crate::binary::Demangle;

#[derive(clap::Args)]
#[command(next_help_heading = "Naming raw addresses")]
pub struct NamingArgs {
    /// Take names from a file that --symbols-out wrote
    #[arg(long, value_name = "FILE")]
    pub symbols: Option<PathBuf>,

    /// Take each file's names from SOURCE.symbols
    #[arg(short = 'S', long)]
    pub source_symbols: bool,

    /// Where to look for binaries, separated by colons [default: ~/pprof/binaries]
    #[arg(long, value_name = "DIRS", env = "PPROF_BINARY_PATH")]
    pub binary_path: Option<std::ffi::OsString>,

    /// The main binary
    #[arg(long, value_name = "FILE")]
    pub exe: Option<PathBuf>,

    /// The main binary's build ID, in place of the profile's
    #[arg(long, value_name = "ID", value_parser = build_id)]
    pub build_id: Option<String>,

    /// How much of C++ and Rust names to spell out [default: as the profile has them]
    #[arg(long, value_enum, ignore_case = true, value_name = "STYLE")]
    pub demangle: Option<Demangle>,
}

fn build_id(text: &str) -> Result<String, &'static str> {
    let is_hex = !text.is_empty() && text.bytes().all(|digit| digit.is_ascii_hexdigit());
    is_hex.then(|| text.to_ascii_lowercase()).ok_or("give the hexadecimal digits that `readelf -n` shows")
}
