//! Calls, grants, goals and requests.

use jiff::{Timestamp, tz::TimeZone};
use world_core::{duration, escape, prose::count};

use crate::{
    Action, Call, Checked, Decided, EffectRecord, Evidence, Goal, Grant, OnTimeout, Packet,
    Project, Status, Verdict,
};

const BRIEF_CHARACTERS: usize = 80;

pub fn local(time: Timestamp) -> String {
    TimeZone::system().to_datetime(time).strftime("%F %T").to_string()
}

/// The start of a text, on one line.
pub fn brief(text: &str) -> String {
    let shown: String =
        text.lines().next().unwrap_or_default().chars().take(BRIEF_CHARACTERS).collect();
    format!(
        "{}{}",
        escape::text(&shown),
        if shown.len() < text.trim_end().len() { "…" } else { "" }
    )
}

pub fn describe_call(project: &Project, call: &Call) -> String {
    let input = project.json(call.input).unwrap_or_default();
    let subject = ["command", "pattern", "path", "from", "grant", "manifest", "target"]
        .iter()
        .find_map(|key| input[key].as_str());
    format!(
        "{}: {} {}{}",
        call.name,
        call.by.agent,
        escape::line(&call.tool),
        subject.map_or_default(|text| format!(" {}", brief(text)))
    )
}

pub fn outcome(project: &Project, call: &Call) -> String {
    let output = call.output.and_then(|output| project.json(output).ok()).unwrap_or_default();
    match (
        call.effects.iter().find(|effect| !matches!(effect.status, Status::Ok | Status::Skipped)),
        output["refused"].as_str(),
    ) {
        (Some(EffectRecord { denial: Some(denial), .. }), _) => {
            format!("{}, {}", denial.code, brief(&denial.message))
        }
        (Some(effect), _) => word(effect.status),
        (None, Some(why)) => format!("refused, {}", brief(why)),
        (None, None) if output["exit_code"].is_number() => format!("exit {}", output["exit_code"]),
        (None, None) => output["status"].as_str().map_or("ok".into(), brief),
    }
}

pub fn effect(effect: &EffectRecord) -> String {
    let mut parts = vec![format!("{} {}", effect.effect, word(effect.status))];
    parts.extend(effect.charges.iter().map(|charge| {
        format!("{} from {} to {}", charge.account, charge.budget_before, charge.budget_after)
    }));
    parts.extend(effect.denial.iter().map(|denial| format!("{}: {}", denial.code, denial.message)));
    parts.extend(
        effect
            .denial
            .iter()
            .flat_map(|denial| &denial.missing)
            .map(|grant| format!("it lacks {grant}")),
    );
    parts.extend(effect.approval.map(|id| format!("request {id}")));
    parts.extend(effect.result.map(|result| format!("result {}", result.short())));
    parts.join("; ")
}

pub fn grant(grant: &Grant) -> String {
    grant
        .expires
        .map_or_else(|| grant.to_string(), |expires| format!("{grant}, until {}", local(expires)))
}

pub fn goal(goal: &Goal) -> Vec<(&'static str, String)> {
    let mut fields = vec![("goal", goal.text.clone())];
    fields.extend(goal.budgets.iter().map(|budget| ("budget", budget.to_string())));
    fields.extend(goal.protect.iter().map(|pattern| ("protect", pattern.clone())));
    fields.extend(goal.checks.iter().map(|check| ("check", check.clone())));
    fields.extend(goal.ask.iter().map(|gate| ("ask", gate.account())));
    fields.extend(goal.approval_timeout.map(|wait| ("wait", duration::format(wait))));
    fields.extend((goal.on_timeout != OnTimeout::Cancel).then(|| ("then", word(goal.on_timeout))));
    fields
}

pub fn checked(checked: &Checked) -> (&'static str, String) {
    let label = checked.passed.map_or("running", |passed| if passed { "passed" } else { "failed" });
    (label, format!("{} (entry {})", checked.check, checked.entry))
}

pub fn request(packet: &Packet) -> String {
    let wish = match &packet.action {
        Action::Apply { .. } => "to apply".into(),
        Action::Grant(grant) => format!("for {}", escape::text(grant.to_string())),
        Action::Publish(tools) => format!(
            "to publish {}",
            tools.iter().map(|tool| &*tool.name).collect::<Vec<_>>().join(", ")
        ),
        Action::Call { .. } => format!("to call {}", packet.tool),
    };
    format!("{} asks {wish}", packet.by.agent)
}

pub fn verdict(verdict: &Verdict) -> String {
    match verdict {
        Verdict::Approved { narrowed_to } if narrowed_to.is_empty() => "is approved".into(),
        Verdict::Approved { narrowed_to } => format!("is approved for {}", narrowed_to.join(", ")),
        Verdict::Denied { reason } => format!("is denied {}", brief(reason)).trim_end().into(),
        Verdict::Deferred { deadline } => format!("waits until {}", local(*deadline)),
        Verdict::Escalated { deadline } => {
            format!("is overdue, and waits until {}", local(*deadline))
        }
        Verdict::Expired => "has expired".into(),
        Verdict::Lapsed => "has expired, and may go on within the grants".into(),
        Verdict::Stale { reason } => format!("is void: {}", brief(reason)),
        Verdict::CarriedOut { .. } => "is carried out".into(),
    }
}

/// What came of an approval.
pub fn decided(Decided { approval, result }: &Decided) -> String {
    let Some(result) = result else {
        return format!(
            "request {} is approved; the agent's next try will carry it out",
            approval.id
        );
    };
    let number = |key: &str| result[key].as_array().map_or(0, Vec::len);
    match result["status"].as_str() {
        Some("applied") => {
            let left = Some(number("not_carried")).filter(|&left| left > 0);
            format!(
                "applied {} from {}{}; `world undo` takes that back",
                count(number("applied"), "change"),
                approval.packet.name,
                left.map_or_default(|left| format!(
                    ", and left {left} there, which `world diff` names"
                ))
            )
        }
        Some("granted") => format!("granted {}", result["grant"].as_str().unwrap_or_default()),
        Some("published") => format!("published {}", count(number("tools"), "tool")),
        _ => result["refused"].as_str().unwrap_or_default().into(),
    }
}

pub fn evidence(evidence: &Evidence) -> String {
    let entry = evidence.entry.map_or_default(|entry| format!(" (entry {entry})"));
    format!("{:8}  {}{entry}", word(evidence.grade), escape::text(&evidence.text))
}

/// A plain enum, as JSON spells it.
pub fn word(value: impl serde::Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().into()
}
