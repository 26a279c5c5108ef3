//! Trust stores, client certificates and certificate errors.

use flumen_conformance::*;

fn job(url: &str, tls: &str) -> String {
    format!("[connections.api]\nbase_url = '{url}'\ntls = {{ {tls} }}\n[[step]]\nurl = '/'")
}

fn serve(identity: &Identity) -> Server {
    Server::start_tls(identity.server_config(), |_| Reply::json("[1]"))
}

/// Runs each line, a command of openssl or keytool, in the sandbox.
fn run_tools(sandbox: &Sandbox, lines: &str) {
    for line in lines.lines() {
        let mut words = line.split_whitespace();
        output_of(tool(words.next().unwrap()).args(words).current_dir(sandbox.dir()));
    }
}

/// An nginx that answers with the subject of the client's certificate, which `ca.pem` must have signed.
fn mutual_nginx(sandbox: &Sandbox, authority: &Authority, protocol: &str) -> (Peer, String) {
    let nginx = Peer::nginx(|port, folder| {
        let server = authority.loopback();
        folder.write("server.pem", server.certificate + &server.key);
        folder.write("clients.pem", sandbox.read("ca.pem"));
        format!(
            "server {{
                listen 127.0.0.1:{port} ssl http2; ssl_protocols {protocol};
                ssl_certificate server.pem; ssl_certificate_key server.pem;
                ssl_client_certificate clients.pem; ssl_verify_client optional;
                location / {{ return 200 '[\"$ssl_client_s_dn\"]'; }}
                location /away {{ return 302 https://localhost:{port}/; }}
            }}"
        )
    });
    let url = format!("https://127.0.0.1:{}", nginx.port());
    (nginx, url)
}

/// Writes `ca.pem`, and `client.pem` and `client.key` for `CN=client`.
fn write_client(sandbox: &Sandbox, authority: &Authority) {
    let client = authority.issue(&["client"]);
    sandbox.write("ca.pem", authority.pem());
    sandbox.write("client.pem", client.certificate);
    sandbox.write("client.key", client.key);
}

#[test]
fn a_bad_certificate_is_explained_and_not_retried_and_insecure_accepts_it() {
    let (sandbox, authority) = (Sandbox::new(), Authority::new("ours"));
    sandbox.write("ca.pem", authority.pem());
    let dated = |from, to| {
        authority.issue_with(&["127.0.0.1"], |params| {
            (params.not_before, params.not_after) =
                (rcgen::date_time_ymd(from, 1, 1), rcgen::date_time_ymd(to, 1, 1));
        })
    };
    for (identity, words) in [
        (Authority::new("theirs").loopback(), "unknown issuer"),
        (Authority::new("ours").loopback(), "not signed by the trusted issuer"),
        (authority.issue(&["a.example", "192.0.2.1"]), "a.example, 192.0.2.1, not 127.0.0.1"),
        (dated(2001, 2002), "expired at 2002-01-01"),
        (dated(2998, 2999), "not valid before 2998-01-01"),
    ] {
        let server = serve(&identity);
        let outcome = sandbox.job(job(&server.url(""), "ca = 'ca.pem'")).run();
        outcome.assert_code(1).assert_says(words).assert_says("`tls.");
        assert_eq!((server.count(), server.connections()), (0, 1));
        sandbox.job(job(&server.url(""), "insecure = true")).run().assert_rows([1]).assert_says("insecure");
    }
}

#[test]
fn ca_replaces_the_system_roots() {
    let (sandbox, system) = (Sandbox::new(), Authority::new("system"));
    let (server, roots) = (serve(&system.loopback()), sandbox.write("roots.pem", system.pem()));
    sandbox.write("ca.pem", Authority::new("other").pem());
    let run = |tls| sandbox.job(job(&server.url(""), tls)).env("SSL_CERT_FILE", &roots).run();
    run("").assert_rows([1]);
    run("ca = 'ca.pem'").assert_code(1).assert_says("`tls.ca`");
}

