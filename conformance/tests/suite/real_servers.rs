//! Reading from servers that we did not write.

use flumen_conformance::*;

const COUNT: usize = 257;

fn read(url: &str, step: &str) -> Outcome {
    Sandbox::new().job(format!("[[step]]\nurl = '{url}'\n{step}")).run()
}

#[test]
#[cfg_attr(not(all(suites, peers)), ignore = "needs the public suites and ci/install")]
fn a_real_export_comes_from_nginx_byte_for_byte() {
    let export = std::fs::read(suites().join("data/fhir-bulk/Encounter.000.ndjson")).unwrap();
    let (authority, sandbox, tls_port) = (Authority::new("ours"), Sandbox::new(), free_port());
    sandbox.write("ca.pem", authority.pem());
    let nginx = Peer::nginx(|port, folder| {
        let identity = authority.loopback();
        folder.write("server.pem", identity.certificate + &identity.key);
        folder.write("www/export.ndjson", &export);
        format!(
            "log_format served '$scheme $server_protocol $sent_http_content_encoding';
            server {{
                listen 127.0.0.1:{port}; listen 127.0.0.1:{tls_port} ssl http2;
                ssl_certificate server.pem; ssl_certificate_key server.pem;
                access_log served.log served; root www;
                location /gzip/ {{ alias www/; gzip on; gzip_types *; }}
            }}"
        )
    });
    let (plain, tls) = (nginx.url(""), format!("https://127.0.0.1:{tls_port}"));
    for (base, http, folder, served) in [
        (&plain, "auto", "", "http HTTP/1.1 -\n"),
        (&tls, "1.1", "", "https HTTP/1.1 -\n"),
        (&tls, "auto", "", "https HTTP/2.0 -\n"),
        (&plain, "auto", "/gzip", "http HTTP/1.1 gzip\n"),
        (&tls, "auto", "/gzip", "https HTTP/2.0 gzip\n"),
    ] {
        let job = format!(
            "connections.nginx = {{ base_url = '{base}', http = '{http}', tls.ca = 'ca.pem' }}
            step = [{{ url = '{folder}/export.ndjson' }}]"
        );
        assert!(sandbox.job(job).run().assert_success().stdout == export, "{served}");
        wait_until(served, || nginx.folder().read("served.log").ends_with(served));
    }
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn datasette_is_paged_by_next_url_link_and_cursor() {
    let datasette = Peer::start(|port, folder| {
        let script = format!(
            "import sqlite3
with sqlite3.connect('shop.db') as db:
    db.execute('create table items (id integer primary key)')
    db.executemany('insert into items values (?)', [(id,) for id in range({COUNT})])"
        );
        output_of(tool("python").args(["-c", &script]).current_dir(folder.dir()));
        let mut command = tool("datasette");
        command.args(["shop.db", "--host", "127.0.0.1", "--port", &port.to_string()]);
        command
    });
    let url = datasette.url("/shop/items.json?_size=50");
    let arrays = "records = '$.rows'\ncolumns = ['id']\ntotal = '$.filtered_table_rows_count'";
    for step in [
        format!("{arrays}\npaginate = {{ type = 'next_url', from = '$.next_url' }}"),
        format!("{arrays}\npaginate = {{ type = 'cursor', from = '$.next', into = 'query._next' }}"),
        "query._shape = 'array'\nfields.id = 'id'\npaginate.type = 'link'".into(),
    ] {
        assert_eq!(read(&url, &step).assert_rows(numbered(0..COUNT)).summary()["requests"], 6);
    }
    read(&url, "records = '$.rows'").assert_code(1).assert_says("shows a next page");
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn json_server_is_paged_by_page_offset_and_link() {
    let json_server = Peer::start(|port, folder| {
        folder.write("db.json", json!({"items": numbered(0..COUNT)}).to_string());
        let mut command = tool("json-server");
        command.args(["db.json", "--host", "127.0.0.1", "--port", &port.to_string()]);
        command
    });
    for paging in [
        "paginate = { type = 'page', into = 'query._page', size = 20, size_into = 'query._limit' }",
        "paginate = { type = 'offset', into = 'query._start', size = 20, size_into = 'query._limit' }",
        "paginate.type = 'link'\nquery = { _page = 1, _limit = 20 }",
    ] {
        for total in ["", "total = 'http.headers.x-total-count'"] {
            let outcome = read(&json_server.url("/items"), &format!("{paging}\n{total}"));
            assert_eq!(outcome.assert_success().values(), numbered(0..COUNT));
        }
    }
}
