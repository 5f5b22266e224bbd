//! What the screen shows, and how profiles and keys change that.

use std::collections::VecDeque;

use ratatui::crossterm::event::KeyCode;

use super::rows::{Level, Row, rows};
use crate::profile::{Frames, Merger, Profile, Sort};

/// The latest profiles are summed until they cover this long, so that rows do not jump with sampling noise.
const WINDOW_NANOS: i64 = 5_500_000_000;
const PAGE_ROWS: usize = 15;

pub struct Screen {
    recent: VecDeque<Profile>,
    /// Their sum. `None` before the first.
    pub profile: Option<Profile>,
    /// Why no new profile has come.
    pub problem: Option<String>,
    pub level: Level,
    /// The levels that led here, each with the name of the row that was opened.
    path: Vec<(Level, String)>,
    pub rows: Vec<Row>,
    pub selected: usize,
    /// Once the user has chosen a row, the selection stays with it while the order changes.
    chosen: Option<String>,
    pub frames: Frames,
    pub sort: Sort,
    pub is_paused: bool,
}

impl Screen {
    pub fn new(frames: Frames) -> Self {
        let (recent, profile, problem, path, rows, selected, chosen, is_paused) = Default::default();
        Self {
            recent,
            profile,
            problem,
            level: Level::Services,
            path,
            rows,
            selected,
            chosen,
            frames,
            sort: Sort::Own,
            is_paused,
        }
    }

    pub fn add(&mut self, profile: Profile) {
        self.problem = None;
        // A daemon may have been restarted with another event.
        self.recent.retain(|earlier| earlier.value_types == profile.value_types);
        self.recent.push_back(profile);
        while self.recent.iter().skip(1).map(|it| it.duration_nanos).sum::<i64>() >= WINDOW_NANOS {
            self.recent.pop_front();
        }
        if !self.is_paused {
            let mut sum = Merger::default();
            self.problem =
                self.recent.iter().try_for_each(|profile| sum.add(profile)).err().map(|error| error.to_string());
            self.profile = Some(sum.finish());
            self.list();
        }
    }

    fn list(&mut self) {
        self.rows =
            self.profile.iter().flat_map(|profile| rows(profile, &self.level, self.frames, self.sort)).collect();
        let chosen = self.rows.iter().position(|row| Some(&row.name) == self.chosen.as_ref());
        self.selected = chosen.unwrap_or(self.selected).min(self.rows.len().saturating_sub(1));
    }

    pub fn press(&mut self, key: KeyCode) {
        match key {
            KeyCode::Up | KeyCode::Char('k') => self.select(self.selected.saturating_sub(1)),
            KeyCode::Down | KeyCode::Char('j') => self.select(self.selected + 1),
            KeyCode::PageUp => self.select(self.selected.saturating_sub(PAGE_ROWS)),
            KeyCode::PageDown => self.select(self.selected + PAGE_ROWS),
            KeyCode::Home | KeyCode::Char('g') => self.select(0),
            KeyCode::End | KeyCode::Char('G') => self.select(usize::MAX),
            KeyCode::Enter | KeyCode::Right | KeyCode::Char('l') => self.open(),
            KeyCode::Esc | KeyCode::Left | KeyCode::Backspace | KeyCode::Char('h') => self.go_back(),
            KeyCode::Char(' ' | 'p') => self.is_paused = !self.is_paused,
            KeyCode::Char('s') => {
                self.sort = if self.sort == Sort::Own { Sort::Total } else { Sort::Own };
                self.list();
            }
            KeyCode::Char('u') => {
                self.frames = if self.frames == Frames::All { Frames::User } else { Frames::All };
                self.list();
            }
            _ => {}
        }
    }

    fn select(&mut self, index: usize) {
        self.selected = index.min(self.rows.len().saturating_sub(1));
        self.chosen = self.rows.get(self.selected).map(|row| row.name.clone());
    }

    fn open(&mut self) {
        let Some(name) = self.rows.get(self.selected).map(|row| row.name.clone()) else { return };
        let next = match self.level.clone() {
            Level::Services => Level::Functions { service: name.clone() },
            Level::Functions { service } | Level::Callers { service, .. } => {
                Level::Callers { service, function: name.clone() }
            }
        };
        self.path.push((std::mem::replace(&mut self.level, next), name));
        (self.selected, self.chosen) = (0, None);
        self.list();
    }

    fn go_back(&mut self) {
        if let Some((level, opened)) = self.path.pop() {
            (self.level, self.chosen) = (level, Some(opened));
            self.list();
        }
    }
}
