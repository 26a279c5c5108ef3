//! Which binary types hold a JSON number without changing its value.

use flumen_codecs::json::span;

/// The digits of the widest fixed-point type.
pub(super) const MAX_PRECISION: u8 = 38;

/// The greatest integer that counts as a double.
pub(super) const MAX_EXACT: u64 = 1 << 53;

/// The powers of ten that fit a signed integer.
const POWERS: [u64; 19] = {
    let (mut powers, mut exponent) = ([1; 19], 1);
    while exponent < powers.len() {
        powers[exponent] = 10 * powers[exponent - 1];
        exponent += 1;
    }
    powers
};

/// The number as a 64-bit integer, if it is written as one.
pub(super) fn integer(number: &[u8]) -> Option<i64> {
    str::from_utf8(number).ok()?.parse().ok()
}

/// The double nearest to the number, if it is finite.
pub(super) fn nearest_double(number: &[u8]) -> Option<f64> {
    str::from_utf8(number).ok()?.parse().ok().filter(|double: &f64| double.is_finite())
}

/// The number as a double, if that prints as the same value. Integers above 2^53 never do.
pub(super) fn double(number: &[u8]) -> Option<f64> {
    let double = nearest_double(number)?;
    if !number.iter().any(|byte| matches!(byte, b'.' | b'e' | b'E')) {
        return integer(number).is_some_and(|whole| whole.unsigned_abs() <= MAX_EXACT).then_some(double);
    }
    // Every decimal of up to 15 digits survives the trip through a normal double.
    if number.len() <= 16 && double.is_normal() {
        return Some(double);
    }
    let mut buffer = zmij::Buffer::new();
    let printed = buffer.format_finite(double).as_bytes();
    (number == printed || span::compare_numbers(number, printed).is_eq()).then_some(double)
}

/// The usual number, which is quick to read: up to 19 digits, and no exponent.
#[derive(Clone, Copy, Debug)]
pub(super) struct Short {
    digits: u64,
    negative: bool,
    pub(super) whole_digits: u32,
    pub(super) scale: u32,
    /// How many bytes spell it.
    pub(super) len: usize,
    /// Whether it is `-0` or has a fraction that ends in zero, and so would be printed otherwise.
    pub(super) has_idle_zero: bool,
}

impl Short {
    /// Reads the number that `text` starts with, if it is short.
    #[inline(always)]
    pub(super) fn read(text: &[u8]) -> Option<Self> {
        let negative = text.first() == Some(&b'-');
        let (start, mut digits) = (usize::from(negative), 0u64);
        let point = read_digits(text, start, &mut digits);
        let len =
            if text.get(point) == Some(&b'.') { read_digits(text, point + 1, &mut digits) } else { point };
        let (whole, scale) = (point - start, len.saturating_sub(point + 1));
        if whole == 0 || whole + scale > 19 || matches!(text.get(len), Some(b'e' | b'E')) {
            return None;
        }
        let whole_digits = if text.get(start) == Some(&b'0') { 0 } else { whole as u32 };
        let has_idle_zero =
            (text.get(len - 1) == Some(&b'0')) & ((scale > 0) | (negative & (whole_digits == 0)));
        Some(Self { digits, negative, whole_digits, scale: scale as u32, len, has_idle_zero })
    }

    /// As [`integer`].
    #[inline]
    pub(super) fn integer(self) -> Option<i64> {
        let signed =
            if self.negative { 0i64.checked_sub_unsigned(self.digits) } else { self.digits.try_into().ok() };
        signed.filter(|_| self.scale == 0)
    }

    /// As [`double`], but also `None` in the rare cases that are not quick to tell.
    #[inline]
    pub(super) fn double(self) -> Option<f64> {
        let (digits, power) =
            (i64::try_from(self.digits).ok()?, POWERS.get(self.scale as usize)?.cast_signed());
        let mut magnitude = digits as f64 / power as f64;
        // Up to 15 digits, both sides of the division are exact and the result prints back.
        if self.digits >= POWERS[15] && (self.scale > 0 || self.digits > MAX_EXACT) {
            magnitude = printing_as(digits, power, magnitude)?;
        }
        Some(if self.negative { -magnitude } else { magnitude })
    }
}

