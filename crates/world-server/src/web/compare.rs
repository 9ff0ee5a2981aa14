//! Two forks side by side.

use maud::{Html, html};
use world_core::prose::count;
use world_kernel::{Project, Selection};

use super::{
    Result,
    asked::{Asked, Link},
    diff::Diff,
    frame::{Answer, Page},
    parts::workspace_link,
    workspaces::{budgets, goal, named},
};

pub fn forks(asked: &Asked) -> Result<Answer> {
    let (project, both) = (asked.project, [named(asked, "left")?, named(asked, "right")?]);
    let [left, right] = both.each_ref().map(|workspace| &*workspace.name);
    let (changes, here) = (
        project.between(left, right)?,
        Link::to("/compare").with("left", left).with("right", right),
    );
    let diff = Diff {
        project,
        changes: &changes,
        here,
        workspaces: [left, right],
        is_split: true,
        form: None,
    };
    let body = html! {
        .title { h1 { (left) " beside " (right) } .push { (form(project, [left, right])?) } }
        .pair { (column(project, left)?) (column(project, right)?) }
        (diff.render(&asked.params)?)
    };
    Ok(Page::new(format!("{left} beside {right}"), body).into())
}

pub fn form(project: &Project, chosen: [&str; 2]) -> Result<Html> {
    let all = project.open_workspaces()?;
    Ok(html! {
        form.row action="/compare" {
            @for ((name, label), chosen) in [("left", "Left"), ("right", "Right")].into_iter().zip(chosen) {
                label.inline { (label) select name=(name) { @for it in &all { option selected[it.name == chosen] { (it.name) } } } }
            }
            button { "Compare" }
        }
    })
}

fn column(project: &Project, name: &str) -> Result<Html> {
    let review = project.review(&Selection { workspace: Some(name.into()), paths: Vec::new() })?;
    let holdings = project.holdings(Some(name))?;
    Ok(html! {
        @if let Some(review) = review {
            section.card {
                h2 { (workspace_link(name)) span.muted { " would change " (count(review.changes().len(), "file")) } }
                h3 { "Goal" }
                (goal(project, &review.workspace, &holdings)?)
                h3 { "Budgets" }
                (budgets(&holdings))
            }
        }
    })
}
