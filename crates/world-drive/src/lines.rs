//! JSON lines over a program's input and output. Each line that it gets, it answers with one.

use std::{fs::File, io, os::unix::net::UnixStream, time::Duration};

use serde::de::IgnoredAny;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::unix::pipe::Sender,
    runtime::Runtime,
    time::timeout,
};

use crate::{
    exchange::{BODY_BYTES_MAX, Heard, Sent, abridged},
    http::{Failure, silence, too_long},
    runtime,
};

pub struct Lines {
    input: Sender,
    output: BufReader<tokio::net::UnixStream>,
    /// Its first answer also waits for it to start.
    first_patience: Option<Duration>,
    runtime: Runtime,
}

impl Lines {
    pub fn new(input: File, output: UnixStream, first_patience: Duration) -> io::Result<Self> {
        let runtime = runtime()?;
        output.set_nonblocking(true)?;
        let (input, output) = {
            let _inside = runtime.enter();
            (Sender::from_file(input)?, BufReader::new(tokio::net::UnixStream::from_std(output)?))
        };
        Ok(Self { input, output, first_patience: Some(first_patience), runtime })
    }

    pub fn exchange(&mut self, sent: &Sent, patience: Duration) -> Result<Heard, Failure> {
        let (patience, mut line) = (self.first_patience.take().unwrap_or(patience), Vec::new());
        let Self { input, output, runtime, .. } = self;
        let exchange = async {
            input.write_all([&sent.body, "\n"].concat().as_bytes()).await?;
            output.take(BODY_BYTES_MAX as u64 + 1).read_until(b'\n', &mut line).await
        };
        let length = runtime.block_on(async { timeout(patience, exchange).await });
        let length =
            length.map_err(|_| format!("{}; does it flush its output?", silence(patience)))??;
        let body = String::from_utf8_lossy(&line).trim().to_owned();
        let more = String::from_utf8_lossy(output.buffer());
        if length == 0 {
            Err("it closed its output".into())
        } else if length > BODY_BYTES_MAX {
            Err(too_long())
        } else if serde_json::from_str::<IgnoredAny>(&body).is_err() {
            Err(format!("its line is not JSON: `{}`", abridged(&body)).into())
        } else if !more.is_empty() {
            Err(format!("it answered with more than one line: `{}`", abridged(&more)).into())
        } else {
            Ok(Heard { body, ..Heard::default() })
        }
    }
}
