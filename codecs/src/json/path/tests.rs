use super::*;

fn select(path: &str, document: &str) -> String {
    let mut found = Vec::new();
    Path::parse(path).unwrap().select(document.as_bytes(), &mut found);
    String::from_utf8(found.join(&b' ')).unwrap()
}

#[test]
fn matches_are_the_original_bytes_and_compare_exactly() {
    let document = r#"[{"id":9007199254740993,"v":1.10},{"id":9007199254740992,"v":1e400}]"#;
    assert_eq!(select("$[?@.id == 9007199254740993].v", document), "1.10");
    assert_eq!(select("$..v", document), "1.10 1e400");
}

#[test]
fn a_repeated_name_hides_the_earlier_member_everywhere() {
    let document = r#"{"a":{"x":1,"b":{"x":2,"x":3}},"c":{"x":4},"\u0061":{"x":5}}"#;
    assert_eq!(select("$..x", document), "4 5");
    assert_eq!(select("$.*.x", document), "4 5");
    assert_eq!(select("$['a','c'].x", document), "5 4");
}

#[test]
fn depth_costs_no_stack() {
    let document = format!("{}{{\"x\":1}}{}", "[".repeat(200_000), "]".repeat(200_000));
    assert_eq!(select("$..x", &document), "1");
    let nested = format!("$[?{}@{}]", "(".repeat(10_000), ")".repeat(10_000));
    assert!(Path::parse(&nested).unwrap_err().message.contains("nest more than 32"));
}

#[test]
fn errors_show_what_to_write() {
    for (path, advice) in [
        ("$.@odata.nextLink", "`$['@odata.nextLink']`"),
        ("$.a-b", "`$['a-b']`"),
        ("$.meta.next-page.url", "`$.meta['next-page']`"),
        ("$..dc:title", "`$..['dc:title']`"),
        ("$.first name", "`$['first name']`"),
        ("$.items.0", "`$.items[0]`"),
        ("$.items[]", "`[*]`"),
        ("$[name]", "`['name']`"),
        ("data.items", "`$.data.items`"),
        (".data", "`$.data`"),
        ("$[?@.a = 1]", "`==`"),
        ("$[?@.a == open]", "`'open'`"),
        ("$[?@.a and @.b]", "`&&`"),
        (r"$[?match(@, '\\d+')]", "`[0-9]`"),
    ] {
        let message = Path::parse(path).unwrap_err().message;
        assert!(message.contains(advice), "{path}: {message}");
    }
}

#[test]
fn a_prefix_ends_before_the_rest_of_a_condition() {
    for (text, len) in [("$.a = 1", 3), ("$.a[?@.b == ']'] IS NULL", 16), ("$}}", 1), ("$.a|raw", 3)] {
        assert_eq!(Path::parse_prefix(text).unwrap().1, len, "{text}");
    }
}

#[test]
fn knows_what_it_reaches_into() {
    let keys = [Key::Name("data".into()), Key::Name("items".into())];
    let reaches = |path| Path::parse(path).unwrap().reaches_into(&keys);
    for path in ["$", "$.data", "$.data.items[-1].id", "$..id", "$.*.items", "$.a[?@ == $.data.items[0]]"] {
        assert!(reaches(path), "{path}");
    }
    for path in ["$.next", "$.data.next", "$.*.next", "$[0]", "$.links[?@.rel == 'next']", "$.meta..id"] {
        assert!(!reaches(path), "{path}");
    }
}

#[test]
fn pattern_syntax_of_other_dialects_stays_literal_or_is_refused() {
    assert_eq!(select("$[?match(@, '[a&&b]+')]", r#"["a&b","c"]"#), r#""a&b""#);
    for pattern in ["(?i)a", "a*?", "a)(b", "[[:alpha:]]", r"\b", r"\p{Greek}", "a{2,1}"] {
        assert!(pattern::compile(pattern, true).is_err(), "{pattern}");
    }
}

#[test]
fn no_text_panics() {
    let pieces = "$ @ . .. [ ] ? ( ) ' \" \\ u é a 1 - : , * == && ! match( length( { }"
        .split(' ')
        .collect::<Vec<_>>();
    let mut rng = fastrand::Rng::with_seed(2);
    let mut random = |start: &str| {
        (0..rng.usize(..9)).fold(start.to_owned(), |text, _| text + pieces[rng.usize(..pieces.len())])
    };
    let deep = Path::parse("$..[?@..a, -1]").unwrap();
    for start in ["", "$", "$[?", "$.a"].repeat(5000) {
        let text = random(start);
        if let Err(error) = Path::parse(&text) {
            assert!(text.is_char_boundary(error.offset), "{text}");
        }
        deep.select(random("[{").as_bytes(), &mut Vec::new());
    }
}

#[test]
fn splits_where_an_array_can_stream() {
    let split = |path| Path::parse(path).unwrap().streamable();
    let (keys, rest) = split("$.a[0][?@.x].c").unwrap();
    assert_eq!((span::path_text(&keys).as_str(), rest.to_string().as_str()), ("$.a[0]", "$[?@.x].c"));
    assert!(split("$.a.*").unwrap().1.is_wildcard());
    assert_eq!(
        [split("$.a"), split("$.a[1:]"), split("$..a[*]"), split("$.a[?@ == $.b]")],
        [None, None, None, None]
    );
}
