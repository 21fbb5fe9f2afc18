# Alerts on `gpuvalet metrics`, as node_exporter's textfile collector serves them. Name this file under rule_files in
# prometheus.yml. gpuvalet-metrics(7) describes each metric and each alert.
groups:
  - name: gpuvalet
    rules:
      # A GPU that a process holds for too long comes back by itself, hence the wait.
      - alert: GpuvaletGpuQuarantined
        expr: count without (partition, state) (gpuvalet_gpu_state{state="quarantined"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.instance }} is quarantined
          description: Nobody gets it. `gpuvalet doctor` shows the cause; remove it, and run `gpuvalet clean {{ $labels.gpu }}`.

      - alert: GpuvaletCanaryFailed
        expr: count without (partition) (gpuvalet_gpu_canary_failed == 1)
        labels: {severity: critical}
        annotations:
          summary: Cleaning GPU {{ $labels.gpu }} of {{ $labels.instance }} left a canary's data behind
          description: Update the kernel and the firmware. `gpuvalet clean {{ $labels.gpu }}` tries again.

      - alert: GpuvaletGpuDrainedForMemoryFault
        expr: count without (partition) (gpuvalet_gpu_health_drained == 1)
        labels: {severity: critical}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.instance }} is drained for a fault of its memory
          description: >-
            `gpuvalet doctor` shows the counts and the serial number. Replace the GPU, or accept it with
            `gpuvalet resume {{ $labels.gpu }}`.

      - alert: GpuvaletUncorrectableMemoryErrors
        expr: sum without (type) (increase(gpuvalet_gpu_memory_errors_total{type!="correctable"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.instance }} has had uncorrectable memory errors in the last hour
          description: Results may be wrong. `gpuvalet history -g {{ $labels.gpu }}` says whose they were.

      # The figure is a starting point, and no limit of AMD's.
      - alert: GpuvaletManyCorrectedMemoryErrors
        expr: increase(gpuvalet_gpu_memory_errors_total{type="correctable"}[1h]) > 1000
        labels: {severity: warning}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.instance }} has corrected over 1000 memory errors in the last hour
          description: No data was lost, and the GPU stays in service. Its memory may be failing.

      - alert: GpuvaletRetiredPagesNearLimit
        expr: gpuvalet_gpu_retired_pages > 0.75 * gpuvalet_gpu_retired_pages_limit
        labels: {severity: warning}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.instance }} has {{ $value }} retired pages
          description: Beyond MaxRetiredPages= it is drained. Plan to replace it.

      - alert: GpuvaletMemoryCountsUnreadable
        expr: gpuvalet_gpu_health_unreadable == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The memory counts of GPU {{ $labels.gpu }} of {{ $labels.instance }} cannot be read
          description: A memory error may go unnoticed. `gpuvalet doctor` says why.

      - alert: GpuvaletGpuNotCleaned
        expr: sum without (partition, result) (increase(gpuvalet_cleans_total{result="none"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.instance }} could not be cleaned after a lease
          description: It may hold that user's data. `gpuvalet doctor` says why.

      - alert: GpuvaletGpuOccupied
        expr: count without (partition, state) (gpuvalet_gpu_state{state="occupied"} == 1)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.instance }} has been in use without a lease for an hour
          description: Nobody else gets it. `gpuvalet status` names the process.

      - alert: GpuvaletNotEnforcing
        expr: gpuvalet_enforcing == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: On {{ $labels.instance }}, anybody can use a GPU without a lease
          description: Remove Enforce=no from gpuvalet.conf, and restart gpuvalet.

      - alert: GpuvaletWarnings
        expr: gpuvalet_warnings > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: gpuvalet on {{ $labels.instance }} has warnings
          description: "`gpuvalet status` shows them."

      - alert: GpuvaletLongWait
        expr: gpuvalet_longest_wait_seconds > 3600
        labels: {severity: info}
        annotations:
          summary: A request on {{ $labels.instance }} has waited for over an hour
          description: "`gpuvalet status` says what it waits for."

      # The collector serves its file for as long as that is there.
      - alert: GpuvaletMetricsStale
        expr: time() - gpuvalet_report_time_seconds > 600
        labels: {severity: critical}
        annotations:
          summary: The GPU metrics of {{ $labels.instance }} are over ten minutes old
          description: No other alert of this host can be trusted. Check the timer that runs `gpuvalet metrics`.

      - alert: GpuvaletMetricsMissing
        expr: last_over_time(gpuvalet_enforcing[1d]) unless gpuvalet_enforcing
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has stopped reporting GPU metrics"
          description: Check the host, and `systemctl status gpuvalet`. This alert ends after a day.

      - alert: GpuvaletNoMetrics
        expr: absent(gpuvalet_enforcing)
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: No host reports GPU metrics
          description: Check that `gpuvalet metrics` runs, and that its file is in the textfile collector's directory.
