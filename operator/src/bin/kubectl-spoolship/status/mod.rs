//! `kubectl spoolship status`.

mod notes;
mod survey;
mod view;

use std::io::{self, IsTerminal};

use futures::{StreamExt, stream};
use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::json;

use crate::agents::{self, Node};
use crate::cli::{Format, StatusArgs};
use crate::cluster::Cluster;
use crate::error::Error;
use crate::fan_out::Misses;
use crate::report::Reports;
use crate::spec_problem::SpecProblem;
use crate::text::{print, safe_json};
use survey::{NodeStatus, Survey};

const CONCURRENT_QUESTIONS: usize = 64;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

pub async fn run(cluster: &Cluster, args: &StatusArgs) -> Result<(), Error> {
    let reports = Reports::new(cluster);
    let mut surveys = survey_all(cluster, &reports, args).await?;
    if !args.watch {
        print(render(&surveys, args)).await?;
        return check(&surveys);
    }
    loop {
        print(render(&surveys, args)).await?;
        if let Err(error) = check(&surveys) {
            error.print();
        }
        // A watch outlasts an outage of the API server, and shows no old figures as new.
        surveys = loop {
            tokio::time::sleep(args.interval).await;
            match survey_all(cluster, &reports, args).await {
                Ok(surveys) => break surveys,
                Err(error) => error.print(),
            }
        };
    }
}

async fn survey_all(
    cluster: &Cluster,
    reports: &Reports<'_>,
    args: &StatusArgs,
) -> Result<Vec<Survey>, Error> {
    let (only, mut pipelines) = (args.node.as_deref(), Vec::new());
    for object in cluster.pipelines(args.pipeline.as_deref()).await? {
        let nodes = agents::find(cluster, &object.name_any(), only).await?;
        pipelines.push((object, nodes));
    }
    if !pipelines.is_empty() && pipelines.iter().all(|(_, nodes)| nodes.is_empty()) {
        let objects = pipelines.iter().map(|(object, _)| object);
        return Err(no_agents(cluster, args, objects));
    }
    // All pipelines share one round, so that a dead node is waited for once.
    let numbered = pipelines.iter().enumerate();
    let questions = numbered.flat_map(|(index, (_, nodes))| nodes.iter().map(move |n| (index, n)));
    let mut answers = stream::iter(questions)
        .map(|(index, node)| async move { (index, ask(reports, node).await) })
        .buffer_unordered(CONCURRENT_QUESTIONS);
    let mut statuses = Vec::from_iter(pipelines.iter().map(|_| Vec::new()));
    while let Some((index, status)) = answers.next().await {
        statuses[index].push(status);
    }
    let surveys = pipelines.iter().zip(statuses);
    Ok(surveys
        .map(|((object, _), nodes)| Survey::new(&object.name_any(), SpecProblem::of(object), nodes))
        .collect())
}

/// A pipeline whose spec was never valid has no agents, and then that is the cause to name.
fn no_agents<'a>(
    cluster: &Cluster,
    args: &StatusArgs,
    pipelines: impl Iterator<Item = &'a DynamicObject>,
) -> Error {
    let whose = match &args.pipeline {
        Some(name) => format!("the pipeline {name}"),
        None => "any pipeline".into(),
    };
    let problems =
        pipelines.filter_map(|it| Some(format!("{}: {}", it.name_any(), SpecProblem::of(it)?)));
    Error::Partial {
        summary: agents::none_found(cluster, &whose, args.node.as_deref()).to_string(),
        causes: problems.collect(),
    }
}

async fn ask(reports: &Reports<'_>, node: &Node) -> NodeStatus {
    let answer = node.report(async |pod| reports.of(pod).await);
    match answer.await {
        Ok((pod, report)) => NodeStatus::known(&node.name, &pod.name, pod.is_draining, report),
        Err(error) => NodeStatus::unknown(&node.name, &error),
    }
}

fn render(surveys: &[Survey], args: &StatusArgs) -> String {
    let json = || json!({"pipelines": surveys});
    match (args.format, args.watch) {
        (Format::Json, false) => safe_json(&format!("{:#}\n", json())),
        (Format::Json, true) => safe_json(&format!("{}\n", json())),
        (Format::Text, false) => view::text(surveys),
        (Format::Text, true) => {
            let is_screen = io::stdout().is_terminal();
            let start = if is_screen { CLEAR_SCREEN } else { "" };
            let now = jiff::Timestamp::now();
            format!("{start}{now:.0}\n{}\n", view::text(surveys))
        }
    }
}

fn check(surveys: &[Survey]) -> Result<(), Error> {
    let (mut misses, mut total) = (Misses::default(), 0);
    for survey in surveys {
        total += survey.nodes.len();
        for status in &survey.nodes {
            let place = match surveys.len() {
                1 => status.node.clone(),
                _ => format!("{} ({})", status.node, survey.name),
            };
            if let Some(error) = &status.error {
                misses.add(&place, Error::Failed(error.clone()));
            }
        }
    }
    misses.check(total)
}
