//! The Elasticsearch output against a real OpenSearch node, which all these tests share.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use spoolship_e2e::agent::Agent;
use spoolship_e2e::lab::Lab;
use spoolship_e2e::lines::Log;
use spoolship_e2e::opensearch::{OpenSearch, URL};
use spoolship_e2e::standalone::Standalone;
use spoolship_e2e::suite::seeded_rng;
use spoolship_e2e::wait::wait_for;

use crate::Test;

#[rustfmt::skip]
pub const TESTS: &[Test] = &[
    ("a_mapping_conflict_is_replayed_once_it_is_fixed", mapping_conflict),
    ("each_fault_of_a_document_rejects_only_that_one", faults_of_documents),
    ("faults_of_the_cluster_only_delay", faults_of_the_cluster),
    ("a_data_stream_takes_events", data_stream),
    ("a_template_chooses_the_index", templated_indices),
    ("an_ingest_pipeline_delays_while_missing_and_rejects_what_it_fails_on", ingest_pipeline),
    ("a_413_rejects_only_the_event_that_is_too_large", too_large),
    ("fifty_kills_leave_each_line_exactly_once", fifty_kills),
];

/// `search` are the fields of `elasticsearch`, but for `urls`.
fn configure(pipeline: &Standalone, mut search: Value) -> Result<()> {
    search["urls"] = json!([URL]);
    let parse =
        json!({"parseJson": {}, "when": {"all": [{"field": "message", "matches": "^[{]"}]}});
    let output = json!({"name": "search", "elasticsearch": search});
    pipeline.configure(json!({"processors": [parse], "outputs": [output]}))
}

fn wait_for_delivery(agent: &Agent, events: u64) -> Result<()> {
    let status = agent.wait_until("delivery", |status| {
        Ok(status.delivered(0)? >= events && status.depth(0)? == 0)
    })?;
    ensure!(status.delivered(0)? == events, "too many: {}", status.0);
    status.check_no_loss()
}

/// Checks that `indices` hold each numbered line exactly once, and returns their other documents.
fn account(server: &OpenSearch, indices: &str, log: &Log) -> Result<Vec<Value>> {
    let (mut tally, mut others) = (log.tally().in_any_order(), Vec::new());
    for hit in server.hits(indices)? {
        let event = &hit["_source"];
        ensure!(hit["_id"] == event["event"]["id"], "a wrong id in {hit}");
        match event["json"].is_null() {
            true => drop(tally.add(event)?),
            false => others.push(hit),
        }
    }
    tally.check_has_first(log.lines)?;
    let (count, twice) = (tally.count(), tally.resends);
    ensure!(count == log.lines && twice == 0, "{count}, {twice} twice");
    Ok(others)
}

/// Expects exactly these dead letters, each as its reason and some of its detail, in any order.
fn expect_letters(pipeline: &Standalone, expected: &[(&str, &str)]) -> Result<Vec<Value>> {
    let letters = pipeline.dead_letters()?;
    let mut left: Vec<_> = letters
        .iter()
        .map(|l| (&l["reason"], &l["detail"]))
        .collect();
    for (reason, words) in expected {
        let found = (left.iter()).position(|l| l.0 == reason && l.1.to_string().contains(words));
        left.remove(found.with_context(|| format!("no {reason} with `{words}` in {left:?}"))?);
    }
    ensure!(left.is_empty(), "further dead letters: {left:?}");
    Ok(letters)
}

fn check_unsaid(agent: &Agent, text: &str) -> Result<()> {
    ensure!(!agent.all_it_says()?.contains(text), "it quotes an event");
    Ok(())
}

