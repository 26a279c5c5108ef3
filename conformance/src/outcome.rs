//! How a run of the binary ended.

use std::fmt::{self, Debug};

use serde_json::Value;

/// What a finished run left behind. A failed assertion prints its standard error.
pub struct Outcome {
    /// The exit code, or `None` if a signal ended it.
    pub code: Option<i32>,
    /// Standard output.
    pub stdout: Vec<u8>,
    /// Standard error.
    pub stderr: String,
    pub(crate) summary: Option<String>,
    pub(crate) peak_kib: Option<u64>,
}

impl Outcome {
    /// Standard output, which must be UTF-8.
    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(&self.stdout).expect("standard output is UTF-8")
    }

    /// The lines of standard output, exactly as written.
    #[track_caller]
    pub fn rows(&self) -> Vec<&str> {
        self.text().split_terminator('\n').collect()
    }

    /// The lines of standard output, parsed. Long numbers are rounded: compare those by [`rows`](Self::rows).
    #[track_caller]
    pub fn values(&self) -> Vec<Value> {
        let parse = |row| serde_json::from_str(row).unwrap_or_else(|error| panic!("{error} in {row}"));
        self.rows().into_iter().map(parse).collect()
    }

    /// What `--summary` wrote, for a run begun by [`Sandbox::job`](crate::Sandbox::job).
    #[track_caller]
    pub fn summary(&self) -> Value {
        let Some(summary) = &self.summary else { panic!("no summary was written: {self:?}") };
        serde_json::from_str(summary).expect("the summary is JSON")
    }

    /// Peak resident memory in MiB, of a run that ended by itself. Linux only.
    #[track_caller]
    pub fn peak_mib(&self) -> u64 {
        self.peak_kib.expect("the run reported its memory").div_ceil(1024)
    }

    /// Asserts exit 0.
    #[track_caller]
    pub fn assert_success(&self) -> &Self {
        self.assert_code(0)
    }

    /// Asserts this exit code.
    #[track_caller]
    pub fn assert_code(&self, code: i32) -> &Self {
        assert!(self.code == Some(code), "expected exit {code}, but got {self:?}");
        self
    }

    /// Asserts exit 0 with exactly these lines on standard output: texts, or `json!` values.
    #[track_caller]
    pub fn assert_rows(&self, expected: impl IntoIterator<Item: ToString>) -> &Self {
        let expected: Vec<String> = expected.into_iter().map(|row| row.to_string()).collect();
        let rows = self.assert_success().rows();
        let same = rows.iter().zip(&expected).take_while(|(row, expected)| row == expected).count();
        assert!(
            rows == expected,
            "{} rows, expected {}; they differ at index {same}\n     got: {}\nexpected: {}\n{self:?}",
            rows.len(),
            expected.len(),
            rows.get(same).unwrap_or(&"nothing"),
            expected.get(same).map_or("nothing", String::as_str),
        );
        self
    }

    /// Asserts that standard error contains `text`.
    #[track_caller]
    pub fn assert_says(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "expected {text:?} on standard error, but got {self:?}");
        self
    }

    /// Asserts that `text` is in neither standard output, standard error nor the summary.
    #[track_caller]
    pub fn assert_hides(&self, text: &str) -> &Self {
        for place in
            [&*String::from_utf8_lossy(&self.stdout), &self.stderr, self.summary.as_deref().unwrap_or("")]
        {
            assert!(!place.contains(text), "{text:?} shows in:\n{place}");
        }
        self
    }
}

impl Debug for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.code {
            Some(code) => writeln!(f, "exit {code}")?,
            None => writeln!(f, "death by a signal")?,
        }
        let start = String::from_utf8_lossy(&self.stdout[..self.stdout.len().min(2000)]);
        write!(
            f,
            "--- standard output, {} bytes\n{start}\n--- standard error\n{}",
            self.stdout.len(),
            self.stderr
        )
    }
}
