//! `world scenario import`. The earthquakes here are made up, in the USGS's format.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread::{self, JoinHandle},
};

use insta::assert_snapshot;
use serde_json::{Value, json};
use world_core::Digest;

use crate::{
    rig::Rig,
    server::Server,
    support::{assert_shown, examples, folder_with, json_of, shell},
};

const WINDOW: &str = "--from 2026-03-14T09:00:00Z --to 2026-03-14T11:00:00Z";
const START_MS: i64 = 1_773_478_800_000;

#[test]
fn the_manual_shows_what_happens() {
    let folder = examples();
    assert_shown("import.md", |line| shell(&folder, line));
    let written = fs::read_to_string(folder.path().join("recorded.yaml")).unwrap();
    let log = fs::read(folder.path().join("examples/import/payouts.csv")).unwrap();
    assert!(written.contains(&Digest::of(log).to_string()));
    assert_snapshot!(written);
}

#[test]
fn mistakes_are_named_and_nothing_is_written() {
    let import = "world scenario import payouts.csv";
    let script = format!(
        r"cd examples/import; exec 2>&1
          sed 's/time:/tiem:/' mapping.yaml > a.yaml; {import} --mapping a.yaml
          sed 's/fraud_hold/fraud_hlod/' mapping.yaml > b.yaml; {import} --mapping b.yaml --out never
          {import} --map time=created; {import} --map dates=ymd; {import} --from soon; {import} --out mapping.yaml
          printf '\377\376t\0' | world scenario import -
          printf 'time,kind\n\033[2J,k' | world scenario import -
          test ! -e never"
    );
    assert_snapshot!(shell(examples(), &script));
}

fn origin(source: &str, minute: i64, weight: i64, magnitude: Option<&str>) -> Value {
    json!({
        "source": source, "code": format!("{source}1"), "updateTime": START_MS + 60_000 * minute,
        "preferredWeight": weight, "status": if magnitude.is_some() { "UPDATE" } else { "DELETE" },
        "properties": magnitude.map_or(json!([]), |it| json!({"magnitude": it, "depth": "10"})),
    })
}

fn quakes() -> [Value; 2] {
    let quake = |id, origins: &[Value]| json!({"type": "Feature", "id": id, "properties": {"place": "Nowhere: \"far\"", "products": {"origin": origins}}});
    let revised = [
        origin("us", 200, 150, Some("8.9")),
        origin("us", 70, 150, Some("8.7")),
        origin("pt", 65, 6, Some("8.2")),
        origin("us", 62, 150, Some("8.7")),
        origin("us", 30, 150, Some("8")),
        origin("pt", 14, 6, Some("8.0")),
    ];
    [
        quake("aa1", &revised),
        quake("aa2", &[origin("pt", 20, 6, Some("6.1")), origin("pt", 25, 6, None)]),
    ]
}

/// Answers so many requests in turn, and gives back their first lines.
fn stand_in(answers: Vec<(u16, String)>) -> (String, JoinHandle<Vec<String>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let service = format!("http://{}/fdsnws/event/1", listener.local_addr().unwrap());
    let answer = move |(status, body): (u16, String)| {
        let (mut stream, _) = listener.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        write!(stream, "HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}", body.len())
            .unwrap();
        head[0].clone()
    };
    (service, thread::spawn(move || answers.into_iter().map(answer).collect()))
}

fn listing(ids: &[&str]) -> (u16, String) {
    let summary = |id| json!({"type": "Feature", "id": id, "properties": {"mag": 6}});
    (
        200,
        json!({"type": "FeatureCollection", "features": Vec::from_iter(ids.iter().map(summary))})
            .to_string(),
    )
}