fn mapping_conflict(lab: &Lab) -> Result<()> {
    let server = OpenSearch::start(lab)?;
    let index = |kind: &str, writes: bool| {
        let mappings = json!({"properties": {"json.code": {"type": kind}}});
        json!({"mappings": mappings, "aliases": {"codes": {"is_write_index": writes}}})
    };
    server.put("codes-1", index("long", true))?;
    Standalone::run(|pipeline| {
        configure(pipeline, json!({"index": "codes"}))?;
        let mut log = pipeline.log("app")?;
        for code in [json!("private-a"), json!(404), json!("private-b")] {
            log.append_lines(100)?;
            log.append_other(&json!({"code": code}).to_string())?;
        }
        let agent = pipeline.start()?;
        wait_for_delivery(&agent, log.lines + 1)?;
        let expected = [("mapping", "private-a"), ("mapping", "private-b")];
        let letters = expect_letters(pipeline, &expected)?;
        ensure!(account(&server, "codes", &log)?.len() == 1);
        check_unsaid(&agent, "private-")?;

        // A field's type cannot change, so the fix is a new index behind the alias.
        server.put("codes-2", index("keyword", false))?;
        let write_to = |index, writes| json!({"add": {"index": index, "alias": "codes", "is_write_index": writes}});
        let actions = [write_to("codes-1", false), write_to("codes-2", true)];
        server.call("POST", "_aliases", json!({"actions": actions}))?;
        pipeline.spoolship(&["dead-letters", "replay"])?;
        pipeline.check_no_dead_letters()?;
        let others = account(&server, "codes", &log)?;
        ensure!(others.len() == 3, "{others:?}");
        for letter in letters {
            let id = &letter["id"];
            ensure!(others.iter().any(|hit| hit["_id"] == *id), "no {id}");
        }
        agent.stop()
    })
}

fn faults_of_documents(lab: &Lab) -> Result<()> {
    let server = OpenSearch::start(lab)?;
    let fields = json!({"json.strict": {"type": "object", "dynamic": "strict"}, "json.word": {"type": "keyword"},
        "json.unindexed": {"type": "keyword", "index": false}, "json.place": {"type": "geo_point"}});
    let settings = json!({"index.mapping.total_fields.limit": 50, "index.mapping.field_name_length.limit": 100});
    let index = json!({"settings": settings, "mappings": {"properties": fields}});
    server.put("faults", index)?;
    let wide: Value = (0..50).map(|n| (format!("field{n}"), n)).collect();
    let faults = [
        (json!({"strict": {"new": 1}}), "strict_dynamic_mapping"),
        (json!({"word": "x".repeat(40_000)}), "immense term"),
        (json!({"mixed": [1, "a"]}), "cannot be changed"),
        (
            json!({"app": "a", "app.kubernetes.io/name": "a"}),
            "json.app",
        ),
        (json!({"unindexed": "x".repeat(40_000)}), "DocValuesField"),
        (json!({"n".repeat(101): 1}), "Field name"),
        // The answer quotes half of a surrogate pair.
        (json!({"place": "😀"}), "geo_point"),
        (wide, "Limit of total fields"),
    ];
    Standalone::run(|pipeline| {
        configure(pipeline, json!({"index": "faults"}))?;
        let (mut log, agent) = (pipeline.log("app")?, pipeline.start()?);
        // Each comes alone, so that no good neighbour helps to judge it.
        for (count, (document, _)) in (1..).zip(&faults) {
            log.append_other(&document.to_string())?;
            agent.wait_until("a rejection", |status| {
                Ok(status.spooled()? == count && status.depth(0)? == 0)
            })?;
        }
        log.append_lines(100)?;
        wait_for_delivery(&agent, log.lines)?;
        expect_letters(pipeline, &faults.map(|(_, words)| ("mapping", words)))?;
        ensure!(account(&server, "faults", &log)?.is_empty());
        agent.stop()
    })
}

