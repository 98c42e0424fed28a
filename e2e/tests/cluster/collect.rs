//! The agent against real kubelets and a real API server: which lines it collects, and their fields.

use crate::Test;

mod api_outage;
mod flood;
mod ledger;
mod links;
mod metadata;
mod pods;
mod selection;
mod shipper;
mod short_jobs;

pub const TESTS: &[Test] = &[
    (
        "selectors_and_annotations_choose",
        selection::selectors_and_annotations_choose,
    ),
    (
        "events_name_their_workload_and_run",
        metadata::events_name_their_workload_and_run,
    ),
    (
        "selectors_outlast_an_api_outage",
        api_outage::selectors_outlast_an_api_outage,
    ),
    (
        "no_link_leads_to_the_token",
        links::no_link_leads_to_the_token,
    ),
    (
        "short_jobs_arrive_whole",
        short_jobs::short_jobs_arrive_whole,
    ),
    (
        "a_million_lines_survive_kills",
        flood::a_million_lines_survive_kills,
    ),
];
