//! The data directory and the database's files, which other programs may delete, replace or empty at any time.
//!
//! SQLite notices none of that: it goes on committing to the files that it has open.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

use rustix::fs::{Mode, OFlags};

use super::{Error, database};

/// Keeps a second daemon out. The directory itself is locked, since a lock file could not be made on a full disk.
pub struct DirectoryLock {
    path: PathBuf,
    locked: Option<File>,
}

impl DirectoryLock {
    pub fn new(path: &Path) -> Self {
        Self { path: path.into(), locked: None }
    }

    /// Creates and locks the directory, unless the one at its path is locked already.
    pub fn acquire(&mut self) -> Result<(), Error> {
        if self.locked.as_ref().is_some_and(|directory| is_at(directory, &self.path)) {
            return Ok(());
        }
        self.locked = None;
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
        let directory = File::open(&self.path)?;
        directory.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::InUse,
            TryLockError::Error(error) => error.into(),
        })?;
        self.locked = Some(directory);
        Ok(())
    }
}

impl Drop for DirectoryLock {
    /// Closing is not enough: a child process shares the descriptor, and so the lock, until its `exec`.
    fn drop(&mut self) {
        if let Some(directory) = &self.locked {
            let _ = directory.unlock();
        }
    }
}

/// The files that the writer's connection has open.
pub struct OpenFiles {
    database: Handle,
    log: Handle,
    /// SQLite maps it, so once it has been emptied any use of a connection raises SIGBUS.
    log_index: Handle,
}

/// The sizes and modification times of the [`OpenFiles`], by which a write is detected.
#[derive(PartialEq)]
pub struct Stamp {
    bytes: [u64; 3],
    /// The log's index is left out, because readers write to it too.
    modified: [Option<SystemTime>; 2],
}

impl OpenFiles {
    pub fn of(path: &Path) -> io::Result<Self> {
        // SQLite keeps the log beside the target of a link.
        let target = path.canonicalize()?;
        let beside = |suffix| Handle::open(database::with_suffix(&target, suffix));
        Ok(Self { database: Handle::open(path.into())?, log: beside("-wal")?, log_index: beside("-shm")? })
    }

    pub fn stamp(&self) -> Stamp {
        Stamp {
            bytes: self.all().map(Handle::bytes),
            modified: [&self.database, &self.log].map(|handle| handle.file.metadata().ok()?.modified().ok()),
        }
    }

    /// Whether a new connection would read the writer's database.
    pub fn can_be_read(&self) -> bool {
        self.database.is_in_place() && !self.were_emptied()
    }

    pub fn were_emptied(&self) -> bool {
        self.database.bytes() == 0 || self.log_index.bytes() == 0
    }

    /// Whether any has been deleted, renamed or replaced.
    pub fn have_moved(&self) -> bool {
        !self.all().into_iter().all(Handle::is_in_place)
    }

    /// Deletes the log of a database that has gone, or SQLite would replay it into the next one at that path.
    pub fn remove_orphaned_log(&self) -> io::Result<()> {
        let is_orphaned = |handle: &&Handle| handle.is_in_place() && !self.database.is_in_place();
        [&self.log, &self.log_index].into_iter().filter(is_orphaned).try_for_each(|it| fs::remove_file(&it.path))
    }

    fn all(&self) -> [&Handle; 3] {
        [&self.database, &self.log, &self.log_index]
    }
}

struct Handle {
    path: PathBuf,
    file: File,
}

impl Handle {
    fn open(path: PathBuf) -> io::Result<Self> {
        // Closing any other kind of descriptor would release this process's POSIX locks on the file, which are
        // SQLite's.
        Ok(Self { file: rustix::fs::open(&path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?.into(), path })
    }

    fn is_in_place(&self) -> bool {
        is_at(&self.file, &self.path)
    }

    fn bytes(&self) -> u64 {
        self.file.metadata().map_or(0, |file| file.len())
    }
}

fn is_at(file: &File, path: &Path) -> bool {
    match (file.metadata(), path.metadata()) {
        (Ok(open), Ok(found)) => (open.dev(), open.ino()) == (found.dev(), found.ino()),
        _ => false,
    }
}
