//! Puts a scenario's figures in their place in the docs.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use crate::figures::Figures;

pub fn write(docs: &Path, scenario: &str, figures: &Figures) -> Result<()> {
    let mut section = figures.table();
    if let Some(plot) = &figures.plot {
        let file = format!("performance-{scenario}.svg");
        plot.draw(&docs.join(&file))?;
        section += &format!("\n![{}]({file})\n", plot.title);
    }
    let path = docs.join("performance.md");
    let page = fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let page = replaced(&page, scenario, &section)?;
    Ok(fs::write(path, replaced(&page, "targets", &crate::targets::table(&page))?)?)
}

fn replaced(page: &str, scenario: &str, section: &str) -> Result<String> {
    let (start, end) = (format!("<!-- {scenario} -->\n"), format!("<!-- /{scenario} -->"));
    let parts = page.split_once(&start).and_then(|(before, rest)| Some((before, rest.split_once(&end)?.1)));
    let (before, after) = parts.with_context(|| format!("the page has no place for {scenario}"))?;
    Ok(format!("{before}{start}\n{section}\n{end}{after}"))
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;
    use crate::scenarios::Scenario;

    #[test]
    fn the_page_has_one_place_for_each_scenario() -> Result<()> {
        let page = fs::read_to_string(Path::new(crate::REPOSITORY).join("docs/performance.md"))?;
        let headings = |page: &str| page.lines().filter(|line| line.starts_with('#')).count();
        for scenario in Scenario::value_variants().iter().map(Scenario::to_string) {
            let twice = replaced(&replaced(&page, &scenario, "[first]")?, &scenario, "[second]")?;
            assert!(twice.contains("[second]") && !twice.contains("[first]"));
            assert_eq!(headings(&twice), headings(&page));
        }

        Ok(())
    }
}
