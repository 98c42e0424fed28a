//! CEL rules that compare values. `validate` has a twin of each, with the same message, except
//! for [`FIXED_HOST_PATH`], which needs the stored object.

#[derive(Clone, Copy)]
pub struct Rule {
    pub cel: &'static str,
    pub message: &'static str,
}

pub const ONE_INPUT_KIND: Rule = Rule {
    cel: "(has(self.containers) ? 1 : 0) + (has(self.files) ? 1 : 0) + (has(self.http) ? 1 : 0) \
          + (has(self.beats) ? 1 : 0) + (has(self.kafka) ? 1 : 0) + (has(self.amqp) ? 1 : 0) == 1",
    message: "set exactly one of containers, files, http, beats, kafka and amqp; for the defaults \
              write containers: {}",
};

pub const DISTINCT_PORTS: Rule = Rule {
    cel: "self.all(a, !(has(a.http) || has(a.beats)) || self.exists_one(b, \
          (has(b.http) ? b.http.port : has(b.beats) ? b.beats.port : -1) \
          == (has(a.http) ? a.http.port : a.beats.port)))",
    message: "two inputs listen on one port: give each its own",
};

pub const METRICS_PORT: Rule = Rule {
    cel: "!(has(self.http) && self.http.port == 9598) && !(has(self.beats) && self.beats.port == 9598)",
    message: "port 9598 serves the agent's metrics: choose another",
};

pub const NO_SENDER: Rule = Rule {
    cel: "!(has(self.containers) || has(self.files)) \
          || !(has(self.acknowledge) || has(self.maxUnacknowledged))",
    message: "containers and files have no sender to acknowledge: remove acknowledge and \
              maxUnacknowledged",
};

pub const UNACKNOWLEDGED_SIZE: Rule = Rule {
    cel: "type(self) == int ? self >= 65536 && self <= 1073741824 \
          : !self.matches('[eE][-+]?[0-9]{3}') && isQuantity(self) \
          && !quantity(self).isLessThan(quantity('64Ki')) \
          && !quantity(self).isGreaterThan(quantity('1Gi'))",
    message: "write a size from 64Ki to 1Gi, such as 16Mi",
};

pub const OWN_ANNOTATIONS: Rule = Rule {
    cel: "self.all(key, !key.startsWith('spoolship.dev/'))",
    message: "annotations under spoolship.dev/ are set for you: use another key",
};

pub const ONE_OUTPUT_KIND: Rule = Rule {
    cel: "(has(self.kafka) ? 1 : 0) + (has(self.elasticsearch) ? 1 : 0) \
          + (has(self.logstash) ? 1 : 0) + (has(self.amqp) ? 1 : 0) \
          + (has(self.file) ? 1 : 0) + (has(self.stdout) ? 1 : 0) == 1",
    message: "set exactly one of kafka, elasticsearch, logstash, amqp, file and stdout; for the \
              last write stdout: {}",
};

pub const NO_FILE_OUTPUT: Rule = Rule {
    cel: "!has(self.file)",
    message: "a file output works only outside a cluster: use another kind",
};

pub const NO_FEEDBACK: Rule = Rule {
    cel: "!self.outputs.exists(o, has(o.stdout)) || !self.inputs.exists(i, has(i.containers) \
          && has(i.containers.includeAgentLogs) && i.containers.includeAgentLogs)",
    message: "with includeAgentLogs and a stdout output, agents would ship their own output for \
              ever: remove one of the two",
};

pub const FIXED_HOST_PATH: Rule = Rule {
    cel: "self == oldSelf",
    message: "hostPath is immutable, since a change would strand the backlog: keep the old value, \
              or create another pipeline",
};

pub const MAX_SIZE: Rule = Rule {
    // A long exponent would keep the server's quantity parser busy, so it is ruled out first.
    cel: "type(self) == int ? self >= 8388608 && self <= 1125899906842624 \
          : !self.matches('[eE][-+]?[0-9]{3}') && isQuantity(self) \
          && !quantity(self).isLessThan(quantity('8Mi')) \
          && !quantity(self).isGreaterThan(quantity('1Pi'))",
    message: "write a size from 8Mi to 1Pi, such as 512Mi or 2Gi",
};

