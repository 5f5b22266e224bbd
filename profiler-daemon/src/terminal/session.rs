//! Takes over the terminal, and gives it back however the session ends. Profiles, keys and signals each have a thread,
//! so that none waits for another.

use std::{
    sync::mpsc::{self, Receiver, Sender},
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, KeyCode, KeyEvent, KeyEventKind, KeyModifiers},
    widgets::TableState,
};
use tokio::signal::unix::{SignalKind, signal};

use super::{draw::draw, screen::Screen};
use crate::profile::{Frames, Profile};

const RETRY_PAUSE: Duration = Duration::from_secs(2);

/// Waits for the next profile.
pub type Feed = Box<dyn FnMut() -> Result<Profile> + Send>;

enum Event {
    Profile(Box<Result<Profile>>),
    Key(KeyCode),
    Resize,
    Quit,
}

/// `source` tells the user where the profiles come from.
pub fn run(source: &str, frames: Frames, first: Option<Profile>, feed: Feed) -> Result<()> {
    let (sender, events) = mpsc::channel();
    let mut screen = Screen::new(frames);
    first.into_iter().for_each(|profile| screen.add(profile));
    send_signals(sender.clone())?;
    send_profiles(feed, sender.clone())?;
    let mut terminal = ratatui::try_init().context("cannot use the terminal")?;
    let outcome = send_keys(sender).and_then(|()| show(&mut terminal, screen, source, &events));
    ratatui::restore();
    outcome
}

fn show(terminal: &mut DefaultTerminal, mut screen: Screen, source: &str, events: &Receiver<Event>) -> Result<()> {
    let mut table = TableState::default();
    loop {
        terminal.draw(|frame| draw(&screen, source, &mut table, frame))?;
        match events.recv().unwrap_or(Event::Quit) {
            Event::Profile(outcome) => match *outcome {
                Ok(profile) => screen.add(profile),
                Err(error) => screen.problem = Some(format!("{error:#}")),
            },
            Event::Key(key) => screen.press(key),
            Event::Resize => {}
            Event::Quit => return Ok(()),
        }
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<()> {
    thread::Builder::new().name(name.into()).spawn(work).map(drop).context("cannot start a thread")
}

fn send_profiles(mut feed: Feed, events: Sender<Event>) -> Result<()> {
    spawn("profiles", move || {
        loop {
            let outcome = feed();
            let pause = if outcome.is_ok() { Duration::ZERO } else { RETRY_PAUSE };
            if events.send(Event::Profile(outcome.into())).is_err() {
                return;
            }
            thread::sleep(pause);
        }
    })
}

fn send_keys(events: Sender<Event>) -> Result<()> {
    let next = || match event::read() {
        Ok(event::Event::Key(KeyEvent { code, modifiers, kind: KeyEventKind::Press, .. })) => {
            let quit_key = if modifiers.contains(KeyModifiers::CONTROL) { 'c' } else { 'q' };
            if code == KeyCode::Char(quit_key) { Event::Quit } else { Event::Key(code) }
        }
        Ok(_) => Event::Resize,
        Err(_) => Event::Quit,
    };
    spawn("keys", move || while events.send(next()).is_ok() {})
}

fn send_signals(events: Sender<Event>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let listen = |kind| runtime.block_on(async { signal(kind) }).context("cannot listen for signals");
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    spawn("signals", move || {
        runtime.block_on(async {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
        });
        let _ = events.send(Event::Quit);
    })
}
