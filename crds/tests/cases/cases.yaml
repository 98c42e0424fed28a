# Manifests and their verdicts, for this crate's tests and for the test against an API server.
#
# A case replaces parts of a minimal pipeline: `name`, `inputs`, `outputs`, or further `spec` lines.
# Or it is a whole `manifest`. Without `field` it is good. Otherwise the refusal has to name `field`
# and contain `says`. `server` is what the API server's message must contain instead, where its
# wording or path is its own. `refusedBy` is `all` unless it is `check` (the server cannot see the
# problem), `cluster` (the server and the operator) or `operator`.

# Good
- {case: minimal}
- {case: longest name, name: a2345678901234567890123456789012345678901234567890123}
- {case: every input field, inputs: "[{name: a, containers: {root: /data/pods/, includeAgentLogs: true, namespaces: {include: ['*'], exclude: [kube-*]}}}, {name: b, files: {paths: ['/var/log/é ü/**/*.{log,txt}'], exclude: ['**/x.log']}}]"}
- {case: every broker form, outputs: "[{name: k, kafka: {brokers: ['a_b.c:1', '10.0.0.1:65535', '[::1]:9092'], topic: A.b_c-1, partitioning: Spread, compression: None}}]"}
- {case: stdout, outputs: "[{name: s, stdout: {}}]"}
- {case: least spool, spec: "spool: {maxSize: 8Mi, flushInterval: 1ms, whenFull: Block}"}
- {case: most spool, spec: "spool: {maxSize: 1Pi, flushInterval: 0m60s}"}
- {case: size as an integer, spec: "spool: {maxSize: 8388608}"}
- {case: size as a whole float, spec: "spool: {maxSize: 1e9, flushInterval: 1.5s}"}
- {case: size with underscores, spec: "spool: {maxSize: 1_000_000_000}"}
- {case: nulls are absent, spec: "spool:\nagent: {image: null, podLabels: {a: null}}"}
- {case: YAML 1.1 boolean, inputs: "[{name: a, containers: {includeAgentLogs: yes}}]"}
- {case: quoted boolean word, inputs: "[{name: 'no', containers: {}}]"}
- {case: octal number, spec: "agent: {terminationGracePeriodSeconds: 07020}"}
- {case: anchors and merges, outputs: "[{name: a, kafka: &k {brokers: ['k:1'], topic: a}}, {name: b, kafka: {<<: *k, topic: b}}]"}
- {case: a later merge wins, outputs: "[{name: a, kafka: {topic: 'bad topic', <<: {brokers: ['k:1'], topic: a}}}]"}
- {case: the last of a repeated key wins, spec: "spool: {maxSize: 1, maxSize: 1Gi}"}
- {case: agent extremes, spec: "agent: {maxUnavailable: 100%, priorityClassName: '', tolerations: [], supplementalGroups: [0], resources: {limits: {cpu: 1, memory: '0.5Gi'}}}"}
- case: byte order mark, CRLF and separators
  manifest: "\uFEFF---\r\napiVersion: spoolship.dev/v1\r\nkind: ShipperPipeline\r\nmetadata: {name: case, creationTimestamp: null, labels: {a/b: c}}\r\nspec:\r\n  inputs: [{name: a, containers: {}}]\r\n  outputs: [{name: s, stdout: {}}]\r\nstatus: {}\r\n---\r\n"

# The object
- {case: dotted name, name: a.b, field: metadata.name, says: lower-case letters}
- {case: long name, name: a23456789012345678901234567890123456789012345678901234, field: metadata.name, says: at most 53}
- {case: no spec, manifest: "apiVersion: spoolship.dev/v1\nkind: ShipperPipeline\nmetadata: {name: case}", field: spec, says: is required, server: ["spec: Required"]}
- {case: unknown version, manifest: "apiVersion: spoolship.dev/v2\nkind: ShipperPipeline\nmetadata: {name: case}", field: apiVersion, says: spoolship.dev/v1, server: [spoolship.dev/v2]}
- {case: unknown metadata, name: "case, lables: {a: b}", field: metadata.lables, says: unknown field}
- {case: bad label, name: "case, labels: {'a b': c}", field: metadata.labels, says: write a key, server: [metadata.labels]}
- {case: unknown spec field, spec: "processors: []", field: spec.processors, says: unknown field}