pub const MIN_FREE_SPACE: Rule = Rule {
    cel: "type(self) == int ? self >= 0 && self <= 1125899906842624 \
          : self.matches('^[1-9]?[0-9]%$') \
          || (self.matches('^[+]?[.]?[0-9]') && !self.matches('[eE][-+]?[0-9]{3}') && isQuantity(self) \
          && !quantity(self).isGreaterThan(quantity('1Pi')))",
    message: "write a percentage below 100%, such as 15%, or a size up to 1Pi, such as 2Gi",
};

pub const GRACE: Rule = Rule {
    cel: "self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self) <= duration('8760h')",
    message: "write a duration from 0s to 8760h, such as 30m or 24h",
};

pub const FLUSH_INTERVAL: Rule = Rule {
    cel: "self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') \
          && duration(self) >= duration('1ms') && duration(self) <= duration('1m')",
    message: "write a duration from 1ms to 1m, such as 100ms or 2s",
};

pub const MAX_UNAVAILABLE: Rule = Rule {
    cel: "type(self) == int ? self >= 1 && self <= 2147483647 \
          : self.matches('^([1-9][0-9]?|100)%$')",
    message: "write a count of at least 1, or a percentage from 1% to 100%",
};

pub const OWN_LABELS: Rule = Rule {
    cel: "self.all(key, !key.startsWith('spoolship.dev/') \
          && key != 'controller-revision-hash' && key != 'pod-template-generation')",
    message: "labels under spoolship.dev/, controller-revision-hash and pod-template-generation \
              are set for you: use another key",
};

pub const ONE_MULTILINE_KIND: Rule = Rule {
    cel: "has(self.preset) != has(self.startPattern)",
    message: "set exactly one of preset and startPattern",
};

pub const MULTILINE_TIMEOUT: Rule = Rule {
    cel: "self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') \
          && duration(self) >= duration('10ms') && duration(self) <= duration('1m')",
    message: "write a duration from 10ms to 1m, such as 500ms or 2s",
};

pub const BODY_SIZE: Rule = Rule {
    cel: "type(self) == int ? self >= 1024 && self <= 67108864 \
          : !self.matches('[eE][-+]?[0-9]{3}') && isQuantity(self) \
          && !quantity(self).isLessThan(quantity('1Ki')) \
          && !quantity(self).isGreaterThan(quantity('64Mi'))",
    message: "write a size from 1Ki to 64Mi, such as 10Mi",
};

pub const EVENT_SIZE: Rule = Rule {
    cel: "type(self) == int ? self >= 1024 && self <= 8388608 \
          : !self.matches('[eE][-+]?[0-9]{3}') && isQuantity(self) \
          && !quantity(self).isLessThan(quantity('1Ki')) \
          && !quantity(self).isGreaterThan(quantity('8Mi'))",
    message: "write a size from 1Ki to 8Mi, such as 512Ki",
};

pub const DELETED_SIZE: Rule = Rule {
    cel: "type(self) == int ? self >= 0 && self <= 1125899906842624 \
          : self.matches('^[+]?[.]?[0-9]') && !self.matches('[eE][-+]?[0-9]{3}') && isQuantity(self) \
          && !quantity(self).isGreaterThan(quantity('1Pi'))",
    message: "write a size from 0 to 1Pi, such as 256Mi",
};

pub const RATE: Rule = Rule {
    cel: "type(self) == int ? self >= 1024 && self <= 1099511627776 \
          : !self.matches('[eE][-+]?[0-9]{3}') && isQuantity(self) \
          && !quantity(self).isLessThan(quantity('1Ki')) \
          && !quantity(self).isGreaterThan(quantity('1Ti'))",
    message: "write a size from 1Ki to 1Ti, such as 1Mi",
};

pub const SINCE: Rule = Rule {
    cel: "timestamp(self) >= timestamp('1970-01-01T00:00:00Z') \
          && timestamp(self) < timestamp('2200-01-01T00:00:00Z')",
    message: "write a date that exists, in the years 1970 to 2199",
};

pub const SELECTOR_VALUES: Rule = Rule {
    cel: "(self.operator == 'In' || self.operator == 'NotIn') \
          == (has(self.values) && size(self.values) > 0)",
    message: "In and NotIn need values; Exists and DoesNotExist take none",
};