#[test]
fn a_servers_own_certificate_serves_as_ca_while_its_name_and_dates_hold() {
    let sandbox = Sandbox::new();
    let self_signed = |name: &str, year| {
        let mut params = rcgen::CertificateParams::new([name.into()]).unwrap();
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
        params.not_after = rcgen::date_time_ymd(year, 1, 1);
        let key = rcgen::KeyPair::generate().unwrap();
        Identity { certificate: params.self_signed(&key).unwrap().pem(), key: key.serialize_pem() }
    };
    let run = |served: &Identity, trusted: &Identity| {
        sandbox.write("ca.pem", &trusted.certificate);
        sandbox.job(job(&serve(served).url(""), "ca = 'ca.pem'")).run()
    };
    for identity in [self_signed("127.0.0.1", 2999), Authority::new("unseen").loopback()] {
        run(&identity, &identity).assert_rows([1]);
        run(&self_signed("127.0.0.1", 2999), &identity).assert_code(1).assert_says("self-signed");
    }
    for (identity, words) in
        [(self_signed("a.example", 2999), "host name"), (self_signed("127.0.0.1", 2002), "expired")]
    {
        run(&identity, &identity).assert_code(1).assert_says(words);
    }
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn trust_stores_from_openssl_and_keytool_work() {
    let (sandbox, authority) = (Sandbox::new(), Authority::new("ours"));
    sandbox.write("ca.pem", authority.pem());
    sandbox.write("bundle.pem", Authority::new("other").pem() + &authority.pem());
    run_tools(
        &sandbox,
        "openssl x509 -in ca.pem -outform der -out ca.der
        openssl pkcs12 -export -nokeys -in bundle.pem -out openssl.p12 -passout pass:store-pw
        keytool -importcert -noprompt -file ca.pem -keystore java.p12 -storetype pkcs12 -storepass store-pw
        keytool -importcert -noprompt -file ca.pem -keystore java.jks -storetype jks -storepass store-pw",
    );
    let (server, misnamed) = (serve(&authority.loopback()), serve(&authority.issue(&["a.example"])));
    let run = |server: &Server, tls: &str| sandbox.job(job(&server.url(""), tls)).run();
    for file in ["bundle.pem", "ca.der", "java.jks"] {
        run(&server, &format!("ca = '{file}'")).assert_rows([1]);
    }
    for file in ["openssl.p12", "java.p12", "java.jks"] {
        let tls = format!("ca = '{file}', ca_password = 'store-pw'");
        run(&server, &tls).assert_rows([1]);
        run(&misnamed, &tls).assert_code(1).assert_says("host name");
        let wrong = run(&server, &tls.replace("store-pw", "not-that-pw"));
        wrong.assert_code(2).assert_says("wrong password").assert_hides("not-that-pw");
    }
    run(&server, "ca = 'java.p12'").assert_code(2).assert_says("set `tls.ca_password`");
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn identities_from_openssl_and_keytool_pass_nginx() {
    let (sandbox, authority) = (Sandbox::new(), Authority::new("ours"));
    write_client(&sandbox, &authority);
    sandbox.write("all.pem", ["ca.pem", "client.key", "client.pem"].map(|name| sandbox.read(name)).concat());
    run_tools(
        &sandbox,
        "openssl pkcs8 -topk8 -in client.key -out aes.key -passout pass:store-pw
        openssl pkcs8 -topk8 -v2 des3 -in client.key -out des3.key -passout pass:store-pw
        openssl ec -in client.key -outform der -out key.der
        openssl pkcs12 -export -in all.pem -out client.p12 -passout pass:store-pw
        openssl pkcs12 -export -legacy -in all.pem -out legacy.p12 -passout pass:store-pw
        openssl pkcs12 -export -in all.pem -out open.p12 -passout pass:
        keytool -importkeystore -srckeystore client.p12 -srcstorepass store-pw -destkeystore client.jks \
            -deststoretype jks -deststorepass store-pw",
    );
    for protocol in ["TLSv1.2", "TLSv1.3"] {
        let (_nginx, url) = mutual_nginx(&sandbox, &authority, protocol);
        for identity in [
            "'all.pem'",
            "'open.p12'",
            "'client.pem', identity_key = 'client.key'",
            "'client.pem', identity_key = 'key.der'",
            "'client.pem', identity_key = 'aes.key', identity_password = 'store-pw'",
            "'client.pem', identity_key = 'des3.key', identity_password = 'store-pw'",
            "'client.p12', identity_password = 'store-pw'",
            "'legacy.p12', identity_password = 'store-pw'",
            "'client.jks', identity_password = 'store-pw'",
        ] {
            let job = job(&url, &format!("ca = 'ca.pem', identity = {identity}"));
            sandbox.job(&job).run().assert_rows([r#""CN=client""#]);
            if job.contains("store-pw") {
                sandbox
                    .job(job.replace("store-pw", "other-pw"))
                    .run()
                    .assert_code(2)
                    .assert_says("wrong password");
            }
        }
    }
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn the_client_certificate_stays_home() {
    let (sandbox, authority) = (Sandbox::new(), Authority::new("ours"));
    write_client(&sandbox, &authority);
    let (_nginx, url) = mutual_nginx(&sandbox, &authority, "TLSv1.3");
    let job = job(&url, "ca = 'ca.pem', identity = 'client.pem', identity_key = 'client.key'");
    let away = job.replace("url = '/'", "url = '/away'");
    sandbox.job(&away).run().assert_rows([r#""""#]);
    sandbox.job(away.replace("tls =", "trust = ['*']\ntls =")).run().assert_rows([r#""CN=client""#]);
}

#[test]
#[cfg_attr(not(peers), ignore = "needs ci/install")]
fn a_demand_for_a_client_certificate_names_the_setting() {
    let authority = Authority::new("ours");
    for options in
        [["-tls1_2", "-alpn", "http/1.1"], ["-tls1_3", "-alpn", "http/1.1"], ["-tls1_3", "-alpn", "h2"]]
    {
        let server = Peer::start(|port, folder| {
            let identity = authority.loopback();
            folder.write("server.pem", identity.certificate + &identity.key);
            let mut openssl = tool("openssl");
            openssl
                .args(["s_server", "-www", "-Verify", "1", "-accept", &format!("127.0.0.1:{port}")])
                .args(options);
            openssl
        });
        let job = job(&format!("https://127.0.0.1:{}", server.port()), "insecure = true");
        Sandbox::new().job(job).run().assert_code(1).assert_says("`tls.identity`");
    }
}

#[test]
fn an_unusable_store_is_a_job_error() {
    let (sandbox, authority) = (Sandbox::new(), Authority::new("ours"));
    write_client(&sandbox, &authority);
    sandbox.write("other.key", authority.loopback().key);
    sandbox.write("cut.jks", b"\xfe\xed\xfe\xed\0\0\0\x02\0\0\0\x01");
    let server = serve(&authority.loopback());
    for (tls, words) in [
        ("ca = 'absent.pem'", "absent.pem"),
        ("ca = 'job.toml'", "no certificate"),
        ("ca = 'client.key'", "no certificate"),
        ("ca = 'cut.jks'", "not a valid JKS"),
        ("identity = 'client.pem'", "`tls.identity_key`"),
        ("identity = 'client.pem', identity_key = 'other.key'", "not this certificate's"),
    ] {
        sandbox.job(job(&server.url(""), tls)).run().assert_code(2).assert_says(words);
    }
    assert_eq!(server.connections(), 0);
}
