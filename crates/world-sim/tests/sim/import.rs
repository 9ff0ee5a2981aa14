//! Logs as people export them, and what becomes of them.

use jiff::{Timestamp, tz::TimeZone};
use serde_json::{Value, json};
use world_sim::{
    Model, World,
    import::{Content, Imported, Mapping, Source, import},
};

use crate::{
    generate::Dice,
    support::{model, seeds},
};

const RULE: &str = "actors: [{id: a, role: desk, rules: [{id: r, on: request, per: payload.who, \
                    when: \"exists(kind='hold', not_corrected)\", then: block, otherwise: pay}]}]";

fn attempt(text: &str, settings: &[(&str, &str)], file: Option<&str>) -> Result<Imported, String> {
    let (mut mapping, zones) =
        (Mapping::default(), |_: &str| TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").ok());
    if let Some(file) = file {
        let (is_read, diagnostics) = mapping.read(file, &zones);
        assert!(is_read, "{diagnostics:?}");
    }
    settings.iter().try_for_each(|(key, value)| mapping.set(key, value, &zones))?;
    let source = Source { name: "log".into(), text: text.into(), content: Content::Any };
    import(&[source], &mapping, |_| {}).map_err(|error| error.to_string())
}

/// The scenario that is written, read back.
#[track_caller]
fn imported(text: &str, settings: &[(&str, &str)]) -> Model {
    model(&attempt(text, settings, None).unwrap_or_else(|error| panic!("{error}\n{text}")).text)
}

fn payloads(model: &Model) -> Value {
    model.scenario.truth.events.iter().map(|event| event.payload.to_value()).collect()
}

#[test]
fn each_spelling_of_a_time_is_that_time() {
    let expected = "2026-03-14T21:05:07Z".parse::<Timestamp>().unwrap().as_nanosecond();
    let plain = [
        "2026-03-14T21:05:07Z",
        "2026-03-14 21:05:07",
        "2026-03-14T22:05:07+01:00",
        "2026-03-14 22:05:07 +0100",
        "2026-03-14 21:05:07 UTC",
        "2026-03-14 21:05:07.000 +0000 UTC",
        "2026-03-14 21:05:07,000",
        "2026-03-14 22:05:07+01",
        "2026/03/14 21:05:07",
        "14.03.2026 21:05:07",
        "14.3.2026, 21:05:07",
        "14/03/2026 21:05:07",
        "3/14/2026 9:05:07 PM",
        "14-03-2026 21:05:07",
        "14/Mar/2026:16:05:07 -0500",
        "14 March 2026 21:05:07",
        "14-Mar-2026 21:05:07",
        "Mar 14, 2026 @ 21:05:07.000",
        "March 14, 2026 9:05:07\u{202f}pm",
        "Sat, 14 Mar 2026 21:05:07 GMT",
        "14 Mar 2026 22:05:07 +0100 (CET)",
        "14 Mar 2026 16:05:07 EST",
        "14 Mar 2026 9:05:07 PM",
        "2026-03-14 22:05:07 UTC +01:00",
        "2026-03-14T22:05:07+01:00[Europe/Berlin]",
        "2026-03-14T21:05:07[UTC]",
        "20260314T210507Z",
        "1773522307",
        "1773522307.0",
        "1773522307000",
        "1773522307000000",
        "1773522307000000000",
    ];
    let stated = [
        ("3/14/26 21:05:07", ("dates", "mdy")),
        ("2026-03-14 22:05:07", ("timezone", "Europe/Berlin")),
        ("46095.87855324074", ("epoch", "spreadsheet")),
        ("26.073 21h05m07", ("time_format", "%y.%j %Hh%Mm%S")),
    ];
    for (time, setting) in plain.map(|it| (it, ("kind", "kind"))).into_iter().chain(stated) {
        let model = imported(&format!("time,kind\n\"{time}\",k\n"), &[setting]);
        assert_eq!(model.scenario.start, Some(expected), "{time}");
    }
}

#[test]
fn what_is_ambiguous_or_broken_is_named() {
    for (text, said) in [
        ("time,kind\n01/02/2026,k", "`01/02/2026` on line 2 could have the day or the month first"),
        (
            "time,kind\n13/02/2026,k\n02/13/2026,k",
            "on line 2 has the day first, but `02/13/2026` on line 3 the month",
        ),
        ("time,kind\n01/02/26,k", "line 2: `01/02/26` is not a time that World knows"),
        ("time,kind\n2026-03-14 21:05 CST,k", "is not a time that World knows"),
        ("time,kind\n14 Mar 2026 09:05:00 CET,k", "is not a time that World knows"),
        ("time,kind\n2026-03-14 09:05:00 GMT -5,k", "is not a time that World knows"),
        ("time,kind\n2026-03-14T09:05:00[Asia/Tokyo],k", "pass --map timezone=Asia/Tokyo"),
        (
            "time,kind,weight,shards\n2026-03-14,k,1.250,\"3,4\"",
            "`1.250` on line 2 has a decimal point, but `3,4` on line 2",
        ),
        (
            "{\"time\": 1773522307, \"kind\": \"k\", \"source\": {\"ip\": 1}}",
            "--map source=source.KEY",
        ),
        ("time,kind\n2026-02-30,k", "is not a time that World knows"),
        (
            "time,kind\n\n\r\n46095.5,k",
            "line 4: `46095.5` is not a time that World knows; say what it counts",
        ),
        ("time,kind\n1.77352E+12,k", "is not a time that World knows"),
        ("time,kind\n20260314210507,k", "is not a time that World knows"),
        ("time,kind\n9999-01-01,k", "is not between the years"),
        ("time,kind\n2026-03-14 21:05Z,k\n2026-03-14 22:05,k", "on line 3 has no time zone"),
        (
            "time;kind;n\n2026-03-14;k;1,234",
            "`1,234` on line 2 could hold a decimal comma or thousands",
        ),
        (
            "time;kind;n\n2026-03-14;k;1,5\n2026-03-14;k;1.5",
            "has a decimal point, but `1,5` on line 2",
        ),
        ("ts,timestamp,kind\n1,2,k", "either `ts` or `timestamp` could be the time"),
        (
            "Report\nwhen,kind\n1,k",
            "no column is known to hold the time; name it with --map time=COLUMN. The columns are: when, kind",
        ),
        ("time,kind,N,n\n2026-03-14,k,1,2", "two columns are named `n`"),
        ("time,kind\n2026-03-14,k,more", "line 2: it has 3 cells, but the header has 2"),
        (
            "time,kind,note\n2026-03-14,k,\"open\n2026-03-15,k,x\n",
            "line 2: a quote is never closed",
        ),
        (
            "time,kind,id\n2026-03-14,k,a\n2026-03-15,k,a",
            "log line 2 and log line 3 differ, but both have the id `a`",
        ),
        ("time,kind\n2026-03-14,", "line 2: it has no kind"),
        ("time,kind\n", "there is no event to import"),
        (
            "{\"time\": 1773522307, \"kind\": \"k\"}\n{\"time\": 17",
            "line 2: it is not one JSON object",
        ),
        ("# events\n{\"time\": 1773522307, \"kind\": \"k\"}", "line 1: it is not one JSON object"),
        (
            &format!(
                "{{\"time\": 1773522307, \"kind\": \"k\", \"a\": {}{}}}",
                "[0,".repeat(70) + "0",
                "]".repeat(70)
            ),
            "nests more than 56",
        ),
    ] {
        let error = attempt(text, &[], None).err().unwrap_or_else(|| panic!("{text}"));
        assert!(error.contains(said), "{error}");
    }
    let twice = attempt("time,kind\n2026-10-25 02:30,k", &[("timezone", "Europe/Berlin")], None);
    assert!(twice.err().unwrap().contains("occurs twice or never"));
}

#[test]
fn a_column_of_compact_dates_is_not_taken_for_counts() {
    let log = |times: &str| format!("kind,time\nk,{}", times.replace(' ', "\nk,"));
    let compact = [
        "202603140905 202603141005",
        "2026031409",
        "2603140905",
        "260314090507",
        "140320260905",
        "260314090507123",
    ];
    let received = "kind,time,received\nk,1773479100,202603140905".into();
    for text in compact.map(log).into_iter().chain([received]) {
        let error = attempt(&text, &[], None).err().unwrap_or_else(|| panic!("{text}"));
        assert!(error.contains("on line 2, like all of its column, could be a date"), "{error}");
    }
    let second = |times, settings: &[_]| {
        imported(&log(times), settings).scenario.start.unwrap() / 1_000_000_000
    };
    assert_eq!(second("202603140905", &[("time_format", "%Y%m%d%H%M")]), 1_773_479_100);
    assert_eq!(second("2026031409", &[("time_format", "%Y%m%d%H")]), 1_773_478_800);
    assert_eq!(second("2026031409", &[("epoch", "s")]), 2_026_031_409);
    assert_eq!(second("2026031409 2026031499", &[]), 2_026_031_409);
    assert_eq!(second("1703141005", &[]), 1_703_141_005);
}

#[test]
fn the_rest_of_the_file_settles_dates_and_numbers() {
    let horizon = |text| imported(text, &[]).scenario.horizon / 86_400_000_000_000;
    assert_eq!(horizon("time,kind\n02/01/2026,k\n02/13/2026,k"), 12);
    assert_eq!(horizon("time,kind\n02/01/2026,k\n13/02/2026,k"), 42);
    for (cells, expected) in [
        (
            "1.234|2,5|192.168.100.200|1.234.567,5",
            json!([1234, 2.5, "192.168.100.200", 1_234_567.5]),
        ),
        ("1.234.567|2,5", json!([1_234_567, 2.5])),
        ("1,234|2.5|1,234,567|-.5", json!([1234, 2.5, 1_234_567, -0.5])),
        (
            "1.234|007|12e4|1.5e3|1 000|TRUE|+49|1.2.3",
            json!([1.234, "007", "12e4", 1500.0, 1000, true, "+49", "1.2.3"]),
        ),
    ] {
        let rows: String = cells.split('|').map(|cell| format!("2026-03-14;k;{cell}\n")).collect();
        let model = imported(&format!("time;kind;N\n{rows}"), &[]);
        let values =
            model.scenario.truth.events.iter().map(|event| event.payload.to_value()["n"].clone());
        assert_eq!(values.collect::<Value>(), expected);
    }
}

#[test]
fn all_that_is_changed_or_left_out_is_noted() {
    let log = "id,time,received,kind,corrects,n
        a,1773522300,1773522309,hold,,1\na,1773522300,1773522305,hold,,1\nb,1773522310,1773522309,Hold,,n/a
        c,1773522320,,release,a,\nd,1773522330,1773522330,release,gone,\ne,1773529999,1773529999,hold,,";
    let found = attempt(log, &[("to", "2026-03-14T22:00Z")], None).unwrap();
    assert_eq!(
        found.provenance.notes,
        [
            "log: `n` holds numbers or booleans, but `n/a` on line 4 is text",
            "events outside the window, left out: 1",
            "repeated deliveries, of which the first receipt is kept: 1",
            "receipts before their event, taken as instant: 1",
            "events without a receipt, whose delivery is modelled: 1",
            "references to no other imported event, kept as `logged_corrects` or `logged_acknowledges`: 1",
            "the kinds `hold` and `Hold` look alike, and are kept apart",
        ]
    );
    let model = model(&found.text);
    let corrections =
        [json!({"corrects": "a", "logged_kind": "release"}), json!({"logged_corrects": "gone"})];
    assert_eq!(payloads(&model).as_array().unwrap()[2..], corrections);
    assert_eq!(
        [0, 1].map(|event| model.receipt(0, event)),
        [Some(5_000_000_000), Some(10_000_000_000)]
    );
}

#[test]
fn nested_keys_are_columns_too() {
    let log = r#"{"@timestamp": 1773522307.25, "event": {"action": "login"}, "user": {"name": "u", "id": 7}}"#;
    let model = imported(log, &[("kind", "event.action"), ("id", "user.id")]);
    let event = &model.scenario.truth.events[0];
    assert_eq!(
        (&*event.id, &*event.kind, &event.payload.to_value()),
        ("7", "login", &json!({"user": {"name": "u"}}))
    );
    assert_eq!(model.scenario.start, Some(1_773_522_307_250_000_000));
    let chosen = imported(log, &[("kind", "event.action"), ("payload", "user.name")]);
    assert_eq!(payloads(&chosen), json!([{"name": "u"}]));
}

#[test]
fn a_key_with_dots_is_nested_where_a_rule_can_read_it() {
    let log = r#"{"ts": 1773522307, "kind": "k", "log.level": "error", "log": {"file.name": "f"}, "log.file.line": 3, "a": 1, "a.b": 2}"#;
    let log_of = json!({"level": "error", "file": {"name": "f", "line": 3}});
    assert_eq!(payloads(&imported(log, &[])), json!([{"log": log_of, "a": 1, "a.b": 2}]));
    let chosen = imported(log, &[("payload", "log.level")]);
    assert_eq!(payloads(&chosen), json!([{"log": {"level": "error"}}]));

    let reading = |field: &str| {
        let rule = format!("{{id: r, on: k, when: exists({field}), then: a, otherwise: b}}");
        attempt(log, &[], Some(&format!("actors: [{{id: a, role: desk, rules: [{rule}]}}]")))
    };
    assert!(reading("payload.log.level='error'").is_ok());
    let flat = "id: a\nclock: {horizon: 1m}\nroles: [{id: r}]
events: [{at: 1s, source: s, kind: k, payload: {a.b: 2}}]
actors: [{id: a, role: r, rules: [{id: r, on: k, when: exists(payload.a.b=2), then: a, otherwise: b}]}]";
    let found = world_sim::load(flat, &[], world_sim::Selection::Listed).diagnostics;
    assert!(found[0].help.as_ref().unwrap().contains("one key with a dot in it"), "{found:?}");
}

#[test]
fn numbers_in_json_keep_their_digits() {
    for time in ["1773479100.123456789", "1.773479100123456789E9", "1773479100123.456789"] {
        let log = format!(
            r#"{{"ts": {time}, "kind": "k", "id": 18446744073709551617, "n": 18446744073709551617, "in": {{"a": [ 18446744073709551618, 0.30000000000000004, 1E3, "\u00e9" ]}}}}"#
        );
        let model = imported(&log, &[]);
        assert_eq!(model.scenario.start, Some(1_773_479_100_123_456_789), "{time}");
        assert_eq!(&*model.scenario.truth.events[0].id, "18446744073709551617");
        let inner = json!(["18446744073709551618", 0.1 + 0.2, 1000.0, "é"]);
        assert_eq!(payloads(&model), json!([{"n": "18446744073709551617", "in": {"a": inner}}]));
    }
    let broken = attempt(r#"{"ts": 1.7734791e+9, "kind": "k", "a": {"\ud800": 1}}"#, &[], None);
    assert!(broken.err().unwrap().contains("has a broken escape"));
}

/// Rows of id, time and receipt in milliseconds, kind, who, corrects, amount and a note.
fn made_up(dice: &mut Dice) -> Vec<Value> {
    let notes = [
        "a, b; c",
        "say \"hi\"",
        "two\nlines",
        "}]: #x",
        "\u{1b}[2J\u{9b}\u{202e}\u{ffff}é😀",
        "null",
        "\\",
        "*a",
        "NO",
    ];
    let mut holds = Vec::new();
    let row = |line| {
        let (id, at) = (format!("e{line}"), 1_773_522_000_000 + 1000 * dice.below(40));
        let kind = if line < 2 {
            ["request", "hold"][line]
        } else {
            dice.pick(&["request", "hold", "release"])
        };
        let corrects = holds.pop().filter(|_| kind == "release");
        holds.extend((kind == "hold").then(|| id.clone()));
        json!({
            "id": id, "time": at, "received": at + 500 * dice.below(30), "kind": kind, "who": dice.pick(&["x", "y"]),
            "corrects": corrects, "amount": dice.below(4000) as f64 + 0.25, "note": dice.pick(&notes),
        })
    };
    (0..12).map(row).collect()
}

fn json_lines(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

#[test]
fn any_export_gives_the_scenario_of_the_clean_log() {
    for seed in seeds(200) {
        let mut dice = Dice::new(seed);
        let rows = made_up(&mut dice);
        let clean = imported(&json_lines(&rows), &[]);
        assert_eq!(clean.scenario.truth.events.len(), rows.len());
        let note_of = |id: &str| &rows[id[1..].parse::<usize>().unwrap()]["note"];
        assert!(
            clean
                .scenario
                .truth
                .events
                .iter()
                .all(|it| it.payload.to_value()["note"] == *note_of(&it.id))
        );

        let (separator, end) =
            (dice.pick(&[",", ";", "\t", "|"]), dice.pick(&["\n", "\r\n", "\r"]));
        let format = dice.pick(&[
            "",
            "%s%.f",
            "%F %T%.f",
            "%d.%m.%Y %T%.f",
            "%m/%d/%Y %I:%M:%S%.f %p",
            "%d %b %Y %T%.f %z",
        ]);
        let (has_comma, is_shouted) = (dice.one_in(2), dice.one_in(2));
        let mut keys = ["id", "time", "received", "kind", "who", "corrects", "amount", "note"];
        keys.rotate_left(dice.below(8) as usize);
        let cell = |row: &Value, key| match (key, &row[key]) {
            ("time" | "received", time) if !format.is_empty() => {
                Timestamp::from_millisecond(time.as_i64().unwrap())
                    .unwrap()
                    .strftime(format)
                    .to_string()
            }
            ("amount", amount) if has_comma => {
                format!("\"{}\"", amount.to_string().replace('.', ","))
            }
            (_, Value::String(text)) => format!("\"{}\"", text.replace('"', "\"\"")),
            (_, Value::Null) => String::new(),
            (_, other) => other.to_string(),
        };
        let mut lines = vec![dice.pick(&["", "Payouts, by time; March", "sep=;"]).to_owned()];
        lines.push(
            keys.map(
                |key| if is_shouted { format!(" {} ", key.to_uppercase()) } else { key.into() },
            )
            .join(separator),
        );
        for row in rows.iter().rev() {
            lines.push(keys.map(|key| cell(row, key)).join(separator));
            lines.extend(dice.one_in(4).then(|| separator.repeat(dice.pick(&[0, 7]))));
        }
        let text = format!("{}{}", dice.pick(&["", "\u{feff}"]), lines.join(end));
        assert_eq!(imported(&text, &[]).scenario.digest(), clean.scenario.digest(), "{text}");
    }
}

#[test]
fn late_decisions_are_those_that_the_rows_show_and_that_the_file_replays() {
    let mut wrong_in_all = 0;
    for seed in seeds(200) {
        let rows = made_up(&mut Dice::new(seed));
        let time = |row: &Value, key| row[key].as_u64().unwrap();
        let (requests, others): (Vec<_>, Vec<_>) =
            rows.iter().partition(|row| row["kind"] == "request");
        let is_held = |request: &Value, key| {
            let known = || others.iter().filter(|row| time(row, key) <= time(request, "received"));
            known().any(|hold| {
                hold["kind"] == "hold"
                    && hold["who"] == request["who"]
                    && known().all(|it| it["corrects"] != hold["id"])
            })
        };
        let wrong =
            requests.iter().filter(|it| is_held(it, "time") != is_held(it, "received")).count();
        let is_uninformed = |request: &&&Value| {
            let on_its_way = |row: &Value| {
                (time(row, "time")..time(row, "received")).contains(&time(request, "time"))
            };
            others.iter().any(|row| row["who"] == request["who"] && on_its_way(row))
        };
        let settings = [("decisions", "request"), ("per", "payload.who")];
        let found = attempt(&json_lines(&rows), &settings, Some(RULE)).unwrap();
        let (by_rule, by_log) =
            (found.wrong_decisions.unwrap(), found.uninformed_decisions.unwrap());
        assert_eq!((by_rule.count, by_rule.of), (wrong, requests.len()), "{seed}");
        assert_eq!(by_log.count, requests.iter().filter(is_uninformed).count(), "{seed}");
        let replayed = World::new(&model(&found.text)).decided();
        assert_eq!(replayed.iter().filter(|it| it.harmful).count(), wrong, "{seed}");
        wrong_in_all += wrong;
    }
    assert!(wrong_in_all > 50);
}

/// It is long enough to be indexed on several threads, and each merchant comes back in a later stretch.
#[test]
fn a_long_log_is_judged_like_a_short_one() {
    let (merchants, mut rows) = (20_000, Vec::new());
    for number in 0..2 * merchants {
        let (time, who) = (1_772_355_600 + 100 * number, format!("m{}", number % merchants));
        if number < merchants && number % 7 == 0 {
            let received = time + if number % 2 == 0 { 10 } else { 80 };
            rows.push(json!({"id": format!("h{number}"), "time": time, "received": received, "kind": "hold", "who": who}));
        }
        rows.push(json!({"id": format!("r{number}"), "time": time + 50, "received": time + 51, "kind": "request", "who": who}));
    }
    let wrong = attempt(&json_lines(&rows), &[], Some(RULE)).unwrap().wrong_decisions.unwrap();
    let late_holds = Vec::from_iter((7..merchants).step_by(14).map(|it| format!("h{it}")));
    assert_eq!((wrong.count, wrong.of), (late_holds.len(), 2 * merchants));
    assert_eq!(Vec::from_iter(wrong.decisions.iter().map(|it| &*it.witness[0])), late_holds[..100]);
}

#[test]
fn the_rest_of_a_mapping_passes_into_the_scenario_unchanged() {
    let passed = format!(
        "id: mine\nseed: 3\ndescription: 'a: b -'\nroles: [{{id: desk, visibility: [], delivery: {{latency: 1s}}}}]\n{RULE}\n\
         system: {{start: [p, 1.10, '007', -x, ''], port: 80, send: {{'*': {{post: /$world, json: [[1, null], {{}}, [{{a: '1'}}], '-']}}}}, \
         decisions: {{r: {{values: {{true: pay}}}}}}}}\n"
    );
    let log = "time,kind,who\n1773522300,hold,x\n1773522301,request,x";
    let written = attempt(log, &[], Some(&passed)).unwrap().text;
    let own = written
        .lines()
        .filter(|line| ["clock", "events", "  - {id"].iter().any(|it| line.starts_with(it)));
    let expected = own.fold(passed, |text, line| text + line + "\n");
    assert_eq!(model(&written).scenario.digest(), model(&expected).scenario.digest(), "{written}");
}

#[test]
fn a_stray_quote_takes_in_no_rows() {
    let log = |notes: [&str; 3]| {
        let row = |(note, at)| format!("2026-03-14 21:05:0{at},s,k,{note}\n");
        format!("time,source,kind,note\n{}", String::from_iter(notes.into_iter().zip(1..).map(row)))
    };
    for notes in [["\"urgent", "\"quoted\"", ""], ["\"urgent", "", "\"late"], ["\"urgent", "", ""]]
    {
        let refusal = attempt(&log(notes), &[], None).err().unwrap();
        assert!(refusal.contains("line 2: a quote is never closed"), "{refusal}");
    }
    let read = imported(&log(["\"a \"\"b\"\"\r\nc\" ", "5\" pipe", "\"x\" y"]), &[]);
    assert_eq!(
        payloads(&read),
        json!([{"note": "a \"b\"\r\nc"}, {"note": "5\" pipe"}, {"note": "x y"}])
    );
}

#[test]
fn a_bound_without_a_zone_is_in_that_of_the_log() {
    let log =
        "time,source,kind\n2026-03-14 09:00,s,a\n2026-03-14 10:30,s,a\n2026-03-14 12:00,s,a\n";
    let kept = |from| {
        let settings = [("from", from), ("timezone", "Europe/Berlin")];
        attempt(log, &settings, None).unwrap().events
    };
    assert_eq!([kept("2026-03-14T10:00:00"), kept("2026-03-14T10:00:00Z")], [2, 1]);
}

#[test]
fn the_horizon_leaves_room_for_a_rule_that_waits() {
    let log = "time,received,source,kind,who\n\
               2026-03-14 09:00:00,2026-03-14 09:00:01,s,hold,a\n\
               2026-03-14 09:00:05,2026-03-14 09:00:06,s,request,a\n";
    for wait in ["after: 2h", "after_ns: 7200000000000"] {
        let mapping = RULE.replace("per:", &format!("{wait}, per:"));
        assert_eq!(attempt(log, &[], Some(&mapping)).unwrap().wrong_decisions.unwrap().of, 1);
    }
}

#[test]
fn rows_of_one_instant_keep_their_order() {
    let order = |log: String| payloads(&imported(&log, &[]));
    let expected = Value::from_iter((1..=1001).map(|n| json!({"n": n})));
    let unnamed =
        (1..=1001).map(|n| format!("2026-03-14,{},{n}\n", ["revoke", "grant"][usize::from(n < 2)]));
    assert_eq!(order(format!("time,kind,n\n{}", String::from_iter(unnamed))), expected);
    let named = (1..=1001).rev().map(|n| format!("2026-03-14,k,e{n},{n}\n"));
    assert_eq!(order(format!("time,kind,id,n\n{}", String::from_iter(named))), expected);
    let hex = (1..=1001).rev().map(|n| format!("2026-03-14,k,a{n:04x},{n}\n"));
    assert_eq!(order(format!("time,kind,id,n\n{}", String::from_iter(hex))), expected);
}

#[test]
fn a_spreadsheets_habits_lose_nothing_silently() {
    let export = "\u{feff}\"Date\",Time,Kind,€,\n14.03.2026,21:05:07,k,5,\n";
    let found = attempt(&export.repeat(2), &[], None).unwrap();
    assert_eq!(found.events, 2);
    assert!(found.text.contains("at: 2026-03-14T21:05:07Z"), "{}", found.text);
    let left_out = found.provenance.notes.iter().filter(|it| it.contains("left out"));
    assert_eq!(
        Vec::from_iter(left_out),
        ["log: column 4 has no letter or digit for a name, and is left out"]
    );
}

#[test]
fn a_usual_key_counts_however_late_it_first_comes() {
    let log = "{\"ts\": 1773522307, \"kind\": \"k\"}\n".repeat(1200)
        + r#"{"ts": 1773522308, "time": 35, "kind": "k", "received_at": 1773522310, "id": "last"}"#;
    let model = imported(&log, &[]);
    let last = model.scenario.truth.events.last().unwrap();
    assert_eq!((&*last.id, last.received), ("last", Some(3_000_000_000)));
}

#[test]
fn the_horizon_leaves_room_for_the_declared_delay() {
    let log = "time,kind,who\n2026-03-14,hold,a\n2026-03-15,request,a";
    let mapping = format!("{RULE}\nfaults: {{kinds: [delay], max_delay: 10m}}");
    let model = model(&attempt(log, &[], Some(&mapping)).unwrap().text);
    assert!(model.scenario.horizon > (86_400 + 600) * 1_000_000_000);
}
