//! The parts of the daemon, wired together: the collector, and the consumers of its rounds.

use std::{
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use tokio::sync::watch;

use crate::{
    changes::Watcher,
    collector::{self, Collector, Scope},
    config::Settings,
    export::Exporters,
    history::History,
    http::{self, Access, Address, Listener, Server, Sources},
    live::Round,
    memory::headroom,
    usage::Usage,
    workload,
};

/// Short enough for SIGTERM to end the daemon within five seconds while a backend is down.
const EXPORT_FLUSH: Duration = Duration::from_secs(3);

pub struct Daemon {
    settings: Settings,
    /// The process of `-- COMMAND`.
    command_pid: Option<u32>,
    collector: Collector,
    consumers: Consumers,
    server: Server,
    reloads: Reloads,
    status: String,
}

#[derive(Clone)]
struct Consumers {
    last_round: watch::Sender<Option<Round>>,
    /// Rounds are aligned to the clock, so the first may last only a moment. It then does not stand for the present.
    shortest_first_round: Duration,
    has_published: Arc<AtomicBool>,
    usage: Arc<Mutex<Usage>>,
    exporters: Exporters,
    history: Option<Arc<History>>,
    watcher: Option<Watcher>,
}

impl Consumers {
    fn publish(&self, round: Round) {
        let length = Duration::from_nanos(round.cpu.duration_nanos.unsigned_abs());
        if self.has_published.swap(true, Ordering::Relaxed) || length >= self.shortest_first_round {
            self.last_round.send_replace(Some(round.clone()));
        }
        self.usage.lock().unwrap_or_else(PoisonError::into_inner).record(&round);
        self.exporters.submit(&round);
        if let Some(history) = &self.history {
            history.store(round);
        }
        self.watcher.iter().for_each(Watcher::count_round);
    }
}

impl Daemon {
    /// Bad settings fail before anything is loaded into the kernel.
    pub async fn start(settings: Settings, command_pid: Option<u32>) -> anyhow::Result<Self> {
        let access = Access::load(&settings.access, &settings.listen)?;
        let main = Listener::bind(&settings.listen, "--listen").await?;
        let status = match &settings.metrics_listen {
            Some(address) => Some(Listener::bind(address, "--metrics-listen").await?),
            None => None,
        };
        let mut registry = Registry::default();
        http::register_process_metrics(&mut registry);
        let reloads = Reloads::register(&mut registry);
        let options = collector_options(&settings, command_pid);

        let open = || History::open(&settings.data_dir, settings.history_options(), &mut registry).map(Arc::new);
        let history = match settings.history.enabled.then(open).transpose() {
            Ok(history) => history,
            // A user who cannot write to /var/lib has most likely forgotten sudo, so the collector's error is shown
            // first.
            Err(error) if !rustix::process::geteuid().is_root() => {
                Collector::start(options, &mut registry, Box::new(drop))?.stop();
                return Err(error);
            }
            Err(error) => return Err(error),
        };
        let consumers = Consumers {
            last_round: watch::Sender::new(None),
            shortest_first_round: settings.interval / 4,
            has_published: Arc::default(),
            usage: Arc::new(Mutex::new(Usage::register(&settings.usage, &mut registry))),
            exporters: Exporters::start(&settings.export, &mut registry)?,
            history: history.clone(),
            watcher: history.clone().map(|history| Watcher::start(history, &mut registry)).transpose()?,
        };
        let feed = consumers.clone();
        let collector = Collector::start(options, &mut registry, Box::new(move |round| feed.publish(round)))?;

        let serving = format!("listening on {}", url(access.scheme(), &main.address));
        tracing::info!("{serving}");
        if let Some(status) = &status {
            tracing::info!("serving metrics and health at {}", url("http", &status.address));
        }
        if settings.listen.is_public() && settings.access.token_file.is_some() && access.scheme() == "http" {
            tracing::warn!("the token crosses the network in clear; set tls_cert_file and tls_key_file under [access]");
        }
        if workload::has_own_cgroup_namespace() {
            tracing::warn!(
                "profilerd has a cgroup namespace of its own, so some processes will lack their unit, container and pod; \
                 start its container with `--cgroupns host`"
            );
        }
        let sources = Sources {
            live: collector.live(),
            last_round: consumers.last_round.subscribe(),
            history,
            registry,
            memory_budget_bytes: settings.memory_budget,
        };
        let server = Server::start(main, status, access, sources);
        Ok(Self { settings, command_pid, collector, consumers, server, reloads, status: serving })
    }

    /// One line for `systemctl status`.
    pub fn status(&self) -> String {
        let failed = self.reloads.succeeded.get() == 0;
        let remarks = [(self.settings.paused, "; paused"), (failed, "; the last reload failed")];
        remarks.into_iter().filter(|(applies, _)| *applies).fold(self.status.clone(), |line, (_, remark)| line + remark)
    }

    pub fn healthy(&self) -> Result<(), String> {
        self.collector.live().healthy()
    }

    /// Applies all of `settings`, or on any error none.
    pub fn reload(&mut self, settings: anyhow::Result<Settings>) {
        let outcome = settings.and_then(|settings| self.apply(settings));
        self.reloads.count(outcome.is_ok());
        match outcome {
            Ok(()) => tracing::info!("reloaded the settings"),
            Err(error) => tracing::error!("the reload failed, so the old settings stay in force: {error:#}"),
        }
    }

    fn apply(&mut self, mut settings: Settings) -> anyhow::Result<()> {
        let fixed = settings.keep_restart_only_keys(&self.settings);
        let access = Access::load(&settings.access, &settings.listen)?;
        self.consumers.exporters.reconfigure(&settings.export)?;

        self.server.set_access(access);
        self.consumers.usage.lock().unwrap_or_else(PoisonError::into_inner).reconfigure(&settings.usage);
        if let Some(history) = &self.consumers.history {
            history.reconfigure(settings.history_options());
        }
        self.collector.reconfigure(collector_options(&settings, self.command_pid));
        if !fixed.is_empty() {
            tracing::warn!("a change of {} takes effect only after a restart", fixed.join(", "));
        }
        self.settings = settings;
        Ok(())
    }

    /// Finishes the round, and waits until it is stored and exported.
    pub fn stop(self) {
        headroom::begin_shutdown();
        self.collector.stop();
        self.consumers.exporters.shutdown(EXPORT_FLUSH);
        if let Some(history) = &self.consumers.history {
            history.stop();
        }
        tracing::info!("stopped");
    }
}

fn collector_options(settings: &Settings, command_pid: Option<u32>) -> collector::Options {
    let scope = command_pid.map_or_else(|| settings.scope(), |pid| Scope::Processes(vec![pid]));
    collector::Options { scope, ..settings.daemon_options() }
}

fn url(scheme: &str, address: &Address) -> String {
    match address {
        Address::Tcp(_) => format!("{scheme}://{address}"),
        Address::Unix(_) => address.to_string(),
    }
}

#[derive(Default)]
struct Reloads {
    by_result: Family<[(&'static str, &'static str); 1], Counter>,
    succeeded: Gauge,
}

impl Reloads {
    fn register(registry: &mut Registry) -> Self {
        let reloads = Self::default();
        reloads.succeeded.set(1);
        for result in ["success", "failure"] {
            drop(reloads.by_result.get_or_create(&[("result", result)]));
        }
        registry.register("profilerd_config_reloads", "Reloads of the settings", reloads.by_result.clone());
        let help = "0 while the settings in force are not those of the file";
        registry.register("profilerd_config_last_reload_successful", help, reloads.succeeded.clone());
        reloads
    }

    fn count(&self, succeeded: bool) {
        self.succeeded.set(succeeded.into());
        self.by_result.get_or_create(&[("result", if succeeded { "success" } else { "failure" })]).inc();
    }
}
