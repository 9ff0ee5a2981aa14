//! Every page of `world serve`, on one project with a million entries, a diff of 5,000 files and a large scenario.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;

use crate::{
    bench::{Bench, median_ms},
    explore::inputs::payouts,
};

const SCENARIO: &str = "/worlds?file=payouts.yaml";

struct Browser {
    address: String,
    session: String,
}

/// `bench` has the long log, and its workspace `w` is open.
pub fn pages(bench: Bench) {
    let mut writer =
        bench.command(["tee", "payouts.yaml"].into_iter()).stdin(Stdio::piped()).spawn().unwrap();
    writer.stdin.take().unwrap().write_all(payouts(10_000).as_bytes()).unwrap();
    writer.wait().unwrap();
    bench.shell(
        r#"for copy in 1 2 3 4 5; do mkdir c$copy; cp -r d0 d1 c$copy; done
        world run -w small -- true
        world run -w big -- sh -c "find c? -type f | xargs sed -i '1s/int/long/'"
        ! world call request_apply -w big
        world target create lab -w small
        world target exec lab -- sh -c 'for n in $(seq 5000); do /bin/true $n; done'
        world target exec lab --detach -- sleep 3600"#,
    );
    let inbox: Value =
        serde_json::from_str(&printed(&bench, &["world", "inbox", "--json"])).unwrap();
    assert_eq!(inbox["requests"][0]["changes"].as_array().unwrap().len(), 5000);
    let minted = printed(&bench, &["script", "-qec", "world token mint --owner", "/dev/null"]);
    let token = minted.split_whitespace().find(|word| word.starts_with("world_")).unwrap();

    let mut server =
        bench.command("world serve --listen 0".split(' ')).stdout(Stdio::piped()).spawn().unwrap();
    let url = BufReader::new(server.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let mut browser = Browser { address: url.replace("http://", ""), session: String::new() };
    let answer = browser.request("POST", "/sign-in", &format!("token={token}")).1;
    browser.session =
        answer.lines().find_map(|line| line.strip_prefix("world-session: ")).unwrap().into();

    let (since, first) = (Instant::now(), browser.get(SCENARIO).0);
    let until = |text: &str| {
        while !browser.get(SCENARIO).1.contains(text) {
            thread::sleep(Duration::from_millis(100));
        }
        since.elapsed()
    };
    let (explored, transferred) = (until("Margins"), until(">reproduced<"));
    println!(
        "a new scenario: answered in {first:.0?}, explored after {explored:.1?}, transfers after {transferred:.1?}"
    );

    let pages = [
        ("/inbox", "5000 changed files"),
        ("/inbox?from=4950", "4951–5000"),
        ("/workspaces", "5000 files"),
        ("/workspaces/big", "5000 changed files"),
        ("/workspaces/w", "read d"),
        ("/workspaces/w?before=500000", "read d"),
        ("/compare?left=small&right=big", "5000 changed files"),
        ("/why?target=notes:1&workspace=w", "recomputed"),
        ("/targets", "running"),
        ("/targets/lab", "/bin/true 5000"),
        ("/worlds", "payouts.yaml"),
        (SCENARIO, "10000 events"),
        ("/worlds?file=payouts.yaml&case=margin-5000", "10000 events"),
        ("/releases", "Kinds of claim"),
    ];
    let served = pages.map(|(page, expected)| {
        let (first, answer) = browser.get(page);
        assert!(answer.contains(expected), "{page} lacks {expected}");
        let median = median_ms(21, &|| browser.get(page).0);
        format!(
            "{page} | {:.1} | {median:.1} | {}",
            first.as_secs_f64() * 1000.0,
            answer.len() >> 10
        )
    });
    let painted = in_chromium(&url, &browser.session, &pages.map(|(page, _)| page));
    println!("page | first | median | KiB | median in Chromium (target 100 ms)");
    served
        .iter()
        .zip(painted.lines())
        .for_each(|(served, painted)| println!("{served} | {painted}"));
    server.kill().and_then(|()| server.wait()).unwrap();
    bench.shell("world target destroy lab");
}

fn printed(bench: &Bench, words: &[&str]) -> String {
    let output = bench.command(words.iter().copied()).stdout(Stdio::piped()).output().unwrap();
    String::from_utf8(output.stdout).unwrap()
}

fn in_chromium(url: &str, session: &str, pages: &[&str]) -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/src/web.mjs");
    let output = Command::new("node")
        .args([script, url, session])
        .args(pages)
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

impl Browser {
    fn get(&self, page: &str) -> (Duration, String) {
        self.request("GET", page, "")
    }

    /// From connecting to the last byte.
    fn request(&self, method: &str, page: &str, body: &str) -> (Duration, String) {
        let Self { address, session } = self;
        let request = format!(
            "{method} {page} HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {session}\r\n\
             Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
            body.len()
        );
        let (since, mut answer) = (Instant::now(), String::new());
        let mut stream = TcpStream::connect(address).unwrap();
        stream
            .write_all(request.as_bytes())
            .and_then(|()| stream.read_to_string(&mut answer))
            .unwrap();
        assert!(answer.starts_with("HTTP/1.1 200"), "{page}: {answer}");
        (since.elapsed(), answer)
    }
}
