//! The perf events of every online CPU, kept in step with hot-plug.

use std::{
    collections::BTreeMap,
    fs::File,
    io,
    os::fd::{AsFd, OwnedFd},
};

use anyhow::{Context, Result, anyhow};
use clap::ValueEnum;
use rustix::event::epoll;

use super::{
    perf::{self, SideBandRing},
    target::Event,
};

const ONCE: epoll::EventFlags = epoll::EventFlags::IN.union(epoll::EventFlags::ONESHOT);

pub struct Cpus {
    online: BTreeMap<u32, Cpu>,
    program: OwnedFd,
    event: Option<Event>,
    /// 0 while nothing is sampled.
    frequency_hz: u32,
    side_band_bytes: usize,
    /// Each side-band ring is added to this epoll instance.
    poller: OwnedFd,
    has_warned: bool,
}

struct Cpu {
    side_band: SideBandRing,
    /// Wakes the poller for one new mapping, and then not until it is armed again. Once its ring is full, it does not
    /// even interrupt the process.
    alert: SideBandRing,
    sampling: Option<File>,
    ticks: u64,
    nanos_enabled: Option<u64>,
}

impl Cpus {
    /// Opens the side-band rings. Sampling starts with [`Self::set_frequency`].
    pub fn open(program: OwnedFd, event: Option<Event>, side_band_bytes: usize, poller: OwnedFd) -> Result<Self> {
        let mut cpus = Self {
            online: BTreeMap::new(),
            program,
            event,
            frequency_hz: 0,
            side_band_bytes,
            poller,
            has_warned: false,
        };
        for cpu in online_cpus()? {
            cpus.add(cpu)?;
        }
        Ok(cpus)
    }

    pub fn count(&self) -> usize {
        self.online.len()
    }

    pub fn rings(&self) -> impl Iterator<Item = &SideBandRing> {
        self.online.values().map(|cpu| &cpu.side_band)
    }

    /// Has the poller wake for the next mapping of code. Returns false if one may have come since the last call.
    pub fn arm_alerts(&self) -> bool {
        let mut were_silent = true;
        for cpu in self.online.values().filter(|cpu| cpu.alert.discard()) {
            // If it fails, the caller's timer remains.
            let _ = epoll::modify(&self.poller, cpu.alert.fd(), epoll::EventData::new_u64(0), ONCE);
            were_silent = false;
        }
        were_silent
    }

    /// 0 stops sampling.
    pub fn set_frequency(&mut self, frequency_hz: u32) -> Result<()> {
        self.frequency_hz = frequency_hz;
        self.online.keys().copied().collect::<Vec<_>>().into_iter().try_for_each(|cpu| self.restart_sampling(cpu))
    }

    /// Opens events on CPUs that have come online, even after only a moment offline: the kernel does not restart the
    /// old ones. `ticks` is how often each CPU has run our program. Returns whether there was such a CPU.
    pub fn follow_hot_plug(&mut self, ticks: impl Fn(u32) -> u64) -> bool {
        self.online.retain(|number, cpu| {
            // Asking an event for its time interrupts its CPU, so skip the CPUs that have taken a tick.
            if std::mem::replace(&mut cpu.ticks, ticks(*number)) != cpu.ticks {
                return true;
            }
            std::mem::replace(&mut cpu.nanos_enabled, cpu.side_band.nanos_enabled()) != cpu.nanos_enabled
        });
        let mut any_added = false;
        for cpu in online_cpus().unwrap_or_default() {
            if !self.online.contains_key(&cpu) {
                match self.add(cpu) {
                    Ok(()) => {
                        tracing::info!("CPU {cpu} is online and sampled");
                        any_added = true;
                    }
                    Err(error) => {
                        self.online.remove(&cpu);
                        if !std::mem::replace(&mut self.has_warned, true) {
                            tracing::warn!("CPU {cpu} is online but not sampled: {error:#}");
                        }
                    }
                }
            }
        }
        any_added
    }

    fn add(&mut self, cpu: u32) -> Result<()> {
        let open = || Ok((SideBandRing::open(cpu, self.side_band_bytes)?, SideBandRing::open_alert(cpu)?));
        let (side_band, alert) = match open() {
            Err(error) if went_offline(&error) => return Ok(()),
            rings => rings.map_err(|error| explain(Event::CpuClock, &error))?,
        };
        let readable = epoll::EventFlags::IN | epoll::EventFlags::ET;
        epoll::add(&self.poller, side_band.fd(), epoll::EventData::new_u64(0), readable)?;
        epoll::add(&self.poller, alert.fd(), epoll::EventData::new_u64(0), ONCE)?;
        self.online.insert(cpu, Cpu { side_band, alert, sampling: None, ticks: 0, nanos_enabled: None });
        self.restart_sampling(cpu)
    }

    fn restart_sampling(&mut self, number: u32) -> Result<()> {
        let Some(cpu) = self.online.get_mut(&number) else { return Ok(()) };
        cpu.sampling = None;
        if let Some(event) = self.event.filter(|_| self.frequency_hz > 0) {
            cpu.sampling = match perf::attach(self.program.as_fd(), event, self.frequency_hz, number) {
                Err(error) if went_offline(&error) && !online_cpus()?.contains(&number) => None,
                opened => Some(opened.map_err(|error| explain(event, &error))?),
            };
        }
        Ok(())
    }
}

pub fn online_cpus() -> Result<Vec<u32>> {
    aya::util::online_cpus().map_err(|(_, error)| error).context("cannot list the online CPUs; is /sys mounted?")
}

fn went_offline(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ENODEV)
}

fn explain(event: Event, error: &io::Error) -> anyhow::Error {
    let name = event.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
    match error.raw_os_error() {
        Some(libc::ENOENT | libc::EOPNOTSUPP | libc::ENODEV) => anyhow!(
            "this machine cannot sample on {name}: it has no PMU with that counter, as is usual in virtual machines; \
             use --event cpu-clock"
        ),
        Some(libc::EACCES | libc::EPERM) => anyhow!(
            "cannot open perf events: {error}; run as root, or check kernel.perf_event_paranoid, seccomp filters and \
             the locked-memory limit (ulimit -l, or CAP_IPC_LOCK)"
        ),
        Some(libc::EMFILE) => anyhow!("cannot open perf events: {error}; each CPU takes three, so raise ulimit -n"),
        _ => anyhow!("cannot open the perf event {name}: {error}"),
    }
}
