# Each gateway is well for 30 minutes, and then has one fault.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="sluice"}', values: 1x30 0x30}
    alert_rule_test:
      - {alertname: SluiceUnreachable, eval_time: 30m}
      - alertname: SluiceUnreachable
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: critical, job: sluice}
            exp_annotations:
              summary: The gateway does not answer scrapes
              description: Check its power and its network. Devices may still be storing on it.
  - interval: 1m
    input_series:
      - {series: 'sluice_healthy', values: 1x30 0x30}
    alert_rule_test:
      - {alertname: SluiceCannotStore, eval_time: 30m}
      - alertname: SluiceCannotStore
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The disk takes no messages
              description: Devices get no acks. The console gives the cause, which is usually a full or failing disk. A full Stream does not raise this alert; it counts in sluice_problems.
  - interval: 1m
    input_series:
      - {series: 'sluice_messages_refused_total', values: 0x30 0x30}
      - {series: 'sluice_messages_not_stored_total', values: 0x30 1+1x30}
    alert_rule_test:
      - {alertname: SluiceRefusingMessages, eval_time: 30m}
      - alertname: SluiceRefusingMessages
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Messages were refused or not stored
              description: A Destination or the disk is full. The ledger names it.
  - interval: 1m
    input_series:
      - {series: 'sluice_unacknowledged_messages{where="queue jobs",outcome="lost",cause="expired"}', values: 0x30 7x30}
    alert_rule_test:
      - {alertname: SluiceLossesUnacknowledged, eval_time: 30m}
      - alertname: SluiceLossesUnacknowledged
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: critical, where: queue jobs, outcome: lost, cause: expired}
            exp_annotations:
              summary: Messages were refused, lost or set aside
              description: sluice losses says where and why. The alert lasts, also across restarts, until sluice losses ack.
  - interval: 1m
    input_series:
      - {series: 'sluice_outlook_buffer_seconds', values: 3600x30 3600x30}
      - {series: 'sluice_uplink_up{uplink="cloud"}', values: 1x30 0x30}
    alert_rule_test:
      - {alertname: SluiceBufferRunningOut, eval_time: 30m}
      - alertname: SluiceBufferRunningOut
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: A link is stopped, with under 4 hours of buffer left
              description: Mend the link, free the disk, or raise max_size where it is set, before messages are refused or dropped.
  - interval: 1m
    input_series:
      - {series: 'sluice_outlook_buffer_seconds', values: 7200x30 600x30}
    alert_rule_test:
      - {alertname: SluiceBufferSmall, eval_time: 30m}
      - alertname: SluiceBufferSmall
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The gateway could last under an hour offline
              description: Raise or remove the forwarded Streams' max_size, free the disk, or send the backlog.
  - interval: 1m
    input_series:
      - {series: 'sluice_bridge_up{bridge="plant"}', values: 1x30 0x30}
    alert_rule_test:
      - {alertname: SluiceLinkDown, eval_time: 30m}
      - alertname: SluiceLinkDown
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, bridge: plant}
            exp_annotations:
              summary: An uplink or a bridge is down
              description: Records wait on the gateway. The console and sluice doctor give the cause.
  - interval: 1m
    input_series:
      - {series: 'sluice_uplink_paused{uplink="cloud",stream="telemetry"}', values: 0x30 1x30}
    alert_rule_test:
      - {alertname: SluiceForwardPaused, eval_time: 30m}
      - alertname: SluiceForwardPaused
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, uplink: cloud, stream: telemetry}
            exp_annotations:
              summary: The far end refuses a Stream
              description: Records wait on the gateway. A topic or a right is usually missing.
  - interval: 1m
    input_series:
      - {series: 'sluice_uplink_stalled{uplink="cloud",stream="telemetry"}', values: 0x30 1x30}
    alert_rule_test:
      - {alertname: SluiceLinkStalled, eval_time: 30m}
      - alertname: SluiceLinkStalled
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, uplink: cloud, stream: telemetry}
            exp_annotations:
              summary: A link is up, but its records do not move
              description: Nothing is lost while there is room. sluice status gives the likeliest cause.
  - interval: 1m
    input_series:
      - {series: 'sluice_uplink_data_cap_running_out{uplink="cloud"}', values: 1x30 0x30}
      - {series: 'sluice_uplink_data_cap_reached{uplink="cloud"}', values: 0x30 1x30}
      - {series: 'sluice_uplink_paused{uplink="cloud",stream="telemetry"}', values: 0x30 1x30}
      - {series: 'sluice_uplink_capped{uplink="cloud",stream="telemetry"}', values: 0x30 1x30}
    alert_rule_test:
      - {alertname: SluiceDataCapReached, eval_time: 30m}
      - {alertname: SluiceDataCapRunningOut, eval_time: 60m}
      - {alertname: SluiceForwardPaused, eval_time: 60m}
      - alertname: SluiceDataCapRunningOut
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, uplink: cloud}
            exp_annotations:
              summary: An uplink will reach its data cap before the month ends
              description: sluice status says when. Send less, or raise data_cap.size.
      - alertname: SluiceDataCapReached
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, uplink: cloud}
            exp_annotations:
              summary: An uplink has reached its data cap
              description: Records that are not exempt wait on the gateway until the next period, or until data_cap.size is raised.
  - interval: 1m
    input_series:
      - {series: 'sluice_source_up{kind="modbus",source="press"}', values: 1x30 0x30}
    alert_rule_test:
      - {alertname: SluiceSourceDown, eval_time: 35m}
      - alertname: SluiceSourceDown
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, kind: modbus, source: press}
            exp_annotations:
              summary: A machine does not answer
              description: Its points have no readings meanwhile. The console and sluice status give the cause.
  - interval: 1m
    input_series:
      - {series: 'sluice_downlink_paused{uplink="cloud",topic="commands"}', values: 1x60}
      - {series: 'sluice_uplink_up{uplink="cloud"}', values: 0x30 1x30}
    alert_rule_test:
      - {alertname: SluiceDownlinkPaused, eval_time: 30m}
      - alertname: SluiceDownlinkPaused
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, uplink: cloud, topic: commands}
            exp_annotations:
              summary: A downlink takes nothing in
              description: Records wait in Kafka. The console and sluice status give the cause.
  - interval: 1m
    input_series:
      - {series: 'sluice_uplink_backlog_records{uplink="cloud",stream="telemetry"}', values: 5000x30 5000+600x30}
      - {series: 'sluice_uplink_up{uplink="cloud"}', values: 1x30 1x30}
    alert_rule_test:
      - {alertname: SluiceFallingBehind, eval_time: 30m}
      - alertname: SluiceFallingBehind
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, uplink: cloud, stream: telemetry}
            exp_annotations:
              summary: The backlog grows although the link is up
              description: The link, or its max_bandwidth, is slower than the load.
  - interval: 1m
    input_series:
      - {series: 'sluice_uplink_set_aside_records{uplink="cloud",stream="telemetry"}', values: 0x30 2x30}
    alert_rule_test:
      - {alertname: SluiceRecordsSetAside, eval_time: 30m}
      - alertname: SluiceRecordsSetAside
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, uplink: cloud, stream: telemetry}
            exp_annotations:
              summary: The far end refused single records
              description: For an uplink, sluice aside lists them and can send them again.
  - interval: 1m
    input_series:
      - {series: 'sluice_queue_bytes{queue="jobs"}', values: 50x30 90x30}
      - {series: 'sluice_queue_max_bytes{queue="jobs"}', values: 100x30 100x30}
    alert_rule_test:
      - {alertname: SluiceQueueFilling, eval_time: 30m}
      - alertname: SluiceQueueFilling
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, queue: jobs}
            exp_annotations:
              summary: A Queue is over 80% full
              description: Its consumers are away or too slow.
  - interval: 1m
    input_series:
      - {series: 'sluice_queue_finished_total{queue="jobs",outcome="dropped"}', values: 7x30 8+1x30}
    alert_rule_test:
      - {alertname: SluiceQueueLosingMessages, eval_time: 30m}
      - alertname: SluiceQueueLosingMessages
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, queue: jobs, outcome: dropped}
            exp_annotations:
              summary: A Queue gave up on messages
              description: Give it more room, or a dead_letter Queue.
  - interval: 1m
    input_series:
      - {series: 'sluice_route_held_up{route="hot"}', values: 0x30 1x30}
      - {series: 'sluice_route_dead_letters_total{route="hot"}', values: 7x30 8+1x30}
    alert_rule_test:
      - {alertname: SluiceRouteHeldUp, eval_time: 30m}
      - {alertname: SluiceRouteDeadLetters, eval_time: 30m}
      - alertname: SluiceRouteHeldUp
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, route: hot}
            exp_annotations:
              summary: A route cannot go on
              description: sluice routes says why.
      - alertname: SluiceRouteDeadLetters
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, route: hot}
            exp_annotations:
              summary: Messages failed a stage of a route
              description: sluice routes gives the last reason, and where they are.
  - interval: 1m
    input_series:
      - {series: 'sluice_transactions_finished_total{outcome="timed_out"}', values: 7x30 8+1x30}
      - {series: 'sluice_transactions_finished_total{outcome="rolled_back"}', values: 0+1x60}
    alert_rule_test:
      - {alertname: SluiceTransactionsLost, eval_time: 30m}
      - alertname: SluiceTransactionsLost
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, outcome: timed_out}
            exp_annotations:
              summary: The gateway rolled back transactions
              description: Their producer may have committed its own work. The ledger has their ids.
  - interval: 1m
    input_series:
      - {series: 'sluice_config_refused', values: 0x30 1x30}
    alert_rule_test:
      - {alertname: SluiceConfigRefused, eval_time: 30m}
      - alertname: SluiceConfigRefused
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The config on disk is bad
              description: The last good one runs. The console and sluice check give the line.
  - interval: 1m
    input_series:
      - {series: 'sluice_uptime_seconds', values: 9000x30 60 0 60 0 60+60x26}
    alert_rule_test:
      - {alertname: SluiceRestarting, eval_time: 30m}
      - alertname: SluiceRestarting
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The daemon has started more than twice in an hour
              description: Look at the power supply and at the ledger.
  - interval: 1m
    input_series:
      - {series: 'sluice_storage_over_budget', values: 0x30 1x30}
    alert_rule_test:
      - {alertname: SluiceOverWriteBudget, eval_time: 30m}
      - alertname: SluiceOverWriteBudget
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The load does not fit the write budget
              description: Raise storage.write_budget or storage.max_ack_delay, or store less.
  - interval: 1m
    input_series:
      - {series: 'sluice_flash_life_problem', values: 0x20 1x10 0x10 1x30}
    alert_rule_test:
      - {alertname: SluiceFlashLifeShort, eval_time: 30m}
      - alertname: SluiceFlashLifeShort
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The load will wear out the card in under five years
              description: sluice status names the cause, and what to change.
  - interval: 1m
    input_series:
      - {series: 'sluice_hardware_emmc_life_used_ratio{device="mmcblk0"}', values: 0.8x30 0.9x30}
    alert_rule_test:
      - {alertname: SluiceFlashWorn, eval_time: 30m}
      - alertname: SluiceFlashWorn
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, device: mmcblk0}
            exp_annotations:
              summary: The eMMC is near the end of its life
              description: Plan to replace the board.
  - interval: 1m
    input_series:
      - {series: 'sluice_hardware_temperature_celsius{sensor="cpu"}', values: 70x30 91x30}
    alert_rule_test:
      - {alertname: SluiceHot, eval_time: 30m}
      - alertname: SluiceHot
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, sensor: cpu}
            exp_annotations:
              summary: The board is over 85 °C
              description: Check the cabinet's cooling.
  - interval: 1m
    input_series:
      - {series: 'sluice_process_resident_memory_bytes', values: 30000000x30 90000000x30}
    alert_rule_test:
      - {alertname: SluiceMemoryHigh, eval_time: 30m}
      - alertname: SluiceMemoryHigh
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The daemon takes over 64 MiB
              description: Each connection takes some, so count the clients.
  - interval: 1m
    input_series:
      - {series: 'sluice_failed_logins_total', values: 3x30 60+60x30}
    alert_rule_test:
      - {alertname: SluiceLoginsFailing, eval_time: 30m}
      - alertname: SluiceLoginsFailing
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Logins keep failing
              description: A device has a wrong password, or someone is guessing. The console's Clients view has the address.
  - interval: 1m
    input_series:
      - {series: 'sluice_problems', values: 0x30 1x90}
    alert_rule_test:
      - {alertname: SluiceNeedsAPerson, eval_time: 30m}
      - alertname: SluiceNeedsAPerson
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The gateway has reported a problem for ten minutes
              description: The console and sluice status word it.