/// The double whose shortest spelling is `digits / power`, given one that is at most a step away from it.
fn printing_as(digits: i64, power: i64, near: f64) -> Option<f64> {
    const ONE: u64 = 1 << 52;
    let bits = near.to_bits();
    // Around a power of two, the steps between doubles differ.
    let mantissa = Some(bits % ONE).filter(|fraction| (2..ONE - 2).contains(fraction))? + ONE;
    // Distances are counted so that doubles lie `step` apart, and last digits `unit`. The products are close, so
    // their difference survives their overflow.
    let (step, unit) = (power, 1i64 << Some(1075u64.checked_sub(bits >> 52)?).filter(|&shift| shift < 63)?);
    let error = digits.wrapping_mul(unit).wrapping_sub(mantissa.cast_signed().wrapping_mul(step));
    let steps = i64::from(2 * error > step) - i64::from(2 * error < -step);
    let (error, unit) = (error - steps * step, unit.min(step));
    // Neither of the spellings around it that have a digit less may be as near to the double as to the next.
    let last = digits.cast_unsigned() % 10;
    let below = (last * unit.cast_unsigned()).saturating_add_signed(-error);
    let above = ((10 - last) * unit.cast_unsigned()).saturating_add_signed(error);
    let is_shortest = below.min(above) > step.cast_unsigned() / 2;
    (is_shortest & (2 * error.abs() < unit)).then(|| f64::from_bits(bits.wrapping_add_signed(steps)))
}

/// Adds the digits from `at` on to the end of `number`, which may wrap, and returns where they end.
#[inline(always)]
fn read_digits(text: &[u8], mut at: usize, number: &mut u64) -> usize {
    const EACH: u64 = u64::MAX / 255;
    while let Some(&bytes) = text.get(at..).and_then(<[u8]>::first_chunk) {
        let values = u64::from_le_bytes(bytes) ^ (EACH * 0x30);
        let count = ((values.wrapping_add(EACH * 0x76) | values) & (EACH * 0x80)).trailing_zeros() / 8;
        // Neighbours are joined into numbers of two digits, then of four, then of eight.
        let ones = values.unbounded_shl(64 - 8 * count);
        let twos = (ones.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
        let fours = (twos.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
        let eight = fours.wrapping_mul(10_000 << 32 | 1) >> 32;
        *number = number.wrapping_mul(POWERS[count as usize]).wrapping_add(eight);
        at += count as usize;
        if count < 8 {
            return at;
        }
    }
    while let Some(digit @ 0..10) = text.get(at).map(|byte| byte.wrapping_sub(b'0')) {
        *number = number.wrapping_mul(10).wrapping_add(digit.into());
        at += 1;
    }
    at
}

/// A number as `digits × 10^exponent`, where `digits` does not end in zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fixed {
    digits: i128,
    exponent: i32,
}

impl Fixed {
    /// `None` if the number has more than 38 significant digits, or an enormous exponent.
    pub(super) fn parse(number: &[u8]) -> Option<Self> {
        let mut parts = number.splitn(2, |byte| matches!(byte, b'e' | b'E'));
        let mantissa = parts.next()?;
        let mut exponent =
            parts.next().map_or(Some(0), |power| i16::try_from(integer(power)?).ok().map(i32::from))?;
        let (mut digits, mut zeros, mut in_fraction) = (0i128, 0u32, false);
        for &byte in mantissa {
            match byte {
                b'0' => zeros += u32::from(digits != 0),
                b'1'..=b'9' => {
                    digits = digits
                        .checked_mul(10i128.checked_pow(zeros + 1)?)?
                        .checked_add((byte - b'0').into())?;
                    zeros = 0;
                }
                _ => {
                    in_fraction |= byte == b'.';
                    continue;
                }
            }
            exponent = exponent.checked_sub(in_fraction.into())?;
        }
        let exponent = if digits == 0 { 0 } else { exponent.checked_add_unsigned(zeros)? };
        Some(Self { digits: if mantissa.starts_with(b"-") { -digits } else { digits }, exponent })
    }

    /// How many digits it needs after the point.
    pub(super) fn scale(self) -> u32 {
        self.exponent.min(0).unsigned_abs()
    }

    /// Whether rounding to `scale` digits after the point, or before it if that is negative, leaves it as it is.
    pub(super) fn has_scale(self, scale: i32) -> bool {
        self.digits == 0 || self.exponent.saturating_add(scale) >= 0
    }

    /// How many digits it needs before the point.
    pub(super) fn whole_digits(self) -> u32 {
        self.digits
            .unsigned_abs()
            .checked_ilog10()
            .map_or(0, |log| (log + 1).saturating_add_signed(self.exponent))
    }

    /// The number times `10^scale`, if that is an integer of at most `precision` digits.
    pub(super) fn scaled(self, precision: u8, scale: u8) -> Option<i128> {
        if self.scale() > scale.into() || self.whole_digits() > precision.checked_sub(scale)?.into() {
            return None;
        }
        self.digits.checked_mul(10i128.checked_pow(u32::from(scale).checked_add_signed(self.exponent)?)?)
    }
}

/// As a JSON number.
impl std::fmt::Display for Fixed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}e{}", self.digits, self.exponent)
    }
}

