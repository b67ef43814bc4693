//! Kubernetes quantities, as whole thousandths.

/// Reads `100m`, `1.5Gi`, `2e3` and the like, rounding up as Kubernetes does.
pub fn parse(text: &str) -> Option<u128> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let position = |suffixes: &[&str]| {
        suffixes.iter().position(|known| *known == suffix).and_then(|at| i32::try_from(at).ok())
    };
    let (twos, tens) = match (
        position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]),
        position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]),
    ) {
        (Some(binary), _) => (10 * (binary + 1), 0),
        (_, Some(decimal)) => (0, 3 * (decimal - 3)),
        _ => (0, suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?),
    };
    let tens = tens.checked_add(3)?.checked_sub(i32::try_from(fraction.len()).ok()?)?;
    let (scaled, power) = (digits.checked_mul(1 << twos)?, 10u128.checked_pow(tens.unsigned_abs())?);
    if tens >= 0 { scaled.checked_mul(power) } else { Some(scaled.div_ceil(power)) }
}

pub fn format(thousandths: u128) -> String {
    match (thousandths / 1000, thousandths % 1000) {
        (whole, 0) if whole >= 1 << 20 && whole % 1024 == 0 => format!("{}Ki", whole / 1024),
        (whole, 0) => whole.to_string(),
        _ => format!("{thousandths}m"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_notation_is_read() {
        for (text, thousandths) in [
            ("100m", 100),
            ("1.5Gi", 1_610_612_736_000),
            ("2e3", 2_000_000),
            ("1E", 10u128.pow(21)),
            ("1n", 1),
            (".5", 500),
        ] {
            assert_eq!(parse(text), Some(thousandths), "{text}");
        }
        for wrong in ["", "-1", "1.2.3", "Gi", "1e", "1e99", "1 Gi"] {
            assert_eq!(parse(wrong), None, "{wrong}");
        }
    }

    #[test]
    fn any_text_is_survived_and_what_is_written_reads_back() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces =
            ["0", "9", "12345678901234567890", ".", "e", "E", "-", "+", "i", "K", "m", "é", "2147483647"];
        for _ in 0..50_000 {
            let text: String = (0..random.usize(..7)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            if let Some(value) = parse(&text).filter(|value| *value < 1 << 100) {
                assert_eq!(parse(&format(value)), Some(value), "{text}");
            }
        }
    }
}
