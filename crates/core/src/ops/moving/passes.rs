//! What a copy pod has rsync do, and what it makes of the result.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::api::clip;

pub const PORT: u16 = 7874;
/// The volumes are `0`, `1` and so on in this folder.
pub const DATA: &str = "/data";
pub const KEYS: &str = "/keys";
/// A file system's own, which only root can read.
pub const SKIPPED: &str = "lost+found";

const MOST_ROUNDS: u32 = 5;
/// What changes in this time is soon copied after the stop.
const BRIEF: Duration = Duration::from_secs(5);

/// What the source's pod says of one volume.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Contents {
    /// As allocated.
    pub bytes: u64,
    pub has_holes: bool,
    /// A file that the pod's user cannot read, or whose owner it could not give to a copy.
    pub foreign: Option<String>,
    /// Whether the top folder belongs to that user, who is not root.
    pub owns_top: bool,
}

pub fn size(bytes: u64) -> String {
    let (unit, scale) =
        [("GiB", 30), ("MiB", 20)].into_iter().find(|(_, scale)| bytes >> scale > 0).unwrap_or(("KiB", 10));
    format!("{:.1} {unit}", bytes as f64 / f64::from(1 << scale))
}

impl Contents {
    /// `room` is what the target has free, and what the copy takes of it so far. `owns_top` is about the target.
    pub fn objection(&self, room: u64, owns_top: bool) -> Option<String> {
        let lack =
            || format!("the data takes {}, and the new volume has room for {}", size(self.bytes), size(room));
        let top = (self.owns_top && !owns_top)
            .then(|| "the top folder is the workload's own, and the new volume's is not".into());
        let foreign = self.foreign.clone().or(top).map(|why| {
            format!("{why}; undo this with --abort, and pass --run-as with a user who can copy that")
        });
        (self.bytes > room).then(lack).or(foreign)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// Goes by sizes and times, while the source changes.
    Live,
    /// Reads every byte on both sides.
    Exact,
    /// Changes nothing, and names whatever differs.
    Check,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Done,
    /// `is_link` says that a broken link would end so.
    Again {
        why: String,
        is_link: bool,
    },
    Failed(String),
}

impl Pass {
    pub fn arguments(self, contents: &Contents, is_root: bool, bandwidth: Option<u64>) -> Vec<String> {
        let always = "--archive --hard-links --acls --xattrs --numeric-ids --delete --inplace --no-inc-recursive --no-human-readable --stderr=client";
        let own: &[&str] = match self {
            Self::Live => &["--info=progress2"],
            Self::Exact => &["--info=progress2", "--checksum"],
            Self::Check => &["--dry-run", "--itemize-changes"],
        };
        let mut arguments: Vec<String> =
            always.split(' ').chain(own.iter().copied()).map(Into::into).collect();
        arguments.push(format!("--exclude=/{SKIPPED}"));
        // rsync sends a hole as zeros, and is slower with either of these.
        arguments.extend(
            ["--sparse", "--compress", "--compress-choice=lz4"]
                .into_iter()
                .filter(|_| contents.has_holes)
                .map(Into::into),
        );
        // Each node labels files in its own way. Any such rule replaces the one that leaves `system.*` to `--acls`.
        arguments.extend(
            ["security.selinux", "system.*"]
                .iter()
                .filter(|_| is_root)
                .map(|name| format!("--filter=-x {name}")),
        );
        arguments.extend(bandwidth.map(|bytes| format!("--bwlimit={}", bytes.div_ceil(1024))));
        arguments
    }