# Inputs
- {case: no inputs, inputs: "[]", field: spec.inputs, says: at least 1 item}
- {case: inputs as a mapping, inputs: "{name: a}", field: spec.inputs, says: must be a list, server: [spec.inputs]}
- {case: no input kind, inputs: "[{name: a}]", field: "spec.inputs[0]", says: exactly one of}
- {case: null input kind, inputs: "[{name: a, containers: }]", field: "spec.inputs[0]", says: "write containers: {}"}
- {case: two input kinds, inputs: "[{name: a, containers: {}, files: {paths: [/var/log/a]}}]", field: "spec.inputs[0]", says: exactly one of}
- {case: upper-case input name, inputs: "[{name: Pods, containers: {}}]", field: "spec.inputs[0].name", says: lower-case}
- {case: boolean input name, inputs: "[{name: no, containers: {}}]", field: "spec.inputs[0].name", says: in quotes, server: ["spec.inputs[0].name", boolean]}
- {case: repeated input name, inputs: "[{name: a, containers: {}}, {name: a, containers: {}}]", field: "spec.inputs[1].name", says: used twice, server: ["spec.inputs[1]", Duplicate]}
- {case: namespace as a regex, inputs: "[{name: a, containers: {namespaces: {exclude: ['kube-.*']}}}]", field: "spec.inputs[0].containers.namespaces.exclude[0]", says: "* for any text"}
- {case: no namespaces, inputs: "[{name: a, containers: {namespaces: {include: []}}}]", field: "spec.inputs[0].containers.namespaces.include", says: at least 1 item}
- {case: no paths, inputs: "[{name: a, files: {}}]", field: "spec.inputs[0].files.paths", says: is required, server: ["spec.inputs[0].files.paths: Required"]}
- {case: empty path, inputs: "[{name: a, files: {paths: ['']}}]", field: "spec.inputs[0].files.paths[0]", says: not empty}
- {case: broken glob, inputs: "[{name: a, files: {paths: ['/var/log/[a']}}]", field: "spec.inputs[0].files.paths[0]", says: unclosed, refusedBy: check}
- {case: folder as a glob, inputs: "[{name: a, files: {paths: [/var/log/app/]}}]", field: "spec.inputs[0].files.paths[0]", says: matches no file, refusedBy: check}
- {case: relative glob, inputs: "[{name: a, files: {paths: ['logs/*.log']}}]", field: "spec.inputs[0].files.paths[0]", says: absolute, refusedBy: operator}
- {case: glob that climbs, inputs: "[{name: a, files: {paths: ['/var/log/../../etc/*']}}]", field: "spec.inputs[0].files.paths[0]", says: absolute, refusedBy: operator}
- {case: glob in the root, inputs: "[{name: a, files: {paths: ['/*.log']}}]", field: "spec.inputs[0].files.paths[0]", says: clash, refusedBy: operator}
- {case: glob over the spool mount, inputs: "[{name: a, files: {paths: ['/var/lib/*/a.log']}}]", field: "spec.inputs[0].files.paths[0]", says: /var/lib/spoolship, refusedBy: operator}
- {case: glob into the spool, inputs: "[{name: a, files: {paths: ['/data/**']}}]", spec: "spool: {hostPath: /data/spool}", field: "spec.inputs[0].files.paths[0]", says: own files, refusedBy: operator}
- {case: glob beside the spool, inputs: "[{name: a, files: {paths: ['/data/*.log']}}]", spec: "spool: {hostPath: /data/spool}"}
- {case: root in proc, inputs: "[{name: a, containers: {root: /proc/1}}]", field: "spec.inputs[0].containers.root", says: clash, refusedBy: operator}
- {case: agent logs to stdout, inputs: "[{name: a, containers: {includeAgentLogs: true}}]", outputs: "[{name: s, stdout: {}}]", field: "spec.inputs[0].containers.includeAgentLogs", says: for ever, server: [includeAgentLogs and a stdout output]}
- {case: pod log files to stdout, inputs: "[{name: a, files: {paths: ['/var/log/**/*.log']}}]", outputs: "[{name: s, stdout: {}}]", field: "spec.inputs[0].files.paths", says: own logs, refusedBy: operator}

