//! The bytes of a file or a pipe, decompressed and in UTF-8.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use bytes::{Bytes, BytesMut};
use flumen_codecs::charset::Transcoder;
use flumen_codecs::compression::{Coding, Decoder};

use super::{Error, FileSettings, Result, STEP};

/// How many buffers are kept to be filled again.
const POOL: usize = 64;

/// The size of a regular file. `None` for a pipe or a device, which is not opened, since that may wait.
pub(super) fn size_of_file(path: &Path) -> io::Result<Option<u64>> {
    let metadata = fs::metadata(path)?;
    if metadata.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    metadata.is_file().then(|| File::open(path).map(|_| metadata.len())).transpose()
}

pub(super) struct Chunks {
    raw: Raw,
    /// Decided by the first chunk.
    decoder: Option<Decoder>,
    transcoder: Option<Transcoder>,
    ended: bool,
}

struct Raw {
    path: Option<PathBuf>,
    /// Of a regular file.
    size: Option<u64>,
    /// Opened by the first read.
    stream: Option<Box<dyn Read + Send>>,
    /// Buffers that were handed out. One whose rows are all gone is filled again, with no need to zero it.
    pool: Vec<Bytes>,
    read: u64,
}

impl Chunks {
    pub(super) fn open(settings: &FileSettings) -> Result<Self> {
        let transcoder = settings.encoding.as_ref().map(|label| {
            Transcoder::new(label)
                .ok_or_else(|| Error::new(format_args!("`encoding` names no known encoding: {label}")))
        });
        let size = settings.path.as_deref().map(size_of_file).transpose()?.flatten();
        Ok(Self {
            raw: Raw { path: settings.path.clone(), size, stream: None, pool: Vec::new(), read: 0 },
            decoder: None,
            transcoder: transcoder.transpose()?.filter(|transcoder| !transcoder.is_utf8()),
            ended: false,
        })
    }

    pub(super) fn is_file(&self) -> bool {
        self.raw.size.is_some()
    }

    pub(super) fn progress(&self) -> Option<f64> {
        self.raw.size.map(|size| self.raw.read as f64 / size.max(self.raw.read).max(1) as f64)
    }

    /// The next chunk, which may be empty, or `None` at the end.
    pub(super) fn next(&mut self) -> Result<Option<Bytes>> {
        if self.ended {
            return Ok(None);
        }
        let chunk = self.decompressed()?;
        self.ended = chunk.is_none();
        let Some(transcoder) = &mut self.transcoder else { return Ok(chunk) };
        let text = transcoder.push(chunk.unwrap_or_default(), self.ended);
        text.map(Some).map_err(|error| Error::new(format_args!("{error}; check `encoding`")))
    }

    fn decompressed(&mut self) -> Result<Option<Bytes>> {
        let damaged = |error: flumen_codecs::Error| Error::new(error.message);
        if let Some(decoder) = &mut self.decoder
            && let Some(piece) = decoder.pull().map_err(damaged)?
        {
            return Ok(Some(piece));
        }
        let is_first = self.raw.read == 0;
        let chunk = self.raw.next()?;
        if is_first {
            let coding = [Coding::Gzip, Coding::Zstd].into_iter().find(|coding| coding.has_magic(&chunk));
            self.decoder = coding.map(Decoder::new);
        }
        match &mut self.decoder {
            None => Ok(Some(chunk).filter(|chunk| !chunk.is_empty())),
            Some(decoder) if chunk.is_empty() => decoder.finish().map(|()| None).map_err(damaged),
            Some(decoder) => {
                decoder.push(chunk);
                Ok(Some(Bytes::new()))
            }
        }
    }
}

impl Raw {
    /// What one read gives: nothing at the end. The first chunk is long enough to show a signature.
    fn next(&mut self) -> Result<Bytes> {
        let stream = match (&mut self.stream, &self.path) {
            (Some(stream), _) => stream,
            (none, Some(path)) => none.insert(Box::new(File::open(path)?)),
            (none, None) => none.insert(Box::new(io::stdin())),
        };
        let free = self.pool.iter().rposition(Bytes::is_unique);
        let mut buffer = free.map_or_else(|| BytesMut::zeroed(STEP), |index| self.pool.remove(index).into());
        let mut len = 0;
        while len == 0 || self.read == 0 && len < 4 && !buffer[..len].ends_with(b"\n") {
            match stream.read(&mut buffer[len..]) {
                Ok(0) => break,
                Ok(more) => len += more,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        self.read += len as u64;
        if len == 0 && self.size.is_some_and(|size| self.read < size) {
            return Err(Error::new("the file got shorter while it was being read"));
        }
        let buffer = buffer.freeze();
        // A short read must not pin a whole buffer for as long as its rows live.
        let chunk = if len < STEP / 2 { Bytes::copy_from_slice(&buffer[..len]) } else { buffer.slice(..len) };
        if self.pool.len() == POOL {
            self.pool.remove(0);
        }
        self.pool.push(buffer);
        Ok(chunk)
    }
}
