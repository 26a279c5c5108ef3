//! A text file that changes only when the run completes.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use flumen_codecs::Block;
use serde::{Deserialize, Serialize};

use super::encoder::{Encoder, EncoderMark};
use super::publish::{Partial, Plan};
use super::stream::{self, Stream};
use crate::store::disk::{self, Extent};
use crate::store::sink::{self, Effort, Opening, Prepared, Sink};
use crate::store::{Error, Format, OutputSettings, Result, WriteMode};

/// The kernel takes one large write for much less than many small ones.
const BUFFER: usize = 512 << 10;

pub(super) struct Staged {
    partial: Partial,
    encoder: Encoder,
    out: Stream<BufWriter<File>>,
    append: bool,
    rejects: bool,
    header: Option<Header>,
    plan: Option<Plan>,
    /// How long the file that is appended to was when the plan was made.
    base: Option<u64>,
    /// The length that an earlier mark has had synced.
    synced: u64,
}

/// The header of the partial file. Later records may be wider.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Header {
    width: usize,
    len: u64,
}

#[derive(Serialize, Deserialize)]
struct Mark {
    extent: Extent,
    encoder: EncoderMark,
    header: Option<Header>,
    plan: Option<Plan>,
    base: Option<u64>,
}

impl Staged {
    pub(super) fn open(path: PathBuf, opening: Opening) -> Result<Self> {
        let settings = opening.settings;
        let append = settings.write == WriteMode::Append;
        let partial = Partial::open(path, settings)?;
        let resumed: Option<Mark> = opening.resumed()?;
        match &resumed {
            Some(Mark { plan: Some(plan), .. }) => partial.check(plan)?,
            Some(mark) => partial.rewind(mark.extent)?,
            None => {
                if let Some(Ok(Mark { plan: Some(plan), encoder, .. })) = opening.mark.map(sink::read_mark)
                    && append
                {
                    take_back(&partial, &plan, &encoder, settings)?;
                }
                partial.file.set_len(0)?;
            }
        }
        let existing = if append { disk::existing(&partial.target)? } else { None };
        let mut encoder = Encoder::new(settings, existing.as_ref())?;
        let (header, plan, base) = resumed.map_or((None, None, None), |mark| {
            encoder.restore(&mark.encoder);
            (mark.header, mark.plan, mark.base)
        });
        // NDJSON comes in large blocks, which a buffer would only copy.
        let buffer = if settings.format == Format::Ndjson { 0 } else { BUFFER };
        let file = BufWriter::with_capacity(buffer, partial.file.try_clone()?);
        let out = Stream::new(file, settings.compression).spreading();
        Ok(Self { partial, encoder, out, append, rejects: settings.rejects, header, plan, base, synced: 0 })
    }

    fn header(&mut self) -> Result<Header> {
        if let Some(header) = self.header {
            return Ok(header);
        }
        self.encoder.write_header(&mut self.out)?;
        Ok(*self
            .header
            .insert(Header { width: self.encoder.width(), len: self.partial.file.metadata()?.len() }))
    }

    fn make_plan(&mut self) -> Result<Plan> {
        let existing = if self.append { disk::existing(&self.partial.target)? } else { None };
        if self.encoder.rows == 0 && (self.rejects || existing.is_some()) {
            return Ok(if self.append { Plan::Keep } else { Plan::Remove });
        }
        let header = self.header()?;
        self.encoder.write_end(&mut self.out)?;
        let content = Extent::of(&self.partial.file)?;
        let existing = existing.filter(|file| file.metadata().is_ok_and(|about| about.len() > 0));
        let mut narrowest = header.width;
        if let (Some(file), Some(csv)) = (&existing, &self.encoder.csv) {
            let names = self.encoder.header_of(file)?;
            if !csv.columns.names().starts_with(&names) {
                return Err(Error::stale("its header changed during the run; start over with `--restart`"));
            }
            narrowest = narrowest.min(names.len());
        }
        if narrowest < self.encoder.width() {
            let old = existing.iter().map(|file| (file, None));
            let sources: Vec<_> = old.chain([(&self.partial.file, Some(header.len))]).collect();
            let wide = self.partial.rewrite()?;
            self.encoder.widen(&sources, u64::MAX, &wide)?;
            wide.sync_data()?;
            return Ok(Plan::Rename { rewritten: true, content: Extent::of(&wide)? });
        }
        let Some(file) = existing else { return Ok(Plan::Rename { rewritten: false, content }) };
        let glue = stream::missing_newline(&file, self.encoder.compression)?;
        Ok(Plan::Append { base: Extent::of(&file)?, glue, content, skip: header.len })
    }
}

/// Takes the rows of an abandoned run out of the file that it appended to, created or widened.
fn take_back(partial: &Partial, plan: &Plan, mark: &EncoderMark, settings: &OutputSettings) -> Result<()> {
    let Some(published) = partial.renamed(plan)? else { return partial.undo(plan) };
    if matches!(plan, Plan::Rename { rewritten: false, .. }) {
        return disk::remove(&partial.target);
    }
    let mut encoder = Encoder::new(settings, None)?;
    encoder.restore(mark);
    let earlier = encoder.records_of(&published)?.saturating_sub(encoder.rows);
    let kept = partial.rewrite()?;
    encoder.widen(&[(&published, None)], earlier, &kept)?;
    kept.sync_data()?;
    partial.publish(&Plan::Rename { rewritten: true, content: Extent::of(&kept)? })
}

impl Sink for Staged {
    fn write(&mut self, block: &Block) -> Result<()> {
        self.encoder.encode(block)?;
        self.header()?;
        Ok(self.out.write_all(self.encoder.text(block))?)
    }

    fn prepare(&mut self) -> Result<Prepared> {
        self.out.end_member()?;
        let extent = Extent::of(&self.partial.file)?;
        let files = if extent.len == self.synced { Vec::new() } else { self.partial.handles()? };
        self.synced = extent.len;
        let (encoder, plan) = (self.encoder.mark(), self.plan.clone());
        Prepared::new(&Mark { extent, encoder, header: self.header, plan, base: self.base }, files)
    }

    fn seal(&mut self) -> Result<()> {
        if self.plan.is_none() {
            self.base = self.append.then(|| self.partial.target_len()).transpose()?;
            self.plan = Some(self.make_plan()?);
        }
        Ok(())
    }

    fn publish(&mut self) -> Result<()> {
        let Some(plan) = &self.plan else { return Ok(()) };
        self.base.map_or(Ok(()), |len| self.partial.check_base(plan, len))?;
        self.partial.publish(plan)
    }

    fn close(&mut self, complete: bool) -> Result<()> {
        self.out.end_member()?;
        self.partial.close(complete)
    }

    fn effort(&self) -> Effort {
        Effort::Works
    }

    fn formulas_guarded(&self) -> u64 {
        self.encoder.formulas_guarded()
    }
}
