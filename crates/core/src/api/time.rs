//! Time as the core sees it.
//!
//! Every timer runs on the shell's monotonic [`Instant`]. Calendar time comes only from home's
//! replies, so this machine's own clock can be wrong, or jump, with no effect.

use std::ops::{Add, Sub};
use std::time::Duration;

use serde_json::Value;

/// Milliseconds on a monotonic clock with an arbitrary start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(pub u64);

impl Instant {
    /// Ten years on, which every timer can still count to.
    pub const NEVER: Self = Self(10 * 365 * 24 * 3_600_000);
}

impl Add<Duration> for Instant {
    type Output = Self;
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)))
    }
}

impl Sub for Instant {
    type Output = Duration;
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

/// Milliseconds since 1970 on some cluster's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub i64);

impl Timestamp {
    pub fn parse(value: &Value) -> Option<Self> {
        value.as_str()?.parse::<jiff::Timestamp>().ok().map(|time| Self(time.as_millisecond()))
    }

    /// Whole seconds, as in `metav1.Time`.
    pub fn json(self) -> Value {
        format!("{:.0}", self.calendar()).into()
    }

    /// Microseconds, as in `metav1.MicroTime`.
    pub fn micro_json(self) -> Value {
        format!("{:.6}", self.calendar()).into()
    }

    fn calendar(self) -> jiff::Timestamp {
        jiff::Timestamp::from_millisecond(self.0).unwrap_or(jiff::Timestamp::MAX)
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)))
    }
}

impl Sub for Timestamp {
    type Output = Duration;
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }
}

/// Home's calendar time, carried forward on the monotonic clock.
#[derive(Clone, Copy, Debug, Default, Hash)]
pub struct HomeClock {
    offset: Option<i64>,
}

impl HomeClock {
    /// In milliseconds. A smaller correction wakes nobody, since home's API servers may differ a little.
    pub const JUMP: u64 = 30_000;

    /// Takes a reply's `Date`, and says whether the clock has jumped.
    pub fn observe(&mut self, date: Timestamp, sent: Instant, now: Instant) -> bool {
        // The date was cut to whole seconds at some moment while the request was under way.
        let least = date.0.saturating_sub_unsigned(now.0);
        let most = date.0.saturating_sub_unsigned(sent.0).saturating_add(1000);
        let before = self.offset.unwrap_or(least);
        let after = before.clamp(least, most.max(least));
        self.offset = Some(after);
        before.abs_diff(after) > Self::JUMP
    }

    pub fn at(self, now: Instant) -> Timestamp {
        Timestamp(self.offset.unwrap_or(0).saturating_add_unsigned(now.0))
    }
}

/// Reads a duration as Go and kubectl write it: `90s`, `5m`, `1h30m`, `500ms`, `2d`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let wrong = || format!("{text:?} is not a duration; write it like 90s, 5m or 1h30m");
    let (mut rest, mut total) = (text, Duration::ZERO);
    if text == "0" {
        return Ok(total);
    }
    loop {
        let digits = rest.find(|c: char| !c.is_ascii_digit() && c != '.').ok_or_else(wrong)?;
        let (number, tail) = rest.split_at(digits);
        let (unit, tail) = tail.split_at(tail.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(tail.len()));
        let seconds = match unit {
            "ms" => 0.001,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            "d" => 86_400.0,
            _ => return Err(wrong()),
        };
        let number: f64 = number.parse().map_err(|_| wrong())?;
        let part = Duration::try_from_secs_f64(number * seconds).map_err(|_| wrong())?;
        total = total.checked_add(part).ok_or_else(wrong)?;
        if tail.is_empty() {
            return Ok(total);
        }
        rest = tail;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_in_kubectl() {
        assert_eq!(parse_duration("1h30m"), Ok(Duration::from_secs(5400)));
        assert_eq!(parse_duration("1.5s"), Ok(Duration::from_millis(1500)));
        assert_eq!(parse_duration("1d"), parse_duration("24h"));
        assert_eq!(parse_duration("0"), Ok(Duration::ZERO));
        for wrong in ["", "5", "m", "-5m", "5 m", "5w", "1e9s", "999999999999999999999h"] {
            assert!(parse_duration(wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn timestamps_have_the_api_formats() {
        assert_eq!(Timestamp(1_999).json(), "1970-01-01T00:00:01Z");
        assert_eq!(Timestamp(1_999).micro_json(), "1970-01-01T00:00:01.999000Z");
    }

    #[test]
    fn a_slow_reply_is_not_a_jump() {
        let mut clock = HomeClock::default();
        assert!(!clock.observe(Timestamp(1_000_000), Instant(0), Instant(0)));
        assert!(!clock.observe(Timestamp(1_001_000), Instant(1_000), Instant(90_000)));
        assert_eq!(clock.at(Instant(90_000)), Timestamp(1_090_000));
        assert!(clock.observe(Timestamp(0), Instant(91_000), Instant(91_000)));
    }
}
