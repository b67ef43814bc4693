//! What the runs of one scenario have measured.

use crate::numbers::{highest, median, number};
use crate::plot::Plot;

struct Row {
    measure: String,
    unit: &'static str,
    samples: Vec<f64>,
}

#[derive(Default)]
pub struct Figures {
    rows: Vec<Row>,
    pub plot: Option<Plot>,
}

impl Figures {
    /// Adds one run's value to the row of that name.
    pub fn add(&mut self, measure: impl Into<String>, value: f64, unit: &'static str) {
        let measure = measure.into();
        match self.rows.iter_mut().find(|row| row.measure == measure) {
            Some(row) => row.samples.push(value),
            None => self.rows.push(Row { measure, unit, samples: vec![value] }),
        }
    }

    pub fn count(&mut self, measure: impl Into<String>, count: usize) {
        self.add(measure, count as f64, "");
    }

    /// Adds a value, the floor's from the same run, and their ratio.
    pub fn beside_floor(&mut self, measure: &str, value: f64, floor: f64, unit: &'static str) {
        self.add(format!("{measure}: floor"), floor, unit);
        self.add(format!("{measure}: offloaded"), value, unit);
        self.add(format!("{measure}: ratio"), value / floor, "× floor");
    }

    /// As Markdown, with the spread if there were several runs.
    pub fn table(&self) -> String {
        let runs = self.rows.iter().map(|row| row.samples.len()).max().unwrap_or(0);
        let mut table = match runs {
            ..2 => "| Measure | One run |\n|---|--:|\n".into(),
            _ => format!("| Measure | Median of {runs} runs | Range |\n|---|--:|--:|\n"),
        };
        for Row { measure, unit, samples } in &self.rows {
            table += &format!("| {measure} | {} |", format!("{} {unit}", number(median(samples))).trim_end());
            if runs > 1 {
                let lowest = samples.iter().copied().fold(f64::NAN, f64::min);
                table += &format!(" {} to {} |", number(lowest), number(highest(samples.iter().copied())));
            }
            table.push('\n');
        }
        table
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_is_taken_within_each_run() {
        let mut figures = Figures::default();
        for (value, floor) in [(3000.0, 1000.0), (50.0, 12.5), (9.0, 1.5)] {
            figures.beside_floor("burst", value, floor, "s");
        }
        let expected = "| Measure | Median of 3 runs | Range |\n|---|--:|--:|\n\
            | burst: floor | 12.5 s | 1.50 to 1,000 |\n\
            | burst: offloaded | 50 s | 9 to 3,000 |\n\
            | burst: ratio | 4 × floor | 3 to 6 |\n";
        assert_eq!(figures.table(), expected);
    }
}
