use super::error::Problem::{self, *};
use super::value::Mismatch;
use super::*;

/// `a=1,b=2` as stored properties.
fn stored(properties: &str) -> String {
    properties.replace('=', "\u{1}").replace(',', "\u{2}")
}

fn refusal(text: &str) -> (Problem, u32) {
    let error = Sql::parse(text).expect_err(text);
    (error.problem, error.character)
}

/// Each row gave the same with upstream's `rocketmq-filter` 5.5.0: True, False, Unknown, or an Error in evaluating.
const AS_UPSTREAM: &[(&str, &str, char)] = &[
    // Three-valued logic, and what is not evaluated.
    ("a > 1", "", 'U'),
    ("a <> 'x'", "", 'U'),
    ("NOT (a = 1)", "", 'U'),
    ("a = 1 OR b = 1", "b=1", 'T'),
    ("a = 1 OR b = 1", "b=2", 'U'),
    ("a = 1 AND b = 1", "b=2", 'F'),
    ("a = 1 OR b = 1", "a=x,b=1", 'E'),
    ("b = 1 OR a = 1", "a=x,b=1", 'T'),
    ("a = 1 OR a = 2 AND b = 3", "a=1", 'T'),
    ("(a = 1 OR a = 2) AND b = 3", "a=1,b=4", 'F'),
    ("a IS NULL", "A=1", 'T'),
    ("a is not null", "a=1", 'T'),
    ("(a > 1) IS NULL", "", 'T'),
    ("a = b", "", 'T'),
    ("a = b", "a=1", 'F'),
    ("a = b", "b=1", 'U'),
    ("NULL", "", 'U'),
    // A property takes the type of what it meets.
    ("a = 7", "a=+007", 'T'),
    ("a = '7'", "a=007", 'F'),
    ("a > 1", "a=1.5", 'E'),
    ("a > 1.0", "a=1.5", 'T'),
    ("a > 1", "a= 2", 'E'),
    ("a > 1.", "a= 2 ", 'T'),
    ("a > 1", "a=3000000000", 'E'),
    ("a > 1L", "a=3000000000", 'E'),
    ("a > 2147483648", "a=3000000000", 'T'),
    ("a = -2147483648", "a=-2147483648", 'T'),
    ("a > 9007199254740992", "a=9007199254740993", 'T'),
    ("a > 9007199254740992.0", "a=9007199254740993", 'F'),
    ("a = 25e-1", "a=2.5F", 'T'),
    ("a > .5", "a=-NaN", 'T'),
    ("a < .5", "a=-Infinity", 'T'),
    ("a > .5", "a=inf", 'E'),
    ("a > b", "a=10,b=9", 'T'),
    ("a < b", "a=-0.0,b=0", 'T'),
    ("a > b", "a=y,b=x", 'E'),
    ("a = b", "a=1,b=1.0", 'F'),
    ("-a < 0", "a=1", 'U'),
    ("a = --1", "a=1", 'T'),
    ("a = TRUE", "a=tRuE", 'T'),
    ("a = FALSE", "a=anything", 'T'),
    ("TRUE = a", "a=true", 'E'),
    ("1 = TRUE", "", 'F'),
    ("a", "a=true", 'F'),
    ("NOT a", "a=true", 'T'),
    ("NOT a = 1", "a=2", 'F'),
    // Ranges, lists and searches.
    ("a BETWEEN 1 AND 3", "a=3", 'T'),
    ("a between -1 and 1 and b = 1", "a=-1,b=1", 'T'),
    ("a NOT BETWEEN 1 AND 3", "a=3", 'F'),
    ("a NOT BETWEEN 3 AND 1", "a=2", 'T'),
    ("a BETWEEN b AND 3", "a=4", 'F'),
    ("a BETWEEN b AND 3", "a=2", 'U'),
    ("TAGS IN ('B', '订单', 'A')", "TAGS=订单", 'T'),
    ("a NOT IN ('x')", "a=y", 'T'),
    ("a NOT IN ('x')", "", 'U'),
    ("a CONTAINS 'b' AND a STARTSWITH 'a' AND a ENDSWITH 'c'", "a=abc", 'T'),
    ("a STARTSWITH 'b' OR a ENDSWITH 'b' OR a NOT CONTAINS 'b'", "a=abc", 'F'),
    ("a NOT CONTAINS 'b'", "", 'F'),
    ("NOT (a CONTAINS 'b')", "", 'T'),
    ("a CONTAINS '' OR a NOT CONTAINS ''", "a=x", 'F'),
    // Spelling.
    ("a = 'it''s \\'", "a=it's \\", 'T'),
    ("$a_1=1and/* or **/inner=2 -- or\n", "$a_1=1,inner=2", 'T'),
    ("a = 1 -- the end", "a=1", 'T'),
    ("a = 2", "a=1,a=2", 'T'),
    (
        "j=1 AND i=2 AND h=1 AND g=1 AND f=1 AND e=1 AND d=1 AND c=1 AND b=3",
        "b=3,c=1,d=1,e=1,f=1,g=1,h=1,i=2,j=1",
        'T',
    ),
];

#[test]
fn conditions_mean_what_they_mean_upstream() {
    for &(text, properties, expected) in AS_UPSTREAM {
        let sql = Sql::parse(text).unwrap_or_else(|error| panic!("{text}: {error}"));
        let outcome = match sql.evaluate(&stored(properties)) {
            Ok(Some(true)) => 'T',
            Ok(Some(false)) => 'F',
            Ok(None) => 'U',
            Err(Mismatch) => 'E',
        };
        assert_eq!(outcome, expected, "{text} on {properties}");
        assert_eq!(sql.wants(&stored(properties)), expected == 'T');
    }
}