#[test]
fn revised_magnitudes_become_corrections_whether_fetched_or_saved() {
    let mapping = "actors: [{id: desk, role: hq, rules: [{id: warn, at: 2026-03-14T10:05:00Z, \
                   when: 'exists(payload.mag >= 8.5, not_corrected)', then: warn, otherwise: hold}]}]";
    let collection = format!("{:#}", json!({"type": "FeatureCollection", "features": quakes()}));
    let folder = folder_with(&[("mapping.yaml", mapping), ("collection.json", &collection)]);
    let answers =
        [listing(&["aa1", "aa2"])].into_iter().chain(quakes().map(|it| (200, it.to_string())));
    let (service, requests) = stand_in(answers.clone().collect());
    let import = format!("world scenario import --mapping mapping.yaml {WINDOW} --json");
    let fetched = json_of(
        &folder,
        &format!("{import} --usgs --service {service} --save saved.json --out fetched.yaml"),
    );
    let queries = [
        "starttime=2026-03-14T09:00:00Z&endtime=2026-03-14T11:00:00Z&minmagnitude=5.5&orderby=time-asc&limit=501",
        "includesuperseded=true&eventid=aa1",
        "includesuperseded=true&eventid=aa2",
    ];
    let lines = queries.map(|it| format!("GET /fdsnws/event/1/query?format=geojson&{it} HTTP/1.1"));
    assert_eq!(requests.join().unwrap(), lines);
    let credit = |(query, (_, body))| {
        let (name, licence) = (
            format!("{service}/query?format=geojson&{query}"),
            "public domain, by the US Geological Survey",
        );
        json!({"name": name, "digest": Digest::of(body), "licence": licence})
    };
    assert_eq!(fetched["sources"], queries.into_iter().zip(answers).map(credit).collect::<Value>());

    let events = |text: &str| text.split_once("\nevents:\n").unwrap().1.to_owned();
    let expected = events(&fs::read_to_string(folder.path().join("fetched.yaml")).unwrap());
    assert_snapshot!(expected);
    for file in ["saved.json", "collection.json"] {
        assert_eq!(
            events(json_of(&folder, &format!("{import} {file}"))["scenario"].as_str().unwrap()),
            expected
        );
    }
    let finding = &json_of(&folder, "world explore fetched.yaml --json")["findings"][0];
    assert_eq!(
        finding["headline"],
        "desk chooses hold instead of warn if corr-aa1-1 reaches hq more than 180 s late"
    );
}

#[test]
fn a_service_that_answers_badly_gives_no_scenario() {
    let folder = folder_with(&[]);
    for (answers, said) in [
        (
            vec![(400, "Bad \x1b[2J request".into())],
            r"the service answered 400: Bad \x1b[2J request",
        ),
        (vec![(302, String::new())], "the service answered 302"),
        (vec![(204, String::new())], "no such earthquake"),
        (vec![(200, "<html>".into())], "it is not the USGS's GeoJSON"),
        (vec![listing(&["a&format=xml"])], "is not the id of an earthquake"),
        (vec![listing(&["a"; 501])], "more than 500 earthquakes"),
        (vec![listing(&["aa1"]), listing(&["aa1"])], "aa1 has no origins"),
        (vec![listing(&["aa1"]), (200, "<html>".into())], "it is not the USGS's GeoJSON"),
    ] {
        let (service, requests) = stand_in(answers);
        let seen =
            shell(&folder, &format!("world scenario import --usgs {WINDOW} --service {service}"));
        assert_eq!(seen.stdout, "");
        seen.ended(2, said);
        requests.join().unwrap();
    }
}

#[test]
fn a_fetch_over_tls_checks_the_certificate() {
    let rig = Rig::for_user();
    let server = Server::start(&rig);
    fs::write(rig.top.join("server/www/query"), quakes()[0].to_string()).unwrap();
    let fetch = format!(
        "world scenario import --usgs {WINDOW} --service https://localhost:{}",
        server.port
    );
    rig.try_sh(&format!("unset SSL_CERT_FILE; {fetch}")).ended(2, "certificate");
    assert_eq!(server.lines(), [""; 0]);
    rig.try_sh(&fetch).ended(0, "Imported 2 events, with 1 correction.");
}
