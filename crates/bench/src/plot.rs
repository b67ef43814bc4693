//! Line plots, as SVG.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;

use crate::numbers::{grouped, highest};

const COLOURS: [RGBColor; 2] = [RGBColor(0, 114, 178), RGBColor(213, 94, 0)];
const MOST_POINTS: usize = 120;

pub struct Plot {
    pub title: &'static str,
    axes: [&'static str; 2],
    /// Lines of one name, from several runs, share a colour.
    lines: Vec<(&'static str, Vec<(f64, f64)>)>,
}

impl Plot {
    pub fn new(title: &'static str, x: &'static str, y: &'static str) -> Self {
        Self { title, axes: [x, y], lines: Vec::new() }
    }

    pub fn line(&mut self, name: &'static str, points: &[(f64, f64)]) {
        let thinned = points.iter().step_by(points.len() / MOST_POINTS + 1).chain(points.last());
        self.lines.push((name, thinned.copied().collect()));
    }

    pub fn draw(&self, file: &Path) -> Result<()> {
        let points = || self.lines.iter().flat_map(|(_, points)| points);
        let (right, top) = (highest(points().map(|point| point.0)), highest(points().map(|point| point.1)));
        let canvas = SVGBackend::new(file, (720, 340)).into_drawing_area();
        canvas.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&canvas)
            .caption(self.title, ("sans-serif", 20))
            .margin(14)
            .x_label_area_size(40)
            .y_label_area_size(60)
            .build_cartesian_2d(0.0..right * 1.02, 0.0..top * 1.1)?;
        let label = |value: &f64| if *value < 1000.0 { value.to_string() } else { grouped(*value as usize) };
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.mix(0.1))
            .label_style(("sans-serif", 15))
            .x_label_formatter(&label)
            .y_label_formatter(&label)
            .x_desc(self.axes[0])
            .y_desc(self.axes[1])
            .draw()?;
        let mut names = Vec::new();
        for (name, points) in &self.lines {
            let known = names.iter().position(|known| known == name);
            let style = COLOURS[known.unwrap_or(names.len()) % COLOURS.len()].stroke_width(2);
            let series = chart.draw_series(LineSeries::new(points.iter().copied(), style))?;
            if known.is_none() {
                names.push(*name);
                series.label(*name).legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
            }
        }
        if names.len() > 1 {
            let mut legend = chart.configure_series_labels();
            legend.position(SeriesLabelPosition::LowerRight).label_font(("sans-serif", 15)).draw()?;
        }
        Ok(canvas.present()?)
    }
}
