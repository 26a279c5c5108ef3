//! The decoders and the transcoder that a body passes through.

use bytes::{Bytes, BytesMut};
use flumen_codecs::charset::Transcoder;
use flumen_codecs::compression::{Coding, Decoder};

/// How many bytes tell a compressed file from another.
const MAGIC: usize = 4;

#[derive(Default)]
pub(super) struct Decoding {
    /// The outermost first.
    pub decoders: Vec<Decoder>,
    /// The coding that the file's name or type announces, and the first bytes, until they confirm it.
    pub download: Option<(Coding, BytesMut)>,
    pub transcoder: Option<Transcoder>,
}

type Decoded = Result<Option<Bytes>, flumen_codecs::Error>;

impl Decoding {
    /// Takes bytes from the wire. Without a decoder they come straight back.
    pub fn push(&mut self, chunk: Bytes) -> Decoded {
        match self.decoders.first_mut() {
            Some(outermost) => {
                outermost.push(chunk);
                Ok(None)
            }
            None => self.after_codings(chunk),
        }
    }

    /// The next decoded bytes, or `None` if that takes more from the wire.
    pub fn pull(&mut self, has_ended: bool) -> Decoded {
        loop {
            while let Some(chunk) = pull_through(&mut self.decoders)? {
                if let Some(decoded) = self.after_codings(chunk)? {
                    return Ok(Some(decoded));
                }
            }
            if !has_ended {
                return Ok(None);
            }
            self.decoders.iter_mut().try_for_each(Decoder::finish)?;
            let Some((_, start)) = self.download.take() else {
                return self.transcoder.take().map(|mut text| text.push(Bytes::new(), true)).transpose();
            };
            if let Some(decoded) = self.after_codings(start.freeze())? {
                return Ok(Some(decoded));
            }
        }
    }

    fn after_codings(&mut self, mut chunk: Bytes) -> Decoded {
        if let Some((coding, mut start)) = self.download.take() {
            start.extend_from_slice(&chunk);
            if start.len() < MAGIC {
                self.download = Some((coding, start));
                return Ok(None);
            }
            chunk = start.freeze();
            if coding.has_magic(&chunk) {
                let mut decoder = Decoder::new(coding);
                decoder.push(chunk);
                self.decoders.push(decoder);
                return Ok(None);
            }
        }
        match &mut self.transcoder {
            Some(transcoder) => transcoder.push(chunk, false).map(Some),
            None => Ok(Some(chunk)),
        }
    }
}

/// The next output of the innermost decoder, fed from those around it.
fn pull_through(decoders: &mut [Decoder]) -> Decoded {
    let Some((innermost, outer)) = decoders.split_last_mut() else { return Ok(None) };
    loop {
        if let Some(chunk) = innermost.pull()? {
            return Ok(Some(chunk));
        }
        let Some(input) = pull_through(outer)? else { return Ok(None) };
        innermost.push(input);
    }
}
