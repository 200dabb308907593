version: "2"

run:
  tests: true
  build-tags: [system]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - intrange
    - makezero
    - misspell
    - nilnesserr
    - nolintlint
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - usetesting
    - wastedassign
  settings:
    depguard:
      # Imports run one way: cmd -> daemon -> adapters -> router -> wal.
      rules:
        wal:
          files: ["${base-path}/wal/**", "!$test"]
          list-mode: lax
          allow: [github.com/sluice-mq/sluice/wal]
          deny:
            - pkg: github.com/sluice-mq/sluice/
              desc: wal is the bottom layer
        router:
          files: ["${base-path}/router/**", "!$test"]
          list-mode: lax
          allow: [github.com/sluice-mq/sluice/router, github.com/sluice-mq/sluice/wal]
          deny:
            - pkg: github.com/sluice-mq/sluice/
              desc: router imports only wal
        adapters:
          files: ["${base-path}/adapters/**"]
          list-mode: lax
          deny:
            - pkg: github.com/sluice-mq/sluice/daemon
              desc: the daemon hands an adapter its options
            - pkg: github.com/sluice-mq/sluice/hw
              desc: only the daemon joins hardware to Topics
        adapter-mqtt:
          files: ["${base-path}/adapters/mqtt/**", "!$test"]
          list-mode: lax
          allow: [github.com/sluice-mq/sluice/adapters/mqtt, github.com/sluice-mq/sluice/adapters/listen, github.com/sluice-mq/sluice/adapters/internal]
          deny:
            - pkg: github.com/sluice-mq/sluice/adapters/
              desc: adapters meet only in the router
        adapter-kafka:
          files: ["${base-path}/adapters/kafka/**", "!$test"]
          list-mode: lax
          allow: [github.com/sluice-mq/sluice/adapters/kafka, github.com/sluice-mq/sluice/adapters/listen, github.com/sluice-mq/sluice/adapters/internal]
          deny:
            - pkg: github.com/sluice-mq/sluice/adapters/
              desc: adapters meet only in the router
        adapter-amqp:
          files: ["${base-path}/adapters/amqp/**", "!$test"]
          list-mode: lax
          allow: [github.com/sluice-mq/sluice/adapters/amqp, github.com/sluice-mq/sluice/adapters/listen, github.com/sluice-mq/sluice/adapters/internal]
          deny:
            - pkg: github.com/sluice-mq/sluice/adapters/
              desc: adapters meet only in the router
        adapter-httppub:
          files: ["${base-path}/adapters/httppub/**", "!$test"]
          list-mode: lax
          allow: [github.com/sluice-mq/sluice/adapters/httppub, github.com/sluice-mq/sluice/adapters/listen]
          deny:
            - pkg: github.com/sluice-mq/sluice/adapters/
              desc: adapters meet only in the router
        adapter-uplink:
          files: ["${base-path}/adapters/uplink/**", "!$test"]
          list-mode: lax
          allow: [github.com/sluice-mq/sluice/adapters/uplink, github.com/sluice-mq/sluice/adapters/dial, github.com/sluice-mq/sluice/adapters/internal]
          deny:
            - pkg: github.com/sluice-mq/sluice/adapters/
              desc: adapters meet only in the router
        adapter-bridge:
          files: ["${base-path}/adapters/bridge/**", "!$test"]
          list-mode: lax
          allow: [github.com/sluice-mq/sluice/adapters/bridge, github.com/sluice-mq/sluice/adapters/dial, github.com/sluice-mq/sluice/adapters/internal]
          deny:
            - pkg: github.com/sluice-mq/sluice/adapters/
              desc: adapters meet only in the router
        adapter-source:
          files: ["${base-path}/adapters/source/**", "!$test"]
          list-mode: lax
          allow: [github.com/sluice-mq/sluice/adapters/source, github.com/sluice-mq/sluice/adapters/internal]
          deny:
            - pkg: github.com/sluice-mq/sluice/adapters/
              desc: adapters meet only in the router
        adapter-modbus:
          files: ["${base-path}/adapters/modbus/**", "!$test"]
          list-mode: lax
          allow: [github.com/sluice-mq/sluice/adapters/modbus, github.com/sluice-mq/sluice/adapters/source, github.com/sluice-mq/sluice/adapters/internal]
          deny:
            - pkg: github.com/sluice-mq/sluice/adapters/
              desc: adapters meet only in the router
        adapter-opcua:
          files: ["${base-path}/adapters/opcua/**", "!$test"]
          list-mode: lax
          allow: [github.com/sluice-mq/sluice/adapters/opcua, github.com/sluice-mq/sluice/adapters/source, github.com/sluice-mq/sluice/adapters/internal]
          deny:
            - pkg: github.com/sluice-mq/sluice/adapters/
              desc: adapters meet only in the router
        adapter-sparkplug:
          files: ["${base-path}/adapters/sparkplug/**", "!$test"]
          list-mode: lax
          allow: [github.com/sluice-mq/sluice/adapters/sparkplug, github.com/sluice-mq/sluice/adapters/source, github.com/sluice-mq/sluice/adapters/internal]
          deny:
            - pkg: github.com/sluice-mq/sluice/adapters/
              desc: adapters meet only in the router
        hw:
          files: ["${base-path}/hw/**"]
          list-mode: lax
          allow: [github.com/sluice-mq/sluice/hw]
          deny:
            - pkg: github.com/sluice-mq/sluice/
              desc: only the daemon joins hardware to Topics
        client:
          files: ["${base-path}/client/**", "!$test"]
          list-mode: lax
          allow: [github.com/sluice-mq/sluice/client]
          deny:
            - pkg: github.com/sluice-mq/sluice/
              desc: the SDK imports nothing of the daemon
        product:
          files: ["$all", "!$test", "!${base-path}/test/**", "!**/*test/*.go"]
          list-mode: lax
          deny:
            - pkg: github.com/twmb/franz-go/pkg/kfake
              desc: the stand-in for Kafka is for tests and the demo
            - pkg: github.com/sluice-mq/sluice/test
              desc: rigs are not part of the product
    errcheck:
      exclude-functions:
        - (*text/tabwriter.Writer).Flush
    gocritic:
      disabled-checks: [ifElseChain]
    misspell:
      ignore-rules: [mosquitto]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments: [{ allowTypesBefore: "*testing.T,testing.TB" }]
        - name: context-keys-type
        - name: dot-imports
        - name: error-return
        - name: error-strings
        - name: errorf
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-naming
        - name: unreachable-code
        - name: var-naming
    usetesting:
      # A Unix socket's path must be short, and t.TempDir's is not.
      os-mkdir-temp: false
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
