//! Counts requests, and writes them in Prometheus's text format.

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use world_core::locked;

/// In seconds.
const BUCKETS: [f64; 9] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 1.0, 10.0, f64::INFINITY];

/// By route, of which there is a fixed number.
#[derive(Default)]
pub struct Metrics(Mutex<BTreeMap<String, Route>>);

#[derive(Default)]
struct Route {
    statuses: BTreeMap<u16, u64>,
    at_most: [u64; BUCKETS.len()],
    seconds: f64,
}

impl Metrics {
    pub fn count(&self, route: &str, status: u16, took: Duration) {
        let (mut routes, seconds) = (locked(&self.0), took.as_secs_f64());
        let route = routes.entry(route.into()).or_default();
        *route.statuses.entry(status).or_default() += 1;
        route.seconds += seconds;
        BUCKETS
            .iter()
            .zip(&mut route.at_most)
            .for_each(|(bound, count)| *count += u64::from(seconds <= *bound));
    }

    /// Each gauge is a name, what it counts, and its value.
    pub fn text(&self, gauges: &[(&str, &str, u64)]) -> String {
        let routes = locked(&self.0);
        let heading = |name: &str, help: &str, kind: &str| {
            format!("# HELP world_{name} {help}.\n# TYPE world_{name} {kind}\n")
        };
        let mut text = heading("requests_total", "Requests, by route and HTTP status", "counter");
        for (route, counts) in &*routes {
            text.extend(counts.statuses.iter().map(|(status, count)| {
                format!("world_requests_total{{route=\"{route}\",status=\"{status}\"}} {count}\n")
            }));
        }
        text += &heading("request_seconds", "Time until a response began", "histogram");
        for (route, Route { at_most, seconds, .. }) in &*routes {
            let bound =
                |bound: f64| if bound.is_finite() { bound.to_string() } else { "+Inf".into() };
            text.extend(BUCKETS.iter().zip(at_most).map(|(le, count)| {
                format!(
                    "world_request_seconds_bucket{{route=\"{route}\",le=\"{}\"}} {count}\n",
                    bound(*le)
                )
            }));
            text += &format!(
                "world_request_seconds_sum{{route=\"{route}\"}} {seconds}\nworld_request_seconds_count{{route=\"{route}\"}} {}\n",
                at_most[BUCKETS.len() - 1]
            );
        }
        text.extend(gauges.iter().map(|(name, help, value)| {
            format!("{}world_{name} {value}\n", heading(name, help, "gauge"))
        }));
        text
    }
}
