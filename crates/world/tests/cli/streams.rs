//! Pipes and terminals.

use crate::{rig::Rig, terminal::Terminal};

as_each_user! {
    fn a_terminal_has_its_size_follows_resizes_passes_ctrl_c_and_is_restored(rig) {
        let terminal = Terminal::open(rig);
        terminal.expect(&["stty -g > $TOP/before; world run -e PS1=inner: -- sh; echo status=$?", "Enter"], "\ninner:");
        terminal.expect(&["stty size; tty", "Enter"], "30 100\n/dev/pts/0");
        terminal.expect(&["(trap 'stty size; exit' WINCH; echo wait$((1+1)); while :; do sleep 0.05; done)", "Enter"], "wait2");
        terminal.tmux(&["resize-window", "-x", "90", "-y", "40"]);
        terminal.expect(&[""], "40 90");
        terminal.expect(&["sh -c 'echo sleep$((1+1)); exec sleep 600'", "Enter"], "sleep2");
        terminal.expect(&["C-c"], "^C\ninner:");
        terminal.expect(&["exit", "Enter"], "status=130");
        terminal.expect(&["stty -g | cmp - $TOP/before && echo restored$((1+1))", "Enter"], "restored2");
        terminal.expect(&["world run -- sh -c 'test -t 0 || test -t 1 || test -t 2 || echo piped$((1+1))' | cat", "Enter"], "piped2");
    }

    fn ctrl_c_stops_the_calling_script_and_a_pager_keeps_its_keys(rig) {
        rig.sh("echo 'for n in 1 2; do world run -- sh -c \"echo round$1$n; exec sleep 600\"; done; touch $TOP/went-on' > $TOP/loop");
        let terminal = Terminal::open(rig);
        for (mark, input) in [("A", ""), ("B", "< /dev/null")] {
            terminal.expect(&[&format!("clear; bash $TOP/loop {mark} {input}"), "Enter"], &format!("round{mark}1"));
            terminal.expect(&["C-c"], "\nouter>");
        }
        rig.sh("test ! -e $TOP/went-on");
        assert_eq!(rig.entries("run.finished").len(), 2);

        let pager = "read up; stty -icanon -echo < /dev/tty; echo $up$((1+1)); sleep 0.5; echo got-$(head -c 3 < /dev/tty); stty icanon echo < /dev/tty";
        terminal.expect(&[&format!("clear; world run -- sh -c 'echo up; while echo; do sleep 0.1; done' | {{ {pager}; }}"), "Enter"], "up2");
        terminal.expect(&["abc"], "got-abc");
    }

    fn output_that_cannot_be_written_is_a_failure(rig) {
        rig.try_sh("world run -- echo lost > /dev/full").ended(125, "output could not be written: No space left");
        rig.try_sh("world run -- seq 1000000 > /dev/full").ended(125, "output could not be written");
        rig.try_sh("world target create t; world target exec t -- echo lost > /dev/full || status=$?; world target destroy t; exit $status")
            .ended(125, "output could not be written");
    }

    fn a_script_without_its_interpreter_is_not_said_to_be_missing(rig) {
        rig.try_sh(r"printf '#!/bin/sh\r\n' > s; chmod +x s; world run ./s").ended(126, "carriage return");
    }

    fn pipes_carry_every_byte_in_order(rig) {
        rig.sh("head -c 3000000 /dev/urandom > $TOP/data; cat $TOP/data | world run cat | cmp - $TOP/data; world run cat /dev/stdin < $TOP/data | cmp - $TOP/data");
        assert_eq!(rig.sh("world run -- sh -c 'echo 1; echo 2 > /dev/stderr; echo 3' 2>&1"), "1\n2\n3\n");
        assert_eq!(rig.sh("world run yes | head -n 1"), "y\n");
        assert_eq!(rig.last_entry("run.finished")["exit_status"], 141);
    }

    fn input_that_the_command_leaves_is_there_for_the_next(rig) {
        let looped = "while read line; do world run -- echo $line; done";
        assert_eq!(rig.sh(&format!("seq 3 | {looped}; seq 2 > $TOP/list; {looped} < $TOP/list")), "1\n2\n3\n1\n2\n");
        assert_eq!(rig.sh("seq 3 | { world run -- sh -c 'read first'; cat; }"), "2\n3\n");
    }
}

#[test]
fn long_output_is_hashed_whole_and_its_middle_is_counted() {
    let (rig, produce) = (Rig::for_user(), "seq 12000000");
    let digest = rig.sh(&format!("world run {produce} | sha256sum | cut -c-64"));
    let stdout = rig.last_entry("run.finished")["stdout"].clone();
    assert_eq!(stdout["digest"], format!("sha256:{}", digest.trim()));
    assert_eq!(
        (&stdout["bytes"], &stdout["omitted_bytes"]),
        (&96_888_897.into(), &(96_888_897 - (64 << 20)).into())
    );
    for end in ["head", "tail"] {
        let kept =
            rig.sh(&format!("world show --raw {} | sha256sum", stdout[end].as_str().unwrap()));
        assert_eq!(kept, rig.sh(&format!("{produce} | {end} -c 32M | sha256sum")));
    }
}
