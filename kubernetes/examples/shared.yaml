# Two pods that share one claim. They are one tenant: the GPU is cleaned when the last of them has gone.
apiVersion: resource.k8s.io/v1
kind: ResourceClaim
metadata:
  name: team
spec:
  devices:
    requests:
    - name: gpu
      exactly:
        deviceClassName: gpuvalet
---
apiVersion: v1
kind: Pod
metadata:
  name: server
spec:
  resourceClaims:
  - name: gpu
    resourceClaimName: team
  containers:
  - name: main
    image: busybox:stable
    command: [sh, -c, "trap exit TERM; cat /run/gpuvalet/receipts/claim-team.json; sleep infinity & wait"]
    resources:
      claims:
      - name: gpu
---
apiVersion: v1
kind: Pod
metadata:
  name: client
spec:
  resourceClaims:
  - name: gpu
    resourceClaimName: team
  containers:
  - name: main
    image: busybox:stable
    command: [sh, -c, "trap exit TERM; cat /run/gpuvalet/receipts/claim-team.json; sleep infinity & wait"]
    resources:
      claims:
      - name: gpu
