//! CEL rules that compare values. `validate` has a twin of each, with the same message, except
//! for [`FIXED_HOST_PATH`], which needs the stored object.

#[derive(Clone, Copy)]
pub struct Rule {
    pub cel: &'static str,
    pub message: &'static str,
}

pub const ONE_INPUT_KIND: Rule = Rule {
    cel: "has(self.containers) != has(self.files)",
    message: "set exactly one of containers and files; for the defaults write containers: {}",
};

pub const ONE_OUTPUT_KIND: Rule = Rule {
    cel: "(has(self.kafka) ? 1 : 0) + (has(self.elasticsearch) ? 1 : 0) \
          + (has(self.logstash) ? 1 : 0) + (has(self.file) ? 1 : 0) + (has(self.stdout) ? 1 : 0) == 1",
    message: "set exactly one of kafka, elasticsearch, logstash, file and stdout; for the last \
              write stdout: {}",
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
