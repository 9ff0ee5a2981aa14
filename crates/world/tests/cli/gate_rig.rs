//! A repository with a key and a policy outside it.

use serde_json::Value;

use crate::{rig::Rig, support::Seen};

pub const BROKEN: &str = include_str!("../../../../examples/payout/scenario.yaml");
pub const REPAIRED: &str = include_str!("../../../../examples/payout/repaired.yaml");
pub const ATTEST: &str =
    "world gate attest --commit HEAD --policy $TOP/policy --key $TOP/key --out $TOP/bundle";
pub const AUTHORIZE: &str =
    "world gate authorize $TOP/bundle --commit HEAD --policy $TOP/policy --key $TOP/key.pub";

impl Rig {
    /// Commits these files, and whatever else is in the project.
    pub fn gated(&self, policy: &str, files: &[(&str, &str)]) -> &Self {
        self.sh("git init -q -b main; git config user.name test; git config user.email test@example.invalid
                 world gate keygen $TOP/key $TOP/key.pub");
        self.put("../../../policy", policy);
        self.commit(files)
    }

    pub fn commit(&self, files: &[(&str, &str)]) -> &Self {
        files.iter().for_each(|(path, text)| self.put(path, text));
        self.sh("git add -A; git commit -q --allow-empty -m change");
        self
    }

    pub fn put(&self, path: &str, text: &str) {
        let script = r#"mkdir -p "$(dirname "$1")"; printf %s "$2" >"$1""#;
        Seen::from(self.command("sh").args(["-ec", script, "sh", path, text]).output().unwrap())
            .succeeded();
    }

    /// Attests HEAD and then authorizes it, which must agree. Returns a line for each claim, and the verdict.
    #[track_caller]
    pub fn judged(&self, flags: &str) -> Judged {
        let attested = self.try_sh(&format!("rm -f $TOP/bundle; {ATTEST} {flags}"));
        let authorized = self.try_sh(&format!("{AUTHORIZE} --json"));
        assert!(
            matches!(attested.status, Some(0 | 1)) && attested.status == authorized.status,
            "{attested}\n{authorized}"
        );
        Judged { verdict: serde_json::from_str(&authorized.stdout).unwrap(), attested }
    }
}

pub struct Judged {
    pub verdict: Value,
    pub attested: Seen,
}

impl Judged {
    #[track_caller]
    pub fn authorized(&self) -> &Self {
        assert_eq!(self.verdict["decision"], "AUTHORIZED", "{}", self.attested);
        self
    }

    /// For just these reasons, each of which holds its text.
    #[track_caller]
    pub fn denied(&self, sayings: &[&str]) -> &Self {
        let reasons = self.verdict["reasons"].as_array().unwrap();
        let says = |(reason, saying): (&Value, &&str)| {
            reason["message"].as_str().unwrap().contains(saying)
        };
        assert!(
            reasons.len() == sayings.len() && reasons.iter().zip(sayings).all(says),
            "{sayings:#?}\n{}",
            self.attested
        );
        self
    }

    #[track_caller]
    pub fn claim(&self, name: &str) -> &Value {
        let mut claims = self.verdict["claims"].as_array().unwrap().iter();
        claims
            .find(|claim| claim["name"] == name)
            .unwrap_or_else(|| panic!("{name}\n{}", self.attested))
    }
}
