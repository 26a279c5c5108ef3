//! The other mistakes: a job, and words of the one error that it gets.

use super::*;

fn assert_refused(cases: impl IntoIterator<Item = (String, Overrides, &'static str)>) {
    let wrong: Vec<_> = cases
        .into_iter()
        .filter_map(|(text, overrides, words)| {
            let message = Job::parse(&text, "jobs", overrides)
                .map_or_else(|error| error.to_string(), |_| "accepted".into());
            let errors = message.lines().filter(|line| line.starts_with("error: ")).count();
            (errors != 1 || !message.contains(words)).then(|| format!("{text}\nexpected: {words}\n{message}"))
        })
        .collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}

fn assert_each(job: impl Fn(&str) -> String, cases: &[(&str, &'static str)]) {
    assert_refused(cases.iter().map(|(lines, words)| (job(lines), overrides(), *words)));
}

#[test]
#[rustfmt::skip]
fn in_a_first_step() {
    assert_each(step, &[
        ("url = 'x'", "set twice"),
        ("name = 'a'\ninclude = ['x']", "at the top of the file"),
        ("zzz = 1", "flumen schema"),
        ("limit = inf", "no such number"),
        ("limit = -1", "a whole number"),
        ("limit = [1]", "not a list"),
        ("columns = ['a', 'b', 'a']", "two columns are called `a`"),
        ("limit = '{{ env.SIZE }}x'", "gives `25x`"),
        ("query = { a.b = 1 }", "needs quotes"),
        ("body = { a = 1 }", "call this key `json`"),
        ("headers = ['A: b']", "must be a table"),
        ("headers = { 'A B' = 'c' }", "job:3:"),
        ("method = 'GET IT'", "is not a method"),
        ("json = {}\nform = {}", "`form` cannot be used with `json`"),
        ("charset = 'latin1'", "without a body"),
        ("body_base64 = '!!'", "job:3:"),
        ("body_file = 'absent.bin'", "cannot read jobs/absent.bin"),
        ("ordered = 'yes'", "true or false"),
        ("rate = 'fast'", "a rate"),
        ("concurrency = 0", "no concurrency"),
        ("concurrency = { auto = 1000000 }", "at most 65536"),
        ("timeout = { total = '0s' }", "\"none\" is no limit"),
        ("retry = { statuses = [42] }", "not an HTTP status"),
        ("retry = { methods = 'GET, PUT' }", "not an HTTP method"),
        ("connection = 'api'", "no connection `api`"),
        ("format = 'binary'\nrecords = '$.a'", "with `format = \"binary\"`"),
        ("format = 'xml'\nrecords = '$.a'", "must be an XPath"),
        ("format = 'json'\nrecords = '/a'", "`format` is not XML"),
        ("format = 'xml'\nfields = { a = '$.a' }", "it is a JSONPath"),
        ("format = 'json'\nfields = { a = './a' }", "it is an XPath"),
        ("format = 'ndjson'\nfields = { a = 'event.id' }", "no event here"),
        ("format = 'ndjson'\nstream = { data = 'text' }", "server-sent events"),
        ("save = 'a.bin'\nrecords = '$.a'", "with `save`"),
        ("save = '{{ $.name }}'", "`$.name` cannot be used here"),
        ("format = 'json'\ndelimiter = ';'", "it is for CSV"),
        ("fields = {}", "names no column"),
        ("fields = { a = 'row.a' }", "no row reaches"),
        ("query = { a = '{{ http.status }}' }", "no response yet"),
        ("query = { a = '{{ $.id }}' }", "`row.NAME`"),
        ("query = { a = '{{ page.number }}' }", "no page has been read"),
        ("query = { a = '{{ token.id }}' }", "no token response"),
        ("query = { a = '{{ TOKEN }}' }", "`env.TOKEN`"),
        ("query = { a = '{{ bookmark.since }}' }", "no step keeps a bookmark `since`"),
        ("json = { a = '{{ batch }}' }", "belongs in `batch.wrap`"),
        ("limit = '{{ row.n }}'", "fixed before any row"),
        ("stream = { follow = true }\npaginate = { type = 'link' }", "with `stream.follow`"),
        ("stream = { follow = true }\npoll = { until = '$.a = 1' }", "with `stream.follow`"),
        ("poll = { every = '1s' }", "needs `until`"),
        ("poll = { until = 'done = true' }", "did you mean `$.done`?"),
        ("bookmark = { b = { start = 1 } }", "needs `max`"),
        ("bookmark = { b = { max = '$.a', value = '$.b' } }", "`value` cannot be used with `max`"),
        ("paginate = true", "must say how"),
        ("paginate = { from = '$.next' }", "needs `type`"),
        ("paginate = { type = 'cursor' }", "needs `from`"),
        ("paginate = { type = 'link', size = 5 }", "not a key of `type = \"link\"`"),
        ("paginate = { type = 'page', size = 5 }", "needs `size_into`"),
        ("paginate = { type = 'page', into = 'p' }", "query."),
        ("paginate = { type = 'page', into = 'body.p' }", "no body to put this in"),
        ("[[step.on]]\nretry = true", "what it matches"),
        ("[[step.on]]\nstatus = 404", "what to do"),
        ("[[step.on]]\nstatus = '5xx'\nretry = true", "matches no HTTP status"),
        ("[step.on]\nstatus = 404", "`[[step.on]]`"),
        ("mode = 'enrich'", "none reach it"),
        ("mode = 'send'", "none reach it"),
        ("batch = { size = 5 }", "none reach it"),
        ("mode = 'capture'", "needs a name"),
        ("mode = 'capture'\nname = 'c'\nlimit = 1", "with `mode = \"capture\"`"),
        ("mode = 'capture'\nname = 'c'\non_error = 'reject'", "no row to reject"),
        ("mode = 'capture'\nname = 'c'\nquery = { a = '{{ var.c.body }}' }", "has not run"),
    ]);
}

#[test]
#[rustfmt::skip]
fn in_a_step_that_has_rows() {
    assert_each(|lines| format!("input.range = {{ from = 0, to = 9, step = 1 }}\n{}", step(lines)), &[
        ("query = { a = '{{ begin }}' }", "use `start` or `end`"),
        ("mode = 'enrich'\nbatch = { size = 5 }", "`batch` cannot be used with `mode = \"enrich\"`"),
        ("mode = 'enrich'\npaginate = { type = 'link' }", "`paginate` cannot be used"),
        ("mode = 'enrich'\non = [{ status = 410, action = 'restart' }]", "only a `fetch`"),
        ("mode = 'send'\nwhere = '$.a = 1'", "with `mode = \"send\"`"),
        ("mode = 'send'\noutput = { path = 'a.csv' }", "without `fields`"),
        ("mode = 'send'\n[output]\npath = 'a.csv'", "no rows reach this output"),
        ("mode = 'send'\n[[step]]\nurl = 'https://api.test/'", "would never run"),
        ("mode = 'send'\nidempotency_key = 'same'", "this same key"),
        ("mode = 'send'\nbatch = { wait = '1s' }", "needs `size`"),
        ("mode = 'send'\nbatch = { size = 5, as = 'array', delimiter = ',' }", "cannot be used with `as`"),
        ("mode = 'send'\nbatch = { size = 5, wrap = { a = 1 } }", "{{ batch }}"),
        ("mode = 'send'\nbatch = { size = 5 }\nfields = { a = 'row.start' }", "no single row"),
        ("mode = 'send'\nbatch = { size = 5, results = { each = '$[*]' } }", "needs `status`"),
        ("batch = { size = 5, results = { each = '$[*]', status = '$.s' } }", "outside a `send`"),
        ("[[step]]\nmode = 'capture'\nname = 'c'\nurl = 'https://api.test/'\n[[step]]\nurl = 'https://api.test/'", "between other steps"),
        ("query = { a = '{{ var.c.status }}' }\n[[step]]\nmode = 'capture'\nname = 'c'\nurl = 'https://api.test/'", "has not run"),
        ("name = 'a'\n[[step]]\nname = 'a'\nurl = 'https://api.test/'", "two steps are called `a`"),
        ("bookmark.b.max = '$.a'\n[[step]]\nurl = 'https://api.test/'\nbookmark.b.max = '$.a'", "two steps keep"),
    ]);
}

#[test]
#[rustfmt::skip]
fn in_a_connection() {
    assert_each(|lines| format!("[connections.api]\n{lines}\n{}{}", step(""), step("")), &[
        ("base_url = 'api.test'", "http:// or https://"),
        ("trust = ['other.test']", "http:// or https://"),
        ("http = 3", "`1.1` or `2`"),
        ("pool = { max_connections = 1 }", "at least 2"),
        ("proxy = 'http://proxy.test'", "must be a table"),
        ("proxy = { url = 'ftp://proxy.test' }", "socks5"),
        ("proxy = { password = 'proxy-word' }", "without `username`"),
        ("tls = { ca = 'absent.pem' }", "cannot read jobs/absent.pem"),
        ("auth = { type = 'google', key_file = '{\"private_key\": \"k\"}' }", "this is its content"),
        ("tls = { identity_password = 'store-word' }", "without `identity`"),
        ("auth = { token = 'some-token' }", "needs `type`"),
        ("auth = { type = 'bearer' }", "needs `token`"),
        ("auth = { type = 'bearer', token = ' ' }", "is empty"),
        ("auth = { type = 'bearer', token = 'Bearer some-token' }", "sent twice"),
        ("auth = { type = 'bearer', token = '{{ row.token }}' }", "fixed before any row"),
        ("auth = { type = 'basic', username = 'a:b' }", "cannot send a `:`"),
        ("auth = { type = 'digest', username = 'ann' }", "needs `password`"),
        ("auth = { type = 'api_key', value = 'some-token' }", "where the key goes"),
        ("auth = { type = 'api_key', value = 'some-token', query = 'k', prefix = 'K' }", "with `query`"),
        ("auth = { type = 'api_key', value = 'some-token', header = 'X-Key:' }", "not a header's name"),
        ("auth = { type = 'oauth2', client_id = 'c' }", "needs `token_url`"),
        ("auth = { type = 'oauth2', token_url = 'https://a.test', grant = 'jwt_bearer' }", "needs `jwt`"),
        ("auth = { type = 'oauth2', token_url = 'https://a.test', client_id = 'c', grant = 'refresh_token' }", "needs `refresh_token`"),
        ("auth = { type = 'google', key_json = '{not json}' }", "job:2:"),
    ]);
}

#[test]
#[rustfmt::skip]
fn in_the_other_tables() {
    assert_each(|lines| format!("{lines}\n{}", step("")), &[
        ("```toml", "Markdown fence"),
        ("name = 'a'\r[vars]", "lone carriage return"),
        ("name\u{a0}= 'a'", "non-breaking space"),
        ("name = 'a/b'", "file names"),
        ("name = '{{ run.started }}'", "the same in every run"),
        ("vars.day = '{{ run.started }}'\nstate.path = '{{ var.day }}'", "differs by run"),
        ("vars.a = '{{ var.a }}'", "`a` has no value"),
        ("connections.a.base_url = 'https://api.test'\nconnections.b = {}", "which connection"),
        ("connections.base_url = 'https://api.test'", "[connections.api]"),
        ("state.every = '1m'", "out of range"),
        ("max_size.record = 'big'", "a size"),
        ("[[output]]\npath = 'a.csv'", "one table"),
        ("input = {}", "what to read"),
        ("input = { path = 'absent.csv' }", "cannot read jobs/absent.csv"),
        ("input = { path = '-', database = 'sqlite:a.db' }", "cannot be used with `path`"),
        ("input = { path = '-', table = 't' }", "without `database`"),
        ("input = { path = '-', format = 'json', delimiter = ';' }", "not CSV"),
        ("input = { path = '-', delimiter = ';;' }", "one ASCII character"),
        ("input = { path = '-', encoding = 'klingon' }", "not a known encoding"),
        ("input = { path = '-', types = { a = 'intger' } }", "integer"),
        ("input = { database = 'mysql://h/d', table = 't' }", "sqlite:FILE"),
        ("input = { database = 'sqlite:a.db' }", "needs `table`"),
        ("input = { range = { from = 0, to = 9, step = 0 } }", "job:1:"),
        ("output = { path = 'a.xlsx' }", "does not write .xlsx"),
        ("output = { path = 'a.csv.bz2' }", "does not write .bz2"),
        ("output = { path = 'a.parquet.gz' }", "compressed inside"),
        ("output = { path = 'a.json', write = 'append' }", "a JSON array cannot be appended"),
        ("output = { path = 'a.csv', write = 'merge' }", "only a table"),
        ("output = { path = 'a.csv', key = 'id' }", "without `database`"),
        ("output = { path = 'a.json', formulas = 'keep' }", "not CSV or TSV"),
        ("output = { write = 'append' }", "with standard output"),
        ("output = { database = 'sqlite:a.db', table = 't', write = 'merge' }", "add `key"),
        ("output = { database = 'sqlite:a.db', table = 't', format = 'csv' }", "with `database`"),
        ("output.path = 'a.csv'\nstate.path = './a.csv'", "the state and the output are both"),
        ("input = { database = 'sqlite:a.db', table = 't' }\noutput = { database = 'sqlite:a.db', table = 'T' }", "the input and the output"),
    ]);
    assert_each(step, &[
        ("output.path = 'a.csv'\n[output]\npath = 'a.csv'", "the output of step 1 and the output are both"),
        ("output.path = '-'", "both standard output"),
        ("on_error = 'reject'\n[output]\npath = 'job.rejects.ndjson'", "the output and the rejects"),
        ("fields.id = '$.id'\n[output]\ndatabase = 'sqlite:a.db'\ntable = 't'\nkey = 'ID'", "did you mean `id`?"),
    ]);
}

#[test]
fn on_the_command_line() {
    let sharded = || Overrides { shard: Some(Shard { index: 0, count: 2 }), ..overrides() };
    let piped = |lines| format!("input.path = '-'\n{}", step(lines));
    let declared = format!("vars.since = 5\n{}", step("query.a = '{{ var.since }}'"));
    let replay = Overrides { replay: Some("-".into()), ..overrides() };
    assert_refused([
        (step(""), sharded(), "this job has none"),
        (piped("bookmark.b.max = '$.a'"), sharded(), "cannot run with `--shard`"),
        (
            piped("[output]\ndatabase = 'sqlite:a.db'\ntable = 't'\nwrite = 'replace'"),
            sharded(),
            "each shard would replace",
        ),
        (declared.clone(), with_vars(&[("sinse", "6")]), "did you mean `--var since`?"),
        (declared, with_vars(&[("since", "soon")]), "must be a number"),
        (step(""), Overrides { input: Some("absent.csv".into()), ..overrides() }, "after `--input`"),
        (step(""), Overrides { output: Some("sqlite:a.db".into()), ..overrides() }, "names no table"),
        (piped("[output]\npath = 'a.parquet'\nwrite = 'replace'"), replay, "is a replay"),
        (
            piped("mode = 'send'"),
            Overrides { output: Some("a.csv".into()), ..overrides() },
            "no rows reach `--output`",
        ),
    ]);
}

#[test]
fn a_batch_takes_no_key_from_a_row() {
    let job = step("mode = 'send'\nbatch.size = 2\nidempotency_key = '{{ row.id }}'");
    assert!(refusal(&format!("input.path = '-'\n{job}"), overrides()).contains("`idempotency_key = true`"));
}

#[test]
fn a_condition_needs_the_values_that_it_compares() {
    let filtered = |condition: &str| format!("vars.k = 'a'\n{}", step(&format!("where = \"{condition}\"")));
    assert_each(
        filtered,
        &[
            ("id > {{ var.since }}", "`since` has no value"),
            ("name = '{{ env.UNSET }}'", "UNSET is not set"),
            ("id = var.other OR id IS NULL", "`other` has no value"),
            ("$.tags[?@.k == '{{ var.k }}'] IS NOT EMPTY", "would not be filled in"),
        ],
    );
    load(&filtered("var.since IS NULL OR id > var.since"));
    load(&filtered("id > {{ var.since | default(0) }}"));
}
