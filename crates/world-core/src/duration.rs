//! Durations as people write them: `90s`, `1h 30m`, `2d`.

use std::time::Duration;

use jiff::{SignedDuration, Span, SpanRelativeTo};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a duration; write one with its unit, such as `250ms`, `90s` or `1h 30m`")]
pub struct ParseDurationError(String);

/// A day is 24 hours. Months, years and negative durations are refused.
pub fn parse(text: &str) -> Result<Duration, ParseDurationError> {
    text.trim()
        .parse::<Span>()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .and_then(Duration::try_from)
        .map_err(|_| ParseDurationError(text.to_owned()))
}

/// Exact, and read back by [`parse`].
pub fn format(duration: Duration) -> String {
    format!("{:#}", SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_writes_plain_spellings() {
        for (text, millis) in
            [("90s", 90_000), ("1h 30m", 5_400_000), ("1.5s", 1500), ("2d", 172_800_000)]
        {
            let duration = Duration::from_millis(millis);
            assert_eq!(parse(text), Ok(duration));
            assert_eq!(parse(&format(duration)), Ok(duration));
        }
    }

    #[test]
    fn refuses_what_has_no_fixed_length() {
        for text in ["10", "", "-5s", "1mo", "soon"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
