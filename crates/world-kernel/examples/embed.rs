//! World as a library: an agent that may write notes and run commands, in a fork of the current folder.

use std::error::Error;

use serde_json::json;
use world_kernel::{Cancel, Door, Location, Request, Session, SessionOptions};

fn main() -> Result<(), Box<dyn Error>> {
    // Before any thread is started.
    world_kernel::serve_if_launched();

    let grants = vec!["Workspace.Write=*.txt:10".parse()?, "Workspace.Exec=worktree:5".parse()?];
    let options =
        SessionOptions { workspace: Some("embedded".into()), grants, ..Default::default() };
    let session = Session::open(Location::of_process()?, |notice| eprintln!("{notice}"), options)?;
    for (tool, args) in [
        ("write", json!({"path": "notes.txt", "content": "hello\n"})),
        ("exec", json!({"command": "grep -q hello notes.txt"})),
        ("delete", json!({"path": "notes.txt"})),
    ] {
        let request = Request {
            tool: tool.into(),
            args: serde_json::from_value(args)?,
            agent: "example".into(),
            ..Default::default()
        };
        let reply = session.call(request, &Cancel::default())?;
        match reply.denial() {
            Some(code) => println!("{tool}: {code}"),
            None => println!("{tool}: {}", reply.is_ok()),
        }
    }
    Ok(session.close()?)
}
