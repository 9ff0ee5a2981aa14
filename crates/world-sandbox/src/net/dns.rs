//! Just enough DNS to lead a program that ignores proxies to the gateway. No question is passed on.

use std::net::Ipv4Addr;

const HEADER_BYTES: usize = 12;
const TYPE_A: [u8; 2] = [0, 1];
const NO_SUCH_NAME: u8 = 3;

pub struct Query<'a> {
    pub name: String,
    pub wants_ipv4: bool,
    /// The header and the question.
    start: &'a [u8],
}

impl<'a> Query<'a> {
    pub fn parse(packet: &'a [u8]) -> Option<Self> {
        let (header, mut rest) = packet.split_at_checked(HEADER_BYTES)?;
        let mut labels = Vec::new();
        while let length @ 1..64 = *rest.split_off_first()? {
            labels.push(str::from_utf8(rest.split_off(..usize::from(length))?).ok()?);
        }
        let wants_ipv4 = rest.split_off(..4)?.starts_with(&TYPE_A);
        let is_one_question = header[2] & 0xf8 == 0 && header[4..6] == [0, 1];
        is_one_question.then(|| Self {
            name: labels.join("."),
            wants_ipv4,
            start: &packet[..packet.len() - rest.len()],
        })
    }

    /// `None` says that there is no such name. A name has no record but its IPv4 address.
    pub fn answer(&self, address: Option<Ipv4Addr>) -> Vec<u8> {
        let record = address.filter(|_| self.wants_ipv4);
        let mut packet = self.start.to_vec();
        let flags =
            [0x84 | (packet[2] & 1), 0x80 | if address.is_some() { 0 } else { NO_SUCH_NAME }];
        packet[2..4].copy_from_slice(&flags);
        packet[6..HEADER_BYTES].copy_from_slice(&[0, u8::from(record.is_some()), 0, 0, 0, 0]);
        if let Some(address) = record {
            // The question's name by pointer, type A, class IN, a lifetime of 60 s, and four bytes.
            packet.extend([0xc0, HEADER_BYTES as u8, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4]);
            packet.extend(address.octets());
        }
        packet
    }
}
