use super::*;

const ROW: &[u8] = br#"{"id": 1, "name": "old", "tags": [1, 2]}"#;
const RECORD: &str = r#"{"name": "new", "price": 1.10, "in": {"a": [1, 2]}}"#;

/// From `name=reference` pairs, with `+` between several references.
fn fields(list: &str) -> Fields {
    let column = |pair: &str| {
        let (name, references) = pair.split_once('=').unwrap();
        (name.into(), references.split('+').map(|reference| Reference::parse(reference).unwrap()).collect())
    };
    Fields::new(list.split(' ').map(column).collect())
}

fn written(write: impl FnOnce(&Scope, &mut Vec<u8>) -> Result<(), Error>) -> Result<String, Error> {
    let mut out = Vec::new();
    write(&Scope::new(&globals()).with_row(ROW).with_record(RECORD.as_bytes()), &mut out).map(|()| text(out))
}

#[test]
fn fields_replace_a_record() {
    for (list, expected) in [
        ("p=$.price i=$.in x=$.x", r#"{"p":1.10,"i":{"a":[1,2]},"x":null}"#),
        ("p=Price id=row.id a=$.in.a[*] k='c'", r#"{"p":1.10,"id":1,"a":[1,2],"k":"c"}"#),
        ("a=name b=price c=in.a d=$.x e=row.id", r#"{"a":"new","b":1.10,"c":[1,2],"d":null,"e":1}"#),
        (
            "all=$ both=row.id+price",
            r#"{"all":{"name":"new","price":1.10,"in":{"a":[1,2]}},"both":[1,1.10]}"#,
        ),
        ("price=row.id *=$", r#"{"price":1,"name":"new","in":{"a":[1,2]}}"#),
        ("*=$ z=row.id name=row.name", r#"{"name":"old","price":1.10,"in":{"a":[1,2]},"z":1}"#),
        ("*=row+$.x+$", r#"{"id":1,"name":"new","tags":[1,2],"price":1.10,"in":{"a":[1,2]}}"#),
        ("*=$.x", "{}"),
        ("a=$.in.a[?@>$.price] b=$.x[*] c=$.in..a d=$.name[*]", r#"{"a":[2],"b":[],"c":[[1,2]],"d":[]}"#),
    ] {
        let fields = fields(list);
        assert_eq!(written(|scope, out| fields.build(scope, out)).unwrap(), expected, "{list}");
        let rows = fields.project(&block(&[RECORD; 3]), &Scope::new(&globals()).with_row(ROW), &[]);
        assert_eq!(rows.unwrap(), block(&[expected; 3]), "{list}");
    }
}

#[test]
fn xpaths_give_the_same_with_a_tree_and_without() {
    let records = [
        r#""<a k='1'><b>x</b><b>&lt;</b></a>""#,
        r#""<!DOCTYPE a [<!ENTITY e 'y'>]><a><b>&e;</b></a>""#,
        r#""<a k=\"2\"/>""#,
    ];
    let expected = [r#"{"k":"1","b":["x","<"]}"#, r#"{"k":null,"b":"y"}"#, r#"{"k":"2","b":null}"#];
    for list in ["k=./@k b=./b", "k=./@k b=./b[true()]"] {
        let project = |records: &[&str]| fields(list).project(&block(records), &Scope::new(&globals()), &[]);
        assert_eq!(project(&records).unwrap(), block(&expected), "{list}");
        assert!(project(&[r#""<a><b>x</b><c></a>""#]).unwrap_err().message.contains("not XML"), "{list}");
    }
}

#[test]
fn fields_join_a_row() {
    for (list, expected) in [
        ("p=$.price name=$.name", r#"{"id":1,"name":"new","tags":[1,2],"p":1.10}"#),
        ("id=$.x", r#"{"id":null,"name":"old","tags":[1,2]}"#),
        ("*=$ in=row.id", r#"{"id":1,"name":"new","tags":[1,2],"price":1.10,"in":1}"#),
    ] {
        assert_eq!(written(|scope, out| fields(list).enrich(scope, out)).unwrap(), expected, "{list}");
    }
}

#[test]
fn without_fields_the_rows_own_columns_stay() {
    let merged = |row: &str, object: &str| written(|_, out| merge(row.as_bytes(), object.as_bytes(), out));
    assert_eq!(
        merged(r#"{"a": 1}"#, "{\n\"\\u0061\": 2, \"b\": 3, \"b\": [ 4 ]}").unwrap(),
        r#"{"a":1,"b":[4]}"#
    );
    assert_eq!(merged(r#"{"a": 1}"#, "null").unwrap(), r#"{"a":1}"#);
    let wide = |range: std::ops::Range<usize>| {
        format!("{{{}}}", range.map(|n| format!("\"c{n}\":{n}")).collect::<Vec<_>>().join(","))
    };
    assert_eq!(merged(&wide(0..60), &wide(30..90)).unwrap(), wide(0..90));
    assert!(merged("{}", "[1]").unwrap_err().message.contains("the response is an array"));
    assert!(merged("7", "{}").unwrap_err().message.contains("the row is a number"));
}

#[test]
fn what_cannot_become_columns_is_an_error() {
    let error = fields("*=$").project(&block(&["{}", "[1]"]), &Scope::new(&globals()), &[]).unwrap_err();
    assert!(error.to_string().contains("`$` is an array"), "{error}");
    let error = written(|scope, out| fields("a=./name").build(scope, out)).unwrap_err();
    assert!(error.message.contains("the record is not XML"), "{error}");
    let error = written(|scope, out| fields("a=$").enrich(&scope.with_row(b"\"x\""), out)).unwrap_err();
    assert!(error.message.contains("the row is a string"), "{error}");
    let error = written(|scope, out| fields("a={{name|date('%Y')}}").build(scope, out)).unwrap_err();
    assert!(error.to_string().starts_with("`fields.a`: `name` is \"new\", not a time"), "{error}");
}