/// Appends the decimal `integer`, divided by `10^scale`, with `scale` digits after the point.
pub(super) fn write_scaled(integer: &str, scale: usize, out: &mut Vec<u8>) {
    let digits = integer.trim_start_matches('-');
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.extend(integer.starts_with('-').then_some(b'-'));
    out.extend(if whole.is_empty() { "0" } else { whole }.bytes());
    out.extend((scale > 0).then_some(b'.'));
    out.extend(std::iter::repeat_n(b'0', scale - fraction.len()).chain(fraction.bytes()));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_double_is_used_only_when_it_keeps_the_value() {
        for exact in
            ["0", "1.10", "0.1", "-0.0", "9007199254740992", "0.30000000000000004", "1e308", "5e-324"]
        {
            assert!(double(exact.as_bytes()).is_some(), "{exact}");
        }
        for inexact in ["9007199254740993", "0.1000000000000000055", "1e400", "1e-400", "1.2345e-323"] {
            assert_eq!(double(inexact.as_bytes()), None, "{inexact}");
        }
    }

    #[test]
    fn short_numbers_agree_with_the_standard_parsers() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let whole = random.i64(..) >> random.u32(..64);
            let fraction = format!(".{:01$}", random.u32(..) >> random.u32(..32), random.usize(..12));
            let text = format!("{whole}{}", if random.bool() { &fraction } else { "" });
            let Some(short) =
                Short::read(format!("{text}{}", &",\"9\":1234"[..random.usize(..9)]).as_bytes())
            else {
                continue;
            };
            assert_eq!((short.len, short.integer()), (text.len(), integer(text.as_bytes())), "{text}");
            assert!(short.double().is_none_or(|quick| Some(quick) == double(text.as_bytes())), "{text}");
        }
    }

    #[test]
    fn long_fractions_are_quick_doubles_only_if_they_print_back() {
        let (mut random, mut quick) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let printed = (random.f64() * 10f64.powi(random.i32(-1..18))).to_string();
            let near = format!("{}{}", &printed[..printed.len() - 1], random.u8(..10));
            for text in [printed, near] {
                let Some(short) = Short::read(text.as_bytes()) else { continue };
                let Some(double) = short.double() else { continue };
                assert_eq!(Ok(double), text.parse(), "{text}");
                assert_eq!(double.to_string() != text, short.has_idle_zero, "{text}");
                quick += 1;
            }
        }
        assert!(quick > 20_000, "{quick}");
    }

    #[test]
    fn fixed_point_never_rounds() {
        let scaled = |text: &str, precision, scale| Fixed::parse(text.as_bytes())?.scaled(precision, scale);
        assert_eq!(scaled("-12.50", 4, 1), Some(-125));
        assert_eq!(scaled("1200", 6, 2), Some(120_000));
        assert_eq!(scaled("1.5e+2", 3, 0), Some(150));
        assert_eq!(scaled("0.00", 1, 0), Some(0));
        assert_eq!(scaled("0.012", 3, 3), Some(12));
        assert_eq!(scaled("1.25", 9, 1), None);
        assert_eq!(scaled("1000", 4, 1), None);
        assert_eq!(scaled("1e400", 38, 0), None);
        assert_eq!(scaled(&"9".repeat(38), 38, 0), Some(10i128.pow(38) - 1));
        assert_eq!(scaled(&"9".repeat(40), 38, 0), None);
    }
}
