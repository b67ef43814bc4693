//! The page's first table, which sets the main figures of its other tables beside their targets.

/// What is aimed at, the scenario and the row that measure it, and the target.
const TARGETS: [(&str, &str, &str, &str); 14] = [
    ("One pod, until it is Running", "burst", "One pod: ratio", "2.5 ×"),
    ("1,500 pods in 200 namespaces", "burst", "Burst: ratio", "3 ×"),
    ("The agent's writes for a pod", "burst", "Writes per pod, Events aside", "4"),
    ("Likewise with no token, in a namespace that is there", "burst", "Writes for a pod with no token", "3"),
    ("The agent's CPU for a pod", "burst", "Agent's CPU per pod", "3 ms"),
    ("Its memory at 1,500 pods", "burst", "Agent's peak memory", "35 MB"),
    ("Its memory at 15,000 pods", "growth", "Agent's peak memory", "120 MB"),
    ("Its memory in a restart with 100 copies of 1 MB", "large", "Peak memory in a restart", "as with none"),
    ("From a restart to the first new pod, at 1,500", "burst", "Restart, until a new pod runs", "1 s"),
    ("From a restart to the first new pod, at 15,000", "growth", "Restart, until a new pod runs", "3 s"),
    (
        "Its watches in a remote namespace with only pods",
        "burst",
        "Agent's watches in a namespace with only pods",
        "2",
    ),
    ("Its watches in an idle one", "burst", "Agent's watches in an idle namespace", "0"),
    ("1,000 pods in one namespace, 50 ms from the remote", "far", "Burst: ratio", "1.5 ×"),
    ("The core's longest step at 150,000 pods", "core", "150,000 pods: longest step of all", "50 ms"),
];

pub fn table(page: &str) -> String {
    let mut table = String::from("| | Measured | Target |\n|---|--:|--:|\n");
    for (aim, scenario, measure, target) in TARGETS {
        let section =
            page.split(&format!("<!-- {scenario} -->")).nth(1).and_then(|rest| rest.split("<!--").next());
        let row = section.and_then(|section| {
            section.lines().find_map(|line| line.strip_prefix(&format!("| {measure} | ")))
        });
        let measured = row.and_then(|row| row.split(" |").next()).unwrap_or("not measured");
        table += &format!("| {aim} | {measured} | {target} |\n");
    }
    table
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_pages_first_table_is_current() {
        let page = std::fs::read_to_string(format!("{}/docs/performance.md", crate::REPOSITORY)).unwrap();
        let table = super::table(&page);
        assert!(page.contains(&table) && !table.contains("not measured"), "{table}");
    }
}
