//! Reading several references from each record of a block, in one pass.

use std::borrow::Cow;
use std::cell::OnceCell;

use flumen_codecs::Block;
use flumen_codecs::json::{Key, Picker, span};
use flumen_codecs::xml::{self, Document};

use super::reference::{HELD, with_document};
use super::scope::close;
use super::{Error, Event, Globals, Reference, References, Root, Scope, Subject};

/// For one record, the picker repays its start-up from this many paths on.
const PICK_ONE_FROM: usize = 2;

type Value<'a> = Result<Option<Cow<'a, [u8]>>, Error>;

/// The references of a condition or of fields, which name them by index.
#[derive(Clone, Debug)]
pub(super) struct Operands {
    references: Vec<Reference>,
    access: Vec<Access>,
    picker: Picker,
    picked: usize,
    reads_xml: bool,
    /// Reads all the XPaths, if none of them needs a tree.
    xml_picker: Option<xml::Picker>,
}

/// What reading one XML record leaves for the next to use again.
#[derive(Default)]
struct XmlBuffers {
    markup: Vec<u8>,
    picked: xml::Picked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Access {
    /// The picker finds it, at this index.
    Picked(usize),
    /// It is a path with many matches, all under what the picker finds at this index.
    Under(usize),
    /// It is an XPath, with so many before it.
    Xml(usize),
    /// It is evaluated for each record.
    Each,
    /// It is the same for all records of a block.
    Shared,
}

/// The operands' values for one record.
pub(super) struct Values<'a> {
    operands: &'a Operands,
    scope: &'a Scope<'a>,
    /// What is found already. Either is empty if nothing is.
    picked: &'a [Option<&'a [u8]>],
    shared: &'a [Value<'a>],
    xml: Option<&'a xml::Picked>,
    document: Option<&'a Document<'a>>,
    /// The first error that a condition had to read as null.
    pub failure: OnceCell<Box<Error>>,
}

impl Operands {
    pub fn new(references: Vec<Reference>) -> Self {
        let mut paths: Vec<Vec<Key>> = Vec::new();
        let reads = |reference: &Reference, roots: &[Root]| {
            reference.references().any(|inner| roots.contains(&inner.root()))
        };
        let mut place = |keys: &[Key]| {
            paths.iter().position(|path| path == keys).unwrap_or_else(|| {
                paths.push(keys.to_vec());
                paths.len() - 1
            })
        };
        let mut xpaths = Vec::new();
        let access = references.iter().map(|reference| match reference.keys_in_record() {
            Some(keys) => Access::Picked(place(keys)),
            None if let Some(path) = reference.path()
                && !path.is_singular()
                && !path.leading_keys().is_empty() =>
            {
                Access::Under(place(path.leading_keys()))
            }
            None if let Some(path) = reference.xpath() => {
                xpaths.push(path);
                Access::Xml(xpaths.len() - 1)
            }
            None if reads(reference, &[Root::Subject, Root::Xml, Root::Column, Root::Event]) => Access::Each,
            None => Access::Shared,
        });
        let access = access.collect();
        let (reads_xml, xml_picker) = (!xpaths.is_empty(), xml::Picker::new(xpaths, &HELD));
        Self { references, access, picker: Picker::new(&paths), picked: paths.len(), reads_xml, xml_picker }
    }

    pub fn get(&self, index: usize) -> &Reference {
        &self.references[index]
    }

    /// Fails if an operand that is known in advance cannot be evaluated.
    pub fn check_constants(&self, scope: &Scope) -> Result<(), Error> {
        let mut constants = self.references.iter().filter(|reference| reference.is_constant());
        constants.try_for_each(|reference| reference.evaluate(scope, None).map(drop))
    }

