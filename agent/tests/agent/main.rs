//! Tests of the built `spoolship`, as a user runs it.

#![allow(clippy::unwrap_used)]

mod amqp;
mod beats;
mod bulk_server;
mod certificates;
mod command_line;
mod containers;
mod cutover;
mod data_folder;
mod dead_letters;
mod elasticsearch;
mod explain;
mod file_output;
mod files;
mod golden;
mod handover;
mod harness;
mod http;
mod input_status;
mod kafka;
mod kafka_input;
mod lines;
mod logstash;
mod lumberjack;
mod open_events;
mod outputs;
mod probes;
mod processors;
mod retirement;
mod spool_figures;
mod spool_tools;
mod stopping;
