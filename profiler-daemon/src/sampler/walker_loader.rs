//! Loads the runtimes' walkers on demand. The verifier takes tens of milliseconds, so each load has a thread.

use std::{
    sync::{Arc, Mutex, PoisonError, atomic::Ordering},
    thread::JoinHandle,
    time::Instant,
};

use anyhow::Result;
use profiler_common::{
    config::control,
    walker::{Walker, WalkerSet},
};

use super::{mapped::Mapped, programs::Programs};

pub struct WalkerLoader {
    programs: Arc<Mutex<Programs>>,
    control: Arc<Mapped>,
    requested: WalkerSet,
    threads: Vec<JoinHandle<()>>,
}

impl WalkerLoader {
    pub fn new(programs: Arc<Mutex<Programs>>, control: Arc<Mapped>) -> Self {
        Self { programs, control, requested: WalkerSet::default(), threads: Vec::new() }
    }

    /// Starts to load `walker`, unless that has been tried.
    pub fn request(&mut self, walker: Walker) {
        if self.requested.contains(walker.id) {
            return;
        }
        self.requested.insert(walker.id);
        let (programs, control) = (self.programs.clone(), self.control.clone());
        let warn = move |error: anyhow::Error| {
            tracing::warn!("{} frames are not walked in the kernel: {error:#}", walker.name)
        };
        let work = move || load(&programs, &control, walker).unwrap_or_else(warn);
        match std::thread::Builder::new().name("walker-loader".into()).spawn(work) {
            Ok(thread) => self.threads.push(thread),
            Err(error) => warn(error.into()),
        }
    }

    /// Waits for the loads that have been requested.
    pub fn wait(&mut self) {
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }

    /// Loads `walker` on the caller's thread.
    pub fn load_now(&mut self, walker: Walker) -> Result<()> {
        self.requested.insert(walker.id);
        load(&self.programs, &self.control, walker)
    }
}

fn load(programs: &Mutex<Programs>, control: &Mapped, walker: Walker) -> Result<()> {
    let started = Instant::now();
    programs.lock().unwrap_or_else(PoisonError::into_inner).add_walker(walker)?;
    if let Some(chain_walkers) = control.words().get(control::CHAIN_WALKERS as usize).filter(|_| walker.has_chain) {
        chain_walkers.fetch_or(1 << walker.id, Ordering::Release);
    }
    tracing::debug!("loaded the {} walker in {:?}", walker.name, started.elapsed());
    Ok(())
}

impl Drop for WalkerLoader {
    /// A thread that outlived the sampler would keep the programs in the kernel.
    fn drop(&mut self) {
        self.wait();
    }
}
