use serde::Deserialize;

use crate::{MapOr, Node, parse};

fn document(text: &str) -> vroom_error::Result<Node> {
    parse("p", &format!("version: 1\n{text}"))
}

fn texts(node: &Node) -> Vec<&str> {
    node.items().iter().map(|item| item.text().unwrap()).collect()
}

#[test]
fn a_scalar_is_the_text_that_was_written() {
    let written = ["100.000", "1.10", "0x10", "1e6", "007", "True", "+1", "0000:01:00.0", ".inf"];
    let root = document(&format!("name: [{}]\nrepeat: !count 1e1", written.join(", "))).unwrap();
    assert_eq!(texts(root.get("name").unwrap()), written);
    assert_eq!(texts(root.get("repeat").unwrap()), ["1e1"]);
}

#[test]
fn a_merge_brings_only_the_missing_keys_from_the_first_map_that_has_them() {
    let text = "x-a: &a {p: a, q: a}\nx-b: &b {<<: *a, q: b, r: b}\nx-c: &c {r: c, s: c}
target: {<<: [*b, *c], p: own}";
    let root = document(text).unwrap();
    let value = |key| root.get("target").unwrap().get(key).unwrap().text().unwrap();
    assert_eq!(["p", "q", "r", "s"].map(value), ["own", "b", "b", "c"]);

    let link = |n: usize| format!("x-{n}: &a{n} {{<<: *a{}}}\n", n - 1);
    document(&format!("x-0: &a0 {{p: q}}\n{}", (1..30).map(link).collect::<String>())).unwrap();
}

#[test]
fn an_alias_never_gets_the_value_of_another_anchor() {
    for text in [
        "x-a: &s 1m\nx-b: &s 2m\nname: *s\nx-c: &all 100g",
        "x-a: &s \u{e9}\u{20ac}\nx-b: ['&s', &s 2m]\nname: *s\nx-c: &all 100g",
        "x-a: &s 1m\nx-b: {p: 'no. #1', q: &s 2m}\nname: *s\nx-c: &all 100g",
    ] {
        let error = document(text).unwrap_err().to_string();
        assert!(error.starts_with("p, line 3: the anchor &s is given twice, first on line 2"));
    }
    document("# &s isn't large\nx-a: &s 1m # as &s\nname: R&D, R&D & more &").unwrap();
}

#[test]
fn text_that_looks_like_an_anchor_is_text() {
    for text in [
        "name: \"reads &writes, trims &writes\"",
        "name: reads &writes and trims &writes",
        "name: |\n  &writes\n  &writes",
        "x-a: &writes 1\nname: '\u{e9} &writes' # &writes 'too'\nx-b: *writes",
    ] {
        document(text).unwrap();
    }
}

#[test]
fn an_error_in_the_text_names_its_line() {
    let nested = |depth| format!("name: {}1{}", "[".repeat(depth), "]".repeat(depth));
    document(&nested(15)).unwrap();
    for (text, line, cause) in [
        ("name: \u{e9}\u{e9}\ntarget:\n\tdevice: emu", 4, "tab"),
        ("name: a\n\n---\nname: b", 5, "second document"),
        ("name: a\nrepeat: *none", 3, "unknown anchor"),
        ("name: a\nx-a: &a [*a]", 3, "limit of 16"),
        (&nested(16), 2, "limit of 16"),
        ("name: a\n[a]: b", 3, "a single value belongs here"),
        ("name: a\ntarget: {<<: 1}", 3, "keys with values"),
    ] {
        let error = document(text).unwrap_err().to_string();
        assert!(
            error.starts_with(&format!("p, line {line}: ")) && error.contains(cause),
            "{error}"
        );
    }
    let wide = format!("x-a: &a [{}]\nx-b: [{}]", "1,".repeat(1000), "*a,".repeat(100));
    assert!(document(&wide).unwrap_err().to_string().ends_with("limit of 100,000 values"));
}

#[test]
fn structs_share_a_map_and_errors_keep_their_lines() {
    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(rename_all = "lowercase")]
    enum Colour {
        Red,
        Green,
    }
    #[derive(Debug, PartialEq, Deserialize)]
    struct Paint {
        colours: Vec<Colour>,
    }
    #[derive(Debug, PartialEq, Deserialize)]
    struct Finish {
        glossy: Option<bool>,
    }
    let read = |text: &str| {
        let root = document(&format!("target:\n{text}")).unwrap();
        root.get("target").unwrap().read::<MapOr<(Paint, Finish), bool>>()
    };
    let Ok(MapOr::Map(both)) = read("  colours: RED\n  x-note: 1\n  glossy: Yes") else { panic!() };
    assert_eq!(both, (Paint { colours: vec![Colour::Red] }, Finish { glossy: Some(true) }));
    assert!(matches!(read("  off"), Ok(MapOr::Short(false))));

    for (text, line, fix) in [
        ("  colours:\n  - red\n  - grene", 5, Some("did you mean green?")),
        ("  colours: red\n  glosy: on", 4, Some("did you mean glossy?")),
        ("  colours: red\n  zzz: on", 4, Some("use colours, glossy")),
        ("  colours: red\n  glossy:", 4, None),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.cause().starts_with(&format!("p, line {line}: ")), "{error}");
        assert_eq!(error.problem().fix.as_deref(), fix);
    }
}
