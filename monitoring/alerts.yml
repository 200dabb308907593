# Prometheus alert rules. Test them with: promtool test rules alerts_test.yml
groups:
  - name: sluice
    rules:
      - alert: SluiceUnreachable
        expr: up{job="sluice"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The gateway does not answer scrapes
          description: Check its power and its network. Devices may still be storing on it.
      - alert: SluiceCannotStore
        expr: sluice_healthy == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The disk takes no messages
          description: Devices get no acks. The console gives the cause, which is usually a full or failing disk. A full Stream does not raise this alert; it counts in sluice_problems.
      - alert: SluiceRefusingMessages
        expr: increase(sluice_messages_refused_total[5m]) + increase(sluice_messages_not_stored_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: Messages were refused or not stored
          description: A Destination or the disk is full. The ledger names it.
      - alert: SluiceLossesUnacknowledged
        expr: sluice_unacknowledged_messages > 0
        labels: {severity: critical}
        annotations:
          summary: Messages were refused, lost or set aside
          description: sluice losses says where and why. The alert lasts, also across restarts, until sluice losses ack.
      - alert: SluiceBufferRunningOut
        expr: >-
          sluice_outlook_buffer_seconds < 4 * 3600
          and on (job, instance) (sluice_uplink_up == 0 or sluice_bridge_up == 0 or sluice_uplink_paused == 1 or sluice_bridge_paused == 1
          or sluice_uplink_stalled == 1 or sluice_bridge_stalled == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A link is stopped, with under 4 hours of buffer left
          description: Mend the link, free the disk, or raise max_size where it is set, before messages are refused or dropped.
      - alert: SluiceBufferSmall
        expr: sluice_outlook_buffer_seconds < 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The gateway could last under an hour offline
          description: Raise or remove the forwarded Streams' max_size, free the disk, or send the backlog.
      - alert: SluiceLinkDown
        expr: sluice_uplink_up == 0 or sluice_bridge_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: An uplink or a bridge is down
          description: Records wait on the gateway. The console and sluice doctor give the cause.
      - alert: SluiceForwardPaused
        expr: >-
          (sluice_uplink_paused == 1 unless on (job, instance, uplink, stream) sluice_uplink_capped == 1)
          or sluice_bridge_paused == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The far end refuses a Stream
          description: Records wait on the gateway. A topic or a right is usually missing.
      - alert: SluiceLinkStalled
        expr: sluice_uplink_stalled == 1 or sluice_bridge_stalled == 1 or sluice_downlink_stalled == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A link is up, but its records do not move
          description: Nothing is lost while there is room. sluice status gives the likeliest cause.
      - alert: SluiceDataCapReached
        expr: sluice_uplink_data_cap_reached == 1
        labels: {severity: warning}
        annotations:
          summary: An uplink has reached its data cap
          description: Records that are not exempt wait on the gateway until the next period, or until data_cap.size is raised.
      - alert: SluiceDataCapRunningOut
        expr: sluice_uplink_data_cap_running_out == 1
        labels: {severity: warning}
        annotations:
          summary: An uplink will reach its data cap before the month ends
          description: sluice status says when. Send less, or raise data_cap.size.
      - alert: SluiceDownlinkPaused
        expr: sluice_downlink_paused == 1 and on (job, instance, uplink) sluice_uplink_up == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A downlink takes nothing in
          description: Records wait in Kafka. The console and sluice status give the cause.
      - alert: SluiceSourceDown
        expr: sluice_source_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A machine does not answer
          description: Its points have no readings meanwhile. The console and sluice status give the cause.
      - alert: SluiceFallingBehind
        expr: >-
          (deriv(sluice_uplink_backlog_records[10m]) > 1 and on (job, instance, uplink) sluice_uplink_up == 1)
          or (deriv(sluice_bridge_backlog_records[10m]) > 1 and on (job, instance, bridge) sluice_bridge_up == 1)
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: The backlog grows although the link is up
          description: The link, or its max_bandwidth, is slower than the load.
      - alert: SluiceRecordsSetAside
        expr: sluice_uplink_set_aside_records > 0 or increase(sluice_bridge_set_aside_records_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: The far end refused single records
          description: For an uplink, sluice aside lists them and can send them again.
      - alert: SluiceQueueFilling
        expr: sluice_queue_bytes / (sluice_queue_max_bytes > 0) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A Queue is over 80% full
          description: Its consumers are away or too slow.
      - alert: SluiceQueueLosingMessages
        expr: increase(sluice_queue_finished_total{outcome=~"dropped|undeliverable|damaged"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A Queue gave up on messages
          description: Give it more room, or a dead_letter Queue.
      - alert: SluiceRouteHeldUp
        expr: sluice_route_held_up == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A route cannot go on
          description: sluice routes says why.
      - alert: SluiceRouteDeadLetters
        expr: increase(sluice_route_dead_letters_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Messages failed a stage of a route
          description: sluice routes gives the last reason, and where they are.
      - alert: SluiceTransactionsLost
        expr: increase(sluice_transactions_finished_total{outcome=~"timed_out|damaged"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The gateway rolled back transactions
          description: Their producer may have committed its own work. The ledger has their ids.
      - alert: SluiceConfigRefused
        expr: sluice_config_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The config on disk is bad
          description: The last good one runs. The console and sluice check give the line.
      - alert: SluiceRestarting
        expr: resets(sluice_uptime_seconds[1h]) > 2
        labels: {severity: warning}
        annotations:
          summary: The daemon has started more than twice in an hour
          description: Look at the power supply and at the ledger.
      - alert: SluiceOverWriteBudget
        expr: sluice_storage_over_budget == 1
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: The load does not fit the write budget
          description: Raise storage.write_budget or storage.max_ack_delay, or store less.
      - alert: SluiceFlashLifeShort
        expr: sluice_flash_life_problem == 1
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: The load will wear out the card in under five years
          description: sluice status names the cause, and what to change.
      - alert: SluiceFlashWorn
        expr: sluice_hardware_emmc_life_used_ratio >= 0.9 or sluice_hardware_emmc_reserve_low == 1
        labels: {severity: warning}
        annotations:
          summary: The eMMC is near the end of its life
          description: Plan to replace the board.
      - alert: SluiceHot
        expr: sluice_hardware_temperature_celsius > 85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The board is over 85 °C
          description: Check the cabinet's cooling.
      - alert: SluiceMemoryHigh
        expr: sluice_process_resident_memory_bytes > 64 * 2^20
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The daemon takes over 64 MiB
          description: Each connection takes some, so count the clients.
      - alert: SluiceLoginsFailing
        expr: rate(sluice_failed_logins_total[5m]) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Logins keep failing
          description: A device has a wrong password, or someone is guessing. The console's Clients view has the address.
      - alert: SluiceNeedsAPerson
        expr: sluice_problems > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The gateway has reported a problem for ten minutes
          description: The console and sluice status word it.