fn faults_of_the_cluster(lab: &Lab) -> Result<()> {
    let server = OpenSearch::start(lab)?;
    Standalone::run(|pipeline| {
        configure(pipeline, json!({"index": "delayed"}))?;
        let (mut log, agent) = (pipeline.log("app")?, pipeline.start()?);
        let mut delays = |words: &str, mend: &dyn Fn() -> Result<()>| {
            let before = log.lines;
            log.append_lines(200)?;
            agent.wait_for_error(0, &[words])?;
            ensure!(agent.status()?.delivered(0)? == before);
            mend()?;
            wait_for_delivery(&agent, log.lines)
        };

        server.put("delayed-other", json!({}))?;
        let shard_limit = "cluster.max_shards_per_node";
        server.set(shard_limit, json!(1))?;
        delays("shard limit", &|| server.set(shard_limit, Value::Null))?;

        for block in ["index.blocks.write", "index.blocks.read_only_allow_delete"] {
            let set = |is_blocked| server.put("delayed/_settings", json!({block: is_blocked}));
            set(true)?;
            delays("lift the block", &|| set(false))?;
        }

        server.post("delayed/_close")?;
        delays("closed; open it", &|| server.post("delayed/_open"))?;

        pipeline.check_no_dead_letters()?;
        ensure!(account(&server, "delayed", &log)?.is_empty());
        agent.stop()
    })?;

    let writes = |index| json!({"aliases": {"ambiguous": {"is_write_index": index}}});
    server.put("ambiguous-1", writes(false))?;
    only_delays(&server, "ambiguous", "no write index", || {
        server.put("ambiguous-2", writes(true))
    })?;
    let auto_create = "action.auto_create_index";
    server.set(auto_create, json!(false))?;
    only_delays(&server, "absent", "does not exist", || {
        server.set(auto_create, Value::Null)
    })
}

fn only_delays(
    server: &OpenSearch,
    index: &str,
    words: &str,
    mend: impl FnOnce() -> Result<()>,
) -> Result<()> {
    Standalone::run(|pipeline| {
        configure(pipeline, json!({"index": index}))?;
        let (mut log, agent) = (pipeline.log("app")?, pipeline.start()?);
        log.append_lines(50)?;
        agent.wait_for_error(0, &[words])?;
        mend()?;
        wait_for_delivery(&agent, log.lines)?;
        ensure!(account(server, index, &log)?.is_empty());
        pipeline.check_no_dead_letters()
    })
}

fn data_stream(lab: &Lab) -> Result<()> {
    let server = OpenSearch::start(lab)?;
    let template = json!({"index_patterns": ["stream-*"], "data_stream": {}});
    server.put("_index_template/stream", template)?;
    Standalone::run(|pipeline| {
        configure(pipeline, json!({"index": "stream-app"}))?;
        let (mut log, agent) = (pipeline.log("app")?, pipeline.start()?);
        log.append_lines(200)?;
        wait_for_delivery(&agent, log.lines)?;
        server.post("stream-app/_rollover")?;
        log.append_lines(200)?;
        wait_for_delivery(&agent, log.lines)?;
        ensure!(account(&server, "stream-app", &log)?.is_empty());
        ensure!(server.hits(".ds-stream-app-000002")?.len() == 200);
        agent.stop()
    })
}

fn templated_indices(lab: &Lab) -> Result<()> {
    let server = OpenSearch::start(lab)?;
    Standalone::run(|pipeline| {
        let index = "team-%{json.team:none}-%{+yyyy.MM.dd}";
        configure(pipeline, json!({"index": index}))?;
        let mut log = pipeline.log("app")?;
        log.append_lines(50)?;
        for team in ["Shop", "ÉQUIPE", "a,b", "<a{>", "\"}}\n"] {
            log.append_other(&json!({"team": team}).to_string())?;
        }
        let agent = pipeline.start()?;
        wait_for_delivery(&agent, log.lines + 2)?;
        expect_letters(pipeline, &[("invalid", "no index name"); 3])?;
        ensure!(account(&server, "team-*", &log)?.len() == 2);
        for hit in server.hits("team-*")? {
            let event = &hit["_source"];
            let team = event["json"]["team"].as_str().unwrap_or("none");
            let time = event["@timestamp"].as_str().context("no time")?;
            let day = time[..10].replace('-', ".");
            let expected = format!("team-{}-{day}", team.to_lowercase());
            ensure!(hit["_index"] == expected, "{hit} is not in {expected}");
        }
        agent.stop()
    })
}