    /// A volume's top folder is its provisioner's, and often not ours to change. `top` is the target's path.
    pub fn judge(self, code: Option<i32>, output: &str, errors: &str, top: &str) -> Verdict {
        let is_about_top = |line: &str| {
            line.contains("[generator]")
                && [&format!("\"{top}/.\""), "\".\"", "(., "].iter().any(|path| line.contains(path))
        };
        let is_news = |line: &&str| {
            !line.starts_with("rsync error:") && !line.contains("vanished") && !is_about_top(line)
        };
        let why = clip(errors.lines().find(is_news).unwrap_or("rsync has failed"), 500).to_owned();
        let is_clean = !errors.lines().any(|line| is_news(&line))
            && (code == Some(0) || errors.lines().any(is_about_top));
        if let Some(full) =
            errors.lines().find(|line| line.contains("No space left") || line.contains("quota exceeded"))
        {
            return Verdict::Failed(format!("the new volume is full: {}", clip(full, 500)));
        }
        let differs = output.lines().find(|line| self == Self::Check && !line.ends_with(" ./"));
        match (code, differs) {
            (Some(0 | 23), Some(line)) if is_clean => Verdict::Failed(format!(
                "the source has changed since it was verified, so something still writes to it: {}",
                clip(line, 300)
            )),
            (Some(0 | 23), None) if is_clean => Verdict::Done,
            (Some(24), _) if self == Self::Live => Verdict::Done,
            (None | Some(5 | 10 | 12 | 20 | 30 | 35 | 255), _) => Verdict::Again { why, is_link: true },
            _ => Verdict::Again { why, is_link: false },
        }
    }
}

/// Whether another live round would leave less for after the stop.
pub fn is_worth_another(rounds: &[Duration]) -> bool {
    match rounds {
        _ if rounds.len() >= MOST_ROUNDS as usize => false,
        [.., before, last] => *last > BRIEF && *last < *before * 3 / 4,
        [only] => *only > BRIEF,
        [] => true,
    }
}

/// Puts a line of rsync's `--info=progress2` in words.
pub fn progress(line: &str) -> Option<String> {
    let [bytes, percent, rate, left, rest @ ..] = &line.split_whitespace().collect::<Vec<_>>()[..] else {
        return None;
    };
    // The line after each file has the time so far in that place.
    let left = if rest.is_empty() { format!(", {left} left") } else { String::new() };
    percent.ends_with('%').then_some(())?;
    Some(format!("{} ({percent}) at {rate}{left}", size(bytes.parse().ok()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clean_end_counts() {
        let top = "rsync: [generator] failed to set times on \"/data/0/.\": Operation not permitted (1)\nrsync error: some files";
        let denied = "rsync: [sender] send_files failed to open \"/data/0/a\": Permission denied (13)";
        let kind = |pass: Pass, code, output, errors| match pass.judge(Some(code), output, errors, "/data/0")
        {
            Verdict::Done => "done",
            Verdict::Again { is_link, .. } => {
                if is_link {
                    "link"
                } else {
                    "again"
                }
            }
            Verdict::Failed(_) => "failed",
        };
        assert_eq!([kind(Pass::Exact, 23, "", top), kind(Pass::Exact, 23, "", denied)], ["done", "again"]);
        assert_eq!(
            [kind(Pass::Live, 24, "", ""), kind(Pass::Exact, 24, "", ""), kind(Pass::Exact, 12, "", "")],
            ["done", "again", "link"]
        );
        for errors in [
            "rsync error: some files",
            "rsync: [sender] change_dir \"/data/0/.\" failed: Permission denied (13)",
        ] {
            assert_eq!(kind(Pass::Exact, 23, "", errors), "again");
        }
        assert_eq!(
            [kind(Pass::Check, 0, ".d..t...... ./", ""), kind(Pass::Check, 0, ">f.st...... a", "")],
            ["done", "failed"]
        );
        assert_eq!(
            kind(Pass::Live, 12, "", "write failed on \"/data/0/a\": No space left on device (28)"),
            "failed"
        );
    }

    #[test]
    fn any_line_of_progress_is_survived() {
        assert_eq!(
            progress("  1073741824  20%  80.00MB/s    0:00:51  ").unwrap(),
            "1.0 GiB (20%) at 80.00MB/s, 0:00:51 left"
        );
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let line: String = (0..random.usize(..9))
                .map(|_| ["9", "99999999999999999999", "%", " ", " ", "é"][random.usize(..6)])
                .collect();
            assert!(progress(&line).is_none_or(|words| words.contains('%')));
        }
    }
}
