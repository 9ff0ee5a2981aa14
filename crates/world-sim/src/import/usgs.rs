//! Earthquakes from the FDSN service of the US Geological Survey, as GeoJSON. Each is reported when
//! its first origin was published, and corrected whenever the magnitude on show changed.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{
    Provenance,
    rows::{Payload, Row},
};

pub const SERVICE: &str = "https://earthquake.usgs.gov/fdsnws/event/1";
pub const LICENCE: &str = "public domain, by the US Geological Survey";
/// Each takes a request of its own.
pub const FETCHED_MAX: usize = 500;
const ORIGINS_MAX: usize = 2000;

#[derive(Deserialize)]
struct Tagged {
    #[serde(rename = "type")]
    kind: String,
    features: Option<serde::de::IgnoredAny>,
    properties: Option<serde::de::IgnoredAny>,
}

/// A feature, or a collection of them.
#[derive(Deserialize)]
struct Feature {
    features: Option<Vec<Feature>>,
    #[serde(default)]
    id: String,
    #[serde(default)]
    properties: Properties,
}

#[derive(Default, Deserialize)]
struct Properties {
    place: Option<String>,
    products: Option<Products>,
}

#[derive(Deserialize)]
struct Products {
    #[serde(default)]
    origin: Vec<Origin>,
}

/// One version of one contributor's solution.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Origin {
    source: String,
    code: String,
    /// In milliseconds since 1970.
    update_time: i64,
    status: String,
    preferred_weight: i64,
    /// A deleted origin has an empty list here.
    #[serde(default)]
    properties: serde_json::Value,
}

/// The query that lists a window's earthquakes, and one more than may be fetched.
pub fn listing(service: &str, [from, to]: [&str; 2], magnitude_min: f64) -> String {
    format!(
        "{}/query?format=geojson&starttime={from}&endtime={to}&minmagnitude={magnitude_min}&orderby=time-asc&limit={}",
        service.trim_end_matches('/'),
        FETCHED_MAX + 1
    )
}

/// The query for the history of each earthquake in a listing. Its own links are not followed.
pub fn histories(service: &str, listing: &str) -> Result<Vec<String>, String> {
    let quakes = features(listing)?;
    if quakes.len() > FETCHED_MAX {
        return Err(format!(
            "it lists more than {FETCHED_MAX} earthquakes; shorten the window, or raise --min-magnitude"
        ));
    }
    let query = |Feature { id, .. }: &Feature| match id
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
    {
        true => Ok(format!(
            "{}/query?format=geojson&includesuperseded=true&eventid={id}",
            service.trim_end_matches('/')
        )),
        false => Err(format!("`{}` is not the id of an earthquake", super::rows::abridged(id))),
    };
    quakes.iter().map(query).collect()
}

pub(super) fn is_geojson(text: &str) -> bool {
    let first = serde_json::Deserializer::from_str(text).into_iter::<Tagged>().next();
    first.and_then(Result::ok).is_some_and(|it| {
        it.kind == "FeatureCollection" && it.features.is_some()
            || it.kind == "Feature" && it.properties.is_some()
    })
}

/// Several documents may follow each other, as `cat` leaves them.
fn features(text: &str) -> Result<Vec<Feature>, String> {
    let mut all = Vec::new();
    for document in serde_json::Deserializer::from_str(text).into_iter::<Feature>() {
        let mut document =
            document.map_err(|error| format!("it is not the USGS's GeoJSON: {error}"))?;
        all.extend(document.features.take().unwrap_or_else(|| vec![document]));
    }
    match all.iter().any(|it| it.id.is_empty()) {
        true => Err("it is not the USGS's GeoJSON: a feature has no id".into()),
        false => Ok(all),
    }
}

pub(super) fn read(text: &str, file: u32, provenance: &mut Provenance) -> Result<Vec<Row>, String> {
    provenance.recorded.push("each earthquake's first magnitude and each revision, when it was published; the place as it is named today");
    provenance.modelled.push("the magnitude on show, as that of the live origin of the greatest weight, and on a tie the latest");
    let mut rows = Vec::new();
    for Feature { id, properties: Properties { place, products }, .. } in features(text)? {
        let mut origins = products.map(|it| it.origin).ok_or_else(|| {
            format!("{id} has no origins, as in a summary; save `query?format=geojson&includesuperseded=true&eventid={id}`")
        })?;
        if origins.len() > ORIGINS_MAX {
            return Err(format!("{id} has more than {ORIGINS_MAX} origins"));
        }
        origins.sort_by_key(|origin| origin.update_time);
        let (mut live, mut shown, mut count) = (BTreeMap::new(), None, 0);
        for published in origins.chunk_by(|a, b| a.update_time == b.update_time) {
            live.extend(published.iter().map(|origin| ((&origin.source, &origin.code), origin)));
            let standing = live.values().filter(|it| {
                !it.status.eq_ignore_ascii_case("delete") && it.number("magnitude").is_some()
            });
            let preferred = standing.max_by_key(|it| (it.preferred_weight, it.update_time));
            let magnitude = preferred.and_then(|it| it.number("magnitude"));
            if magnitude == shown {
                continue;
            }
            let at = published[0].update_time.checked_mul(1_000_000);
            let at =
                at.ok_or_else(|| format!("{id} has an origin whose `updateTime` is out of range"))?;
            let name = |count| {
                if count == 0 { format!("quake-{id}") } else { format!("corr-{id}-{count}") }
            };
            let mut payload = preferred.map_or_default(|it| it.payload());
            payload.add_text("quake", &id);
            place.iter().for_each(|place| payload.add_text("place", place));
            shown.iter().for_each(|it| payload.add_literal("previous_mag", &format!("{it:?}")));
            preferred.is_none().then(|| payload.add_literal("withdrawn", "true"));
            rows.push(Row {
                at,
                received: None,
                id: Some(name(count).into()),
                kind: if count == 0 { "quake_report" } else { "correction" }.into(),
                source: "usgs".into(),
                links: [(count > 0).then(|| name(count - 1).into()), None],
                payload,
                file,
                line: 1,
                priority: 0,
            });
            (shown, count) = (magnitude, count + 1);
        }
        provenance
            .notes
            .extend((count == 0).then(|| format!("{id} never had a magnitude, and is left out")));
    }
    Ok(rows)
}

impl Origin {
    fn number(&self, key: &str) -> Option<f64> {
        let value = &self.properties[key];
        value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|it| it.is_finite())
    }

    fn payload(&self) -> Payload {
        let mut payload = Payload::default();
        for (key, property) in
            [("mag", "magnitude"), ("depth_km", "depth"), ("lat", "latitude"), ("lon", "longitude")]
        {
            self.number(property)
                .iter()
                .for_each(|it| payload.add_literal(key, &format!("{it:?}")));
        }
        for (key, property) in [("mag_type", "magnitude-type"), ("origin_time", "eventtime")] {
            self.properties[property].as_str().iter().for_each(|it| payload.add_text(key, it));
        }
        payload.add_text("contributor", &self.source);
        payload
    }
}
