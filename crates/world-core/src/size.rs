//! Sizes in bytes as people write them: `512M`, `2G`, `1.5 GiB`. Every unit is a power of 1024.

const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];
const BYTES_MAX: f64 = (1u64 << 50) as f64;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a size; write one with its unit, such as `512M` or `2G`")]
pub struct ParseSizeError(String);

pub fn parse(text: &str) -> Result<u64, ParseSizeError> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let power = UNITS.iter().position(|known| {
        let spellings = [known, &known[..1], &known.replace('i', "")];
        spellings.iter().any(|spelling| spelling.eq_ignore_ascii_case(unit.trim()))
    });
    power
        .zip(number.trim().parse::<f64>().ok())
        .map(|(power, number)| number * 1024f64.powi(power as i32))
        .filter(|bytes| (1.0..=BYTES_MAX).contains(bytes))
        .map(|bytes| bytes as u64)
        .ok_or_else(|| ParseSizeError(text.to_owned()))
}

/// Rounded, for people to read.
pub fn format(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(UNITS.len() as u32 - 1);
    let number = format!("{:.1}", bytes as f64 / 1024f64.powi(power as i32));
    format!("{} {}", number.trim_end_matches(".0"), UNITS[power as usize])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_usual_spellings() {
        for text in ["1536M", "1536mb", "1.5G", "1.5 GiB"] {
            assert_eq!(parse(text), Ok(1536 << 20), "{text}");
        }
        assert_eq!((format(1536 << 20), format(0)), ("1.5 GiB".into(), "0 B".into()));
    }

    #[test]
    fn refuses_a_bare_or_absurd_number() {
        for text in ["512", "0G", "-1G", "G", "1e9", "99999T", "2 gigs"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
