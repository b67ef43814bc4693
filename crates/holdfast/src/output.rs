//! Printing for people and for programs. What clusters and users wrote never drives the terminal.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use holdfast_core::api::Timestamp;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
    Wide,
}

#[derive(clap::Args)]
pub struct Output {
    /// The format [default: a table]
    #[arg(long = "output", short = 'o', value_name = "FORMAT")]
    format: Option<Format>,
}

impl Output {
    pub fn is_wide(&self) -> bool {
        self.format == Some(Format::Wide)
    }

    /// Prints `data` if a program is to read it, and otherwise leaves it to `for_people`.
    pub fn print(&self, data: &impl Serialize, for_people: impl FnOnce()) -> Result<()> {
        match self.format {
            Some(Format::Json) => raw(&(serde_json::to_string_pretty(data)? + "\n")),
            Some(Format::Yaml) => raw(&serde_saphyr::to_string(data)?),
            _ => for_people(),
        }
        Ok(())
    }
}

/// Ends the program with this code. All that there is to say has been said.
#[derive(Debug, thiserror::Error)]
#[error("exit code {0}")]
pub struct Exit(pub u8);

/// For `status` and `doctor`, which tell a bad finding from a failure to look.
pub const UNWELL: Exit = Exit(3);

/// Asks, unless the operator has said `yes` already.
pub fn confirm(yes: bool) -> Result<()> {
    if yes {
        return Ok(());
    }
    ensure!(std::io::stdin().is_terminal(), "there is no terminal to ask on; pass --yes to go ahead");
    ensure!(ask("Go ahead?")?, "nothing was changed");
    Ok(())
}

pub fn ask(question: &str) -> Result<bool> {
    eprint!("{question} [y/N] ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// A file that only its owner can read, and that appears whole or not at all.
pub struct Private {
    pub draft: tempfile::NamedTempFile,
    path: PathBuf,
}

impl Private {
    pub fn new(path: &Path) -> Result<Self> {
        let open = || -> Result<Self> {
            ensure!(path.metadata().map_or(true, |existing| existing.is_file()), "it is not a regular file");
            let path = std::path::absolute(path)?;
            Ok(Self { draft: tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?, path })
        };
        open().with_context(|| format!("cannot write {}", path.display()))
    }

    /// The file that a save to `path` would replace.
    pub fn predecessor(path: &Path) -> Result<Option<std::fs::File>> {
        match std::fs::File::open(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            file => file.map(Some).with_context(|| {
                format!("cannot read {}, and so will not replace it; choose another file", path.display())
            }),
        }
    }

    pub fn save(self) -> Result<()> {
        self.draft.as_file().sync_all()?;
        let saved = self.draft.persist(&self.path);
        saved.map(drop).with_context(|| format!("cannot write {}", self.path.display()))
    }

    pub fn yaml(path: &Path, content: &impl Serialize) -> Result<()> {
        let mut file = Self::new(path)?;
        file.draft.write_all(serde_saphyr::to_string(content)?.as_bytes())?;
        file.save()
    }
}

/// A reader such as `head` may have had enough, which is no error.
pub fn raw(text: &str) {
    let _ = std::io::stdout().write_all(text.as_bytes());
}

pub fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub fn line(text: &str) {
    raw(&(plain(text) + "\n"));
}

/// Progress goes to stderr, so that stdout holds only the result.
pub fn progress(text: &str) {
    let _ = writeln!(std::io::stderr(), "{}", plain(text));
}

pub fn section(title: &str, lines: &[String]) {
    if !lines.is_empty() {
        line("");
        line(title);
        lines.iter().for_each(|text| line(&format!("  - {text}")));
    }
}

/// Leaves out those with no value.
pub fn fields(fields: &[(&str, &str)]) {
    for (name, value) in fields.iter().filter(|(_, value)| !value.is_empty()) {
        line(&format!("{name:10}{value}"));
    }
}

fn colour(cell: &str) -> Option<u8> {
    match cell {
        "ok" | "up" | "Ready" => Some(32),
        "warn" | "unknown" => Some(33),
        "fail" | "down" | "NotReady" | "on" => Some(31),
        _ => None,
    }
}

/// Shows as many columns as `header` has.
pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    let coloured = std::io::stdout().is_terminal()
        && !is_set("NO_COLOR")
        && std::env::var("TERM").as_deref() != Ok("dumb");
    let body = rows.into_iter().map(|row| row.iter().map(|cell| plain(cell)).collect());
    let rows: Vec<Vec<String>> =
        [header.iter().map(|title| (*title).into()).collect()].into_iter().chain(body).collect();
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..header.len()).map(width).collect();
    for row in &rows {
        let cells = row.iter().zip(&widths).map(|(cell, width)| {
            let gap = " ".repeat(width + 3 - cell.chars().count());
            match colour(cell).filter(|_| coloured) {
                Some(code) => format!("\x1b[{code}m{cell}\x1b[0m{gap}"),
                None => format!("{cell}{gap}"),
            }
        });
        raw(&format!("{}\n", cells.collect::<String>().trim_end()));
    }
}

/// How long it is until `moment`, in kubectl's style.
pub fn time_left(moment: Option<Timestamp>, now: Timestamp) -> String {
    match moment.map(|moment| (moment - now).as_secs()) {
        None => "-".into(),
        Some(0) => "expired".into(),
        Some(seconds @ ..120) => format!("{seconds}s"),
        Some(seconds @ ..10_800) => format!("{}m", seconds / 60),
        Some(seconds @ ..172_800) => format!("{}h", seconds / 3600),
        Some(seconds) => format!("{}d", seconds / 86_400),
    }
}