pub const ONE_PROCESSOR_KIND: Rule = Rule {
    cel: "(has(self.parseJson) ? 1 : 0) + (has(self.parseLogfmt) ? 1 : 0) \
          + (has(self.parseRegex) ? 1 : 0) + (has(self.timestamp) ? 1 : 0) \
          + (has(self.addFields) ? 1 : 0) + (has(self.removeFields) ? 1 : 0) \
          + (has(self.rename) ? 1 : 0) + (has(self.redact) ? 1 : 0) + (has(self.drop) ? 1 : 0) == 1",
    message: "set exactly one of parseJson, parseLogfmt, parseRegex, timestamp, addFields, \
              removeFields, rename, redact and drop; for the defaults write parseJson: {}",
};

pub const SOME_SECRET: Rule = Rule {
    cel: "has(self.patterns) || has(self.fields)",
    message: "set patterns, fields or both",
};

pub const SOME_TEST: Rule = Rule {
    cel: "has(self.all) || has(self.any) || has(self.none)",
    message: "set at least one of all, any and none",
};

pub const ONE_TEST_KIND: Rule = Rule {
    cel: "(has(self.equals) ? 1 : 0) + (has(self.matches) ? 1 : 0) + (has(self.exists) ? 1 : 0) == 1",
    message: "set exactly one of equals, matches and exists",
};

pub const SOME_REQUIRED_OUTPUT: Rule = Rule {
    cel: "self.exists(o, !has(o.required) || o.required)",
    message: "at least one output must be required, or nothing would keep events in the spool: \
              remove a required: false",
};

pub const SEND_TIMEOUT: Rule = Rule {
    cel: "self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') \
          && duration(self) >= duration('1s') && duration(self) <= duration('1h')",
    message: "write a duration from 1s to 1h, such as 30s or 2m",
};

pub const GIVE_UP_AFTER: Rule = Rule {
    cel: "self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') \
          && duration(self) >= duration('1s') && duration(self) <= duration('8760h')",
    message: "write a duration from 1s to 8760h, such as 30m or 72h",
};

pub const DEAD_LETTERS_SIZE: Rule = Rule {
    cel: "type(self) == int ? self >= 65536 && self <= 1125899906842624 \
          : !self.matches('[eE][-+]?[0-9]{3}') && isQuantity(self) \
          && !quantity(self).isLessThan(quantity('64Ki')) \
          && !quantity(self).isGreaterThan(quantity('1Pi'))",
    message: "write a size from 64Ki to 1Pi, such as 256Mi",
};

pub const FILE_SIZE: Rule = Rule {
    cel: "type(self) == int ? self >= 1024 && self <= 1125899906842624 \
          : !self.matches('[eE][-+]?[0-9]{3}') && isQuantity(self) \
          && !quantity(self).isLessThan(quantity('1Ki')) \
          && !quantity(self).isGreaterThan(quantity('1Pi'))",
    message: "write a size from 1Ki to 1Pi, such as 100Mi",
};

pub const MAX_FILES: Rule = Rule {
    cel: "!has(self.maxFiles) || has(self.maxSize)",
    message: "maxFiles needs maxSize, without which the file is never rotated",
};

pub const FALLBACK_NEEDED: Rule = Rule {
    cel: "!self.topic.contains('%{') || has(self.fallbackTopic)",
    message: "a templated topic needs fallbackTopic, for the events whose topic is missing, \
              forbidden or invalid",
};

pub const FALLBACK_UNUSED: Rule = Rule {
    cel: "self.topic.contains('%{') || !has(self.fallbackTopic)",
    message: "fallbackTopic is used only with a templated topic: remove it",
};

pub const KEY_OR_SPREAD: Rule = Rule {
    cel: "!has(self.key) || !has(self.partitioning) || self.partitioning != 'Spread'",
    message: "a key chooses the partition, so it cannot go with partitioning: Spread; remove one",
};

pub const AVRO_WITH_CODEC: Rule = Rule {
    cel: "(has(self.codec) && self.codec == 'Avro') == has(self.avro)",
    message: "codec: Avro and avro go together: set both or neither",
};

pub const AVRO_SOURCE: Rule = Rule {
    cel: "has(self.schema) || has(self.registry)",
    message: "set schema or registry",
};

