//! The job file.

use std::fs;

use flumen::{Job, Overrides};
use toml::{Table, Value};

use crate::input::line;

/// The settings that are known to name no file, nor to hold a setting that does.
const NO_FILES: &str = "accept base_url body content_type cursor fields form headers json matrix max password query \
                        rate records token token_url until url vars when where";

/// Loading gives a plan or a message. A first line of `#lenient` loads as `flumen check` does.
pub(super) fn job(data: &[u8]) {
    let Ok(text) = str::from_utf8(data) else { return };
    // The engine reports some faults that `Table` refuses, such as a huge integer, only after it has read includes.
    match text.trim_start_matches('\u{feff}').parse::<Table>() {
        Ok(table) if table_stays_inside(&table) => {}
        Err(_) if toml::de::DeTable::parse(text.trim_start_matches('\u{feff}')).is_err() => {}
        _ => return,
    }
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("base.toml"), "[vars]\nn = 1\n[connections.api]\nrate = \"5/s\"\n").unwrap();
    fs::write(dir.path().join("rows.csv"), "id,name\n1,a\n").unwrap();

    let lenient = line(&mut text.as_bytes()) == b"#lenient";
    match Job::parse(text, dir.path(), Overrides { env: super::env(), lenient, ..Overrides::default() }) {
        Ok(job) => drop(job.warnings().to_string()),
        Err(problems) => assert!(problems.to_string().contains("error"), "{problems}"),
    }
}

/// Whether loading can only touch files in the job's folder. Any setting counts as a path unless it is known not to.
fn table_stays_inside(table: &Table) -> bool {
    table.iter().all(|(key, value)| match value {
        // These keys are names, not settings.
        Value::Table(named) if key == "connections" => named.values().all(stays_inside),
        _ => NO_FILES.split(' ').any(|known| known == key) || stays_inside(value),
    })
}

fn stays_inside(value: &Value) -> bool {
    match value {
        // Google's sign-in looks for a key in the home folder.
        Value::String(text) => {
            !["/", "\\", "..", "{{", "google"].iter().any(|mark| text.to_lowercase().contains(mark))
        }
        Value::Array(items) => items.iter().all(stays_inside),
        Value::Table(table) => table_stays_inside(table),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_job_that_could_name_a_file_elsewhere_is_not_loaded() {
        let stays_inside = |text: &str| super::table_stays_inside(&text.parse().unwrap());
        assert!(stays_inside("include = 'base.toml'\n[[step]]\nurl = 'http://a.test/{{ id }}'"));
        for text in [
            r#"include = ["\u002fa"]"#,
            "include = '{{ var.a }}'",
            "connections.url.tls.ca = '../a'",
            "step = [{ body_file = '/a' }]",
            "connections.a.auth.type = 'Google'",
        ] {
            assert!(!stays_inside(text), "{text}");
        }
    }
}
