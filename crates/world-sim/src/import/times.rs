//! Times as logs spell them.

use std::ops::Range;

use jiff::{
    Timestamp,
    civil::{Date, DateTime, Time},
    fmt::{rfc2822, strtime::BrokenDownTime},
    tz::Offset,
};

use super::{Log, evidence::Evidence, rows::abridged};

const SECOND: i128 = 1_000_000_000;
/// A spreadsheet counts days, from the end of 1899.
pub const DAY: i128 = 86_400 * SECOND;
const DAYS_BEFORE_1970: i128 = 25_569;
/// A bare number shows its unit only if that puts it between 1973 and 2200.
const PLAUSIBLE: Range<i128> = 100_000_000 * SECOND..7_258_118_400 * SECOND;
/// The seconds from 2001 to 2032 are taken as such, though some also read as a date.
const USUAL_SECONDS: Range<&str> = "1".."197";
/// Times in digits alone that have the size of a count since 1970, by their length.
const COMPACT: [(usize, &str); 7] = [
    (10, "%Y%m%d%H"),
    (10, "%y%m%d%H%M"),
    (12, "%Y%m%d%H%M"),
    (12, "%y%m%d%H%M%S"),
    (12, "%d%m%Y%H%M"),
    (12, "%m%d%Y%H%M"),
    (15, "%y%m%d%H%M%S%f"),
];

const DATES: [&str; 12] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d/%b/%Y",
    "%d-%b-%Y",
    "%d %B %Y",
    "%d %b %Y",
    "%B %d, %Y",
    "%b %d, %Y",
    "%b %d %Y",
    "%Y%m%d",
];
/// With the day first, and with the month first.
const EITHER_WAY: [[&str; 2]; 2] = [["%d/%m/%Y", "%m/%d/%Y"], ["%d-%m-%Y", "%m-%d-%Y"]];
/// These could also begin with the year, so they are tried only once the order is stated.
const SHORT_YEARS: [[&str; 2]; 4] = [
    ["%d/%m/%y", "%m/%d/%y"],
    ["%d.%m.%y", "%m.%d.%y"],
    ["%d-%m-%y", "%m-%d-%y"],
    ["%d-%b-%y", "%b-%d-%y"],
];
const RFC_2822_ZONES: [&str; 12] =
    ["UT", "UTC", "GMT", "Z", "EST", "EDT", "CST", "CDT", "MST", "MDT", "PST", "PDT"];
const TIMES: [&str; 5] = ["%I:%M:%S%.f %p", "%I:%M %p", "%H:%M:%S%.f", "%H:%M", "%H%M%S%.f"];

pub struct Clock<'l> {
    log: &'l Log,
    /// The format of [`DATES`] that last fitted.
    usual: usize,
}

impl<'l> Clock<'l> {
    pub fn new(log: &'l Log) -> Self {
        Self { log, usual: 0 }
    }

    /// Nanoseconds since 1970. `column` is 0 for the time of the event, and 1 for its receipt.
    pub fn read(
        &mut self,
        text: &str,
        (line, column): (u32, usize),
        evidence: &mut Evidence,
    ) -> Result<i64, String> {
        let unknown = |hint| format!("`{}` is not a time that World knows; {hint}", abridged(text));
        let mut zone_name =
            text.split_once('[').and_then(|(_, rest)| rest.split(']').next()).map(String::from);
        let (local, offset) = match &self.log.time_format {
            Some(format) => {
                let spelled = BrokenDownTime::parse(&**format, text).and_then(|parts| {
                    zone_name = parts.iana_time_zone().map(String::from);
                    Ok((parts.to_datetime()?, parts.offset()))
                });
                spelled.map_err(|error| format!("`{}` does not fit `time_format`: {error}", abridged(text)))?
            }
            None if let Some(count) = billionths(text) => {
                if self.log.epoch_unit == Some(DAY) {
                    // A spreadsheet's fraction of a day is good to the millisecond.
                    let milliseconds = ((count - DAYS_BEFORE_1970 * SECOND) * 86_400 + 500_000) / 1_000_000;
                    let instant = Timestamp::from_nanosecond(milliseconds * 1_000_000);
                    (Offset::UTC.to_datetime(instant.map_err(|it| it.to_string())?), None)
                } else {
                    evidence.zoned.note(line, text);
                    let usual = [SECOND, 1_000_000, 1000, 1].map(|unit| count * unit / SECOND);
                    let stated = self.log.epoch_unit.map(|unit| count * unit / SECOND);
                    if stated.is_none() && evidence.counted[column].0.is_none() {
                        let sort = if is_compact(text) { &mut evidence.compact } else { &mut evidence.counted };
                        sort[column].note(line, text);
                    }
                    let instant = stated.or(usual.into_iter().find(|it| PLAUSIBLE.contains(it)));
                    let hint = "say what it counts with --map epoch=s, ms, us, ns or spreadsheet";
                    return within_range(instant.ok_or_else(|| unknown(hint))?, text);
                }
            }
            None if let Some(instant) = standard(text) => {
                evidence.zoned.note(line, text);
                return within_range(instant.as_nanosecond(), text);
            }
            None => self.spelled(text, line, evidence).ok_or_else(|| {
                unknown("describe it with --map time_format='%d/%m/%y %H:%M' or the like, or for a year of two digits with --map dates=dmy or mdy")
            })?,
        };
        let offset = offset.or((zone_name.as_deref() == Some("UTC")).then_some(Offset::UTC));
        let given = self.log.timezone.as_ref().and_then(|zone| zone.iana_name());
        if let Some(name) = zone_name.filter(|name| offset.is_none() && given != Some(name)) {
            let [text, name] = [text, &name].map(abridged);
            return Err(format!(
                "`{text}` has no offset; if all are in that zone, pass --map timezone={name}"
            ));
        }
        if offset.is_some() { &mut evidence.zoned } else { &mut evidence.unzoned }.note(line, text);
        let instant = match (offset, &self.log.timezone) {
            (None, Some(zone)) => zone.to_ambiguous_timestamp(local).unambiguous(),
            _ => offset.unwrap_or(Offset::UTC).to_timestamp(local),
        };
        let skipped =
            |_| format!("`{text}` occurs twice or never in that time zone, as its clocks change");
        within_range(instant.map_err(skipped)?.as_nanosecond(), text)
    }

