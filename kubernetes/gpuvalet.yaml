# What a cluster needs for gpuvalet-kubelet(8): kubectl apply -f gpuvalet.yaml
#
# A node that gives gpuvalet-kubelet the kubelet's own kubeconfig needs only the DeviceClass.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: gpuvalet
spec:
  selectors:
  - cel:
      expression: device.driver == "gpuvalet"
---
apiVersion: v1
kind: Namespace
metadata:
  name: gpuvalet
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: gpuvalet-kubelet
  namespace: gpuvalet
automountServiceAccountToken: false
---
# The cluster fills in the token and its own certificate, for the nodes' /etc/gpuvalet/kubeconfig.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: gpuvalet-kubelet
  namespace: gpuvalet
  annotations:
    kubernetes.io/service-account.name: gpuvalet-kubelet
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: gpuvalet-kubelet
rules:
# The kubelet names a claim, but not its GPUs or its pods.
- apiGroups: [resource.k8s.io]
  resources: [resourceclaims]
  verbs: [get]
- apiGroups: [resource.k8s.io]
  resources: [resourceslices]
  verbs: [list, watch, create, update]
# A slice is owned by its node, so that it goes when the node does.
- apiGroups: [""]
  resources: [nodes]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: gpuvalet-kubelet
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: gpuvalet-kubelet}
subjects:
- {kind: ServiceAccount, namespace: gpuvalet, name: gpuvalet-kubelet}
---
# A node's events, which say why a GPU has left, belong in the namespace "default".
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gpuvalet-kubelet
  namespace: default
rules:
- apiGroups: [""]
  resources: [events]
  verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gpuvalet-kubelet
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gpuvalet-kubelet}
subjects:
- {kind: ServiceAccount, namespace: gpuvalet, name: gpuvalet-kubelet}
---
# RBAC cannot keep the account from other drivers' slices, so admission does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuvalet-kubelet
spec:
  matchConstraints:
    resourceRules:
    - apiGroups: [resource.k8s.io]
      apiVersions: [v1]
      resources: [resourceslices]
      operations: [CREATE, UPDATE]
  matchConditions:
  - name: account
    expression: request.userInfo.username == "system:serviceaccount:gpuvalet:gpuvalet-kubelet"
  validations:
  - expression: object.spec.driver == "gpuvalet"
    message: gpuvalet-kubelet may change only the ResourceSlices of the driver gpuvalet
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuvalet-kubelet
spec:
  policyName: gpuvalet-kubelet
  validationActions: [Deny]
