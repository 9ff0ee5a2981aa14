//! `world scenario import` on made-up logs, from start to exit.

use std::{
    fs,
    process::{Command, Stdio},
    time::Instant,
};

use jiff::Timestamp;
use rand_chacha::{
    ChaCha8Rng,
    rand_core::{Rng, SeedableRng},
};

use super::{children_cpu_time, inputs::Inputs, peak_mib};

const RULE: &str = "actors: [{id: payer, role: payouts, rules: [{id: pay, on: request, per: payload.merchant, \
                    window: 10m, when: \"exists(kind='hold', not_corrected)\", then: block, otherwise: pay}]}]";

#[derive(Clone, Copy, Debug)]
enum Form {
    JsonLines,
    Csv,
    /// Semicolons, decimal commas and `14.03.2026 09:05:00`.
    Spreadsheet,
}

pub fn measure(inputs: &Inputs) {
    println!("\n| Log | Lines | Size | Wall | CPU | Peak memory |\n|---|--:|--:|--:|--:|--:|");
    let (log, mapping, out) = (inputs.path("log"), inputs.path("mapping"), inputs.path("imported"));
    fs::write(&mapping, RULE).unwrap();
    for (form, lines, has_rule) in [
        (Form::JsonLines, 1000, false),
        (Form::JsonLines, 1_000_000, false),
        (Form::Csv, 1_000_000, false),
        (Form::Spreadsheet, 1_000_000, false),
        (Form::JsonLines, 1_000_000, true),
    ] {
        fs::write(&log, text(form, lines)).unwrap();
        let mut command = Command::new(crate::bench::world());
        command.args(["scenario", "import"]).arg(&log).stderr(Stdio::null());
        command.args(has_rule.then_some(["--mapping".as_ref(), &*mapping]).into_iter().flatten());
        let (runs, cpu_before) = (if lines < 100_000 { 51 } else { 5 }, children_cpu_time());
        let run = |_| {
            command.stdout(fs::File::create(&out).unwrap());
            let began = Instant::now();
            assert!(command.status().unwrap().success());
            began.elapsed()
        };
        let mut times: Vec<_> = (0..runs).map(run).collect();
        let cpu = (children_cpu_time() - cpu_before) / runs;
        assert_eq!(fs::read_to_string(&out).unwrap().matches("\n  - {id: ").count(), lines);
        times.sort();
        println!(
            "| {form:?}{} | {lines} | {:.1} MB | {:.2?} | {cpu:.2?} | {} MiB |",
            if has_rule { ", with a rule" } else { "" },
            fs::metadata(&log).unwrap().len() as f64 / 1e6,
            times[times.len() / 2],
            peak_mib(command.stdout(Stdio::null()))
        );
    }
}

/// Payout requests, holds and their corrections, a little out of order.
fn text(form: Form, lines: usize) -> String {
    let (mut random, mut last_hold) = (ChaCha8Rng::seed_from_u64(8), None);
    let mut below = |bound: u64| (random.next_u64() % bound) as i64;
    let header = "id,time,received,source,kind,merchant,amount,corrects\n";
    let mut text = match form {
        Form::JsonLines => String::new(),
        Form::Csv => header.into(),
        Form::Spreadsheet => header.replace(',', ";"),
    };
    for line in 0..lines {
        let at = 1_772_355_600_000 + 80 * line as i64 + below(500);
        let (source, kind, lag, corrects) = match below(20) {
            0 if let Some(hold) = last_hold.take() => {
                ("risk", "release", 20_000, format!("e{hold}"))
            }
            1 | 2 => ("risk", "hold", 20_000, String::new()),
            _ => ("checkout", "request", 300, String::new()),
        };
        last_hold = if kind == "hold" { Some(line) } else { last_hold };
        let [at, received] =
            [at, at + below(lag)].map(|it| Timestamp::from_millisecond(it).unwrap());
        let (merchant, whole, cents) = (below(5000), below(9000), below(100));
        text += &match form {
            Form::JsonLines => format!(
                "{{\"id\":\"e{line}\",\"time\":\"{at}\",\"received\":\"{received}\",\"source\":\"{source}\",\
                 \"kind\":\"{kind}\",\"merchant\":\"m-{merchant}\",\"amount\":{whole}.{cents:02},\"corrects\":\"{corrects}\"}}\n"
            ),
            Form::Csv => format!(
                "e{line},{at},{received},{source},{kind},m-{merchant},{whole}.{cents:02},{corrects}\n"
            ),
            Form::Spreadsheet => {
                let [at, received] = [at, received].map(|it| it.strftime("%d.%m.%Y %H:%M:%S"));
                format!(
                    "e{line};{at};{received};{source};{kind};m-{merchant};{whole},{cents:02};{corrects}\n"
                )
            }
        };
    }
    text
}
