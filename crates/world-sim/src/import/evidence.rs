//! A date or a number that could be meant in two ways is settled by the rest of its file, or else
//! by the user.

use super::{Log, rows::abridged};

/// The first value of each sort that a file holds.
#[derive(Default)]
pub struct Evidence {
    pub day_first: First,
    pub month_first: First,
    pub date_either: First,
    pub zoned: First,
    pub unzoned: First,
    /// In the columns of times and of receipts: a number that also reads as a date, as `202603140905`.
    pub compact: [First; 2],
    /// And one that does not.
    pub counted: [First; 2],
    pub decimal_point: First,
    pub decimal_comma: First,
    /// As `1.234`.
    pub point_either: First,
    /// As `1,234`.
    pub comma_either: First,
    /// A number with a point, in a column with no comma, in a file whose cells are parted by commas.
    /// There a comma in another column may as well part a list.
    pub lone_point: First,
    pub remarks: Vec<String>,
}

#[derive(Clone, Default)]
pub struct First(pub Option<String>);

impl First {
    pub fn note(&mut self, line: u32, text: &str) {
        self.0.get_or_insert_with(|| format!("`{}` on line {line}", abridged(text)));
    }
}

impl Evidence {
    /// Adds that of a later stretch of the file.
    pub fn add(&mut self, mut later: Self) {
        for (own, later) in self.all().zip(later.all()) {
            own.0 = own.0.take().or(later.0.take());
        }
    }

    fn all(&mut self) -> impl Iterator<Item = &mut First> {
        [
            &mut self.day_first,
            &mut self.month_first,
            &mut self.date_either,
            &mut self.zoned,
            &mut self.unzoned,
            &mut self.decimal_point,
            &mut self.decimal_comma,
            &mut self.point_either,
            &mut self.comma_either,
        ]
        .into_iter()
        .chain(&mut self.compact)
        .chain(&mut self.counted)
    }

    /// The settings with which to read the file again, if its first reading guessed wrongly.
    pub fn settle(&self, log: &Log) -> Result<Option<Log>, String> {
        if let (Some(zoned), Some(unzoned), None) = (&self.zoned.0, &self.unzoned.0, &log.timezone)
        {
            return Err(format!(
                "{unzoned} has no time zone, though {zoned} has; give it one with --map timezone=UTC or the like"
            ));
        }
        for (compact, counted) in self.compact.iter().zip(&self.counted) {
            if let (Some(compact), None) = (&compact.0, &counted.0) {
                return Err(format!(
                    "{compact}, like all of its column, could be a date or a count since 1970; say which with --map time_format=%Y%m%d%H%M or the like, or with --map epoch=s, ms or us"
                ));
            }
        }
        let mut settled = log.clone();
        match (&self.day_first.0, &self.month_first.0, &self.date_either.0) {
            (Some(day), Some(month), _) => {
                return Err(format!("{day} has the day first, but {month} the month"));
            }
            (None, None, Some(either)) => {
                return Err(format!(
                    "{either} could have the day or the month first; say which with --map dates=dmy or --map dates=mdy"
                ));
            }
            (None, Some(_), Some(_)) => settled.is_day_first = Some(false),
            _ => {}
        }
        match (
            &self.decimal_point.0.as_ref().or(self
                .decimal_comma
                .0
                .as_ref()
                .and(self.lone_point.0.as_ref())),
            &self.decimal_comma.0,
            &self.comma_either.0,
            &self.point_either.0,
        ) {
            (None, Some(_), None, None) => {}
            (None, Some(_), ..) => settled.has_decimal_comma = Some(true),
            (Some(point), Some(comma), ..) => {
                return Err(format!(
                    "{point} has a decimal point, but {comma} a decimal comma; say which makes a number with --map decimal=point or --map decimal=comma"
                ));
            }
            (None, None, Some(either), _) => {
                return Err(format!(
                    "{either} could hold a decimal comma or thousands; say which with --map decimal=comma or --map decimal=point"
                ));
            }
            _ => {}
        }
        let settings = |log: &Log| (log.is_day_first, log.has_decimal_comma);
        Ok((settings(&settled) != settings(log)).then_some(settled))
    }

    pub fn remarks(self, log: &Log) -> impl Iterator<Item = String> + use<> {
        let is_assumed = self.unzoned.0.is_some() && log.timezone.is_none();
        let zone = is_assumed.then(|| "its times name no zone, and are taken as UTC".into());
        zone.into_iter().chain(self.remarks)
    }
}