# Outputs
- {case: no outputs, outputs: "[]", field: spec.outputs, says: at least 1 item}
- {case: null output, outputs: "[null]", field: "spec.outputs[0]", says: must be a mapping, server: ["spec.outputs[0]"]}
- {case: 17 outputs, outputs: "[&o {name: a, stdout: {}}, *o, *o, *o, *o, *o, *o, *o, *o, *o, *o, *o, *o, *o, *o, *o, *o]", field: spec.outputs, says: at most 16 items}
- {case: no output kind, outputs: "[{name: a, stdout: }]", field: "spec.outputs[0]", says: "write stdout: {}"}
- {case: field in stdout, outputs: "[{name: a, stdout: {pretty: true}}]", field: "spec.outputs[0].stdout.pretty", says: unknown field}
- {case: misspelt field, outputs: "[{name: a, kafka: {brokers: ['k:1'], topic: t, compresion: Gzip}}]", field: "spec.outputs[0].kafka.compresion", says: unknown field}
- {case: lower-case enum, outputs: "[{name: a, kafka: {brokers: ['k:1'], topic: t, compression: lz4}}]", field: "spec.outputs[0].kafka.compression", says: Lz4}
- {case: no brokers, outputs: "[{name: a, kafka: {brokers: [], topic: t}}]", field: "spec.outputs[0].kafka.brokers", says: at least 1 item}
- {case: broker without a port, outputs: "[{name: a, kafka: {brokers: [kafka], topic: t}}]", field: "spec.outputs[0].kafka.brokers[0]", says: "host:port"}
- {case: port too high, outputs: "[{name: a, kafka: {brokers: ['k:65536'], topic: t}}]", field: "spec.outputs[0].kafka.brokers[0]", says: "host:port"}
- {case: two brokers in one, outputs: "[{name: a, kafka: {brokers: ['a:1,b:1'], topic: t}}]", field: "spec.outputs[0].kafka.brokers[0]", says: one broker per item}
- {case: topic template, outputs: "[{name: a, kafka: {brokers: ['k:1'], topic: 'logs-%{kubernetes.namespace}'}}]", field: "spec.outputs[0].kafka.topic", says: templates are not supported}
- {case: topic with a line end, outputs: "[{name: a, kafka: {brokers: ['k:1'], topic: \"logs\\n\"}}]", field: "spec.outputs[0].kafka.topic", says: use letters}
- {case: topic of dots, outputs: "[{name: a, kafka: {brokers: ['k:1'], topic: '..'}}]", field: "spec.outputs[0].kafka.topic", says: Kafka forbids}
- {case: file output, outputs: "[{name: a, file: {path: out.json}}]", field: "spec.outputs[0]", says: only outside a cluster, refusedBy: cluster}
- {case: one file twice, outputs: "[{name: a, file: {path: out}}, {name: b, file: {path: ./out}}]", field: "spec.outputs[1].file.path", says: another output, server: [only outside a cluster]}
- {case: file that is read again, inputs: "[{name: a, files: {paths: ['*.log']}}]", outputs: "[{name: a, file: {path: out.log}}]", field: "spec.outputs[0].file.path", says: loop, server: [only outside a cluster]}

# Spool
- {case: small spool, spec: "spool: {maxSize: 8M}", field: spec.spool.maxSize, says: from 8Mi}
- {case: small integer spool, spec: "spool: {maxSize: 8388607}", field: spec.spool.maxSize, says: from 8Mi}
- {case: huge spool, spec: "spool: {maxSize: 2Pi}", field: spec.spool.maxSize, says: to 1Pi}
- {case: huge exponent, spec: "spool: {maxSize: '1e999'}", field: spec.spool.maxSize, says: to 1Pi}
- {case: size in GB, spec: "spool: {maxSize: 1GB}", field: spec.spool.maxSize, says: such as 512Mi}
- {case: unsupported policy, spec: "spool: {whenFull: DropOldest}", field: spec.spool.whenFull, says: Block}
- {case: zero interval, spec: "spool: {flushInterval: 0s}", field: spec.spool.flushInterval, says: from 1ms to 1m}
- {case: long interval, spec: "spool: {flushInterval: 1m30s}", field: spec.spool.flushInterval, says: from 1ms to 1m}
- {case: interval without a unit, spec: "spool: {flushInterval: '100'}", field: spec.spool.flushInterval, says: such as 100ms}
- {case: relative hostPath, spec: "spool: {hostPath: spool}", field: spec.spool.hostPath, says: absolute}
- {case: root as hostPath, spec: "spool: {hostPath: /}", field: spec.spool.hostPath, says: below /}
- {case: hostPath that climbs, spec: "spool: {hostPath: /var/../etc}", field: spec.spool.hostPath, says: without . or ..}

