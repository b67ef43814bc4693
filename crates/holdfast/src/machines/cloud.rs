//! What the clouds' flags have in common: the prices, and where a machine gets its programs.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use holdfast_core::api::is_name;
use holdfast_core::config::Driver;
use holdfast_runtime::machines::bootstrap::Programs;
use holdfast_runtime::system::read_small;

pub fn url(text: &str) -> Result<String, String> {
    let is_url = ["https://", "http://"].iter().any(|scheme| text.starts_with(scheme))
        && text.bytes().all(|byte| byte.is_ascii_graphic());
    is_url.then(|| text.into()).ok_or("write it like https://host/path".into())
}

pub fn sum(text: &str) -> Result<String, String> {
    let is_sum = text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_sum.then(|| text.to_ascii_lowercase()).ok_or("a SHA-256 sum has 64 hexadecimal digits".into())
}

pub fn programs(driver: Driver, url: Option<String>, sha256: Vec<String>) -> Result<Programs> {
    let is_open = url.as_ref().is_some_and(|url| url.starts_with("http:")) && sha256.is_empty();
    ensure!(
        !is_open,
        "anyone could replace programs that come over plain HTTP; use https, or pass --{driver}-programs-sha256"
    );
    Ok(Programs { url, sha256 })
}

/// In millionths.
pub fn cost(text: &str) -> Result<u64, String> {
    let amount = text.parse::<f64>().ok().filter(|amount| (1e-6..1e9).contains(amount));
    amount
        .map(|amount| (amount * 1e6).round() as u64)
        .ok_or("write an amount above 0 in the prices' currency, as in 2.50".into())
}

/// In millionths.
fn parse_prices(content: &[u8]) -> Result<BTreeMap<String, u64>> {
    let text =
        str::from_utf8(content).ok().filter(|text| !text.contains('\0')).context("it is not UTF-8 text")?;
    let documents =
        serde_saphyr::from_multiple::<BTreeMap<String, f64>>(text.trim_start_matches('\u{feff}'))?;
    let mut prices = BTreeMap::new();
    for (kind, price) in documents.into_iter().flatten() {
        ensure!(is_name(&kind), "{kind:?} is not an instance type");
        ensure!((0.0..1e6).contains(&price), "{price} is not a price for {kind}");
        ensure!(prices.insert(kind.clone(), (price * 1e6).round() as u64).is_none(), "{kind} has two prices");
    }
    ensure!(!prices.is_empty(), "it names no instance type");
    Ok(prices)
}

pub fn prices(driver: Driver, file: Option<&Path>, built_in: &[u8]) -> Result<BTreeMap<String, u64>> {
    let Some(file) = file else { return parse_prices(built_in) };
    let read = || parse_prices(&read_small(std::fs::File::open(file)?)?);
    read().with_context(|| {
        format!("cannot use --{driver}-prices {}, whose lines must be like `TYPE: 0.0208`", file.display())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_price_file_reads_as_people_save_it() {
        let clean = parse_prices(b"t3.nano: 0.0052\nm5.large: 1\n").unwrap();
        assert_eq!(clean["t3.nano"], 5200);
        for same in [
            "\u{feff}# ours\r\nt3.nano: 0.0052\r\n---\r\nm5.large: 1\r\n",
            r#"{"t3.nano": 5.2e-3, "m5.large": 1.0}"#,
        ] {
            assert_eq!(parse_prices(same.as_bytes()).unwrap(), clean);
        }
        for wrong in
            ["", "t3.nano: 0,5", "t3.nano: -1", "t3.nano: .nan", "a: 1\na: 2", "a: 1\n---\na: 2", "- a"]
        {
            assert!(parse_prices(wrong.as_bytes()).is_err(), "{wrong}");
        }
    }
}
