//! The flags that `run` and `record` share, and their order of precedence: flag, variable, file, default.

use std::{ffi::OsStr, path::PathBuf};

use clap::{
    builder::{BoolishValueParser, EnumValueParser, PossibleValue, TypedValueParser},
    error::{ContextKind, ContextValue},
    parser::ValueSource,
};

use super::error::UsageError;
use crate::{
    binary::Demangle,
    collector::Event,
    config::{
        Settings,
        values::{self, MemoryType},
    },
};

#[derive(Clone, clap::Args)]
pub struct SamplingArgs {
    /// Read settings from this TOML file; flags and variables override it
    #[arg(long, env = "PROFILERD_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// Samples per second on each CPU [default: 97]
    #[arg(short = 'F', long, env = "PROFILERD_FREQUENCY", value_name = "HZ")]
    #[arg(value_parser = EnvAwareParser(values::frequency))]
    pub frequency: Option<u32>,

    /// Profile only this process and its descendants (repeat it, or separate with commas) [env: PROFILERD_PID]
    #[arg(short, long, value_delimiter = ',', value_parser = values::pid)]
    pub pid: Vec<u32>,

    /// Profile only the processes in this cgroup and below it [env: PROFILERD_CGROUP]
    #[arg(long, value_name = "PATH", conflicts_with = "pid")]
    pub cgroup: Option<PathBuf>,

    /// What triggers a sample [default: cpu-clock]
    #[arg(long, env = "PROFILERD_EVENT", value_name = "NAME", ignore_case = true)]
    #[arg(value_parser = EnvAwareParser(EnumValueParser::<Event>::new()))]
    pub event: Option<Event>,

    /// Measure the time that threads spend blocked
    #[arg(long, env = "PROFILERD_OFF_CPU", switch = true)]
    pub off_cpu: Option<bool>,

    /// Profile the memory that processes hold (run takes both: repeat it, or separate with commas)
    #[arg(long, env = "PROFILERD_MEMORY", value_name = "TYPE", value_delimiter = ',', ignore_case = true)]
    #[arg(value_parser = EnvAwareParser(EnumValueParser::<MemoryType>::new()))]
    pub memory: Vec<MemoryType>,

    /// How much of C++ and Rust names to spell out [default: templates]
    #[arg(long, env = "PROFILERD_DEMANGLE", value_name = "STYLE", ignore_case = true)]
    #[arg(value_parser = EnvAwareParser(EnumValueParser::<Demangle>::new()))]
    pub demangle: Option<Demangle>,

    /// Leave out the frames of inlined functions
    #[arg(long, env = "PROFILERD_NO_INLINE", switch = true)]
    pub no_inline: Option<bool>,

    /// Run even on a kernel that is known to lock up when a sample reads user memory
    #[arg(long, env = "PROFILERD_ALLOW_UNSAFE_KERNEL", switch = true)]
    pub allow_unsafe_kernel: Option<bool>,

    /// The kernel's BTF, for a kernel that was built without it: a .btf or .btf.tar.xz, as BTFHub has them
    #[arg(long, env = "PROFILERD_BTF", value_name = "FILE")]
    pub btf: Option<PathBuf>,
}

impl SamplingArgs {
    /// Reads the config file again on every call, so that a reload can use it.
    pub fn load(&self) -> anyhow::Result<Settings> {
        let mut settings = self.config.as_deref().map(Settings::read).transpose()?.unwrap_or_default();
        let (pid, cgroup) = if self.has_scope() { (self.pid.clone(), self.cgroup.clone()) } else { scope_variables()? };
        if !pid.is_empty() || cgroup.is_some() {
            (settings.pid, settings.cgroup) = (pid, cgroup);
        }
        settings.frequency = self.frequency.unwrap_or(settings.frequency);
        settings.event = self.event.unwrap_or(settings.event);
        settings.demangle = self.demangle.unwrap_or(settings.demangle);
        settings.off_cpu = self.off_cpu.unwrap_or(settings.off_cpu);
        if !self.memory.is_empty() {
            settings.memory.clone_from(&self.memory);
        }
        settings.inline = self.no_inline.map_or(settings.inline, |no_inline| !no_inline);
        settings.allow_unsafe_kernel = self.allow_unsafe_kernel.unwrap_or(settings.allow_unsafe_kernel);
        settings.btf = self.btf.clone().or(settings.btf);
        Ok(settings)
    }

    /// Whether `--pid` or `--cgroup` was given.
    pub fn has_scope(&self) -> bool {
        !self.pid.is_empty() || self.cgroup.is_some()
    }
}

/// Reads `PROFILERD_PID` and `PROFILERD_CGROUP`. clap would report a conflict between one scope's variable and the
/// other scope's flag, but the flag should override the variable.
fn scope_variables() -> Result<(Vec<u32>, Option<PathBuf>), UsageError> {
    let [pids, cgroup] =
        ["PROFILERD_PID", "PROFILERD_CGROUP"].map(|name| std::env::var_os(name).filter(|it| !it.is_empty()));
    if pids.is_some() && cgroup.is_some() {
        return Err(UsageError("PROFILERD_PID and PROFILERD_CGROUP are both set; keep one".into()));
    }
    let pids =
        pids.unwrap_or_default().to_string_lossy().split_terminator(',').map(values::pid).collect::<Result<_, _>>();
    Ok((pids.map_err(|hint| UsageError(format!("invalid value of PROFILERD_PID: {hint}")))?, cgroup.map(PathBuf::from)))
}

pub trait Switch {
    /// Makes this a flag that also accepts `--flag=false`, so that the flag or its variable can turn off what the
    /// config file turns on.
    fn switch(self, _: bool) -> Self;
}

impl Switch for clap::Arg {
    fn switch(self, _: bool) -> Self {
        self.num_args(0..=1)
            .require_equals(true)
            .default_missing_value("true")
            .value_name("BOOL")
            .hide_possible_values(true)
            .value_parser(EnvAwareParser(BoolishValueParser::new()))
    }
}

/// A value parser whose error names the environment variable if the bad value came from there. clap would name a flag
/// that the user did not type.
#[derive(Clone)]
pub struct EnvAwareParser<P>(pub P);

impl<P: TypedValueParser> TypedValueParser for EnvAwareParser<P> {
    type Value = P::Value;

    fn parse_ref(&self, cmd: &clap::Command, arg: Option<&clap::Arg>, value: &OsStr) -> Result<P::Value, clap::Error> {
        self.0.parse_ref(cmd, arg, value)
    }

    fn parse_ref_(
        &self,
        cmd: &clap::Command,
        arg: Option<&clap::Arg>,
        value: &OsStr,
        source: ValueSource,
    ) -> Result<P::Value, clap::Error> {
        self.parse_ref(cmd, arg, value).map_err(|mut error| {
            if let Some(variable) = arg.and_then(clap::Arg::get_env).filter(|_| source == ValueSource::EnvVariable) {
                error.insert(ContextKind::InvalidArg, ContextValue::String(variable.display().to_string()));
            }
            error
        })
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}
