# A pod with a claim of its own: a whole MI300X that the firmware cleans, with its clocks held still.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: steady-mi300x
spec:
  spec:
    devices:
      requests:
      - name: gpu
        exactly:
          deviceClassName: gpuvalet
          selectors:
          - cel:
              expression: >-
                device.attributes["gpuvalet"].model.contains("MI300X") &&
                device.attributes["gpuvalet"].partitionMode == "SPX" &&
                device.attributes["gpuvalet"].cleaning == "firmware" &&
                device.capacity["gpuvalet"].memory.isGreaterThan(quantity("4Gi"))
      config:
      - opaque:
          driver: gpuvalet
          parameters: {power: standard}
---
apiVersion: v1
kind: Pod
metadata:
  name: benchmark
spec:
  restartPolicy: Never
  resourceClaims:
  - name: gpu
    resourceClaimTemplateName: steady-mi300x
  containers:
  - name: main
    image: busybox:stable
    command: [sh, -c, "cd /dev/dri && for node in render*; do cat /sys/class/drm/$node/device/power_dpm_force_performance_level; done"]
    resources:
      claims:
      - name: gpu
