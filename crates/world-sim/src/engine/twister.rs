//! MT19937, seeded for many messages at once.
//!
//! Each delivery has a stream of its own and draws three or four numbers from it, so nearly all
//! the cost is in seeding: 1,247 steps, each waiting for the last. A library generator spends two
//! fifths of a large run on that. Side by side, the steps of different streams overlap.

use std::array;

pub const STREAMS: usize = 32;
const WORDS: usize = 624;
const MIDDLE: usize = 397;

/// The state from which seeding by key starts.
const START: [u32; WORDS] = {
    let (mut state, mut position) = ([19_650_218u32; WORDS], 1);
    while position < WORDS {
        state[position] = mix(state[position - 1], 1_812_433_253).wrapping_add(position as u32);
        position += 1;
    }
    state
};

pub struct Twisters(Box<[[u32; STREAMS]; WORDS]>);

pub struct Stream<'a> {
    states: &'a mut [[u32; STREAMS]; WORDS],
    lane: usize,
    position: usize,
}

const fn mix(word: u32, factor: u32) -> u32 {
    (word ^ word >> 30).wrapping_mul(factor)
}

impl Twisters {
    pub fn new() -> Self {
        Self(Box::new([[0; STREAMS]; WORDS]))
    }

    /// Seeds each stream as Python does an integer: by its words, low first, without a leading zero.
    pub fn seed(&mut self, seeds: [u64; STREAMS]) {
        let second = |seed: u64| {
            if seed >> 32 == 0 { seed as u32 } else { ((seed >> 32) as u32).wrapping_add(1) }
        };
        let (keys, state) = ([seeds.map(|seed| seed as u32), seeds.map(second)], &mut *self.0);
        let mut last = [START[0]; STREAMS];
        // Both passes go round the state, past its first word.
        for (step, position) in (1..WORDS).chain([1]).enumerate() {
            let (old, key) = (
                if step < WORDS - 1 { [START[position]; STREAMS] } else { state[1] },
                &keys[step % 2],
            );
            last = array::from_fn(|it| (old[it] ^ mix(last[it], 1_664_525)).wrapping_add(key[it]));
            state[position] = last;
        }
        for position in (2..WORDS).chain([1]) {
            let old = &state[position];
            last = array::from_fn(|it| {
                (old[it] ^ mix(last[it], 1_566_083_941)).wrapping_sub(position as u32)
            });
            state[position] = last;
        }
        state[0] = [1 << 31; STREAMS];
    }

    /// To be taken once after each seeding.
    pub fn stream(&mut self, lane: usize) -> Stream<'_> {
        Stream { states: &mut self.0, lane, position: 0 }
    }
}

impl Stream<'_> {
    fn word(&mut self) -> u64 {
        let ahead = |distance: usize| self.states[(self.position + distance) % WORDS][self.lane];
        let joined = ahead(0) & 0x8000_0000 | ahead(1) & 0x7fff_ffff;
        let mut word = ahead(MIDDLE) ^ joined >> 1 ^ ((joined & 1) * 0x9908_b0df);
        self.states[self.position][self.lane] = word;
        self.position = (self.position + 1) % WORDS;
        word ^= word >> 11;
        word ^= word << 7 & 0x9d2c_5680;
        word ^= word << 15 & 0xefc6_0000;
        (word ^ word >> 18).into()
    }

    /// Python's `random()`.
    pub fn unit(&mut self) -> f64 {
        (self.word() >> 5 << 26 | self.word() >> 6) as f64 / (1u64 << 53) as f64
    }

    /// Python's `randrange(bound)`.
    pub fn below(&mut self, bound: u64) -> u64 {
        let bits = bound.ilog2() + 1;
        loop {
            let draw = match bits {
                ..=32 => self.word() >> (32 - bits),
                _ => self.word() | self.word() >> (64 - bits) << 32,
            };
            if draw < bound {
                return draw;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_stream_matches_a_library_generator() {
        let seeds =
            array::from_fn(|it| 0x9e37_79b9_7f4a_7c15u64.wrapping_mul(it as u64) >> (it % 2 * 32));
        let mut twisters = Twisters::new();
        twisters.seed([u64::MAX; STREAMS]);
        twisters.seed(seeds);
        for (lane, seed) in seeds.into_iter().enumerate() {
            let key = [seed as u32]
                .into_iter()
                .chain(Some((seed >> 32) as u32).filter(|&high| high != 0));
            let (mut ours, mut theirs) = (twisters.stream(lane), rand_mt::Mt::new_with_key(key));
            assert!((0..2000).all(|_| ours.word() == u64::from(theirs.next_u32())), "{seed}");
        }
    }

    #[test]
    fn draws_match_worldlines_vector() {
        let mut twisters = Twisters::new();
        twisters.seed([0x6de9_2515_1e2c_12d7; STREAMS]);
        let mut stream = twisters.stream(0);
        assert_eq!((stream.unit(), stream.below(1_000_000_001)), (0.7739393954854188, 781_717_903));
    }
}
