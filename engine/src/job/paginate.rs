//! A step's `paginate`.

use flumen_codecs::json::{Key, Path};

use super::node::{Node, Value};
use super::reader::Reader;
use super::step::Place;
use crate::exchange::plan::{Mode, Paging, PagingKind, PagingPlan};
use crate::exchange::request::{NextPlan, RequestPlan, Slot};
use crate::expr::{Escape, Reference, Root, Scope};
use crate::paging::Unit;

#[derive(Clone, Copy)]
enum Type {
    Link,
    NextUrl,
    Cursor,
    Counted(Unit),
}

impl Reader<'_> {
    /// The step's own paging, or else its connection's. `first` is its first request, if that could be planned.
    pub fn paging(&self, place: &Place, first: Option<&RequestPlan>) -> Paging {
        let inherits = place.mode == Mode::Fetch && !place.follows;
        let inherited =
            place.connection.filter(|_| inherits).and_then(|connection| connection.get("paginate"));
        let Some(node) = place.step.get("paginate").or(inherited) else { return Paging::Unset };
        if !node.is_table() {
            if self.flag(node) == Some(true) {
                self.error(
                    node.span,
                    "`paginate` must say how",
                    "for example: `paginate = { type = \"link\" }`",
                );
            }
            return Paging::Off;
        }
        if place.follows {
            let help = "a followed feed has no last page; remove this, or `stream.follow`";
            self.refuse(place.step, &["paginate"], "with `stream.follow`", help);
        } else if place.mode != Mode::Fetch {
            self.refuse_in_mode(place, &["paginate"]);
        }
        let until = self.get(node, "until", |_, until| self.condition(until, &place.response_sees()));
        let max_pages = self.get(node, "max_pages", Self::positive);
        let next = self.get(node, "next", |_, next| self.next(next, place, first));
        let replaces_url = node.get("next").is_some_and(|next| next.get("url").is_some());
        let next_query = node.get("next").into_iter().flat_map(|next| next.entries_of("query"));
        let next_query = next_query.map(|entry| entry.name.clone()).collect();
        let Some(kind) = self.paging_kind(node, place) else { return Paging::Off };
        if let PagingKind::Counted { unit, .. } = kind {
            self.check_counting(node, place, unit);
        }
        Paging::On(Box::new(PagingPlan { kind, until, max_pages, next, replaces_url, next_query }))
    }

    /// Refuses what would make `offset` or `page` miscount the records of a page.
    fn check_counting(&self, node: &Node, place: &Place, unit: Unit) {
        if unit == Unit::Records || node.get("until").is_none() {
            let help =
                "a saved body's records are not counted; page by `link`, `cursor`, or `page` with `until`";
            self.refuse(place.step, &["save"], "with paging that counts records", help);
        }
        let Some(records) = place.step.get("records") else { return };
        let Some(path) = records.scalar().and_then(|text| Path::parse(text).ok()) else { return };
        if path.thins_list() {
            self.error(
                records.span,
                "`records` leaves out a part of each page, so paging would take a page for short or empty",
                "let `records` name the whole list, and choose among its records with `where`",
            );
        } else if unit == Unit::Records && !path.follows_one_list() {
            self.error(
                records.span,
                "`records` may match more or fewer values than the server counts, so the offset would skip or repeat rows",
                "let `records` name the list that the server pages, as in \"$.orders\", and reach into its records with `fields`",
            );
        }
    }

    fn paging_kind(&self, node: &Node, place: &Place) -> Option<PagingKind> {
        let types = [
            ("link", Type::Link),
            ("next_url", Type::NextUrl),
            ("cursor", Type::Cursor),
            ("offset", Type::Counted(Unit::Records)),
            ("page", Type::Counted(Unit::Pages)),
        ];
        let only = |keys: &[&str]| self.only(node, &[keys, &["until", "max_pages", "next"]].concat());
        let from =
            |example| self.response_reference(self.required(node, "from", example)?, &place.response_sees());
        let slot = |key, default: Option<&str>| match node.get(key) {
            Some(slot) => self.slot(slot, node, place),
            None => Slot::parse(default?).ok(),
        };
        match self.choice(self.required(node, "type", "\"link\"")?, &types)? {
            Type::Link => {
                only(&["rel"]);
                Some(PagingKind::Link {
                    rel: self.get(node, "rel", Self::text).unwrap_or_else(|| "next".into()),
                })
            }
            Type::NextUrl => {
                only(&["from"]);
                Some(PagingKind::NextUrl { from: from("\"$.next\"")? })
            }
            Type::Cursor => {
                only(&["from", "into"]);
                let into = slot("into", node.get("next").is_none().then_some("query.cursor"));
                Some(PagingKind::Cursor { from: from("\"$.next_cursor\"")?, into })
            }
            Type::Counted(unit) => {
                only(&["into", "first", "size", "size_into"]);
                let by_offset = unit == Unit::Records;
                let size_into = slot("size_into", by_offset.then_some("query.limit"));
                let into = slot("into", Some(if by_offset { "query.offset" } else { "query.page" }));
                let first = self.number(node, "first", into.as_ref(), place, Self::count);
                let size = self.number(node, "size", size_into.as_ref(), place, Self::positive);
                match (node.get("size"), &size_into) {
                    (Some(_), None) if !by_offset => {
                        _ = self.required(node, "size_into", "\"query.per_page\"");
                    }
                    (None, Some(slot)) if !by_offset && self.written(slot, place).is_empty() => {
                        _ = self.required(node, "size", "100");
                    }
                    _ => {}
                }
                Some(PagingKind::Counted {
                    unit,
                    first: first.unwrap_or(u64::from(!by_offset)),
                    size: size.or(by_offset.then_some(100)),
                    size_into,
                    into: into?,
                })
            }
        }
    }

    /// The `key` of `paginate`, or else the number that the request itself has in the `slot` which that fills.
    fn number(
        &self,
        paginate: &Node,
        key: &str,
        slot: Option<&Slot>,
        place: &Place,
        read: fn(&Self, &Node) -> Option<u64>,
    ) -> Option<u64> {
        let mut number = self.get(paginate, key, read);
        let Some(slot) = slot else { return number };
        for (written, is_own) in self.written(slot, place) {
            if !is_own && number.is_some() {
                break;
            }
            let is_fixed = |reference: &Reference| {
                matches!(reference.root(), Root::Literal | Root::Var | Root::Env | Root::Run)
            };
            if !self.parse_template(&written).is_some_and(|text| text.references().all(is_fixed)) {
                let help = format!("remove it, and give one number for the whole run as `paginate.{key}`");
                return self.fail(
                    written.span,
                    format!("paging sets `{slot}`, so this would not be sent"),
                    help,
                );
            }
            match (number, read(self, &written)) {
                (Some(one), Some(other)) if one != other => {
                    let message = format!("`{slot}` is {other} here, but paging has `{key} = {one}`");
                    return self.fail(written.span, message, "keep one of the two");
                }
                (one, other) => number = one.or(other),
            }
        }
        number
    }

    /// What the request has in `slot` before paging fills it, and whether the step says so or only its connection.
    fn written(&self, slot: &Slot, place: &Place) -> Vec<(Node, bool)> {
        let under = |owner: &Node| match slot {
            Slot::Query(name) => owner.get("query")?.get(name).cloned(),
            Slot::Header(name) => {
                let mut headers = owner.entries_of("headers").iter();
                headers.find(|header| header.name.eq_ignore_ascii_case(name.as_str())).cloned()
            }
            Slot::Body(keys) => {
                let body = owner.get("json").or(owner.get("form"))?;
                let value = keys.iter().try_fold(body, |holder, key| match key {
                    Key::Name(name) => holder.get(name),
                    Key::Index(index) => holder.items().get(*index),
                });
                value.cloned()
            }
        };
        let in_url = match (slot, place.step.get("url")) {
            (Slot::Query(name), Some(url)) => self.parameter(url, name, place),
            _ => None,
        };
        let own = under(place.step).into_iter().chain(in_url).map(|node| (node, true));
        own.chain(place.connection.and_then(under).map(|node| (node, false))).collect()
    }

    /// The value of the query parameter `name` in `url`.
    fn parameter(&self, url: &Node, name: &str, place: &Place) -> Option<Node> {
        let template = Some(self.template(url, &place.sees)).filter(|template| template.is_constant());
        let whole =
            template.and_then(|template| template.string(&Scope::new(&self.globals), Escape::Url).ok());
        let text = whole.as_deref().filter(|whole| whole.contains('?')).or(url.scalar())?;
        let query = text.split('#').next()?.split_once('?')?.1;
        let (_, value) = form_urlencoded::parse(query.as_bytes()).find(|(own, _)| own == name)?;
        Some(Node { name: name.into(), value: Value::Text(value.into_owned()), ..*url })
    }

    fn slot(&self, node: &Node, paginate: &Node, place: &Place) -> Option<Slot> {
        let slot = self.syntax(node, Slot::parse(&self.text(node)?))?;
        let has_body =
            ["json", "form", "body", "body_file", "batch"].iter().any(|key| place.step.get(key).is_some())
                || paginate.get("next").is_some_and(|next| next.get("json").is_some());
        if matches!(slot, Slot::Body(_)) && !has_body {
            self.error(
                node.span,
                "the step has no body to put this in",
                "add `json = {}` to the step, or use `query.NAME`",
            );
        }
        Some(slot)
    }

    fn next(&self, node: &Node, place: &Place, first: Option<&RequestPlan>) -> Option<RequestPlan> {
        let sees = &place.response_sees();
        let problems = self.problem_count();
        let next = NextPlan {
            url: node.get("url").map(|url| self.template(url, sees)),
            method: node.get("method").map(|method| self.template(method, sees)),
            query: node.get("query").map(|query| self.pairs(query.entries(), sees)),
            json: node.get("json").map(|json| self.json(json, sees)),
        };
        self.accept_request(place, node, first.filter(|_| !self.has_errors_since(problems))?.next(&next))
    }
}
