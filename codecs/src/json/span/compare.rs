//! Comparing values exactly, with no detour through floating point.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::{Kind, elements, kind, members, unescape};

/// Whether `text` is a number by JSON's grammar.
pub fn is_number(text: &[u8]) -> bool {
    let (whole, mut rest) = split_digits(text.strip_prefix(b"-").unwrap_or(text));
    if matches!(whole, [] | [b'0', _, ..]) {
        return false;
    }
    if let [b'.', b'0'..=b'9', after @ ..] = rest {
        rest = split_digits(after).1;
    }
    if let [b'e' | b'E', b'+' | b'-', b'0'..=b'9', after @ ..] | [b'e' | b'E', b'0'..=b'9', after @ ..] = rest
    {
        rest = split_digits(after).1;
    }
    rest.is_empty()
}

/// Orders two numbers by value, whatever their length or exponent. A `+` and leading zeros are tolerated.
pub fn compare_numbers(a: &[u8], b: &[u8]) -> Ordering {
    if let (Some((a, a_scale)), Some((b, b_scale))) = (fraction(a), fraction(b)) {
        return (i128::from(a) * i128::from(b_scale)).cmp(&(i128::from(b) * i128::from(a_scale)));
    }
    let (a, b) = (Decimal::parse(a), Decimal::parse(b));
    a.sign.cmp(&b.sign).then_with(|| match a.sign {
        0 => Ordering::Equal,
        1 => a.compare_magnitude(&b),
        _ => b.compare_magnitude(&a),
    })
}

/// A short number with no exponent, as its digits and the power of ten that they are divided by.
#[inline]
fn fraction(text: &[u8]) -> Option<(i64, i64)> {
    let (sign, text) = split_sign(text);
    if text.len() > 18 {
        return None;
    }
    let (mut digits, mut scale, mut growth) = (0, 1, 1);
    for &byte in text {
        match byte {
            b'0'..=b'9' => (digits, scale) = (10 * digits + i64::from(byte - b'0'), scale * growth),
            b'.' => growth = 10,
            _ => return None,
        }
    }
    Some((i64::from(sign) * digits, scale))
}

/// The number `sign × 0.WHOLE FRACTION × 10^(point + exponent)`, whose first digit is not zero.
struct Decimal<'a> {
    sign: i8,
    whole: &'a [u8],
    fraction: &'a [u8],
    point: i128,
    exponent_sign: i8,
    exponent: &'a [u8],
}

impl<'a> Decimal<'a> {
    fn parse(text: &'a [u8]) -> Self {
        let (sign, rest) = split_sign(text.trim_ascii());
        let (whole, rest) = split_digits(skip_zeros(rest));
        let (all, rest) = rest.strip_prefix(b".").map_or((&[][..], rest), split_digits);
        let (exponent_sign, rest) = split_sign(rest.get(1..).unwrap_or_default());
        let fraction = if whole.is_empty() { skip_zeros(all) } else { all };
        Self {
            sign: if whole.is_empty() && fraction.is_empty() { 0 } else { sign },
            whole,
            fraction,
            point: whole.len() as i128 - (all.len() - fraction.len()) as i128,
            exponent_sign,
            exponent: split_digits(rest).0,
        }
    }

    fn compare_magnitude(&self, other: &Self) -> Ordering {
        // Once the difference of the exponents saturates, no later digit can change its sign.
        let places = self.exponent.len().max(other.exponent.len());
        let difference = (0..places).rev().fold(0i128, |sum, place| {
            sum.saturating_mul(10).saturating_add(self.exponent_digit(place) - other.exponent_digit(place))
        });
        difference.cmp(&(other.point - self.point)).then_with(|| {
            let len = (self.whole.len() + self.fraction.len()).max(other.whole.len() + other.fraction.len());
            self.digits().take(len).cmp(other.digits().take(len))
        })
    }

    fn exponent_digit(&self, place: usize) -> i128 {
        let digit = self.exponent.iter().nth_back(place).map_or(0, |digit| digit - b'0');
        i128::from(self.exponent_sign) * i128::from(digit)
    }

    fn digits(&self) -> impl Iterator<Item = &u8> {
        self.whole.iter().chain(self.fraction).chain(std::iter::repeat(&b'0'))
    }
}

fn split_sign(text: &[u8]) -> (i8, &[u8]) {
    match text {
        [b'-', rest @ ..] => (-1, rest),
        [b'+', rest @ ..] | rest => (1, rest),
    }
}

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

fn skip_zeros(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|&&byte| byte == b'0').count()..]
}

/// Whether two values are the same, however their numbers and strings are spelled and their members ordered.
pub fn equal(a: &[u8], b: &[u8]) -> bool {
    let mut pending = Vec::new();
    let mut next = Some((a.trim_ascii(), b.trim_ascii()));
    while let Some((a, b)) = next {
        let same = a == b
            || match (kind(a), kind(b)) {
                (Kind::Number, Kind::Number) => compare_numbers(a, b).is_eq(),
                (Kind::String, Kind::String) => unescape(a) == unescape(b),
                (Kind::Array, Kind::Array) => {
                    pending.extend(elements(a).zip(elements(b)));
                    elements(a).count() == elements(b).count()
                }
                (Kind::Object, Kind::Object) => {
                    let [a, b] = [a, b].map(|object| {
                        members(object).map(|(key, value)| (unescape(key), value)).collect::<BTreeMap<_, _>>()
                    });
                    pending.extend(a.values().copied().zip(b.values().copied()));
                    a.keys().eq(b.keys())
                }
                _ => false,
            };
        if !same {
            return false;
        }
        next = pending.pop();
    }
    true
}