fn ingest_pipeline(lab: &Lab) -> Result<()> {
    let server = OpenSearch::start(lab)?;
    let processors = json!([
        {"drop": {"if": "ctx.json?.drop == true"}},
        {"fail": {"if": "ctx.json?.fail == true", "message": "unwanted"}},
        {"convert": {"field": "json.count", "type": "integer", "ignore_missing": true}},
        {"set": {"field": "ingested", "value": true}},
    ]);
    Standalone::run(|pipeline| {
        configure(pipeline, json!({"index": "piped", "pipeline": "tidy"}))?;
        let mut log = pipeline.log("app")?;
        for line in [
            r#"{"drop":true}"#,
            r#"{"fail":true}"#,
            r#"{"count":"private"}"#,
        ] {
            log.append_other(line)?;
            log.append_lines(30)?;
        }
        let agent = pipeline.start()?;
        agent.wait_for_error(0, &["ingest pipeline does not exist"])?;
        pipeline.check_no_dead_letters()?;
        server.put("_ingest/pipeline/tidy", json!({"processors": processors}))?;
        wait_for_delivery(&agent, log.lines + 1)?;
        expect_letters(pipeline, &[("invalid", "unwanted"), ("invalid", "private")])?;
        check_unsaid(&agent, "private")?;
        ensure!(account(&server, "piped", &log)?.is_empty());
        let hits = server.hits("piped")?;
        ensure!(hits.iter().all(|hit| hit["_source"]["ingested"] == true));
        agent.stop()
    })
}

fn too_large(lab: &Lab) -> Result<()> {
    let server = OpenSearch::start(lab)?;
    for (index, compression) in [("large-gzip", "Gzip"), ("large-plain", "None")] {
        Standalone::run(|pipeline| {
            configure(
                pipeline,
                json!({"index": index, "compression": compression}),
            )?;
            let (mut log, agent) = (pipeline.log("app")?, pipeline.start()?);
            // It comes alone, so that a probe has to show that the server takes anything at all.
            log.append_other(&"x".repeat(300 << 10))?;
            agent.wait_until("a rejection", |status| {
                Ok(status.spooled()? == 1 && status.depth(0)? == 0)
            })?;
            log.append(1 << 20)?;
            wait_for_delivery(&agent, log.lines)?;
            expect_letters(pipeline, &[("too_large", "413")])?;
            ensure!(account(&server, index, &log)?.is_empty());
            agent.stop()
        })?;
    }
    Ok(())
}

fn fifty_kills(lab: &Lab) -> Result<()> {
    let (server, mut rng) = (OpenSearch::start(lab)?, seeded_rng()?);
    server.put("killed", json!({"mappings": {"dynamic": false}}))?;
    Standalone::run(|pipeline| {
        configure(pipeline, json!({"index": "killed", "compression": "None"}))?;
        let (mut log, mut acknowledged) = (pipeline.log("app")?, 0);
        for round in 1..=50 {
            let mut agent = pipeline.start()?;
            log.under_load(100 << 10, || {
                agent.wait_until("a delivery", |status| Ok(status.delivered(0)? > 0))?;
                // Some runs last long enough to save their cursor.
                let longer = if round % 5 == 0 { 1200 } else { 0 };
                sleep(Duration::from_millis(longer + rng.u64(..200)));
                acknowledged += agent.status()?.delivered(0)?;
                agent.kill()
            })?;
        }
        log.append_lines(1)?;
        let agent = pipeline.start()?;
        wait_for("every line", || account(&server, "killed", &log))?;
        let status = agent.wait_until("an empty queue", |status| Ok(status.depth(0)? == 0))?;
        status.check_no_loss()?;
        let acknowledged = acknowledged + status.delivered(0)?;
        agent.stop()?;
        ensure!(account(&server, "killed", &log)?.is_empty());
        ensure!(acknowledged > log.lines, "no kill caused a resend");
        print!("{} lines, {acknowledged} acknowledged, ", log.lines);
        pipeline.check_no_dead_letters()
    })
}