# Agent
- {case: operator's variable, spec: "agent: {env: [{name: SPOOLSHIP_NODE_NAME, value: x}]}", field: "spec.agent.env[0].name", says: the operator's}
- {case: repeated variable, spec: "agent: {env: [{name: A}, {name: A}]}", field: "spec.agent.env[1].name", says: used twice, server: ["spec.agent.env[1]", Duplicate]}
- {case: value and valueFrom, spec: "agent: {env: [{name: A, value: x, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]}", field: "spec.agent.env[0]", says: not both, refusedBy: check}
- {case: selector label, spec: "agent: {podLabels: {spoolship.dev/pipeline: x}}", field: spec.agent.podLabels, says: set for you}
- {case: bad label value, spec: "agent: {podLabels: {a: 'b c'}}", field: spec.agent.podLabels, says: label value}
- {case: bad label key, spec: "agent: {nodeSelector: {'a b': c}}", field: spec.agent.nodeSelector, says: write a key, refusedBy: check}
- {case: Windows nodes, spec: "agent: {nodeSelector: {kubernetes.io/os: windows}}", field: spec.agent.nodeSelector, says: only on Linux, refusedBy: operator}
- {case: unknown field in affinity, spec: "agent: {affinity: {nodeAffinity: {required: {}}}}", field: spec.agent.affinity.nodeAffinity.required, says: unknown field}
- {case: toleration effect, spec: "agent: {tolerations: [{key: a, effect: Never}]}", field: "spec.agent.tolerations[0].effect", says: NoSchedule}
- {case: toleration without a key, spec: "agent: {tolerations: [{effect: NoSchedule}]}", field: "spec.agent.tolerations[0]", says: set a key, refusedBy: check}
- {case: bad quantity, spec: "agent: {resources: {limits: {memory: 1GB}}}", field: spec.agent.resources.limits.memory, says: not a quantity, server: [spec.agent.resources.limits.memory]}
- {case: unquoted fraction, spec: "agent: {resources: {limits: {cpu: 0.5}}}", field: spec.agent.resources.limits.cpu, says: in quotes, server: [spec.agent.resources.limits.cpu]}
- {case: request above limit, spec: "agent: {resources: {requests: {cpu: 2}, limits: {cpu: 1500m}}}", field: spec.agent.resources.requests.cpu, says: above its limit, refusedBy: check}
- {case: no grace, spec: "agent: {terminationGracePeriodSeconds: 0}", field: spec.agent.terminationGracePeriodSeconds, says: from 1 to 3600, server: [spec.agent.terminationGracePeriodSeconds]}
- {case: negative group, spec: "agent: {supplementalGroups: [-1]}", field: "spec.agent.supplementalGroups[0]", says: from 0, server: ["spec.agent.supplementalGroups[0]"]}
- {case: none unavailable, spec: "agent: {maxUnavailable: 0}", field: spec.agent.maxUnavailable, says: at least 1}
- {case: too many unavailable, spec: "agent: {maxUnavailable: 101%}", field: spec.agent.maxUnavailable, says: to 100%}
- {case: unnamed pull secret, spec: "agent: {imagePullSecrets: [{}]}", field: "spec.agent.imagePullSecrets[0].name", says: is required, server: ["spec.agent.imagePullSecrets[0].name: Required"]}
- {case: empty image, spec: "agent: {image: ''}", field: spec.agent.image, says: image reference}