#[test]
fn what_upstream_refuses_is_refused_at_its_place() {
    for (text, problem, character) in [
        ("", ExpectedValue, 1),
        ("*", Character, 1),
        ("a = '订单' && b = 1", Character, 10),
        ("a != 1", Character, 3),
        ("a = \"x\"", Character, 5),
        ("a.b = 1", Character, 2),
        ("a = 'x''", OpenString, 5),
        ("a = 1 /*/", OpenComment, 7),
        ("a = -9223372036854775808", HugeNumber, 6),
        ("a < 1e999", HugeNumber, 5),
        ("a == 1", ExpectedValue, 4),
        ("a IN (1, 2)", ExpectedString, 7),
        ("a IN 'x'", ExpectedOpen, 6),
        ("(a = 1", ExpectedClose, 7),
        ("a BETWEEN 1 OR 2", ExpectedAnd, 13),
        ("a IS TRUE", ExpectedNull, 6),
        ("a = 1 AND 2", NotCondition, 11),
        ("a > 'x'", NotOrdered, 5),
        ("NOT a > 1", NotOrdered, 1),
        ("'x' IN ('x')", NotProperty, 1),
        ("a <> NULL", EqualsNull, 6),
        ("TRUE = 1", MixedConstants, 8),
        ("a BETWEEN 2 AND 1.5", EmptyRange, 11),
    ] {
        assert_eq!(refusal(text), (problem, character), "{text}");
    }
}

/// Upstream stops reading at the first word that it cannot use, and filters by what came before.
#[test]
fn no_part_of_an_expression_is_ignored() {
    assert_eq!(refusal("a LIKE 'x%'"), (ExpectedEnd, 3));
    assert_eq!(refusal("a = 1 b = 2"), (ExpectedEnd, 7));
    assert_eq!(refusal("(a = 1)) AND b = 2"), (ExpectedEnd, 8));
    assert_eq!(refusal("a = 007"), (ExpectedEnd, 6));
    assert_eq!(refusal("a NOT LIKE 'x%'"), (ExpectedNegatable, 7));
}

#[test]
fn zero_may_be_written_in_every_form() {
    assert!(Sql::parse("a > 0.0 AND b = 0L").unwrap().wants(&stored("a=0.5,b=0")));
}

#[test]
fn an_error_shows_the_place_as_text() {
    let message = |text| Sql::parse(text).unwrap_err().to_string();
    assert_eq!(
        message("a IN (1,\n'订单订单订单')"),
        r#"the SQL92 filter is wrong at character 7, "1,\n'订单订单": expected a 'string'"#
    );
    assert_eq!(message("(a = 1"), "the SQL92 filter ends too soon: expected )");
}

#[test]
fn the_largest_expressions_fit_a_small_stack_and_larger_ones_are_refused() {
    let check = || {
        let brackets = |depth| format!("{}a = 1{}", "(".repeat(depth), ")".repeat(depth));
        let growing = |depth| format!("{}a = 1{}", "b = 1 OR (".repeat(depth - 1), ")".repeat(depth - 1));
        let negations = |depth| format!("{}TRUE", "NOT ".repeat(depth));
        let chain = |depth| format!("TRUE{}", " = TRUE".repeat(depth));
        for shape in [brackets, growing, negations, chain] {
            assert!(Sql::parse(&shape(NESTING_MAX)).unwrap().wants(&stored("a=1")));
            assert_eq!([NESTING_MAX + 1, 900].map(|depth| refusal(&shape(depth)).0), [TooDeep; 2]);
        }
        for prefix in ["(", "-", "+"] {
            assert_eq!(refusal(&prefix.repeat(TEXT_BYTES_MAX)), (TooDeep, NESTING_MAX as u32 + 1));
        }
        let alternatives =
            |count| (0..count).map(|value| format!("a = {value}")).collect::<Vec<_>>().join(" OR ");
        assert!(Sql::parse(&alternatives(COMPARISONS_MAX)).unwrap().wants(&stored("a=999")));
        assert_eq!(refusal(&alternatives(COMPARISONS_MAX + 1)).0, TooManyComparisons);
        let padded = |bytes| format!("TRUE{}", " ".repeat(bytes - 4));
        assert!(Sql::parse(&padded(TEXT_BYTES_MAX)).unwrap().heap_bytes() > TEXT_BYTES_MAX);
        assert_eq!(refusal(&padded(TEXT_BYTES_MAX + 1)).0, TooLong);
    };
    // A quarter of a core's.
    std::thread::Builder::new().stack_size(512 << 10).spawn(check).unwrap().join().unwrap();
}

#[test]
fn damaged_expressions_are_parsed_or_refused_without_a_panic() {
    let mut random = fastrand::Rng::with_seed(5);
    let pieces = ["'", "(", ")", "--", "/*", "*/", ".", "e", "e-", "0", "L", "单", "\n", " NOT ", " IN "];
    let mut parsed = 0;
    for _ in 0..20_000 {
        let (text, properties, _) = random.choice(AS_UPSTREAM).unwrap();
        let mut cut = || text.floor_char_boundary(random.usize(..=text.len()));
        let (start, end) = (&text[..cut()], &text[cut()..]);
        let text = [start, random.choice(pieces).unwrap(), end].concat();
        match Sql::parse(&text) {
            Ok(sql) => parsed += usize::from(sql.evaluate(&stored(properties)).is_ok()),
            Err(error) => assert!(error.character as usize <= text.chars().count() + 1, "{text}: {error}"),
        }
    }
    assert!(parsed > 200, "{parsed}");
}
