# A pod as written for AMD's device plugin. It prints what was done to its GPU before it got it.
apiVersion: v1
kind: Pod
metadata:
  name: plain
spec:
  restartPolicy: Never
  containers:
  - name: main
    image: busybox:stable
    command: [sh, -c, "ls /dev/kfd /dev/dri/* && cat /run/gpuvalet/receipts/pod.json"]
    resources:
      limits:
        amd.com/gpu: 1
