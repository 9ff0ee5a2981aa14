//! How adb's client and server talk: a request behind four hex digits of length, then `OKAY` or `FAIL`.

use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, TcpStream},
    time::Duration,
};

pub const OKAY: &[u8] = b"OKAY";
pub const PATIENCE: Duration = Duration::from_secs(30);

pub fn framed(text: impl AsRef<[u8]>) -> Vec<u8> {
    let text = &text.as_ref()[..text.as_ref().len().min(0xffff)];
    [format!("{:04x}", text.len()).as_bytes(), text].concat()
}

pub fn read_framed(mut from: impl Read) -> io::Result<Vec<u8>> {
    let mut digits = [0; 4];
    from.read_exact(&mut digits)?;
    let length =
        str::from_utf8(&digits).ok().and_then(|digits| u16::from_str_radix(digits, 16).ok());
    let mut text = vec![0; length.ok_or(io::ErrorKind::InvalidData)?.into()];
    from.read_exact(&mut text).map(|()| text)
}

/// Asks the real server, and returns the connection once it has agreed.
pub fn open(port: u16, request: &str) -> io::Result<TcpStream> {
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).map_err(|error| {
        io::Error::new(error.kind(), format!("no adb server answers on port {port}: {error}"))
    })?;
    server.set_nodelay(true)?;
    ask(&server, request.as_bytes()).map(|()| server)
}

/// A refusal becomes an error with the server's own words.
pub fn ask(mut server: &TcpStream, request: &[u8]) -> io::Result<()> {
    server.set_read_timeout(Some(PATIENCE))?;
    server.write_all(&framed(request))?;
    let mut status = [0; 4];
    server.read_exact(&mut status)?;
    if status != OKAY {
        return Err(io::Error::other(String::from_utf8_lossy(&read_framed(server)?)));
    }
    Ok(())
}
