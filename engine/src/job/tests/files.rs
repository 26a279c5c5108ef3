//! Jobs on disk, and the documents that describe them.

use std::fs;

use tempfile::TempDir;

use super::*;

fn folder(files: &[(&str, &str)]) -> TempDir {
    let dir = TempDir::new().unwrap();
    for (name, text) in files {
        let path = dir.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    dir
}

fn error_of(files: &[(&str, &str)]) -> String {
    Job::load(folder(files).path().join("job.toml"), overrides()).unwrap_err().to_string()
}

#[test]
fn included_files_are_laid_under_the_job() {
    let dir = folder(&[
        (
            "job.toml",
            "\u{feff}include = ['shared/{{ var.stage }}.toml', 'shared/base.toml']\r\nvars.stage = 'test'\r\nconnections.api.redirects = 2\r\n[[step]]\r\nurl = '/b'\r\n",
        ),
        (
            "shared/test.toml",
            "include = 'base.toml'\noutput.path = 'rows.csv'\nconnections.api.base_url = 'https://test.test'",
        ),
        (
            "shared/base.toml",
            "connections.api = { base_url = 'https://live.test', redirects = 1, cookies = true }\n[[step]]\nname = 'first'",
        ),
    ]);
    let job = Job::load(dir.path().join("job.toml"), overrides()).unwrap();
    let plan = pipeline(&job);
    assert_eq!(plan.stages.iter().map(|stage| &stage.step.name).collect::<Vec<_>>(), ["first", "step 2"]);
    let client = &plan.stages[1].step.connection.client;
    assert_eq!(
        (client.home.as_ref().unwrap().host(), client.redirects, client.cookies),
        ("test.test", 2, true)
    );
    assert_eq!(plan.output.target.to_string(), dir.path().join("shared/rows.csv").display().to_string());
}

#[test]
fn mistakes_among_files() {
    let job = step("");
    let including = format!("include = 'a.toml'\n{job}");
    let with_ca = format!("[connections.api]\ntls.ca = 'ca.pem'\n{job}");
    let in_place = format!("input.path = 'a.csv'\noutput.path = 'sub/../a.csv'\n{job}");
    for (files, words) in [
        (&[("job.toml", &*including), ("a.toml", "include = './job.toml'")][..], "job.toml includes itself"),
        (&[("job.toml", &including), ("a.toml", "\nzzz = 1")], "a.toml:2:1"),
        (&[("job.toml", &including)], "job.toml:1:11"),
        (&[], "flumen init"),
        (&[("job.toml", &with_ca), ("ca.pem", "no certificate")], "job.toml:2:10"),
        (&[("job.toml", &in_place), ("a.csv", ""), ("sub/b", "")], "the input and the output are both"),
    ] {
        let error = error_of(files);
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn each_setup_has_its_own_state() {
    let text = format!(
        "vars = {{ repo = 'a', workers = 1 }}\noutput = {{ database = '{{{{ env.DB }}}}', table = 't' }}\n{}",
        step(
            "query = { r = '{{ var.repo }}', key = \"{{ var.p | default('ONE') }}\", api_key = \"{{ var.k | default('first-key') }}\" }\nconcurrency = '{{ var.workers }}'"
        )
    );
    let dir = folder(&[("sync.toml", &text)]);
    let state = |vars: &[(&str, &str)], database: &str| {
        let overrides = Overrides { env: Env::from_pairs([("DB", database)]), ..with_vars(vars) };
        Job::load(dir.path().join("sync.toml"), overrides).unwrap().outline().state.clone().unwrap()
    };
    let database = "postgres://ann:first-word@db/x";
    let usual = state(&[], database);
    assert_eq!(usual.parent().unwrap(), dir.path().join(".flumen"));
    assert_eq!(
        state(&[("repo", "a"), ("workers", "8"), ("k", "second-key")], "postgres://ann:second-word@db/x"),
        usual
    );
    assert_ne!(state(&[("repo", "b")], database), usual);
    assert_ne!(state(&[("p", "TWO")], database), usual);
    assert_ne!(state(&[], "postgres://ann:first-word@db/y"), usual);
}

#[test]
fn a_variable_tells_runs_apart_wherever_a_request_has_it() {
    for request in [
        "query.until = '{{ var.v }}T00:00:00Z'",
        "query.where = 'state = \"{{ var.v }}\"'",
        "json.range.'{{ var.v }}' = { gte = 1 }",
    ] {
        let dir = folder(&[("job.toml", &format!("output.path = 'a.csv'\n{}", step(request)))]);
        let state = |value| {
            Job::load(dir.path().join("job.toml"), with_vars(&[("v", value)]))
                .unwrap()
                .outline()
                .state
                .clone()
        };
        assert_ne!(state("a"), state("b"), "{request}");
    }
}

#[test]
fn a_job_may_be_utf16() {
    let dir = folder(&[]);
    let path = dir.path().join("job.toml");
    let text = format!("\u{feff}name = 'é'\r\n{}", step(""));
    fs::write(&path, text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    assert_eq!(Job::load(&path, overrides()).unwrap().outline().name, "é");
}

#[test]
fn the_schema_describes_every_key_and_default() {
    let schema: serde_json::Value = serde_json::from_str(&schema()).unwrap();
    let step = &schema["properties"]["step"]["items"];
    assert_eq!(step["additionalProperties"], false);
    assert_eq!(step["properties"]["retry"]["properties"]["statuses"]["default"][1], 429);
    assert_eq!(step["properties"]["mode"]["anyOf"][0]["enum"][1], "enrich");
    for key in keys::tables().iter().flat_map(|table| table.keys) {
        assert!(key.about.ends_with('.'), "{}", key.name);
        assert!(
            key.default.is_none_or(|text| serde_json::from_str::<serde_json::Value>(text).is_ok()),
            "{}",
            key.name
        );
    }
}

#[test]
fn the_reference_names_every_key_and_choice() {
    let reference =
        fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/job-reference.md")).unwrap();
    for key in keys::tables().iter().flat_map(|table| table.keys) {
        let choices = match key.kind {
            keys::Kind::Choice(choices) | keys::Kind::List(&keys::Kind::Choice(choices)) => choices,
            _ => &[],
        };
        for name in choices.iter().chain([&key.name]) {
            assert!(reference.contains(&format!("`{name}`")), "`{name}` of `{}`", key.name);
        }
    }
}
