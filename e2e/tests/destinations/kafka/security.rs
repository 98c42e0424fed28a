//! TLS and SASL, and credentials that are wrong and then put right under a running agent.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use spoolship_e2e::agent::Agent;
use spoolship_e2e::kafka::cluster::Cluster;
use spoolship_e2e::kafka::cluster::Listener::{MutualTls, SaslPlaintext, SaslTls};
use spoolship_e2e::kafka::{PASSWORD, USER};
use spoolship_e2e::lab::Lab;
use spoolship_e2e::pki::Identity;
use spoolship_e2e::standalone::Standalone;

use super::issuer::{self, Issuer};
use super::{await_in_order, await_progress, await_stall, check_recovered, output, start};
use crate::Test;

pub const TESTS: &[Test] = &[
    ("a_wrong_password_delays_until_it_is_corrected", passwords),
    ("oauth_tokens_are_fetched_and_renewed", oauth),
    (
        "wrong_certificates_delay_until_they_are_replaced",
        certificates,
    ),
];

const WRONG: &str = "a-mistaken-credential";
const LOAD: u64 = 50_000;

/// The password is in the pipeline's file `password`.
pub fn with_password(
    cluster: &Cluster,
    pipeline: &Standalone,
    mechanism: &str,
    user: &str,
) -> Value {
    let password = json!({"file": pipeline.path("password")});
    json!({
        "tls": {"ca": {"file": cluster.ca_file()}},
        "sasl": {"mechanism": mechanism, "username": user, "password": password},
    })
}

fn check_unsaid(agent: &Agent, secrets: &[&str]) -> Result<()> {
    let said = agent.all_it_says()?;
    let told = secrets.iter().find(|secret| said.contains(**secret));
    ensure!(told.is_none(), "the agent gave away {told:?}");
    Ok(())
}

fn passwords(lab: &Lab) -> Result<()> {
    let cluster = Cluster::start(lab)?;
    for (listener, mechanism, user) in [
        (SaslTls, "Plain", USER),
        (SaslPlaintext, "ScramSha256", "scram256"),
        (SaslTls, "ScramSha512", "scram512"),
    ] {
        cluster.allow(user, mechanism, "write")?;
        let mut topic = cluster.create_topic(mechanism, 3, &[])?;
        Standalone::run(|pipeline| {
            let mut log = pipeline.log("app")?;
            let mut settings = with_password(&cluster, pipeline, mechanism, user);
            if let (SaslPlaintext, Some(settings)) = (listener, settings.as_object_mut()) {
                settings.remove("tls");
            }
            pipeline.write("password", WRONG)?;
            let agent = start(pipeline, &output(listener, mechanism, settings))?;
            log.under_load(LOAD, || {
                await_stall(&agent, &["refused the credentials", "sasl"])?;
                check_unsaid(&agent, &[WRONG])?;
                pipeline.write("password", format!("{PASSWORD}\n"))?;
                await_progress(&agent, 1)
            })?;
            await_in_order(&agent, &mut topic, &[&log])?;
            check_unsaid(&agent, &[WRONG, PASSWORD])?;
            check_recovered(pipeline, &agent)
        })?;
    }
    Ok(())
}

fn oauth(lab: &Lab) -> Result<()> {
    let (cluster, issuer) = (Cluster::start(lab)?, Issuer::start()?);
    cluster.allow(issuer::CLIENT, "oauth", "write")?;
    let mut topic = cluster.create_topic("oauth", 3, &[])?;
    Standalone::run(|pipeline| {
        let mut log = pipeline.log("app")?;
        let client = json!({
            "tokenUrl": issuer.url,
            "clientId": issuer::CLIENT,
            "clientSecret": {"file": pipeline.write("secret", WRONG)?},
            "scope": issuer::SCOPE,
        });
        let settings = json!({
            "tls": {"ca": {"file": cluster.ca_file()}},
            "sasl": {"mechanism": "OAuthBearer", "oauth": client},
        });
        let agent = start(pipeline, &output(SaslTls, "oauth", settings))?;
        log.under_load(LOAD, || {
            await_stall(&agent, &["token", "401"])?;
            check_unsaid(&agent, &[WRONG])?;
            pipeline.write("secret", issuer::SECRET)?;
            await_progress(&agent, 1)?;
            // At 50 lines a second, this outlasts two tokens, whose sessions the brokers end.
            let spooled = agent.status()?.spooled()?;
            agent.wait_until("delivery with later tokens", |status| {
                Ok(status.delivered(0)? > spooled + 450)
            })
        })?;
        await_in_order(&agent, &mut topic, &[&log])?;
        let tokens = issuer.tokens();
        ensure!(
            tokens.len() >= 3,
            "only {} tokens were fetched",
            tokens.len()
        );
        let tokens = tokens.iter().map(String::as_str);
        check_unsaid(
            &agent,
            &tokens.chain([WRONG, issuer::SECRET]).collect::<Vec<_>>(),
        )?;
        check_recovered(pipeline, &agent)
    })
}

fn certificates(lab: &Lab) -> Result<()> {
    let cluster = Cluster::start(lab)?;
    let stranger = Identity::issue(lab, "stranger", "entitled")?;
    let powerless = Identity::issue(lab, "kafka", "powerless")?;
    let entitled = Identity::issue(lab, "kafka", "entitled")?;
    cluster.allow("entitled", "mutual", "write")?;
    let mut topic = cluster.create_topic("mutual", 3, &[])?;
    Standalone::run(|pipeline| {
        let trust = |identity: &Identity| pipeline.write("ca", fs::read(&identity.ca)?);
        let present = |identity: &Identity| {
            pipeline.write("key", fs::read(&identity.key)?)?;
            pipeline.write("certificate", fs::read(&identity.certificate)?)
        };
        let tls = json!({
            "ca": {"file": trust(&stranger)?},
            "certificate": {"file": present(&powerless)?},
            "key": {"file": pipeline.path("key")},
        });
        let mut log = pipeline.log("app")?;
        let agent = start(pipeline, &output(MutualTls, "mutual", json!({"tls": tls})))?;
        log.under_load(LOAD, || {
            await_stall(&agent, &["certificate", "tls.ca"])?;
            trust(&entitled)?;
            await_stall(&agent, &["write"])?;
            present(&stranger)?;
            await_stall(&agent, &["certificate"])?;
            present(&entitled)?;
            await_progress(&agent, 1)?;
            // A renewal, while records are in flight.
            present(&Identity::issue(lab, "kafka", "entitled")?)?;
            await_progress(&agent, agent.status()?.depth(0)? + 150)
        })?;
        await_in_order(&agent, &mut topic, &[&log])?;
        let key = fs::read_to_string(&entitled.key)?;
        check_unsaid(&agent, &key.lines().collect::<Vec<_>>())?;
        check_recovered(pipeline, &agent)
    })
}
