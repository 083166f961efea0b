# All that `pmg run --cluster kubernetes` needs, within one namespace:
#   kubectl apply -n NAMESPACE -f deploy/kubernetes-rbac.yaml
# Add your users to the binding's subjects.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pmg
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pmg
rules:
  - apiGroups: [kubernetes.dask.org]
    resources: [daskclusters, daskjobs]
    verbs: [create, delete]
  - apiGroups: [kubernetes.dask.org]
    resources: [daskworkergroups]
    verbs: [create, get]
  - apiGroups: [batch] # the keeper, which removes the cluster if its driver is killed
    resources: [jobs]
    verbs: [create, delete]
  - apiGroups: [""] # the sweep's settings and keys
    resources: [configmaps, secrets]
    verbs: [create]
  - apiGroups: [""] # pods are created only as a dry run, to hear whether they would be admitted
    resources: [pods]
    verbs: [create, list]
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [create, get]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  - apiGroups: [""] # this and the next say why a pod does not start
    resources: [events]
    verbs: [list]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pmg
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pmg
subjects:
  - kind: ServiceAccount
    name: pmg
