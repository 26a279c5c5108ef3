//! Standard output, devices and named pipes: what is written cannot be taken back.

use std::fs::{self, File, OpenOptions};
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use flumen_codecs::Block;

use super::csv::Blank;
use super::encoder::Encoder;
use super::stream::Stream;
use crate::store::sink::{Effort, Opening, Prepared, Sink};
use crate::store::{Error, Format, Result, Target};
use crate::terminal;

/// How much CSV is held back to learn its columns, when the job does not fix them.
const HOLD: usize = 8 << 20;

pub(super) struct Direct {
    encoder: Encoder,
    out: Stream<Device>,
    effort: Effort,
    /// The records that wait for the header. `None` once it is written.
    held: Option<Vec<u8>>,
    hold: usize,
}

impl Direct {
    pub(super) fn open(opening: Opening) -> Result<Self> {
        let settings = opening.settings;
        let device = Device::open(&settings.target)?;
        let effort = match device.effort()? {
            Effort::Trivial if settings.format != Format::Ndjson || settings.compression.is_some() => {
                Effort::Works
            }
            effort => effort,
        };
        let encoder = Encoder::new(settings, None)?;
        let held = encoder.csv.is_some().then(Vec::new);
        let hold = if settings.follow || !settings.columns.is_empty() { 0 } else { HOLD };
        Ok(Self { encoder, out: Stream::new(device, settings.compression), effort, held, hold })
    }

    fn release(&mut self) -> Result<()> {
        if let (Some(held), Some(csv)) = (self.held.take(), &self.encoder.csv) {
            let mut text = csv.header();
            csv.pad(&mut held.as_slice(), Blank::Null, u64::MAX, &mut text)?;
            self.out.write_all(&text)?;
        }
        Ok(self.out.flush()?)
    }

    /// Writes out every row so far.
    fn settle(&mut self) -> Result<()> {
        if self.encoder.rows > 0 {
            self.release()?;
        }
        Ok(self.out.end_member()?)
    }
}

impl Sink for Direct {
    fn write(&mut self, block: &Block) -> Result<()> {
        let width = self.encoder.width();
        self.encoder.encode(block)?;
        let text = self.encoder.text(block);
        if let Some(held) = &mut self.held {
            held.extend_from_slice(text);
            if held.len() <= self.hold {
                return Ok(());
            }
        } else if let Some(name) = self.encoder.csv.as_ref().and_then(|csv| csv.columns.names().get(width)) {
            return Err(Error::new(format_args!(
                "column `{name}` first appears after the header was written; \
                 list the columns in `fields`, or give the output a file as its `path`"
            )));
        } else {
            self.out.write_all(text)?;
        }
        self.release()
    }

    fn prepare(&mut self) -> Result<Prepared> {
        self.settle().map(|()| Prepared::default())
    }

    fn seal(&mut self) -> Result<()> {
        self.release()?;
        self.encoder.write_end(&mut self.out)?;
        Ok(self.out.target.connect().map(drop)?)
    }

    fn publish(&mut self) -> Result<()> {
        Ok(())
    }

    fn close(&mut self, _complete: bool) -> Result<()> {
        self.settle()
    }

    fn effort(&self) -> Effort {
        self.effort
    }

    fn formulas_guarded(&self) -> u64 {
        self.encoder.formulas_guarded()
    }
}

/// Something to write to that is no regular file of ours.
pub(in crate::store) enum Device {
    Open(File),
    /// Standard output, when a person reads it.
    Terminal(File),
    /// A named pipe. Opening it waits for a reader, so that is left to the output's thread.
    Pipe(PathBuf),
}

impl Device {
    pub(in crate::store) fn open(target: &Target) -> Result<Self> {
        Ok(match target {
            Target::File(path) if fs::metadata(path)?.file_type().is_fifo() => Self::Pipe(path.clone()),
            Target::File(path) => Self::Open(OpenOptions::new().append(true).open(path)?),
            _ => {
                let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
                if file.is_terminal() { Self::Terminal(file) } else { Self::Open(file) }
            }
        })
    }

    fn effort(&self) -> Result<Effort> {
        let Self::Open(file) = self else { return Ok(Effort::Waits) };
        let about = file.metadata()?;
        let is_null = |null: fs::Metadata| about.file_type().is_char_device() && about.rdev() == null.rdev();
        Ok(match about.is_file() {
            true => Effort::Works,
            false if fs::metadata("/dev/null").is_ok_and(is_null) => Effort::Trivial,
            false => Effort::Waits,
        })
    }

    fn connect(&mut self) -> io::Result<&File> {
        match self {
            Self::Open(file) | Self::Terminal(file) => Ok(file),
            Self::Pipe(path) => {
                *self = Self::Open(OpenOptions::new().write(true).open(path)?);
                self.connect()
            }
        }
    }
}

impl Write for Device {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Self::Terminal(file) = self else { return write_some(self.connect()?, bytes) };
        let text = String::from_utf8_lossy(bytes);
        let text = terminal::inert(&text);
        terminal::without_progress(|| {
            let mut rest = text.as_bytes();
            while !rest.is_empty() {
                rest = &rest[write_some(file, rest)?..];
            }
            Ok(bytes.len())
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_some(mut file: &File, bytes: &[u8]) -> io::Result<usize> {
    loop {
        match file.write(bytes) {
            // The parent process may have made the descriptor non-blocking.
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                thread::sleep(Duration::from_millis(1))
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            written => return written,
        }
    }
}
