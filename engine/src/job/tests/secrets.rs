//! No message shows a credential that is written in the file, however its line is mistyped.

use super::*;
use crate::job::redact::redact;
use crate::secret::mask;

/// Each line is hidden without the help of the registry, which knows nothing of a file that does not parse.
#[test]
fn a_written_secret_is_hidden() {
    let lines = [
        "auth = { type = 'bearer', token = 'hunter2' }",
        "auth = { type = 'bearer', tokn = 'hunter2' }",
        "auth = { type = 'api_key', heder = 'hunter2' }",
        "auht = { type = 'api_key', value = 'hunter2' }",
        "login = { user = 'ann', word = 'hunter2' }",
        "auth = { type = 'bearer', token = hunter2 }",
        "auth = { type = 'bearer' token = 'hunter2' }",
        "auth = { type = 'api_key' value = 'hunter2' }",
        "auth = { type = 'bearer, token = 'hunter2' }",
        "auth = { type = 'api_key, value = 'hunter2' }",
        "auth = { type = 'bearer', token = 'hunter2 }",
        "auth = { type = 'bearer', token 'hunter2' }",
        "auth = { type = 'bearer', token = “hunter2” }",
        "auth = { type = 'bearer', 'hunter2' }",
        "auth = { \"type\": \"bearer\", \"token\": \"hunter2\" }",
        "auth = 'Bearer hunter2'",
        "auth = ['ann', 'hunter2']",
        "auth.token = 'a\\hunter2'",
        "auth.password = \"a\"hunter2\"",
        "auth.password = a#hunter2",
        "auth.password = 'a{{hunter2'",
        "auth.token = \"{{ env.TOKEN | default('hunter2') }}\"",
        "auth.jwt.private_key = '''\n-----BEGIN\nhunter2==\n'''",
        "auth.token = 'start\nhunter2==",
        "[connections.api.auth]\nvalue = 'hunter2'",
        "[connections.api.auth\nvalue = 'hunter2'",
        "auth = {\n  type = 'api_key',\n  value = 'hunter2',\n}",
        "auth = { header = \"X-Key, value = 'hunter2' }",
        "auth = { type = api_key value = hunter2 }",
        "tls.identity_key = '-----BEGIN PRIVATE KEY-----hunter2'",
        "hunter2",
        "Authorization: Bearer hunter2",
        "headers = { Authorization = 'Bearer hunter2' }",
        "headers = { X-Api-Key = ['a', 'hunter2'] }",
        "headers = ['X-Thing: hunter2']",
        "query = 'k=hunter2'",
        "base_url = 'https://ann:hunter2@api.test'",
        "base_url = 'https://api.test/?a=1&api_key=hunter2'",
        "base_url = https://api.test/?a=1&api_key=hunter2",
        "proxy = 'http://ann:hunter2@proxy.test'",
        "tls = { ca_pasword = 'hunter2' }",
        "redirects = 1 # was hunter2",
        "[vars]\nk = 'hunter2'",
        "[output]\ndatabase = 'postgres://ann:a/hunter2@db/x'",
        "[output]\ndatabase = 'host=db password=hunter2'",
        "[[step]]\nauth = 'hunter2'",
        "[[step]]\njson = { user = { password = 'hunter2' } }",
        "[[step]]\nbody = '{\"user\": \"ann\", \"password\": \"hunter2\"}'",
        "[[step]]\nbody = \"{\\\"password\\\": \\\"hunter2\\\"}\"",
        "[[step]]\nbody = '<Password>hunter2</Password>'",
        "[[step]]\nbody = 'user=ann&password=hunter2'",
    ];
    let shown = lines.map(|line| redact(&format!("[connections.api]\n{line}\n")));
    let leaks: Vec<_> =
        shown.iter().filter(|shown| shown.contains("hunter") || shown.contains("ter2")).collect();
    assert!(leaks.is_empty(), "{leaks:#?}");
}

#[test]
fn the_rest_of_a_job_is_shown() {
    assert_eq!(redact(super::plans::RICH), super::plans::RICH);
}

#[test]
fn whatever_feeds_a_credential_is_masked() {
    let text = "
        vars = { a = 'fed-by-default', b = '{{ var.a }}/{{ var.c }}', plain = 'just-a-word' }
        connections.api.auth = { type = 'bearer', token = 'x-{{ var.b }}' }
        [[step]]
        url = 'https://api.test/{{ var.plain }}'
        form = { password = 'written-in-a-form' }
    ";
    load_with(text, with_vars(&[("c", "fed-by-flag")]));
    assert_eq!(mask("fed-by-default fed-by-flag written-in-a-form just-a-word"), "*** *** *** just-a-word");
}

#[test]
fn a_secret_is_masked_in_every_part_of_a_request() {
    let text = "
        input.path = '-'
        [[step]]
        url = 'https://api.test'
        json.credentials = { value = 'in-a-holder', account = '{{ var.a }}' }
        paginate = { type = 'cursor', from = '$.next', next.query.api_key = 'on-page-two' }
        [[step]]
        mode = 'send'
        url = 'https://api.test'
        batch = { size = 2, wrap = { api_key = 'in-an-envelope', key = 'of-a-field', rows = '{{ batch }}' } }
    ";
    load_with(text, with_vars(&[("a", "fed-to-a-holder")]));
    assert_eq!(
        mask("in-a-holder fed-to-a-holder on-page-two in-an-envelope of-a-field"),
        "*** *** *** *** of-a-field"
    );
}