    pub fn references(&self) -> References<'_> {
        Box::new(self.references.iter().flat_map(Reference::references))
    }

    pub fn required(&self) -> impl Iterator<Item = &Reference> {
        self.references.iter().flat_map(Reference::required)
    }

    pub fn fold(&self, globals: &Globals) -> Self {
        Self::new(self.references.iter().map(|reference| reference.fold(globals)).collect())
    }

    /// Calls `then` with the values in `scope`.
    pub fn one<T>(&self, scope: &Scope, then: impl FnOnce(&Values) -> T) -> T {
        let mut picked = Vec::new();
        if self.picked >= PICK_ONE_FROM
            && let (Some(Subject::Json(record)), Some(columns)) = (scope.subject, scope.columns)
            && std::ptr::eq(record, columns)
        {
            picked.resize(self.picked, None);
            self.picker.one(record, &mut picked);
        }
        self.with_values(scope, &picked, &[], &mut None, then)
    }

    /// Calls `each` with every record and its values. `events` are those of the last records.
    pub fn each(
        &self,
        block: &Block,
        scope: &Scope,
        events: &[flumen_codecs::Event],
        mut each: impl FnMut(&[u8], &Values),
    ) {
        let shared = self.references.iter().zip(&self.access).map(|(reference, access)| match access {
            Access::Shared => reference.evaluate(scope, None),
            _ => Ok(None),
        });
        let shared: Vec<_> = shared.collect();
        let (mut left, mut buffers) = (block.rows(), None);
        let mut visit = |record: &[u8], picked: &[Option<&[u8]>]| {
            let mut scope = scope.with_record(record);
            if let Some(event) = events.len().checked_sub(left).and_then(|at| events.get(at)) {
                scope.event = Some(Event { name: &event.name, id: &event.id, data: record });
            }
            left -= 1;
            self.with_values(&scope, picked, &shared, &mut buffers, |values| each(record, values));
        };
        if self.picked == 0 {
            block.iter().for_each(|record| visit(record, &[]));
        } else {
            self.picker.each(block, visit);
        }
    }

    #[inline]
    fn with_values<T>(
        &self,
        scope: &Scope,
        picked: &[Option<&[u8]>],
        shared: &[Value],
        buffers: &mut Option<Box<XmlBuffers>>,
        then: impl FnOnce(&Values) -> T,
    ) -> T {
        let values = Values {
            operands: self,
            scope,
            picked,
            shared,
            xml: None,
            document: None,
            failure: OnceCell::new(),
        };
        if !self.reads_xml {
            return then(&values);
        }
        match self.pick_xml(scope, buffers.get_or_insert_default()) {
            None => with_document(scope, |document| then(&Values { document, ..values })),
            xml => then(&Values { xml, ..values }),
        }
    }

    /// The values of the XPaths, if they can be had without a tree.
    fn pick_xml<'b>(&self, scope: &Scope, buffers: &'b mut XmlBuffers) -> Option<&'b xml::Picked> {
        let picker = self.xml_picker.as_ref()?;
        let markup = match scope.subject? {
            Subject::Xml(text) => text,
            Subject::Json(string @ [b'"', ..]) => {
                buffers.markup.clear();
                span::write_text(&mut buffers.markup, string);
                &buffers.markup
            }
            Subject::Json(_) => return None,
        };
        picker.pick(markup, &mut buffers.picked).then_some(&buffers.picked)
    }
}

impl<'a> Values<'a> {
    /// The value of the operand at `index`.
    #[inline]
    pub fn get(&self, index: usize) -> Value<'a> {
        let reference = self.reference(index);
        match self.operands.access[index] {
            Access::Picked(at) => match self.picked.get(at) {
                Some(Some(value)) => return Ok(Some(Cow::Borrowed(value))),
                // A bare name may yet match loosely.
                Some(None) if reference.root() == Root::Subject => return Ok(None),
                _ => {}
            },
            Access::Under(_) => {
                let mut matches = Vec::new();
                if self.write_matches(index, &mut matches) {
                    return Ok(Some(matches.into()));
                }
            }
            Access::Shared => {
                if let Some(Ok(value)) = self.shared.get(index) {
                    return Ok(value.as_deref().map(Cow::Borrowed));
                }
            }
            Access::Xml(at) if let Some(xml) = self.xml => return Ok(xml.get(at).map(Cow::Borrowed)),
            Access::Xml(_) | Access::Each => {}
        }
        reference.evaluate(self.scope, self.document)
    }

    /// Appends the compact value of the operand at `index`, or null.
    #[inline]
    pub fn write(&self, index: usize, out: &mut Vec<u8>) -> Result<(), Error> {
        if !self.write_matches(index, out) {
            span::write_compact(out, self.get(index)?.as_deref().unwrap_or(b"null"));
        }
        Ok(())
    }

    /// Appends the array of a path's matches, if the picker has looked for where they lie.
    #[inline]
    fn write_matches(&self, index: usize, out: &mut Vec<u8>) -> bool {
        let Access::Under(at) = self.operands.access[index] else { return false };
        let (Some(under), Some(path), Some(record)) =
            (self.picked.get(at), self.reference(index).path(), self.scope.columns)
        else {
            return false;
        };
        out.push(b'[');
        path.select_under(record, under.unwrap_or_default(), |found| {
            span::write_compact(out, found);
            out.push(b',');
        });
        close(out, b']');
        true
    }

    #[inline]
    pub fn reference(&self, index: usize) -> &'a Reference {
        self.operands.get(index)
    }
}
