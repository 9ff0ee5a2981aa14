//! Cells in columns.

/// One very long name should not push every row off the screen.
const WIDTH_MAX: usize = 48;

/// A line for the headings, and then one for each row.
pub fn lines<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> impl Iterator<Item = String> {
    let rows = Vec::from_iter([headings.map(String::from)].into_iter().chain(rows));
    let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] =
        std::array::from_fn(|column| widest(column).unwrap_or(0).min(WIDTH_MAX));
    rows.into_iter().map(move |row| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        String::from_iter(cells).trim_end().to_owned()
    })
}