pub const REGISTER_NEEDS_SCHEMA: Rule = Rule {
    cel: "has(self.schema) || !has(self.registry) || !has(self.registry.register) \
          || !self.registry.register",
    message: "register needs a schema to register: set schema, or remove register",
};

pub const SUBJECT_NEEDED: Rule = Rule {
    cel: "!has(self.avro) || !has(self.avro.registry) || has(self.avro.registry.subject) \
          || !self.topic.contains('%{')",
    message: "all topics of a template share one schema: name it in avro.registry.subject",
};

pub const REGISTRY_TLS: Rule = Rule {
    cel: "!has(self.tls) || !self.url.startsWith('http:')",
    message: "tls has no effect on an http:// url: write https://, or remove tls",
};

pub const TOPICS_OR_PATTERN: Rule = Rule {
    cel: "has(self.topics) != has(self.topicPattern)",
    message: "set exactly one of topics and topicPattern",
};

pub const ONE_START: Rule = Rule {
    cel: "!has(self.startAt) || !has(self.startTime)",
    message: "set startAt or startTime, not both",
};

pub const PASSWORD_FIELDS: Rule = Rule {
    cel: "self.mechanism == 'OAuthBearer' \
          || (has(self.username) && has(self.password) && !has(self.oauth))",
    message: "Plain, ScramSha256 and ScramSha512 need username and password, and take no oauth",
};

pub const OAUTH_FIELDS: Rule = Rule {
    cel: "self.mechanism != 'OAuthBearer' \
          || (has(self.oauth) && !has(self.username) && !has(self.password))",
    message: "OAuthBearer needs oauth, and takes no username or password",
};

pub const TOKEN_TLS: Rule = Rule {
    cel: "!has(self.tls) || !self.tokenUrl.startsWith('http:')",
    message: "tls has no effect on an http:// tokenUrl: write https://, or remove tls",
};

pub const AMQP_LOGIN: Rule = Rule {
    cel: "has(self.username) ? has(self.password) \
          : !has(self.password) && has(self.tls) && has(self.tls.certificate)",
    message: "set username and password, or neither and log in with tls.certificate",
};

pub const AMQP_TLS: Rule = Rule {
    cel: "!has(self.tls) || !self.urls.exists(url, url.startsWith('amqp:'))",
    message: "tls has no effect on an amqp:// URL: write amqps://, or remove tls",
};

pub const AMQP_ROUTE: Rule = Rule {
    cel: "has(self.exchange) || has(self.routingKey)",
    message: "set exchange, routingKey or both; routingKey alone names a queue",
};

pub const NACK_NEEDS_DELIVERED: Rule = Rule {
    cel: "!has(self.amqp) || !has(self.amqp.onRejected) || self.amqp.onRejected != 'Nack' \
          || !has(self.acknowledge) || self.acknowledge == 'Delivered'",
    message: "onRejected: Nack needs acknowledge: Delivered, since Spooled answers before any output does",
};

pub const SEARCH_TLS: Rule = Rule {
    cel: "!has(self.tls) || !self.urls.exists(url, url.startsWith('http:'))",
    message: "tls has no effect on an http:// URL: write https://, or remove tls",
};

pub const ONE_HTTP_AUTH: Rule = Rule {
    cel: "!has(self.basicAuth) || !has(self.apiKey)",
    message: "set basicAuth or apiKey, not both",
};

pub const CERTIFICATE_AND_KEY: Rule = Rule {
    cel: "has(self.certificate) == has(self.key)",
    message: "certificate and key go together: set both or neither; an authority goes in ca",
};

pub const ONE_SECRET_SOURCE: Rule = Rule {
    cel: "has(self.secretKeyRef) != has(self.file)",
    message: "set exactly one of secretKeyRef and file",
};

pub const ONE_CERTIFICATE_SOURCE: Rule = Rule {
    cel: "(has(self.secretKeyRef) ? 1 : 0) + (has(self.configMapKeyRef) ? 1 : 0) \
          + (has(self.file) ? 1 : 0) == 1",
    message: "set exactly one of secretKeyRef, configMapKeyRef and file",
};

/// A file could be the agent's own token, which the output would then send to its destination.
pub const NO_FILE_SOURCE: Rule = Rule {
    cel: "!has(self.file)",
    message: "file works only outside a cluster: put it in a Secret and use secretKeyRef",
};
