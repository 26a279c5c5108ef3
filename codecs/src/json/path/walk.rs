//! Listing the children of containers.

use std::collections::HashSet;

use crate::json::span::{self, skip_space, skip_string, skip_value};
use crate::short;

/// A member's key, with its quotes, and its value. An element's key is empty.
pub(super) type Child<'a> = (&'a [u8], &'a [u8]);

/// The members of an object that count, or the elements of an array.
pub(super) fn children(value: &[u8]) -> Vec<Child<'_>> {
    let mut children = Vec::with_capacity(16);
    children.extend(span::members(value));
    drop_shadowed(&mut children, 0, |_| ());
    children.extend(span::elements(value).map(|element| (&[][..], element)));
    children
}

/// Removes from `members[from..]` each one whose name comes again later, and hands its value to `dropped`.
fn drop_shadowed<'a>(members: &mut Vec<Child<'a>>, from: usize, mut dropped: impl FnMut(&'a [u8])) {
    if plainly_distinct(&members[from..]) {
        return;
    }
    let mut seen = HashSet::new();
    for (key, value) in members.split_off(from).into_iter().rev() {
        if seen.insert(span::unescape(key)) { members.push((key, value)) } else { dropped(value) }
    }
    members[from..].reverse();
}

/// A quick proof, for the usual small object, that no name repeats.
fn plainly_distinct(members: &[Child]) -> bool {
    let mut lengths = 0u64;
    members.len() <= 64
        && members.iter().enumerate().all(|(index, (key, _))| {
            let length = 1 << (key.len() % 64);
            let is_new = lengths & length == 0
                || !members[..index]
                    .iter()
                    .any(|(other, _)| other.len() == key.len() && other.iter().eq(*key));
            lengths |= length;
            is_new && key.iter().all(|&byte| byte != b'\\')
        })
}

/// A container that [`descend`] is inside.
struct Open<'a> {
    start: usize,
    key: &'a [u8],
    /// Where its children begin in the list of those of all open containers.
    first_child: usize,
}

/// Lets `select` append its choice from the children of `value` and of every container within it. The choices
/// end up in `out` in the order in which the containers open.
///
/// It reads each byte once and does not recurse, so neither time nor stack grows with depth.
pub(super) fn descend<'a>(
    value: &'a [u8],
    out: &mut Vec<&'a [u8]>,
    mut select: impl FnMut(&[Child<'a>], &mut Vec<&'a [u8]>),
) {
    if !matches!(value.first(), Some(b'{' | b'[')) {
        return;
    }
    let mut open: Vec<Open> = Vec::with_capacity(8);
    let mut children: Vec<Child> = Vec::with_capacity(32);
    // Each choice, after the start of the container that it was made from.
    let mut chosen: Vec<(usize, &[u8])> = Vec::new();
    let mut shadowed = Vec::new();
    let (mut at, mut key) = (0, &[][..]);
    while let Some(&byte) = value.get(at) {
        let start = at;
        at += 1;
        match byte {
            b',' | ..=b' ' => {}
            b'{' | b'[' => {
                open.push(Open { start, key: std::mem::take(&mut key), first_child: children.len() })
            }
            b'}' | b']' => {
                let Some(Open { start, key, first_child }) = open.pop() else { break };
                if byte == b'}' {
                    drop_shadowed(&mut children, first_child, |lost| {
                        shadowed.push(short::place(value, lost))
                    });
                }
                let base = out.len();
                select(&children[first_child..], out);
                chosen.extend(out.drain(base..).map(|choice| (start, choice)));
                children.truncate(first_child);
                children.push((key, &value[start..at]));
            }
            _ => {
                at = if byte == b'"' { skip_string(value, start) } else { skip_value(value, start) };
                let token = &value[start..at];
                at = skip_space(value, at);
                if value.get(at) == Some(&b':') {
                    (key, at) = (token, at + 1);
                } else {
                    children.push((std::mem::take(&mut key), token));
                }
            }
        }
    }
    chosen.sort_by_key(|&(start, _)| start);
    shadowed.sort_by_key(|range| range.start);
    let (mut shadowed, mut hidden_until) = (shadowed.into_iter().peekable(), 0);
    for (start, choice) in chosen {
        while let Some(range) = shadowed.next_if(|range| range.start <= start) {
            hidden_until = hidden_until.max(range.end);
        }
        if start >= hidden_until {
            out.push(choice);
        }
    }
}
