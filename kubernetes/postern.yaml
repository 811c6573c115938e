# Installs Postern on every Linux node. docs/kubernetes.md explains it, and names the two ConfigMaps
# and the Secret that it reads. They are not in this file, so that applying it again resets nothing.
apiVersion: v1
kind: Namespace
metadata:
  name: postern
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata: {name: postern}
handler: postern
scheduling:
  nodeSelector: {postern/ready: "true"}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: postern-required}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
  validations:
    - expression: "object.spec.?runtimeClassName.orValue('') == 'postern'"
      message: "pods of this namespace need runtimeClassName: postern"
    # Without it, a pod could mount the node's files, or join its namespaces.
    - expression: >-
        namespaceObject.metadata.labels[?'pod-security.kubernetes.io/enforce'].orValue('')
        in ['baseline', 'restricted']
      message: "this namespace also needs the label pod-security.kubernetes.io/enforce=baseline"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: postern-required}
spec:
  policyName: postern-required
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      # Any other value counts, so that a mistyped one does not switch it off.
      matchExpressions:
        - {key: postern/required, operator: Exists}
        - {key: postern/required, operator: NotIn, values: ["false"]}
---
# In any namespace, forgetting the RuntimeClass must not leave a pod with a policy unconfined.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: postern-named}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: unconfined
      expression: "object.spec.?runtimeClassName.orValue('') != 'postern'"
  validations:
    - expression: >-
        !has(object.metadata.annotations) ||
        !object.metadata.annotations.exists(key, key.startsWith('postern/allow'))
      message: "a pod with the annotation postern/allow needs runtimeClassName: postern"
    - expression: >-
        (object.spec.containers + object.spec.?initContainers.orValue([])).all(each,
          !has(each.env) || !each.env.exists(variable, variable.name == 'AGENT_ALLOWED_EGRESS' &&
            (has(variable.valueFrom) || variable.?value.orValue('') != '')))
      message: "a pod with AGENT_ALLOWED_EGRESS needs runtimeClassName: postern"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: postern-named}
spec: {policyName: postern-named, validationActions: [Deny]}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: postern, namespace: postern}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: postern}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: postern}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: postern}
subjects:
  - {kind: ServiceAccount, name: postern, namespace: postern}
---
# A role cannot say "one label of its own node", and with more, one node could draw others' pods.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: postern-own-node}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: postern
      expression: "request.userInfo.username == 'system:serviceaccount:postern:postern'"
  validations:
    - expression: >-
        request.userInfo.extra['authentication.kubernetes.io/node-name'][0] == object.metadata.name &&
        object.spec == oldObject.spec &&
        [object, oldObject].all(node, node.metadata.labels.all(key, key == 'postern/ready' ||
          object.metadata.labels[?key] == oldObject.metadata.labels[?key]))
      message: "Postern may only mark its own node as ready"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: postern-own-node}
spec: {policyName: postern-own-node, validationActions: [Deny]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: postern, namespace: postern}
spec:
  selector:
    matchLabels: {app: postern}
  template:
    metadata:
      labels: {app: postern}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9469", prometheus.io/path: /metrics/}
    spec:
      serviceAccountName: postern
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux}
      tolerations: [{operator: Exists}]
      hostPID: true
      terminationGracePeriodSeconds: 5
      containers:
        - name: postern
          image: localhost/postern:0.3.0
          securityContext: {privileged: true}
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          readinessProbe:
            exec: {command: [test, -f, /metrics/metrics/index.txt]}
            timeoutSeconds: 10
          volumeMounts:
            - {name: config, mountPath: /given/config}
            - {name: ceilings, mountPath: /given/ceilings}
            - {name: secrets, mountPath: /given/secrets}
            - {name: metrics, mountPath: /metrics}
        # What listens on the network has no privilege.
        - name: metrics
          image: localhost/postern:0.3.0
          command: [httpd, -f, -p, "9469", -h, /metrics, -c, /etc/httpd.conf]
          ports: [{name: metrics, containerPort: 9469}]
          securityContext:
            runAsUser: 65534
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: metrics, mountPath: /metrics, readOnly: true}
            - {name: metrics, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true} # no token
      volumes:
        - {name: config, configMap: {name: postern-config, optional: true}}
        - {name: ceilings, configMap: {name: postern-ceilings, optional: true}}
        - {name: secrets, secret: {secretName: postern-secrets, optional: true, defaultMode: 0400}}
        - {name: metrics, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
