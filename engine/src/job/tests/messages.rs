//! The likeliest mistakes, with the whole of what the user is told.

use super::*;

/// `messages.txt` holds pairs of a job and its message. `FLUMEN_BLESS=1` writes the messages anew.
#[test]
fn the_likeliest_mistakes_are_explained() {
    let expected = include_str!("messages.txt").replace("\r\n", "\n");
    let mut actual = String::new();
    for case in expected.split("=== ").skip(1) {
        let (job, _) = case.split_once("---\n").unwrap();
        let (_, text) = job.split_once('\n').unwrap();
        actual += &format!("=== {job}---\n{}\n\n", refusal(text, overrides()));
    }
    if std::env::var_os("FLUMEN_BLESS").is_some() {
        std::fs::write(concat!(env!("CARGO_MANIFEST_DIR"), "/src/job/tests/messages.txt"), &actual).unwrap();
    }
    for (actual, expected) in actual.split("=== ").zip(expected.split("=== ")) {
        assert_eq!(actual.trim_end(), expected.trim_end());
    }
}

#[test]
fn a_file_from_windows_gives_the_same_message() {
    let text = step("where = '$.a == '");
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(refusal(&windows, overrides()), refusal(&text, overrides()));
}

#[test]
fn the_column_is_that_of_the_file_despite_escapes() {
    let message = refusal(&step(r#"body = "\u00e9\t\"é\" {{ http.status }}""#), overrides());
    assert!(message.contains("job:3:26"), "{message}");
    let message = refusal(&step("body = \"\"\"\none \\\n   two\n  {{ http.status }}\"\"\""), overrides());
    assert!(message.contains("job:6:6"), "{message}");
}

#[test]
fn all_errors_of_a_pass_come_at_once_in_order() {
    let message = refusal(&step("pause = 5\nlimit = 'many'\nformat = 'jsno'"), overrides());
    let places: Vec<_> = message.lines().filter_map(|line| line.trim().strip_prefix("--> ")).collect();
    assert_eq!(places, ["job:3:9", "job:4:9", "job:5:10"]);
}

#[test]
fn no_damage_to_a_job_makes_loading_panic() {
    let mut random = fastrand::Rng::with_seed(7);
    let pieces = [
        "\"", "'", "{{", "}}", "[", "]", "{", "}", "\n", "\r", "=", ",", "é", "\\", "#", ".", "“", "\"\"\"",
        "",
    ];
    let mut refused = 0;
    for _ in 0..300 {
        let mut text = super::plans::RICH.to_owned();
        for _ in 0..random.usize(1..3) {
            let start = text.floor_char_boundary(random.usize(..text.len()));
            let end = text.ceil_char_boundary(start + random.usize(..3));
            text.replace_range(start..end, pieces[random.usize(..pieces.len())]);
        }
        refused += usize::from(
            Job::parse(&text, "jobs", overrides()).is_err_and(|error| error.to_string().contains("error: ")),
        );
    }
    assert!(refused > 150, "{refused}");
}
