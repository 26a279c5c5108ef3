//! The manual: every job in it loads, and every link in it leads somewhere.
//!
//! A `toml` block is a whole job. To show only a part of one, put the rest in a comment on the line above the block.
//! The comment's text, in which `\n` is a line break, is put before the block's:
//!
//! ```text
//! <!-- after: [[step]]\nurl = "https://api.example.com" -->
//! ```
//!
//! A block that is no job at all follows `<!-- not a job -->`.

use std::fs;
use std::path::{Path, PathBuf};

use flumen_conformance::Sandbox;

/// A Markdown file, cut at its code fences.
struct Page {
    path: PathBuf,
    /// The lines outside the fences, with their numbers.
    prose: Vec<(usize, String)>,
    /// The line number and text of each job.
    jobs: Vec<(usize, String)>,
}

impl Page {
    fn read(path: PathBuf) -> Self {
        let text = fs::read_to_string(&path).unwrap();
        let mut page = Self { path, prose: Vec::new(), jobs: Vec::new() };
        let (mut lines, mut above) = ((1..).zip(text.lines().map(str::trim)), "");
        while let Some((number, line)) = lines.next() {
            if let Some(language) = line.strip_prefix("```") {
                let block: Vec<_> =
                    lines.by_ref().map(|(_, line)| line).take_while(|&line| line != "```").collect();
                if language == "toml" && above != "<!-- not a job -->" {
                    let start = above.strip_prefix("<!-- after:").and_then(|rest| rest.strip_suffix("-->"));
                    let start = start.unwrap_or_default().replace("\\n", "\n");
                    page.jobs.push((number, format!("{start}\n{}\n", block.join("\n"))));
                }
            } else {
                page.prose.push((number, line.into()));
            }
            above = line;
        }
        page
    }

    /// The target of each inline link and image, with its line number.
    fn links(&self) -> Vec<(usize, String)> {
        let mut links = Vec::new();
        for (number, line) in &self.prose {
            let outside_code: String = line.split('`').step_by(2).collect();
            let targets = outside_code.split("](").skip(1).filter_map(|rest| rest.split([')', ' ']).next());
            links.extend(targets.map(|target| (*number, target.to_owned())));
        }
        links
    }

    /// Whether a heading has this anchor, as GitHub spells it.
    fn has_anchor(&self, anchor: &str) -> bool {
        self.prose.iter().filter(|(_, line)| line.starts_with('#')).any(|(_, heading)| {
            let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            title.chars().filter(|&c| c.is_alphanumeric() || c == '-' || c == '_').eq(anchor.chars())
        })
    }
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "md")
}

/// The pages at the top of the repository and under `docs/`.
fn pages() -> Vec<Page> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let entries =
        [root.into(), root.join("docs")].into_iter().flat_map(|folder| fs::read_dir(folder).unwrap());
    entries.map(|entry| entry.unwrap().path()).filter(|path| is_markdown(path)).map(Page::read).collect()
}

fn assert_no_faults(checked: usize, faults: &[String]) {
    assert!(checked > 20, "only {checked} were found");
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn every_job_passes_check() {
    let (sandbox, mut checked, mut faults) = (Sandbox::new(), 0, Vec::new());
    for page in pages() {
        for (number, job) in &page.jobs {
            checked += 1;
            sandbox.write("job.toml", job);
            let outcome = sandbox.flumen(["check", "job.toml"]).run();
            if outcome.code != Some(0) {
                faults.push(format!("{}:{number}: {}", page.path.display(), outcome.stderr));
            }
        }
    }
    assert_no_faults(checked, &faults);
}

#[test]
fn every_relative_link_resolves() {
    let (mut checked, mut faults) = (0, Vec::new());
    for page in pages() {
        for (number, link) in page.links().into_iter().filter(|(_, link)| !link.contains("://")) {
            checked += 1;
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            let needs_anchor = !anchor.is_empty() && is_markdown(&target);
            if !target.exists() || needs_anchor && !Page::read(target).has_anchor(anchor) {
                faults.push(format!("{}:{number}: {link} leads nowhere", page.path.display()));
            }
        }
    }
    assert_no_faults(checked, &faults);
}