    fn spelled(
        &mut self,
        text: &str,
        line: u32,
        evidence: &mut Evidence,
    ) -> Option<(DateTime, Option<Offset>)> {
        if text.as_bytes().get(4) == Some(&b'-')
            && let Ok(local) = text.parse()
        {
            return Some((local, None));
        }
        let is_day_first = self.log.is_day_first;
        let either_way =
            |formats: &[&str; 2]| match (formats.map(|it| date(it, text)), is_day_first) {
                (dates, Some(is_day_first)) => dates[usize::from(!is_day_first)],
                ([day_first, month_first], None) => {
                    match (day_first, month_first) {
                        (Some(_), None) => evidence.day_first.note(line, text),
                        (None, Some(_)) => evidence.month_first.note(line, text),
                        _ if day_first != month_first => evidence.date_either.note(line, text),
                        _ => {}
                    }
                    day_first.or(month_first)
                }
            };
        let short_years = SHORT_YEARS.iter().filter(|_| is_day_first.is_some());
        let (date, rest) = date(DATES[self.usual], text)
            .or_else(|| EITHER_WAY.iter().chain(short_years).find_map(either_way))
            .or_else(|| {
                self.usual = DATES.iter().position(|format| date(format, text).is_some())?;
                date(DATES[self.usual], text)
            })?;
        let rest = rest
            .trim_start_matches([' ', 'T', ':', ',', '@', '_'])
            .replace(',', ".")
            .replace('\u{202f}', " ");
        if rest.is_empty() {
            return Some((date.to_datetime(Time::midnight()), None));
        }
        let has_meridiem = rest.contains(['A', 'P', 'a', 'p']);
        TIMES[if has_meridiem { 0 } else { 2 }..].iter().find_map(|format| {
            let (parts, length) = BrokenDownTime::parse_prefix(format, &rest).ok()?;
            Some((date.to_datetime(parts.to_time().ok()?), offset(rest[length..].trim())?))
        })
    }
}

/// Whether a bare number also reads as a date and time, as `202603140905` does.
fn is_compact(text: &str) -> bool {
    let digits = text.split(['.', ',']).next().unwrap_or(text);
    let reads = |format| {
        let time = BrokenDownTime::parse(format, digits).and_then(|it| it.to_datetime());
        time.is_ok_and(|it| (1900..2100).contains(&it.year()))
    };
    !(digits.len() == 10 && USUAL_SECONDS.contains(&digits))
        && COMPACT.iter().any(|&(length, format)| length == digits.len() && reads(format))
}

fn standard(text: &str) -> Option<Timestamp> {
    match text.as_bytes().get(4) {
        Some(b'-') => text.parse().ok(),
        _ if text.contains(' ') && !text.contains(['/', '.']) => {
            // The parser would take any other name for UTC.
            let zone = text.split('(').next()?.split_whitespace().next_back()?;
            let is_known = zone.starts_with(['+', '-'])
                || RFC_2822_ZONES.iter().any(|known| known.eq_ignore_ascii_case(zone));
            is_known.then_some(())?;
            rfc2822::DateTimeParser::new().parse_timestamp(text).ok()
        }
        _ => None,
    }
}

fn date<'t>(format: &str, text: &'t str) -> Option<(Date, &'t str)> {
    let (parts, length) = BrokenDownTime::parse_prefix(format, text).ok()?;
    let (date, rest) = (parts.to_date().ok()?, text.get(length..)?);
    (date.year() >= 1700 && !rest.starts_with(|c: char| c.is_ascii_digit())).then_some((date, rest))
}

/// The outer `None` is text that is no offset. A name such as `CST` stands for several zones.
fn offset(text: &str) -> Option<Option<Offset>> {
    let numeric = text.trim_start_matches("UTC").trim_start_matches("GMT").trim_start();
    match numeric.split(' ').next()? {
        _ if text.is_empty() => Some(None),
        "" | "Z" => Some(Some(Offset::UTC)),
        numeric => ["%z", "%:z", "%:::z"]
            .iter()
            .find_map(|it| BrokenDownTime::parse(it, numeric).ok()?.offset())
            .map(Some),
    }
}

/// A decimal number, exactly.
fn billionths(text: &str) -> Option<i128> {
    let (whole, fraction) = text.split_once(['.', ',']).unwrap_or((text, ""));
    let is_digits = |text: &str| text.bytes().all(|it| it.is_ascii_digit());
    let whole: u64 = (is_digits(whole) && is_digits(fraction)).then(|| whole.parse().ok())??;
    let digits = fraction.bytes().chain([b'0'; 9]).take(9);
    Some(digits.fold(whole.into(), |number, digit| number * 10 + i128::from(digit - b'0')))
}

fn within_range(nanoseconds: i128, text: &str) -> Result<i64, String> {
    let instant =
        i64::try_from(nanoseconds).ok().filter(|it| it.unsigned_abs() < PLAUSIBLE.end as u64);
    instant.ok_or_else(|| format!("`{}` is not between the years 1740 and 2200", abridged(text)))
}
